//! The maths of the square-root Kalman filter, for one individual.
//!
//! A belief about n latent factors is a mean x (`state`) and an upper triangular R
//! (`upper_chol`) with covariance P = RᵀR. Matrices are flat and row-major unless a field
//! says otherwise. A name that ends in `_bar` is the cotangent of the name before it.
//!
//! A struct holds a step's parameters and the running sums of their cotangents. Its
//! `drain` writes those sums, in the parameters' own layout, and starts them again.

pub mod cholesky;
pub mod clipping;
pub mod likelihood;
pub mod linear;
pub mod moments;
pub mod sigma_points;
pub mod triangularize;
pub mod unscented;
pub mod update;

use crate::real::Real;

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
}

/// The beliefs of all mixture components: their states, followed by their factors.
#[derive(Clone, Copy)]
pub struct Mixture {
    pub n_mixtures: usize,
    pub n: usize,
}

impl Mixture {
    #[inline(always)]
    pub fn width(self) -> usize {
        self.n_mixtures * self.n * (1 + self.n)
    }

    #[inline(always)]
    pub fn component<T>(self, beliefs: &[T], index: usize) -> Belief<'_, T> {
        let n = self.n;
        let (states, upper_chols) = beliefs.split_at(self.n_mixtures * n);
        Belief {
            state: &states[index * n..][..n],
            upper_chol: &upper_chols[index * n * n..][..n * n],
        }
    }

    #[inline(always)]
    pub fn component_mut<T>(self, beliefs: &mut [T], index: usize) -> BeliefMut<'_, T> {
        let n = self.n;
        let (states, upper_chols) = beliefs.split_at_mut(self.n_mixtures * n);
        BeliefMut {
            state: &mut states[index * n..][..n],
            upper_chol: &mut upper_chols[index * n * n..][..n * n],
        }
    }
}

/// What both predicts read besides the transition's coefficients.
///
/// The flat layout is the n shock sds, then the (2, k) scaling factors and the (2, k)
/// constants, for k anchored columns. Row 0 anchors the input and row 1 the output.
pub struct Anchored<V> {
    pub shock_sds: V,
    pub scales_in: V,
    pub scales_out: V,
    pub constants_in: V,
    pub constants_out: V,
}

impl<V> Anchored<V> {
    #[inline(always)]
    pub fn read(n: usize, k: usize, mut next: impl FnMut(usize) -> V) -> Self {
        Self {
            shock_sds: next(n),
            scales_in: next(k),
            scales_out: next(k),
            constants_in: next(k),
            constants_out: next(k),
        }
    }
}

/// The largest absolute value in column `j` of an (n, n) matrix.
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
