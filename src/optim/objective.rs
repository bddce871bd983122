//! What is maximised.

use std::ops::Range;

use faer::Mat;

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

/// A symmetric matrix, each of whose columns takes a pass over the objective.
pub fn symmetric(
    objective: &dyn Objective, size: usize, column: impl Fn(usize) -> Result<Vec<f64>> + Sync,
) -> Result<Mat<f64>> {
    let mut matrix = dense::zeros(size, size);
    let columns = each(objective, size, |j| column(j).inspect(|_| interrupt::advance()))?;
    for (j, column) in columns.iter().enumerate() {
        matrix.col_as_slice_mut(j).copy_from_slice(column);
    }
    dense::symmetrize(matrix.as_mut());
    Ok(matrix)
}
