//! Step 2 in reverse, for all of a group's measurements at once.
//!
//! If their log densities have one cotangent κ, their order does not matter. Let `û = m + v a` and
//! `ŵ = v ρ` be the mean and the variance of `dᵀx` after them, with the cotangents ū and w̄ from the
//! belief. With `A = ū ŵ`, `B = w̄ ŵ² + κ ŵ / 2`, `p = λ / σ²` and `r = (y − λ û) / σ²`,
//!
//! ```text
//! ȳ = A p − κ r        λ̄ = A r − ȳ û − 2 B p        σ²̄ = B p² − A p r + κ (r² − 1 / σ²) / 2
//! ```
//!
//! That is a third of the work. But it loses the digits of 1 / ρ, and fails at σ = 0.

use super::adjoint::GroupBar;
use super::{Equation, Group};
use crate::real::Real;

const LEAST_LEFT: f64 = 1e-3;

#[derive(Clone, Copy)]
pub struct Pooled<T> {
    /// m, `v a`, and their sum û.
    before: T,
    change: T,
    mean: T,
    on_mean: T,
    on_variance: T,
    density_bar: T,
}

impl<T: Real> Group<T> {
    /// Completes `bar`, unless some individual has learnt too much from the group.
    #[inline(always)]
    pub fn pool(&self, density_bar: T, bar: &mut GroupBar<T>) -> Option<Pooled<T>> {
        let (shift, left, half) = (self.progress.shift, self.progress.left, density_bar * 0.5);
        if T::any(!left.constant(LEAST_LEFT).less(left)) {
            return None;
        }
        (bar.mean, bar.variance) = (density_bar * shift, half * shift.mul_add(shift, -self.shrink));
        Some(Pooled {
            before: self.mean,
            change: self.variance * shift,
            mean: self.variance.mul_add(shift, self.mean),
            on_mean: left * bar.belief_mean,
            on_variance: left * left.mul_add(bar.belief_variance, half * self.variance),
            density_bar,
        })
    }
}

impl<T: Real> Pooled<T> {
    /// The cotangents of the equation and of the target. `precision` is 1 / σ².
    #[inline(always)]
    pub fn adjoint(
        &self, loading: T, precision: T, target: T, present: T::Mask,
    ) -> (Equation<T>, T) {
        let precision = precision.only_if(present);
        let (p, r) = (
            loading * precision,
            (self.change.mul_add(-loading, self.before.mul_add(-loading, target)) * precision)
                .only_if(present),
        );
        let (pull, own, squeeze) = (self.on_mean * p, self.density_bar * r, self.on_variance * p);
        let target_bar = pull - own;
        let loading_bar =
            target_bar.mul_add(-self.mean, self.on_mean.mul_add(r, -(squeeze + squeeze)));
        let twice = own.mul_add(r, -(self.density_bar * precision));
        let noise_bar = twice.mul_add(twice.constant(0.5), squeeze.mul_add(p, -(pull * r)));
        (Equation { loading: loading_bar, noise: noise_bar }, target_bar)
    }
}
