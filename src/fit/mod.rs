//! Maximum likelihood under linear constraints, for any [`Objective`].
//!
//! The [`Constraints`] become a [`Region`], and a `Chart` gives it free coordinates. The search
//! takes damped quasi-Newton steps in them, from the outer product B of the individuals' scores.
//! All distances are in standard errors, so nothing depends on the units of a parameter.

mod ces;
mod chart;
mod constraints;
mod estimate;
mod identification;
mod inference;
mod metric;
mod problem;
mod quadratic;
mod search;
mod shear;
mod stall;
mod structure;

use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
pub use constraints::{Constraints, Region};
pub use estimate::Estimate;
pub use inference::{Clusters, Method, Standing};
pub use search::{Effort, Outcome};
pub use structure::Structure;

/// Gets a range of an objective's rows, and their scores, row by row.
pub type Visitor<'a> = &'a mut dyn FnMut(Range<usize>, &mut [f64]);

/// A weighted sum of contributions. Weights and scores are in the order of its own rows.
pub trait Objective: Send + Sync {
    /// For each of its rows, the individual.
    fn order(&self) -> &[usize];

    fn structure(&self) -> &Structure;

    /// Whether several threads may call it at once, in any order.
    fn is_parallel(&self) -> bool;

    /// The same sum, on the device that suits a job of this many gradients.
    fn for_job(self: Arc<Self>, n_passes: usize) -> Arc<dyn Objective>;

    /// The sum and its gradient.
    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)>;

    /// The sum's Hessian times `direction`.
    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>>;

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()>;
}

/// Runs independent tasks that call the objective, side by side if it allows that.
fn each<T: Send + Sync>(
    objective: &dyn Objective, count: usize, task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    match objective.is_parallel() {
        true => crate::threads::each(count, task),
        false => (0..count).map(task).collect(),
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    faer::RowRef::from_slice(a) * faer::ColRef::from_slice(b)
}

/// `a + factor · b`.
fn shifted(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}
