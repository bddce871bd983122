//! A measurement that may only say on which side of a threshold its response lies.
//!
//! With the side d = ±1, the residual e of the threshold, s = √S and t = −d e / s, it contributes
//! `l = ln Φ(t)`. The first two moments of the belief move as in a Gaussian update with
//!
//! ```text
//! e / S  →  α = d r / s        1 / S  →  β = κ / S        r = φ(t) / Φ(t)        κ = r (r + t)
//! ```
//!
//! In both cases `∂l/∂e = −α`, `∂l/∂S = (α² − β) / 2` and `∂α/∂e = β`. So the Gaussian adjoint only
//! lacks the terms in `∂β/∂e` and `∂β/∂S + β²`, which are zero for it.

use std::f64::consts::{FRAC_1_PI, TAU};

use super::adjoint::GroupBar;
use super::{Absorbed, Equation, Group, Residual, ResidualBar};
use crate::real::{Real, normal};

/// What [`Group::absorb_limited`] leaves for its adjoint.
#[derive(Clone, Copy)]
pub struct Limited<T> {
    /// That of the Gaussian update which does the same.
    pub equivalent: Residual<T>,
    /// The share of the variance of `dᵀx` that is left.
    kept: T,
    /// `∂β/∂e`.
    third: T,
    /// `∂β/∂S + β²`.
    fourth: T,
}

impl<T: Real> Limited<T> {
    pub fn new(zero: T) -> Self {
        Self {
            equivalent: Residual { value: zero, precision: zero },
            kept: zero,
            third: zero,
            fourth: zero,
        }
    }
}

impl<T: Real> Group<T> {
    /// Like [`Group::absorb`], which it is where `side` is zero. Elsewhere `target` is the threshold
    /// less the controls' part, and the result is the *deviance residual*: it has the sign d, and its
    /// Gaussian log density is l.
    #[inline(always)]
    pub fn absorb_limited(
        &mut self, equation: Equation<T>, target: T, side: T, present: T::Mask,
    ) -> (Residual<T>, Limited<T>) {
        let (zero, one) = (side.constant(0.0), side.constant(1.0));
        let (plain, is_cut) =
            (self.residual(equation, target, present), present & !side.equals(zero));
        let inverse_sd = T::select(is_cut, plain.precision, one).sqrt();
        let t = -(side * plain.value * inverse_sd).only_if(is_cut);
        let normal::Tail { log_probability, mean, gap, variance } = normal::tail(t);
        let (kappa, plain_kept) = (mean * gap, equation.noise * plain.precision);
        let slope = mean * variance - kappa * gap;
        let limited = Limited {
            equivalent: Residual {
                value: T::select(is_cut, side / (gap * inverse_sd), plain.value),
                precision: T::select(is_cut, kappa * plain.precision, plain.precision),
            },
            kept: T::select(
                present,
                T::select(is_cut, kappa.mul_add(plain_kept, variance), plain_kept),
                one,
            ),
            third: (-(side * slope) * inverse_sd * plain.precision).only_if(is_cut),
            fourth: ((slope * t * -0.5 - kappa * variance) * plain.precision * plain.precision)
                .only_if(is_cut),
        };
        self.advance(equation.loading, limited.equivalent);
        self.progress.left = self.progress.left * limited.kept;
        // The root must keep a finite slope where the side was certain.
        let deviance = (log_probability * -FRAC_1_PI + 1e-300).sqrt();
        let residual = Residual {
            value: T::select(is_cut, side * deviance, plain.value),
            precision: T::select(is_cut, one * TAU, plain.precision),
        };
        (residual, limited)
    }

    /// `absorbed` has the equivalent residual, and `own` the cotangents that come from l.
    #[inline(always)]
    pub fn absorb_limited_adjoint(
        &self, absorbed: Absorbed<T>, limited: Limited<T>, own: ResidualBar<T>,
        bar: &mut GroupBar<T>,
    ) -> (Equation<T>, T) {
        let (reach, v) = (absorbed.equation.loading * absorbed.before.left, self.variance);
        let alpha_bar = reach * v.mul_add(bar.mean, bar.belief_mean);
        let beta_bar = -(reach * reach) * (v * v).mul_add(bar.variance, bar.belief_variance);
        let residual_bar = ResidualBar {
            value: beta_bar.mul_add(limited.third, own.value),
            variance: (alpha_bar * 0.5)
                .mul_add(limited.third, beta_bar.mul_add(limited.fourth, own.variance)),
        };
        self.advance_adjoint(absorbed, limited.kept, residual_bar, bar)
    }
}
