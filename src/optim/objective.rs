//! What is maximised.

use std::ops::Range;

use faer::Mat;

use super::settings::AGREEMENT;
use super::{axis, dot, shifted};
use crate::error::Result;
use crate::{dense, interrupt, threads};

/// Gets a range of an objective's rows, and their scores, row by row.
pub type Visitor<'a> = &'a mut dyn FnMut(Range<usize>, &[f64]);

/// A weighted sum of contributions, one for each row.
pub trait Objective: Send + Sync {
    /// Whether several threads may call it at once, in any order.
    fn is_parallel(&self) -> bool;

    /// The sum and its gradient.
    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)>;

    /// The sum's Hessian times `direction`.
    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>>;

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()>;

    /// The Hessian in the `wanted` parameters, if there is a way to it that is cheaper than this many
    /// products. It may be wrong, so [`hessian`] checks it.
    fn quick_hessian(
        &self, _params: &[f64], _weights: &[f64], _wanted: &[bool], _n_products: usize,
    ) -> Result<Option<Mat<f64>>> {
        Ok(None)
    }
}

/// Runs independent tasks that call the objective, side by side if it allows that.
pub fn each<T: Send + Sync>(
    objective: &dyn Objective, count: usize, task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    match objective.is_parallel() {
        true => threads::each(count, task),
        false => (0..count).map(task).collect(),
    }
}

/// Multiplies the objective's Hessian by a direction in its parameters.
pub type Times<'a> = &'a dyn Fn(&[f64]) -> Result<Vec<f64>>;

/// The Hessian in some variables that move the `wanted` parameters. `product` multiplies it by a
/// direction in those variables.
///
/// The quick way loses digits where data lie far from zero, or a covariance is singular. It only
/// serves if it agrees with one exact product.
pub fn hessian(
    objective: &dyn Objective, (params, weights): (&[f64], &[f64]), wanted: &[bool], size: usize,
    product: impl Fn(&[f64], Times) -> Result<Vec<f64>> + Sync,
) -> Result<Mat<f64>> {
    let exact = |moves: &[f64]| {
        objective.curvature(params, weights, moves).inspect(|_| interrupt::advance())
    };
    let by_columns = |times: &(dyn Fn(&[f64]) -> Result<Vec<f64>> + Sync)| -> Result<_> {
        let columns = each(objective, size, |j| product(&axis(size, j, 1.0), times))?;
        let mut matrix = dense::from_columns(size, size, |j| &columns[j]);
        dense::symmetrize(matrix.as_mut());
        Ok(matrix)
    };
    if let Some(quick) = objective.quick_hessian(params, weights, wanted, size)? {
        let found = by_columns(&|moves| {
            let terms = moves.iter().enumerate().filter(|own| *own.1 != 0.0);
            Ok(terms.fold(vec![0.0; moves.len()], |sum, (j, &by)| {
                shifted(&sum, by, quick.col_as_slice(j))
            }))
        })?;
        let units: Vec<_> = (0..size)
            .map(|j| found[(j, j)].abs().sqrt())
            .map(|own| if own == 0.0 { 0.0 } else { own.recip() })
            .collect();
        let direction: Vec<_> = units
            .iter()
            .enumerate()
            .map(|(j, unit)| unit * (j as f64 + 1.0).powi(2).sin())
            .collect();
        let expected = product(&direction, &exact)?;
        if (0..size).all(|j| {
            (dot(found.col_as_slice(j), &direction) - expected[j]).abs() * units[j] < AGREEMENT
        }) {
            return Ok(found);
        }
    }
    by_columns(&exact)
}
