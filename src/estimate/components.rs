//! The components of a mixture: their order, ways to split them anew, and their collapse.

use faer::{Col, Mat, Side};
use rand::RngExt;
use rand_distr::{Gamma, StandardNormal};

use super::estimator::{Estimator, Random};
use super::settings::{BETWEEN, COLLAPSE_PULL};
use crate::dense;
use crate::filter::model::{Component, Model, Value, position, value_in};
use crate::optim::Point;

/// Its weight, its mean and its Cholesky factor.
pub fn values(component: &Component) -> impl Iterator<Item = &Value> {
    [&component.weight].into_iter().chain(&component.state).chain(&component.upper_chol)
}

pub fn positions(model: &Model) -> impl Iterator<Item = usize> {
    model.components.iter().flat_map(values).filter_map(position)
}

fn write(params: &mut [f64], component: &Component, entries: impl Iterator<Item = f64>) {
    values(component)
        .zip(entries)
        .for_each(|(value, entry)| position(value).into_iter().for_each(|at| params[at] = entry));
}

/// Labels the components by their means of the first factor.
pub fn in_order(model: &Model, params: &[f64]) -> Vec<f64> {
    let (mut sorted, mut result): (Vec<_>, _) =
        (model.components.iter().collect(), params.to_vec());
    sorted.sort_by(|a, b| value_in(params, &a.state[0]).total_cmp(&value_in(params, &b.state[0])));
    for (to, from) in model.components.iter().zip(sorted) {
        write(&mut result, to, values(from).map(|value| value_in(params, value)));
    }
    result
}

/// The mean of the whole mixture, and the upper Cholesky factor of its covariance.
fn pooled(model: &Model, params: &[f64]) -> (Col<f64>, Mat<f64>) {
    let (n, all) = (model.sizes().n_latent, &model.components);
    let read = |value| value_in(params, value);
    let mean = Col::from_fn(n, |j| {
        all.iter().map(|own| read(&own.weight) * read(&own.state[j])).sum::<f64>()
    });
    let stack = Mat::from_fn(all.len() * (n + 1), n, |row, j| {
        let (own, i) = (&all[row / (n + 1)], row % (n + 1));
        read(&own.weight).sqrt()
            * if i < n { read(&own.upper_chol[i * n + j]) } else { read(&own.state[j]) - mean[j] }
    });
    let root = dense::triangular_factor(stack.as_ref());
    (mean, Mat::from_fn(n, n, |i, j| root[(i, j)] * root[(i, i)].signum()))
}

/// How far a component's mean in `first` is at most from the nearest in `second`, in the factors' sds.
pub fn distance(model: &Model, first: &[f64], second: &[f64]) -> f64 {
    let (root, all) = (pooled(model, second).1, &model.components);
    let between = |a: &Component, b: &Component| {
        let gap = |j: usize| {
            (value_in(first, &a.state[j]) - value_in(second, &b.state[j])).abs()
                / root.col(j).norm_l2()
        };
        (0..root.ncols()).map(gap).fold(0.0, f64::max)
    };
    all.iter()
        .map(|a| all.iter().map(|b| between(a, b)).fold(f64::INFINITY, f64::min))
        .fold(0.0, f64::max)
}

/// Positive numbers that add up to 1. The larger the `concentration`, the more equal they are.
pub fn shares(count: usize, concentration: f64, random: &mut Random) -> Vec<f64> {
    let gamma = Gamma::new(concentration, 1.0).expect("it is positive");
    let draws: Vec<f64> = (0..count).map(|_| random.sample(gamma)).collect();
    draws.iter().map(|own| own / draws.iter().sum::<f64>()).collect()
}

/// Random components that together have about the mean and the covariance of those in `params`. With
/// a `factor`, their means differ as a regression on it predicts.
pub fn split(
    model: &Model, params: &[f64], factor: Option<usize>, random: &mut Random,
) -> Vec<f64> {
    let ((mean, root), count, n) =
        (pooled(model, params), model.components.len(), model.sizes().n_latent);
    let weights = Col::from_iter(shares(count, 6.0, random));
    let mut normal = || random.sample::<f64, _>(StandardNormal);
    let mut centres = Mat::from_fn(count, n, |_, _| normal());
    if let Some(j) = factor.filter(|&j| root.col(j).norm_l2() > 0.0) {
        centres = centres.col(0) * root.col(j).transpose();
    }
    let middle = weights.transpose() * &centres;
    centres.row_iter_mut().for_each(|mut row| row -= &middle);
    let between = centres.transpose() * weights.as_diagonal() * &centres;
    let share =
        BETWEEN / between.self_adjoint_eigenvalues(Side::Lower).expect("it is finite")[n - 1];
    let within =
        (Mat::<f64>::identity(n, n) - between * share).llt(Side::Lower).expect("a part is left");
    let (centres, within, mut result) =
        (centres * &root * share.sqrt(), within.L().transpose() * &root, params.to_vec());
    for (m, component) in model.components.iter().enumerate() {
        // Components may also differ in their sds alone.
        let size = (0.2 * normal()).exp();
        let (state, upper) = (
            (0..n).map(|j| mean[j] + centres[(m, j)]),
            (0..n * n).map(|at| size * within[(at / n, at % n)]),
        );
        write(&mut result, component, [weights[m]].into_iter().chain(state).chain(upper));
    }
    in_order(model, &result)
}

/// A row of a Cholesky factor means the same with either sign. Where its diagonal entry has run into
/// its bound, the other sign of the rest of the row lies just beyond zero.
pub fn through_zero(estimator: &Estimator, point: &Point) -> Option<Vec<f64>> {
    let (model, region) = (&estimator.structure.model, &estimator.problem.region);
    let (n, before) = (model.sizes().n_latent, estimator.problem.params(point));
    let mut params = before.clone();
    for (i, row) in model.components.iter().flat_map(|own| own.upper_chol.chunks(n).enumerate()) {
        let free = |value| position(value).filter(|&at| !region.is_fixed(region.variable_of[at]));
        let Some(own) = row[i..].iter().map(free).collect::<Option<Vec<_>>>() else { continue };
        if params[own[0]] <= region.lower[region.variable_of[own[0]]] {
            own[1..].iter().for_each(|&at| params[at] = -params[at]);
        }
    }
    (params != before).then_some(params)
}

/// Why a maximum of a mixture's likelihood is no proper one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collapse {
    /// In some component only the bounds keep a measurement's variance from zero. This is the
    /// position of its sd.
    OnAnswer(usize),
    /// This component holds fewer individuals than it has parameters.
    OnFew(usize),
}

pub fn collapse(estimator: &Estimator, point: &Point) -> Option<Collapse> {
    let (model, problem) = (&estimator.structure.model, &estimator.problem);
    let (region, params) = (&problem.region, problem.params(point));
    let is_free = |&at: &usize| !region.is_fixed(region.variable_of[at]);
    if model.components.len() == 1 {
        return None;
    }
    // A variance that is zero but for the bounds makes the likelihood rise in their logarithm.
    let is_at_floor = |&at: &usize| {
        is_free(&at) && params[at] > 0.0 && params[at] <= region.lower[region.variable_of[at]]
    };
    let pull = |at: usize| -params[at] * point.slopes[at];
    let sds = model
        .measurements()
        .zip(&estimator.summary.sds)
        .filter_map(|(own, sd)| position(&own.sd).filter(|&at| params[at] < 0.05 * sd));
    let strongest = sds.filter(is_at_floor).max_by(|&a, &b| pull(a).total_cmp(&pull(b)));
    let is_sharp = |&at: &usize| {
        pull(at) + positions(model).filter(is_at_floor).map(pull).sum::<f64>() > COLLAPSE_PULL
    };
    let n_obs = problem.weights.iter().sum::<f64>();
    let is_small = |own: &Component| {
        value_in(&params, &own.weight) * n_obs
            < values(own).filter_map(position).filter(is_free).count() as f64
    };
    strongest.filter(is_sharp).map(Collapse::OnAnswer).or(model
        .components
        .iter()
        .position(is_small)
        .map(Collapse::OnFew))
}
