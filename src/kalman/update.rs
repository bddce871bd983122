//! The update, for a *group* of measurements of the same combination `dᵀx` of the factors.
//!
//! Measurement k is `yₖ = λₖ dᵀx + noise` with the variance σₖ². With f = R d, g = Rᵀf,
//! m = dᵀx and v = fᵀf, the belief after any number of them is
//!
//! ```text
//! x' = x + a g        P' = P − b g gᵀ        ρ = 1 − b v
//! ```
//!
//! So each measurement only moves three numbers, from a = b = 0 and ρ = 1:
//!
//! ```text
//! e = y − λ (m + v a)     S = λ² v ρ + σ²     a += λρ e / S     b += (λρ)² / S     ρ ·= σ² / S
//! ```
//!
//! R changes once for the whole group, by Carlson's triangular root of `I − b f fᵀ`. With
//! `αᵢ = ρ + b Σ_{l≥i} fₗ²`, which sums no terms of opposite sign,
//!
//! ```text
//! R'ᵢ = (αᵢ₊₁ Rᵢ − b fᵢ Σ_{l>i} fₗ Rₗ) / √(αᵢ αᵢ₊₁)
//! ```
//!
//! The reverse steps carry P̄ in place of R̄, which stays finite where P is singular.

use super::{Belief, BeliefMut, MomentsBar};
use crate::real::{Real, dot};

/// Below this ρ, whose inverse could overflow, a measurement counts as exact.
const EXACT: f64 = 1e-300;

/// The vector d.
#[derive(Clone, Copy)]
pub enum Direction<'a, T> {
    Factor(usize),
    Combination(&'a [T]),
}

/// λ and σ², or their cotangents.
#[derive(Clone, Copy)]
pub struct Equation<T> {
    pub loading: T,
    pub noise: T,
}

/// e and 1 / S. Both are zero for a missing measurement.
#[derive(Clone, Copy)]
pub struct Residual<T> {
    pub value: T,
    pub precision: T,
}

/// The cotangents of e and S.
#[derive(Clone, Copy)]
pub struct ResidualBar<T> {
    pub value: T,
    pub variance: T,
}

/// a and ρ.
#[derive(Clone, Copy)]
pub struct Progress<T> {
    pub shift: T,
    pub left: T,
}

/// m, v, b, a and ρ, or their cotangents.
#[derive(Clone, Copy)]
pub struct Group<T> {
    pub mean: T,
    pub variance: T,
    pub shrink: T,
    pub progress: Progress<T>,
}

impl<T: Real> Group<T> {
    /// A group that has seen no measurement.
    #[inline(always)]
    pub fn new(mean: T, variance: T) -> Self {
        let zero = mean.constant(0.0);
        Self {
            mean,
            variance,
            shrink: zero,
            progress: Progress { shift: zero, left: mean.constant(1.0) },
        }
    }

    /// Step 1: writes f. R must be upper triangular.
    #[inline(always)]
    pub fn project(n: usize, direction: Direction<T>, belief: Belief<T>, f: &mut [T]) -> Self {
        let (upper, f) = (&belief.upper_chol[..n * n], &mut f[..n]);
        let mut variance = upper[0].constant(0.0);
        for i in 0..n {
            f[i] = match direction {
                Direction::Factor(j) if i > j => break,
                Direction::Factor(j) => upper[i * n + j],
                Direction::Combination(d) => dot(&upper[i * n..][i..n], &d[i..]),
            };
            variance = f[i].mul_add(f[i], variance);
        }
        match direction {
            Direction::Factor(j) => Self::new(belief.state[j], variance),
            Direction::Combination(d) => Self::new(dot(&belief.state[..n], d), variance),
        }
    }

    /// Step 2, for each measurement. `target` is y less the controls' part.
    #[inline(always)]
    pub fn absorb(&mut self, equation: Equation<T>, target: T, present: T::Mask) -> Residual<T> {
        let (Equation { loading, noise }, Progress { shift, left }) = (equation, self.progress);
        let value =
            self.variance.mul_add(shift, self.mean).mul_add(-loading, target).only_if(present);
        let reach = loading * left;
        let precision = (loading * self.variance).mul_add(reach, noise).recip().only_if(present);
        let gain = reach * precision;
        self.shrink = gain.mul_add(reach, self.shrink);
        self.progress.shift = gain.mul_add(value, shift);
        self.progress.left = T::select(present, left * noise * precision, left);
        Residual { value, precision }
    }

    /// Step 3: moves the belief, and writes g.
    #[inline(always)]
    pub fn apply(
        &self, n: usize, direction: Direction<T>, f: &[T], belief: BeliefMut<T>, g: &mut [T],
    ) {
        let (upper, f, g) = (&mut belief.upper_chol[..n * n], &f[..n], &mut g[..n]);
        let Progress { shift, left } = self.progress;
        let (zero, one) = (left.constant(0.0), left.constant(1.0));
        let left = left.only_if(!left.less(one * EXACT)).with_derivative_of(left);
        for entry in g.iter_mut() {
            *entry = zero;
        }
        let (mut below, mut root_below) = (left, left.sqrt());
        for i in (0..n).rev() {
            if matches!(direction, Direction::Factor(j) if i > j) {
                continue;
            }
            let weight = self.shrink * f[i];
            let alpha = weight.mul_add(f[i], below);
            let root = if i == 0 { one } else { alpha.sqrt() };
            // An exact measurement empties the last row that it reads, and spares later ones.
            let inverse = (root * root_below).recip();
            let inverse = inverse.only_if(!below.equals(zero)).with_derivative_of(inverse);
            let keep = T::select(alpha.equals(zero), one, below * inverse);
            let mix = -(weight * inverse);
            let row = &mut upper[i * n..][..n];
            for l in i..n {
                let old = row[l];
                row[l] = mix.mul_add(g[l], keep * old);
                g[l] = f[i].mul_add(old, g[l]);
            }
            if let Direction::Factor(j) = direction {
                // The same number without the cancellation.
                row[j] = f[i] * left * inverse;
            }
            (below, root_below) = (alpha, root);
        }
        for (state, &g) in belief.state[..n].iter_mut().zip(&*g) {
            *state = shift.mul_add(g, *state);
        }
    }

    /// Step 3 in reverse: `ā = x̄ᵀg`, `b̄ = −gᵀP̄g` and `ḡ = a x̄ − 2b P̄g`.
    #[inline(always)]
    pub fn apply_adjoint(&self, n: usize, g: &[T], bar: &MomentsBar<T>, g_bar: &mut [T]) -> Self {
        let (g, g_bar, zero) = (&g[..n], &mut g_bar[..n], self.mean.constant(0.0));
        let (state_bar, covariance_bar) = (&bar.state[..n], &bar.covariance[..n * n]);
        let (mut shrink, factor) = (zero, self.shrink * -2.0);
        for i in 0..n {
            let product = dot(g, &covariance_bar[i * n..]);
            shrink = (-product).mul_add(g[i], shrink);
            g_bar[i] = factor.mul_add(product, self.progress.shift * state_bar[i]);
        }
        Self {
            mean: zero,
            variance: zero,
            shrink,
            progress: Progress { shift: dot(g, state_bar), left: zero },
        }
    }

    /// Step 2 in reverse, for the measurement that found the group at `before`. Returns the
    /// cotangents of the equation and of the target.
    #[inline(always)]
    pub fn absorb_adjoint(
        &self, (before, equation, residual): (Progress<T>, Equation<T>, Residual<T>),
        present: T::Mask, residual_bar: ResidualBar<T>, bar: &mut Self,
    ) -> (Equation<T>, T) {
        let (Equation { loading, noise }, Residual { value, precision }) = (equation, residual);
        let Progress { shift: shift_bar, left: left_bar } = bar.progress;
        let reach = loading * before.left;
        let gain = reach * precision;
        let gain_bar = shift_bar.mul_add(value, bar.shrink * reach);
        let noise_bar = left_bar * before.left * precision;
        let variance_bar =
            residual_bar.variance - gain_bar.mul_add(gain, noise_bar * noise) * precision;
        let value_bar = shift_bar.mul_add(gain, residual_bar.value);
        let spread_bar = variance_bar * self.variance;
        let reach_bar = gain_bar.mul_add(precision, bar.shrink.mul_add(gain, spread_bar * loading));

        let mean_bar = -(value_bar * loading);
        bar.mean += mean_bar;
        bar.variance =
            (variance_bar * loading).mul_add(reach, mean_bar.mul_add(before.shift, bar.variance));
        bar.progress.shift = mean_bar.mul_add(self.variance, shift_bar);
        bar.progress.left =
            reach_bar.mul_add(loading, T::select(present, left_bar * noise * precision, left_bar));
        let mean = self.variance.mul_add(before.shift, self.mean);
        let loading_bar =
            (-value_bar).mul_add(mean, reach_bar.mul_add(before.left, spread_bar * reach));
        (Equation { loading: loading_bar, noise: variance_bar + noise_bar }, value_bar)
    }

    /// Step 1 in reverse, on the cotangents: `x̄ += m̄ d`, `ḡ += v̄ d`, `P̄ += (ḡdᵀ + dḡᵀ) / 2`.
    #[inline(always)]
    pub fn project_adjoint(
        &self, n: usize, direction: Direction<T>, g_bar: &mut [T], bar: &mut MomentsBar<T>,
    ) {
        let (state_bar, covariance_bar) = (&mut bar.state[..n], &mut bar.covariance[..n * n]);
        let (g_bar, half) = (&mut g_bar[..n], self.mean.constant(0.5));
        match direction {
            Direction::Factor(j) => {
                state_bar[j] += self.mean;
                let diagonal = covariance_bar[j * n + j] + g_bar[j] + self.variance;
                for i in 0..n {
                    let entry = half.mul_add(g_bar[i], covariance_bar[j * n + i]);
                    (covariance_bar[j * n + i], covariance_bar[i * n + j]) = (entry, entry);
                }
                covariance_bar[j * n + j] = diagonal;
            }
            Direction::Combination(d) => {
                for i in 0..n {
                    state_bar[i] = self.mean.mul_add(d[i], state_bar[i]);
                    g_bar[i] = self.variance.mul_add(d[i], g_bar[i]);
                    for l in 0..=i {
                        let entry = half.mul_add(
                            g_bar[i].mul_add(d[l], g_bar[l] * d[i]),
                            covariance_bar[i * n + l],
                        );
                        (covariance_bar[i * n + l], covariance_bar[l * n + i]) = (entry, entry);
                    }
                }
            }
        }
    }

    /// After [`Group::project_adjoint`], on the cotangents: `d̄ = m̄ x + v̄ g + RᵀR ḡ`, with
    /// the belief from before the group.
    #[inline(always)]
    pub fn direction_adjoint(
        &self, n: usize, belief: Belief<T>, [g, g_bar]: [&[T]; 2], d_bar: &mut [T],
    ) {
        for i in 0..n {
            d_bar[i] = self.mean.mul_add(belief.state[i], self.variance * g[i]);
        }
        for i in 0..n {
            let row = &belief.upper_chol[i * n..][..n];
            let product = dot(&row[i..], &g_bar[i..]);
            for l in i..n {
                d_bar[l] = product.mul_add(row[l], d_bar[l]);
            }
        }
    }
}
