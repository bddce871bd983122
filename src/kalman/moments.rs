//! The mean and the stack of the transformed sigma points.
//!
//! With the weights w, and the un-anchored points `t = (y − a_out) ⊘ s_out`:
//!
//! ```text
//! x' = Σ wᵢ tᵢ        R' = triangular factor of [diag(shock_sds); √wᵢ (tᵢ − x')]
//! ```
//!
//! The sums run over `y − y₀`, so a constant factor has deviations of exactly zero.
//!
//! Where both points of each pair have the same weight, their two rows can be rotated into
//! `√(2w) odd` and `√(2w) (even − shift)`, with `shift = x' − y₀`. The second is zero for a linear
//! output. If only one output is not linear, all those rows merge into its shock, and the stack is
//! *short*: it has one row for each pair.

use super::paired::{Values, ValuesMut};
use super::sigma_points::Params;
use super::triangularize::{ROUNDING, Stack, StackBar, is_extreme};
use super::{OUT, Sizes, Wanted, drained};
use crate::matrix::{matrix, matrix_mut, sum};
use crate::memory::filled;
use crate::real::Real;

pub struct Moments<T: Real> {
    n_all: usize,
    wanted: Wanted,
    weights: Vec<T::Shared>,
    pub root_weights: Vec<T::Shared>,
    /// `Σ w − 1`, or zero where that is only rounding.
    excess: T::Shared,
    shock_sds: Vec<T::Shared>,
    inverse_scales: Vec<T::Shared>,
    constants: Vec<T::Shared>,
    weights_bar: Vec<T>,
    root_weights_bar: Vec<T>,
    shock_sds_bar: Vec<T>,
    scales_bar: Vec<T>,
    constants_bar: Vec<T>,
}

impl<T: Real> Moments<T> {
    pub fn new(zero: T, sizes: Sizes, params: Params<&[T::Shared]>, wanted: Wanted) -> Self {
        let (n, n_all, weights) = (sizes.n_latent, sizes.n_all(), params.sigma_weights);
        let scales = matrix(2, n_all, params.anchoring_scaling_factors);
        let constants = matrix(2, n_all, params.anchoring_constants);
        let excess = weights.iter().fold(zero.shared(0.0), |sum, &weight| sum + weight) - 1.0;
        let rounding = excess.abs().at_most(zero.shared(f64::EPSILON * weights.len() as f64));
        let sums = |from: Wanted, length| filled(zero, if wanted >= from { length } else { 0 });
        Self {
            n_all,
            wanted,
            weights: weights.to_vec(),
            root_weights: weights.iter().map(|weight| weight.sqrt()).collect(),
            excess: excess.only_if(!rounding).with_derivative_of(excess),
            shock_sds: params.shock_sds.to_vec(),
            inverse_scales: (0..n).map(|j| scales[(OUT, j)].recip()).collect(),
            constants: (0..n).map(|j| constants[(OUT, j)]).collect(),
            weights_bar: sums(Wanted::All, weights.len()),
            root_weights_bar: sums(Wanted::All, weights.len()),
            shock_sds_bar: sums(Wanted::Dynamics, n),
            scales_bar: sums(Wanted::Anchoring, n),
            constants_bar: sums(Wanted::Anchoring, n),
        }
    }

    /// Whether the weights allow a short stack. Its root has no second derivative where the shock
    /// and the curvature vanish, so numbers with a derivative take the full one.
    pub fn allow_short(&self) -> bool {
        let (plus, minus) = self.weights[1..].split_at(self.weights.len() / 2);
        let differ = |(a, b): (&T::Shared, &T::Shared)| T::Shared::any(!a.equals(*b));
        let zero = self.excess.constant(0.0);
        !T::HAS_DERIVATIVE
            && self.wanted < Wanted::All
            && !plus.iter().zip(minus).chain([(&self.excess, &zero)]).any(differ)
    }

    /// What the stack needs to know of column j, where no deviation exceeds `reach`.
    #[inline(always)]
    fn describe(&self, j: usize, centre: T, reach: T, shift: T, p: usize, stack: &mut Stack<T>) {
        let inverse = centre.spread(self.inverse_scales[j].abs());
        stack.sizes[j] = (reach + shift.abs()) * inverse;
        // A weight is about 1/p, and so is the square of the noise that it lets through.
        stack.noise[j] = (centre.abs() + reach) * inverse * (ROUNDING / (p as f64).sqrt());
        stack.diagonal[j] = centre.spread(self.shock_sds[j]);
    }

    #[inline(always)]
    pub fn forward(
        &self, (n, half): (usize, usize), values: &[T], mean: &mut [T], stack: &mut Stack<T>,
    ) {
        let p = 2 * half + 1;
        let (weights, root_weights) = (&self.weights[..p], &self.root_weights[..p]);
        for j in 0..n {
            let (y, column) = (Values::of(half, values, j), &mut stack.columns[j * p..][..p]);
            let (any, inverse) = (y.centre, self.inverse_scales[j]);
            let base = y.centre - any.spread(self.constants[j]);
            let (mut shift, mut reach) = (base * any.spread(self.excess), any.constant(0.0));
            for i in 0..half {
                let (plus, minus) = y.deviations(i);
                shift += plus
                    .mul_add(any.spread(weights[1 + i]), minus * any.spread(weights[1 + half + i]));
                reach = reach.larger(y.odd[i].abs() + y.even[i].abs());
            }
            mean[j] = (base + shift) * any.spread(inverse);
            column[0] = shift * any.spread(-inverse * root_weights[0]);
            for i in 0..half {
                let (odd, even) = (y.odd[i], y.even[i] - shift);
                column[1 + i] = (even + odd) * any.spread(inverse * root_weights[1 + i]);
                column[1 + half + i] =
                    (even - odd) * any.spread(inverse * root_weights[1 + half + i]);
            }
            self.describe(j, y.centre, reach, shift, p, stack);
        }
    }

    /// `√(2w) / s_out` for pair i and output j.
    #[inline(always)]
    fn pair_scale(&self, any: T, i: usize, j: usize) -> T {
        any.spread(self.root_weights[1 + i] * self.inverse_scales[j] * std::f64::consts::SQRT_2)
    }

    /// The short stack, where only the output `curved` may have an even part. `bends` gets that
    /// output's merged rows over its new shock, and then its old shock over the new one.
    ///
    /// False if a square may have left the range of floats.
    #[inline(always)]
    pub fn forward_short(
        &self, n: usize, curved: usize, values: &[T], mean: &mut [T], stack: &mut Stack<T>,
        bends: &mut [T],
    ) -> bool {
        let (zero, p) = (values[0].constant(0.0), 2 * n + 1);
        for j in 0..n {
            let (y, column) = (Values::of(n, values, j), &mut stack.columns[j * n..][..n]);
            let mut reach = zero;
            for i in 0..n {
                reach = reach.larger(y.odd[i].abs());
                column[i] = y.odd[i] * self.pair_scale(zero, i, j);
            }
            mean[j] =
                (y.centre - zero.spread(self.constants[j])) * zero.spread(self.inverse_scales[j]);
            self.describe(j, y.centre, reach, zero, p, stack);
        }

        let (y, inverse) = (Values::of(n, values, curved), self.inverse_scales[curved]);
        let (bends, weights) = (&mut bends[..n + 2], &self.weights[..p]);
        let shift = sum!(i in 0..n => y.even[i], shared weights[1 + i] * 2.0);
        mean[curved] = shift.mul_add(zero.spread(inverse), mean[curved]);
        bends[n] = shift * zero.spread(-inverse * self.root_weights[0]);
        let mut size = bends[n].abs();
        for i in 0..n {
            bends[i] = (y.even[i] - shift) * self.pair_scale(zero, i, curved);
            size = size.larger(bends[i].abs());
        }
        let (squares, noise) = (sum!(i in 0..n + 1 => bends[i], bends[i]), stack.noise[curved]);
        let (counts, shock) = (!squares.less(noise * noise * p as f64), stack.diagonal[curved]);
        let merged = shock.mul_add(shock, squares.only_if(counts)).sqrt();
        let share = merged.recip().only_if(zero.less(merged));
        for i in 0..n + 1 {
            bends[i] = bends[i] * share.only_if(counts);
        }
        (bends[n + 1], stack.diagonal[curved]) = (shock * share, merged);
        let size = size.larger(shock.abs());
        !T::any(is_extreme(size) & size.finite() & !size.equals(zero))
    }

    #[inline(always)]
    pub fn backward(
        &mut self, (n, half): (usize, usize), mean_bar: &[T], stack: &StackBar<T>,
        values_bar: &mut [T],
    ) {
        let p = 2 * half + 1;
        let (weights, root_weights) = (&self.weights[..p], &self.root_weights[..p]);
        for j in 0..n {
            let (bar, column_bar) =
                (ValuesMut::of(half, values_bar, j), &stack.columns[j * p..][..p]);
            let (any, inverse) = (mean_bar[j], self.inverse_scales[j]);
            let shift_bar = self.shift_bar(p, mean_bar[j], column_bar) * any.spread(inverse);
            let point_bar = |i: usize| [inverse * root_weights[i], weights[i]];
            for i in 0..half {
                let [[a, b], [c, d]] = [point_bar(1 + i), point_bar(1 + half + i)];
                let plus = column_bar[1 + i].mul_add(any.spread(a), shift_bar * any.spread(b));
                let minus =
                    column_bar[1 + half + i].mul_add(any.spread(c), shift_bar * any.spread(d));
                (bar.odd[i], bar.even[i]) = (plus - minus, plus + minus);
            }
            *bar.centre =
                shift_bar.mul_add(any.spread(self.excess), mean_bar[j] * any.spread(inverse));
            self.shock_sds_bar[j] += stack.diagonal[j];
        }
    }

    /// The mean is used as it is, and subtracted from every point.
    #[inline(always)]
    fn shift_bar(&self, p: usize, mean_bar: T, column_bar: &[T]) -> T {
        let root_weights = &self.root_weights[..p];
        mean_bar - sum!(i in 0..p => column_bar[i], shared root_weights[i])
    }

    #[inline(always)]
    pub fn backward_short(
        &mut self, n: usize, curved: usize, bends: &[T], mean_bar: &[T], stack: &StackBar<T>,
        values_bar: &mut [T],
    ) {
        let (zero, bends) = (mean_bar[0].constant(0.0), &bends[..n + 2]);
        for j in 0..n {
            let (bar, column_bar) = (ValuesMut::of(n, values_bar, j), &stack.columns[j * n..][..n]);
            *bar.centre = mean_bar[j] * zero.spread(self.inverse_scales[j]);
            for i in 0..n {
                (bar.odd[i], bar.even[i]) = (column_bar[i] * self.pair_scale(zero, i, j), zero);
            }
            let own = stack.diagonal[j];
            self.shock_sds_bar[j] += if j == curved { own * bends[n + 1] } else { own };
        }
        // The merged rows are centred, so the shift reaches the result through the mean alone.
        let (bar, merged_bar) = (ValuesMut::of(n, values_bar, curved), stack.diagonal[curved]);
        for i in 0..n {
            let from_mean = *bar.centre * zero.spread(self.weights[1 + i] * 2.0);
            bar.even[i] =
                (merged_bar * bends[i]).mul_add(self.pair_scale(zero, i, curved), from_mean);
        }
    }

    /// After either reverse step, adds to the cotangents of the anchoring.
    #[inline(always)]
    pub fn anchoring_adjoint(&mut self, (n, half): (usize, usize), values: &[T], values_bar: &[T]) {
        for j in 0..n {
            let (y, bar) = (Values::of(half, values, j), Values::of(half, values_bar, j));
            let base = (y.centre - y.centre.spread(self.constants[j])) * bar.centre;
            let odd = sum!(base; i in 0..half => y.odd[i], bar.odd[i]);
            let total = odd + sum!(i in 0..half => y.even[i], bar.even[i]);
            self.scales_bar[j] =
                total.mul_add(total.spread(-self.inverse_scales[j]), self.scales_bar[j]);
            self.constants_bar[j] -= bar.centre;
        }
    }

    /// Adds to the cotangents of the weights. `room` is (2n).
    #[inline(always)]
    pub fn weights_adjoint(
        &mut self, (n, half): (usize, usize), values: &[T], (mean, mean_bar): (&[T], &[T]),
        stack: &StackBar<T>, room: &mut [T],
    ) {
        // A point's `t − x'` is `gap + (even ± odd) / s_out`.
        let (p, zero) = (2 * half + 1, mean[0].constant(0.0));
        let ((pulls, gaps), mut common, mut root_bar) = (room[..2 * n].split_at_mut(n), zero, zero);
        for j in 0..n {
            let (column_bar, inverse) =
                (&stack.columns[j * p..][..p], zero.spread(self.inverse_scales[j]));
            let centre =
                (Values::of(half, values, j).centre - zero.spread(self.constants[j])) * inverse;
            let shift_bar = self.shift_bar(p, mean_bar[j], column_bar);
            (pulls[j], gaps[j]) = (shift_bar * inverse, centre - mean[j]);
            common = shift_bar.mul_add(centre, common);
            root_bar = column_bar[0].mul_add(gaps[j], root_bar);
        }
        let (weights_bar, roots_bar) =
            (&mut self.weights_bar[..p], &mut self.root_weights_bar[..p]);
        weights_bar[0] += common;
        roots_bar[0] += root_bar;
        for i in 0..half {
            let (mut odd, mut even, mut plus, mut minus) = (zero, common, zero, zero);
            for j in 0..n {
                let (y, inverse) =
                    (Values::of(half, values, j), zero.spread(self.inverse_scales[j]));
                (odd, even) = (y.odd[i].mul_add(pulls[j], odd), y.even[i].mul_add(pulls[j], even));
                let (middle, column_bar) =
                    (y.even[i].mul_add(inverse, gaps[j]), &stack.columns[j * p..][..p]);
                plus = column_bar[1 + i].mul_add(y.odd[i].mul_add(inverse, middle), plus);
                minus = column_bar[1 + half + i].mul_add(y.odd[i].mul_add(-inverse, middle), minus);
            }
            weights_bar[1 + i] += even + odd;
            weights_bar[1 + half + i] += even - odd;
            roots_bar[1 + i] += plus;
            roots_bar[1 + half + i] += minus;
        }
    }

    pub fn running_sums(&mut self) -> [&mut [T]; 5] {
        let Self {
            weights_bar, root_weights_bar, shock_sds_bar, scales_bar, constants_bar, ..
        } = self;
        [weights_bar, root_weights_bar, shock_sds_bar, scales_bar, constants_bar]
    }

    /// Writes only the entries of the parameters that this step reads, and that are wanted.
    #[inline(always)]
    pub fn drain(&mut self, bar: &mut Params<&mut [T]>) {
        let mut scales_bar = matrix_mut(2, self.n_all, bar.anchoring_scaling_factors);
        let mut constants_bar = matrix_mut(2, self.n_all, bar.anchoring_constants);
        for (bar, sum) in bar.shock_sds.iter_mut().zip(&mut self.shock_sds_bar) {
            *bar = drained(sum);
        }
        for j in 0..self.scales_bar.len() {
            scales_bar[(OUT, j)] = drained(&mut self.scales_bar[j]);
            constants_bar[(OUT, j)] = drained(&mut self.constants_bar[j]);
        }
        for (i, bar) in bar.sigma_weights.iter_mut().enumerate().take(self.weights_bar.len()) {
            let root_slope = bar.spread(self.root_weights[i].recip() * 0.5);
            *bar = drained(&mut self.root_weights_bar[i])
                .mul_add(root_slope, drained(&mut self.weights_bar[i]));
        }
    }
}
