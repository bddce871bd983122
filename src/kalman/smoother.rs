//! One step of the Rauch-Tung-Striebel smoother, in square-root form.
//!
//! A predict's stack A holds deviations of the next period's factors. Let B hold the matching
//! deviations of this period's: R itself in the linear predict, and `±√wᵢ λ Rᵢ` at the sigma
//! points. With the predicted belief (x̂, R̂) and the next period's smoothed one (x', R'),
//!
//! ```text
//! 1.  [R̂ C; 0 D] = triangular factor of [diag(shocks) 0; A B]
//! 2.  K = R̂⁻¹ C                         (the transposed gain; a dropped pivot gives zeros)
//! 3.  x_smoothed = x + Kᵀ (x' − x̂)
//! 4.  R_smoothed = triangular factor of [D; R' K]
//! ```
//!
//! No step subtracts covariances.

use super::moments::Moments;
use super::triangularize::{ROUNDING, Stack};
use super::{Belief, BeliefMut, column_size};
use crate::matrix::{matrix, matrix_mut, sum};
use crate::memory::filled;
use crate::real::Real;

pub struct Smoother<T> {
    /// x̂, which the predict writes.
    pub mean: Vec<T>,
    joint: Vec<T>,
    gain: Vec<T>,
    merged: Stack<T>,
}

/// The sigma points of an unscented predict: λ, and the moments that know their weights.
pub type Sigma<'a, T> = (<T as Real>::Shared, &'a Moments<T>);

impl<T: Real> Smoother<T> {
    pub fn new(zero: T, n: usize) -> Self {
        let [mean, joint, gain] = [n, 4 * n * n, n * n].map(|length| filled(zero, length));
        Self { mean, joint, gain, merged: Stack::new(zero, 2 * n, n) }
    }

    /// Turns the filtered `belief` into the smoothed one. `stack` has 2n columns, of which the
    /// predict has filled the first n.
    #[inline(always)]
    pub fn step(
        &mut self, n: usize, stack: &mut Stack<T>, sigma: Option<Sigma<T>>, next: Belief<T>,
        belief: BeliefMut<T>,
    ) {
        let (r, zero) = (matrix(n, n, belief.upper_chol), belief.state[0].constant(0.0));
        let p = if sigma.is_some() { 2 * n + 1 } else { n };
        for j in 0..n {
            let mut b = stack.a_mut(p, 2 * n);
            for i in 0..p {
                b[(i, n + j)] = match sigma {
                    None => r[(i, j)],
                    Some(_) if i == 0 => zero,
                    Some((lambda, moments)) => {
                        let reach = zero.spread(lambda * moments.root_weights[i]);
                        r[((i - 1) % n, j)] * if i <= n { reach } else { -reach }
                    }
                };
            }
            stack.sizes[n + j] = column_size(n, belief.upper_chol, j, n);
            (stack.noise[n + j], stack.diagonal[n + j]) = (stack.sizes[n + j] * ROUNDING, zero);
        }
        stack.triangularize(p, 2 * n, &mut self.joint);

        let (joint, mut k) = (matrix(2 * n, 2 * n, &self.joint), matrix_mut(n, n, &mut self.gain));
        for i in (0..n).rev() {
            let inverse = joint[(i, i)].recip().only_if(!joint[(i, i)].equals(zero));
            for j in 0..n {
                k[(i, j)] =
                    sum!(joint[(i, n + j)]; l in i + 1..n => -joint[(i, l)], k[(l, j)]) * inverse;
            }
        }

        let r_next = matrix(n, n, next.upper_chol);
        for j in 0..n {
            belief.state[j] =
                sum!(belief.state[j]; i in 0..n => next.state[i] - self.mean[i], k[(i, j)]);
            let (mut merged, mut size) = (self.merged.a_mut(2 * n, n), zero);
            for i in 0..n {
                merged[(i, j)] = joint[(n + i, n + j)];
                merged[(n + i, j)] = sum!(l in i..n => r_next[(i, l)], k[(l, j)]);
                size = size.larger(merged[(i, j)].abs()).larger(merged[(n + i, j)].abs());
            }
            (self.merged.sizes[j], self.merged.noise[j]) = (size, size * ROUNDING);
            self.merged.diagonal[j] = zero;
        }
        self.merged.triangularize(2 * n, n, belief.upper_chol);
    }
}
