//! The maths of the square-root Kalman filter, for one individual.
//!
//! A belief about n latent factors is a mean x (`state`) and an upper triangular R
//! (`upper_chol`) with covariance P = RᵀR. A name that ends in `_bar` is the cotangent of the
//! name before it. Functions take n as an argument so that it can be a constant, which unrolls
//! their loops.
//!
//! A struct holds a step's parameters and the running sums of their cotangents. Its
//! `drain` writes those sums, in the parameters' own layout, and starts them again.

pub mod cholesky;
pub mod clipping;
pub mod likelihood;
pub mod linear;
pub mod log_sum;
pub mod mixture;
pub mod moments;
pub mod paired;
pub mod predict;
pub mod quadratic;
pub mod sigma_points;
mod sizes;
pub mod smoother;
pub mod triangularize;
pub mod unscented;
pub mod update;
pub mod weights;

use crate::real::Real;
pub use sizes::{MAX_LATENT_FACTORS, MAX_WIDTH, Sizes};

/// The mean and the covariance factor of one mixture component.
#[derive(Clone, Copy)]
pub struct Belief<'a, T> {
    pub state: &'a [T],
    pub upper_chol: &'a [T],
}

pub struct BeliefMut<'a, T> {
    pub state: &'a mut [T],
    pub upper_chol: &'a mut [T],
}

impl<'a, T> Belief<'a, T> {
    /// From x followed by R.
    #[inline(always)]
    pub fn split(n: usize, entries: &'a [T]) -> Self {
        let (state, upper_chol) = entries.split_at(n);
        Self { state, upper_chol }
    }
}

impl<'a, T> BeliefMut<'a, T> {
    /// From x followed by R.
    #[inline(always)]
    pub fn split(n: usize, entries: &'a mut [T]) -> Self {
        let (state, upper_chol) = entries.split_at_mut(n);
        Self { state, upper_chol }
    }

    #[inline(always)]
    pub fn view(&self) -> Belief<'_, T> {
        Belief { state: self.state, upper_chol: self.upper_chol }
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> BeliefMut<'_, T> {
        BeliefMut { state: self.state, upper_chol: self.upper_chol }
    }
}

/// What a predict starts from.
#[derive(Clone, Copy)]
pub struct Origin<'a, T> {
    pub belief: Belief<'a, T>,
    pub observed: &'a [T],
    /// The positions among `observed` of those that may have gone unseen. Each is an independent
    /// normal, with its mean in `observed`.
    pub uncertain: &'a [usize],
    /// Their standard deviations.
    pub sds: &'a [T],
}

impl<'a, T> Origin<'a, T> {
    #[inline(always)]
    pub fn certain(belief: Belief<'a, T>, observed: &'a [T]) -> Self {
        Self { belief, observed, uncertain: &[], sds: &[] }
    }
}

/// The cotangents of an [`Origin`]. The components share the last two, so a predict adds to
/// them. They are empty if they are not wanted.
pub struct OriginBar<'a, T> {
    pub belief: BeliefMut<'a, T>,
    pub observed: &'a mut [T],
    pub sds: &'a mut [T],
}

/// Which of a predict's parameters get cotangents. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Wanted {
    /// Nothing runs backward.
    Nothing,
    /// The transition's, and the shocks.
    Dynamics,
    Anchoring,
    /// The sigma points' scale and weights too.
    All,
}

/// The rows of a predict's anchoring arrays: for the period that it leaves, and for the next.
const IN: usize = 0;
const OUT: usize = 1;

/// The largest absolute value in the first `rows` entries of column `j` of an (n, n) matrix.
#[inline(always)]
pub fn column_size<T: Real>(n: usize, matrix: &[T], j: usize, rows: usize) -> T {
    let mut size = matrix[j].abs();
    for i in 1..rows {
        size = size.larger(matrix[i * n + j].abs());
    }
    size
}

/// Returns a running sum and starts it again.
#[inline(always)]
pub fn drained<T: Real>(sum: &mut T) -> T {
    std::mem::replace(sum, sum.constant(0.0))
}
