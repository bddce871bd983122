//! The update in reverse.
//!
//! With `M = I − b g dᵀ` and `R' = W R`, changes in the belief pass on as `dP' = M dP Mᵀ` and
//! `dx' = M (dx + a dP d)`. For a [complete](crate::kalman::cholesky) R̄, that gives
//!
//! ```text
//! x̄ = Mᵀx̄' + m̄ d        R̄ = WᵀR̄'M + a f (Mᵀx̄')ᵀ + (a WᵀR'x̄' + 2 v̄ f) dᵀ
//! ```
//!
//! Here m̄ and v̄ count only the group's own residuals. No step subtracts terms of the size of
//! v, so a prior may be far wider than the noise.

use super::{Direction, Equation, Group, Progress, Residual, Trail};
use crate::kalman::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::{Real, cached, dot, scratch, unroll};

/// The cotangents of e and S.
#[derive(Clone, Copy)]
pub struct ResidualBar<T> {
    pub value: T,
    pub variance: T,
}

/// The cotangents of the mean and the variance of `dᵀx` after some of a group's measurements.
#[derive(Clone, Copy)]
pub struct GroupBar<T> {
    /// The parts that come from the belief, times v and v²: at first `gᵀx̄'` and `gᵀP̄'g`.
    pub belief_mean: T,
    pub belief_variance: T,
    /// The parts that come from the later residuals of the group.
    pub(super) mean: T,
    pub(super) variance: T,
}

/// What one measurement met in [`Group::absorb`], and made of it.
#[derive(Clone, Copy)]
pub struct Absorbed<T: Real> {
    pub before: Progress<T>,
    pub equation: Equation<T>,
    pub residual: Residual<T>,
    pub present: T::Mask,
}

/// x̄ and a complete R̄.
pub struct BeliefBar<T> {
    pub state: Vec<T>,
    pub upper_chol: Vec<T>,
    /// R x̄, which is carried along so that R need not be kept for each group.
    whitened: Vec<T>,
    /// R̄g, less the part of the measured factor.
    products: Vec<T>,
    sums: Vec<T>,
}

impl<T: Real> BeliefBar<T> {
    #[inline(always)]
    pub fn view(&self) -> Belief<'_, T> {
        Belief { state: &self.state, upper_chol: &self.upper_chol }
    }

    #[inline(always)]
    pub fn view_mut(&mut self) -> BeliefMut<'_, T> {
        BeliefMut { state: &mut self.state, upper_chol: &mut self.upper_chol }
    }

    pub fn new(zero: T, n: usize) -> Self {
        let [state, upper_chol, whitened, products, sums] =
            [n, n * n, n, n, n].map(|length| filled(zero, length));
        Self { state, upper_chol, whitened, products, sums }
    }

    /// Call this with the belief's R whenever x̄ has been set from outside.
    #[inline(always)]
    pub fn whiten(&mut self, n: usize, upper: &[T]) {
        for i in 0..n {
            self.whitened[i] = dot(&upper[i * n..][i..n], &self.state[i..]);
        }
    }
}

impl<T: Real> Group<T> {
    /// Step 3 in reverse, for the numbers a and b.
    #[inline(always)]
    pub fn apply_adjoint(
        &self, n: usize, direction: Direction<T>, trail: &[T], bar: &mut BeliefBar<T>,
    ) -> GroupBar<T> {
        let (Trail { g, gamma, .. }, zero) = (Trail::read(n, trail), self.mean.constant(0.0));
        let (upper_bar, products) = (&bar.upper_chol[..n * n], &mut bar.products[..n]);
        cached!(n, g = g);
        let (mut shift, mut squeeze, variance) = (dot(g, &bar.state), zero, self.variance);
        unroll!(zero, i in n, {
            products[i] = dot(g, &upper_bar[i * n..]);
            let product = match direction {
                Direction::Factor(j) => upper_bar[i * n..][..n][j].mul_add(variance, products[i]),
                Direction::Combination(_) => products[i],
            };
            if direction.reads_row(i) {
                squeeze = gamma[i].mul_add(product, squeeze);
            }
        });
        if let Direction::Factor(j) = direction {
            shift = bar.state[j].mul_add(self.variance, shift);
        }
        GroupBar { belief_mean: shift, belief_variance: squeeze * 0.5, mean: zero, variance: zero }
    }

    /// Step 2 in reverse, for the measurement that found the group at `before`. Returns the
    /// cotangents of the equation and of the target.
    ///
    /// The measurement moved the mean u and the variance w of `dᵀx` to `u + λ w e / S` and `r w`.
    #[inline(always)]
    pub fn absorb_adjoint(
        &self, Absorbed { before, equation, residual, present }: Absorbed<T>,
        residual_bar: ResidualBar<T>, bar: &mut GroupBar<T>,
    ) -> (Equation<T>, T) {
        let r = T::select(present, equation.noise * residual.precision, self.mean.constant(1.0));
        let (loading, v) = (equation.loading, self.variance);
        let (reach, scaled) = (loading * before.left, residual.value * residual.precision);
        let gain = reach * residual.precision;

        let shift = v.mul_add(bar.mean, bar.belief_mean);
        let (pull, squeeze) =
            (shift * scaled, (gain * v).mul_add(v * bar.variance, gain * bar.belief_variance));
        let target_bar = shift.mul_add(gain, residual_bar.value);
        let noise_bar = gain.mul_add(squeeze - pull, residual_bar.variance);
        let variance_bar = residual_bar.variance * loading;
        let inner = variance_bar.mul_add(v, r * (pull - squeeze));
        let mean = v.mul_add(before.shift, self.mean);
        let loading_bar = before.left.mul_add(inner + inner - pull, -(target_bar * mean));

        bar.belief_variance =
            r * (bar.belief_mean * scaled).mul_add(v * loading, r * bar.belief_variance);
        bar.belief_mean = r * bar.belief_mean;
        bar.variance = r.mul_add(
            (bar.mean * scaled).mul_add(loading, r * bar.variance),
            variance_bar * loading,
        );
        bar.mean = r.mul_add(bar.mean, -(residual_bar.value * loading));
        (Equation { loading: loading_bar, noise: noise_bar }, target_bar)
    }

    /// Between steps 2 and 1, for one measurement of a combination with λ = 1. From the belief
    /// after it, `d̄ = R'ᵀ(a R'x̄' − b R̄'g) + (m̄ − b gᵀx̄') x' + (2 v̄ − a m̄) g`.
    #[inline(always)]
    pub fn direction_adjoint(
        &self, n: usize, trail: &[T], after: Belief<T>, own: GroupBar<T>, bar: &BeliefBar<T>,
        d_bar: &mut [T],
    ) {
        let (Trail { g, .. }, shift) = (Trail::read(n, trail), self.progress.shift);
        let on_state = own.mean - self.shrink * dot(g, &bar.state);
        let on_g = own.variance * 2.0 - shift * own.mean;
        for i in 0..n {
            d_bar[i] = on_state.mul_add(after.state[i], on_g * g[i]);
        }
        for i in 0..n {
            let on_row = shift * bar.whitened[i] - self.shrink * bar.products[i];
            for l in i..n {
                d_bar[l] = on_row.mul_add(after.upper_chol[i * n + l], d_bar[l]);
            }
        }
    }

    /// Step 1 in reverse: moves the cotangents to the belief before the group.
    #[inline(always)]
    pub fn project_adjoint(
        &self, n: usize, direction: Direction<T>, trail: &[T], own: GroupBar<T>,
        bar: &mut BeliefBar<T>,
    ) {
        let (Trail { f, g, gamma, keep }, Progress { shift, left }) =
            (Trail::read(n, trail), self.progress);
        let (state_bar, upper_bar) = (&mut bar.state[..n], &mut bar.upper_chol[..n * n]);
        let (products, whitened) = (&bar.products[..n], &mut bar.whitened[..n]);
        let (shrink, zero) = (self.shrink, shift.constant(0.0));
        direction.times_m(n, left, shrink * dot(g, state_bar), state_bar);
        // Wᵀ has `keep` on its diagonal, and −b γᵢ fₗ in row l below it.
        let mut whitened_sum = zero;
        scratch!(n, sums = [zero; n] or bar.sums);
        for l in 0..n {
            sums[l] = shift * state_bar[l];
        }
        unroll!(zero, i in n, {
            let (row, old) = (&mut upper_bar[i * n..][..n], whitened[i]);
            if !direction.reads_row(i) {
                direction.times_m(n, left, shrink.mul_add(products[i], -(shift * old)), row);
                return;
            }
            direction.times_m(n, left, shrink * products[i], row);
            let (mix, f, keep) = (-(shrink * gamma[i]), f[i], keep[i]);
            for l in 0..n {
                let old = row[l];
                row[l] = f.mul_add(sums[l], keep * old);
                sums[l] = mix.mul_add(old, sums[l]);
            }
            let moved = f.mul_add(whitened_sum, keep * old);
            whitened_sum = mix.mul_add(old, whitened_sum);
            direction.add_to(n, (own.variance * 2.0).mul_add(f, shift * moved), row);
            whitened[i] = own.mean.mul_add(f, moved);
        });
        direction.add_to(n, own.mean, state_bar);
    }
}

impl<T: Real> Direction<'_, T> {
    /// Adds `amount · d`.
    #[inline(always)]
    fn add_to(self, n: usize, amount: T, vector: &mut [T]) {
        match self {
            Self::Factor(j) => vector[j] += amount,
            Self::Combination(d) => {
                for l in 0..n {
                    vector[l] = amount.mul_add(d[l], vector[l]);
                }
            }
        }
    }

    /// Multiplies a row by M, given ρ and the row's product with b and the trail's g.
    #[inline(always)]
    fn times_m(self, n: usize, left: T, product: T, row: &mut [T]) {
        match self {
            Self::Factor(j) => row[j] = left.mul_add(row[j], -product),
            Self::Combination(_) => self.add_to(n, -product, row),
        }
    }
}
