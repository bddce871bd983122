//! The anchored sigma points of the unscented predict.
//!
//! With the scaling factor λ, the 2n + 1 points are x, then x + λ Rᵢ, then x − λ Rᵢ for
//! the rows Rᵢ of R. The observed factors are appended, and each of the `n_all` columns is
//! anchored as `point · s_in + a_in`. Points are stored factor by factor.
//!
//! The parameters are λ, then an [`Anchored`] block with `n_all` columns.

use super::{Anchored, Belief, BeliefMut, drained};
use crate::memory::filled;
use crate::real::Real;
use crate::slices::{take, take_mut};

pub struct SigmaPoints<T: Real> {
    spread: T::Shared,
    scales: Vec<T::Shared>,
    constants: Vec<T::Shared>,
    spread_bar: T,
    scales_bar: Vec<T>,
    constants_bar: Vec<T>,
}

impl<T: Real> SigmaPoints<T> {
    pub fn new(zero: T, n: usize, n_all: usize, mut params: &[T::Shared]) -> Self {
        let spread = take(&mut params, 1)[0];
        let anchored = Anchored::read(n, n_all, |count| take(&mut params, count));
        Self {
            spread,
            scales: anchored.scales_in.to_vec(),
            constants: anchored.constants_in.to_vec(),
            spread_bar: zero,
            scales_bar: filled(zero, n_all),
            constants_bar: filled(zero, n_all),
        }
    }

    #[inline(always)]
    pub fn forward(&self, n: usize, belief: Belief<T>, observed: &[T], points: &mut [T]) {
        let (upper, p) = (&belief.upper_chol[..n * n], 2 * n + 1);
        for j in 0..n {
            let (x, column) = (belief.state[j], &mut points[j * p..][..p]);
            let centre = self.anchor(j, x);
            let step = x.spread(self.spread * self.scales[j]);
            column[0] = centre;
            for i in 0..n {
                column[1 + i] = upper[i * n + j].mul_add(step, centre);
                column[1 + n + i] = upper[i * n + j].mul_add(-step, centre);
            }
        }
        for (k, &value) in observed.iter().enumerate() {
            points[(n + k) * p..][..p].fill(self.anchor(n + k, value));
        }
    }

    #[inline(always)]
    fn anchor(&self, j: usize, value: T) -> T {
        value.mul_add(value.spread(self.scales[j]), value.spread(self.constants[j]))
    }

    /// The cotangent of a value that is anchored into every point of a column.
    #[inline(always)]
    fn anchor_adjoint(&mut self, j: usize, value: T, column_bar: &[T]) -> T {
        let mut total = column_bar[0];
        for &bar in &column_bar[1..] {
            total += bar;
        }
        self.constants_bar[j] += total;
        self.scales_bar[j] = total.mul_add(value, self.scales_bar[j]);
        total * value.spread(self.scales[j])
    }

    #[inline(always)]
    pub fn backward(&mut self, n: usize, belief: Belief<T>, points_bar: &[T], bar: BeliefMut<T>) {
        let (upper, upper_bar, p) =
            (&belief.upper_chol[..n * n], &mut bar.upper_chol[..n * n], 2 * n + 1);
        for j in 0..n {
            let (x, column_bar) = (belief.state[j], &points_bar[j * p..][..p]);
            bar.state[j] = self.anchor_adjoint(j, x, column_bar);
            let step = x.spread(self.spread * self.scales[j]);
            let mut step_bar = x.constant(0.0);
            for i in 0..n {
                let difference = column_bar[1 + i] - column_bar[1 + n + i];
                upper_bar[i * n + j] = difference * step;
                step_bar = difference.mul_add(upper[i * n + j], step_bar);
            }
            self.scales_bar[j] = step_bar.mul_add(x.spread(self.spread), self.scales_bar[j]);
            self.spread_bar = step_bar.mul_add(x.spread(self.scales[j]), self.spread_bar);
        }
    }

    /// Adds to `observed_bar`, since the mixture components share the observed factors.
    #[inline(always)]
    pub fn backward_observed(
        &mut self, n: usize, observed: &[T], points_bar: &[T], observed_bar: &mut [T],
    ) {
        let p = 2 * n + 1;
        for (k, &value) in observed.iter().enumerate() {
            observed_bar[k] += self.anchor_adjoint(n + k, value, &points_bar[(n + k) * p..][..p]);
        }
    }

    /// Writes only the entries of the parameters that this step reads.
    #[inline(always)]
    pub fn drain(&mut self, n: usize, mut bars: &mut [T]) {
        take_mut(&mut bars, 1)[0] = drained(&mut self.spread_bar);
        let bar = Anchored::read(n, self.scales.len(), |count| take_mut(&mut bars, count));
        for j in 0..self.scales.len() {
            bar.scales_in[j] = drained(&mut self.scales_bar[j]);
            bar.constants_in[j] = drained(&mut self.constants_bar[j]);
        }
    }
}
