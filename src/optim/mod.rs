//! The maximum of a weighted sum of contributions, under linear constraints. It knows no model.
//!
//! A [`Region`] holds the constraints, and a [`Chart`] gives it free coordinates. A [`Search`] takes
//! damped quasi-Newton steps in them, from the outer product B of the contributions' gradients, which
//! are called *scores*. All distances are in standard errors, so nothing depends on units.

mod chart;
mod draft;
pub mod escape;
mod jacobian;
mod line;
mod metric;
mod objective;
mod problem;
mod quasi_newton;
mod rank;
mod region;
mod search;
pub mod settings;
#[cfg(test)]
mod tests;

pub use draft::{Atlas, Draft};
pub use jacobian::Jacobian;
pub use metric::{Damped, Metric};
pub use objective::{Objective, Visitor, each, hessian};
pub use problem::{Point, Problem};
pub use quasi_newton::QuasiNewton;
pub use rank::Rank;
pub use region::{Contradiction, Region, Restriction, classes};
pub use search::{Iteration, Search, Stop};

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    faer::RowRef::from_slice(a) * faer::ColRef::from_slice(b)
}

/// `a + factor · b`.
pub fn shifted(a: &[f64], factor: f64, b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a + factor * b).collect()
}

/// The vector of this length that has `entry` at `position`, and zeros elsewhere.
pub fn axis(length: usize, position: usize, entry: f64) -> Vec<f64> {
    (0..length).map(|j| if j == position { entry } else { 0.0 }).collect()
}
