//! The anchored sigma points of the unscented predict.
//!
//! With the scaling factor λ, the points are x, then x + λ Rᵢ, then x − λ Rᵢ for the rows Rᵢ of
//! R. The observed factors are appended, and each column is anchored as `point · s_in + a_in`.
//! An uncertain observed factor counts as one more row of R, which holds its sd.

use super::unscented::Params;
use super::{IN, Origin, OriginBar, Sizes, drained};
use crate::matrix::{Columns, matrix, matrix_mut};
use crate::memory::filled;
use crate::real::Real;

impl<T> Origin<'_, T> {
    #[inline(always)]
    pub fn n_points(&self, n: usize) -> usize {
        2 * (n + self.uncertain.len()) + 1
    }
}

pub struct SigmaPoints<T: Real> {
    pub lambda: T::Shared,
    scales: Vec<T::Shared>,
    constants: Vec<T::Shared>,
    lambda_bar: T,
    scales_bar: Vec<T>,
    constants_bar: Vec<T>,
}

impl<T: Real> SigmaPoints<T> {
    pub fn new(zero: T, sizes: Sizes, params: Params<&[T::Shared]>) -> Self {
        let n_all = sizes.n_all();
        Self {
            lambda: params.sigma_scaling_factor[0],
            scales: params.anchoring_scaling_factors[IN * n_all..][..n_all].to_vec(),
            constants: params.anchoring_constants[IN * n_all..][..n_all].to_vec(),
            lambda_bar: zero,
            scales_bar: filled(zero, n_all),
            constants_bar: filled(zero, n_all),
        }
    }

    /// Writes the points, factor by factor.
    #[inline(always)]
    pub fn forward(&self, n: usize, origin: Origin<T>, points: &mut [T]) {
        let (x, r) = (&origin.belief.state[..n], matrix(n, n, origin.belief.upper_chol));
        let (p, half) = (origin.n_points(n), origin.n_points(n) / 2);
        let (latent, observed) = points.split_at_mut(p * n);
        let mut points = Columns::new_mut(p, n, latent);
        for j in 0..n {
            let (centre, reach) = (self.anchor(j, x[j]), self.reach(j, x[j]));
            points[(0, j)] = centre;
            for i in 0..n {
                points[(1 + i, j)] = r[(i, j)].mul_add(reach, centre);
                points[(1 + half + i, j)] = r[(i, j)].mul_add(-reach, centre);
            }
            for i in n..half {
                (points[(1 + i, j)], points[(1 + half + i, j)]) = (centre, centre);
            }
        }
        for (k, &value) in origin.observed.iter().enumerate() {
            observed[k * p..][..p].fill(self.anchor(n + k, value));
        }
        let mut points = Columns::new_mut(p, origin.observed.len(), observed);
        for (q, (&k, &sd)) in origin.uncertain.iter().zip(origin.sds).enumerate() {
            points[(1 + n + q, k)] += sd * self.reach(n + k, sd);
            points[(1 + half + n + q, k)] -= sd * self.reach(n + k, sd);
        }
    }

    #[inline(always)]
    fn anchor(&self, j: usize, value: T) -> T {
        value.mul_add(value.spread(self.scales[j]), value.spread(self.constants[j]))
    }

    /// `λ s_in`.
    #[inline(always)]
    fn reach(&self, j: usize, any: T) -> T {
        any.spread(self.lambda * self.scales[j])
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
    fn reach_adjoint(&mut self, j: usize, bar: T) {
        self.scales_bar[j] = bar.mul_add(bar.spread(self.lambda), self.scales_bar[j]);
        self.lambda_bar = bar.mul_add(bar.spread(self.scales[j]), self.lambda_bar);
    }

    #[inline(always)]
    pub fn backward(&mut self, n: usize, origin: Origin<T>, points_bar: &[T], bar: OriginBar<T>) {
        let (x, r) = (&origin.belief.state[..n], matrix(n, n, origin.belief.upper_chol));
        let (p, half) = (origin.n_points(n), origin.n_points(n) / 2);
        let mut r_bar = matrix_mut(n, n, bar.belief.upper_chol);
        for j in 0..n {
            let (column_bar, reach) = (&points_bar[j * p..][..p], self.reach(j, x[j]));
            bar.belief.state[j] = self.anchor_adjoint(j, x[j], column_bar);
            let mut reach_bar = x[j].constant(0.0);
            for i in 0..n {
                let difference = column_bar[1 + i] - column_bar[1 + half + i];
                r_bar[(i, j)] = difference * reach;
                reach_bar = difference.mul_add(r[(i, j)], reach_bar);
            }
            self.reach_adjoint(j, reach_bar);
        }
        for (k, bar) in bar.observed.iter_mut().enumerate() {
            *bar += self.anchor_adjoint(n + k, origin.observed[k], &points_bar[(n + k) * p..][..p]);
        }
        for (q, bar) in bar.sds.iter_mut().enumerate() {
            let (j, sd) = (n + origin.uncertain[q], origin.sds[q]);
            let column_bar = &points_bar[j * p..][..p];
            let difference = column_bar[1 + n + q] - column_bar[1 + half + n + q];
            *bar += difference * self.reach(j, sd);
            self.reach_adjoint(j, difference * sd);
        }
    }

    /// Writes only the entries that this step reads.
    #[inline(always)]
    pub fn drain(&mut self, bar: &mut Params<&mut [T]>) {
        let n_all = self.scales.len();
        let mut scales_bar = matrix_mut(2, n_all, bar.anchoring_scaling_factors);
        let mut constants_bar = matrix_mut(2, n_all, bar.anchoring_constants);
        bar.sigma_scaling_factor[0] = drained(&mut self.lambda_bar);
        for j in 0..n_all {
            scales_bar[(IN, j)] = drained(&mut self.scales_bar[j]);
            constants_bar[(IN, j)] = drained(&mut self.constants_bar[j]);
        }
    }
}
