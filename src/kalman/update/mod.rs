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
//! That is `R' = W R`, and `γᵢ = fᵢ / √(αᵢ αᵢ₊₁)` has `g = R'ᵀγ`.

mod adjoint;
pub mod general;
pub mod limited;
mod pooled;

use super::{Belief, BeliefMut};
use crate::real::{Real, dot, scratch, unroll};
use crate::slices::{take, take_mut};
pub use adjoint::{Absorbed, BeliefBar, GroupBar, ResidualBar};

/// Below this ρ, whose inverse could overflow, a measurement counts as exact.
const EXACT: f64 = 1e-300;

/// The vector d.
#[derive(Clone, Copy)]
pub enum Direction<'a, T> {
    Factor(usize),
    Combination(&'a [T]),
}

impl<T> Direction<'_, T> {
    /// Whether fᵢ can be other than zero.
    #[inline(always)]
    fn reads_row(self, i: usize) -> bool {
        !matches!(self, Self::Factor(j) if i > j)
    }
}

/// A group leaves a trail of this many vectors of length n for its adjoint.
pub const TRAIL_VECTORS: usize = 4;

struct Trail<V> {
    f: V,
    /// For a single factor, its own entry, which is v, is left at zero.
    g: V,
    gamma: V,
    /// The diagonal of W.
    keep: V,
}

impl<'a, T> Trail<&'a [T]> {
    #[inline(always)]
    fn read(n: usize, mut trail: &'a [T]) -> Self {
        let rest = &mut trail;
        Self { f: take(rest, n), g: take(rest, n), gamma: take(rest, n), keep: take(rest, n) }
    }
}

impl<'a, T> Trail<&'a mut [T]> {
    #[inline(always)]
    fn write(n: usize, mut trail: &'a mut [T]) -> Self {
        let rest = &mut trail;
        Self {
            f: take_mut(rest, n),
            g: take_mut(rest, n),
            gamma: take_mut(rest, n),
            keep: take_mut(rest, n),
        }
    }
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

impl<T: Real> Residual<T> {
    #[inline(always)]
    pub fn only_if(self, mask: T::Mask) -> Self {
        Self { value: self.value.only_if(mask), precision: self.precision.only_if(mask) }
    }

    /// √S, or 1 for a missing measurement.
    #[inline(always)]
    pub fn sd(self, present: T::Mask) -> T {
        T::select(present, self.precision, self.precision.constant(1.0)).sqrt().recip()
    }
}

/// a and ρ.
#[derive(Clone, Copy)]
pub struct Progress<T> {
    pub shift: T,
    pub left: T,
}

/// m, v, b, a and ρ.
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
    pub fn project(n: usize, direction: Direction<T>, belief: Belief<T>, trail: &mut [T]) -> Self {
        let (upper, Trail { f, .. }) = (&belief.upper_chol[..n * n], Trail::write(n, trail));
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
        let residual = self.residual(equation, target, present);
        self.follow(equation, residual, present);
        residual
    }

    /// Moves a, b and ρ, given the residual.
    #[inline(always)]
    pub fn follow(&mut self, equation: Equation<T>, residual: Residual<T>, present: T::Mask) {
        let left = self.progress.left;
        self.advance(equation.loading, residual);
        self.progress.left = T::select(present, left * equation.noise * residual.precision, left);
    }

    #[inline(always)]
    fn residual(&self, equation: Equation<T>, target: T, present: T::Mask) -> Residual<T> {
        let (Equation { loading, noise }, Progress { shift, left }) = (equation, self.progress);
        // As in the pooled adjoint, so that both meet the same rounding of a large mean.
        let (error, cross) = (self.mean.mul_add(-loading, target), loading * self.variance);
        let value = cross.mul_add(-shift, error).only_if(present);
        let precision = cross.mul_add(loading * left, noise).recip().only_if(present);
        Residual { value, precision }
    }

    /// Moves a and b.
    #[inline(always)]
    fn advance(&mut self, loading: T, Residual { value, precision }: Residual<T>) {
        let reach = loading * self.progress.left;
        let gain = reach * precision;
        self.shrink = gain.mul_add(reach, self.shrink);
        self.progress.shift = gain.mul_add(value, self.progress.shift);
    }

    /// Step 3: moves the belief, and completes the trail. `room` is (n).
    #[inline(always)]
    pub fn apply(
        &self, n: usize, direction: Direction<T>, trail: &mut [T], belief: BeliefMut<T>,
        room: &mut [T],
    ) {
        let (upper, Trail { f, g, gamma, keep }) =
            (&mut belief.upper_chol[..n * n], Trail::write(n, trail));
        let Progress { shift, left } = self.progress;
        let (zero, one) = (left.constant(0.0), left.constant(1.0));
        let left = left.only_if(!left.less(one * EXACT)).with_derivative_of(left);
        scratch!(n, sums = [zero; n] or room);
        let (mut below, mut root_below, shrink) = (left, left.sqrt(), self.shrink);
        unroll!(zero, step in n, {
        let i = n - 1 - step;
                    if !direction.reads_row(i) {
                        return;
                    }
                    let (f, row) = (f[i], &mut upper[i * n..][..n]);
                    let alpha = (shrink * f).mul_add(f, below);
                    let root = if i == 0 { one } else { alpha.sqrt() };
                    // An exact measurement empties the last row that it reads, and spares later ones.
                    let inverse = (root * root_below).recip();
                    let inverse = inverse.only_if(!below.equals(zero)).with_derivative_of(inverse);
                    let (own_keep, own_gamma) =
                        (T::select(alpha.equals(zero), one, below * inverse), f * inverse);
                    (keep[i], gamma[i]) = (own_keep, own_gamma);
                    let mix = -(shrink * own_gamma);
                    for l in i..n {
                        let old = row[l];
                        row[l] = mix.mul_add(sums[l], own_keep * old);
                        sums[l] = f.mul_add(old, sums[l]);
                    }
                    if let Direction::Factor(j) = direction {
                        // The same number without the cancellation.
                        row[j] = own_gamma * left;
                    }
                    (below, root_below) = (alpha, root);
                });
        let state = &mut belief.state[..n];
        for l in 0..n {
            (state[l], g[l]) = (shift.mul_add(sums[l], state[l]), sums[l]);
        }
        if let Direction::Factor(j) = direction {
            g[j] = zero;
        }
    }
}
