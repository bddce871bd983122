//! One item, in closed form.
//!
//! For z with the mean μ and the variance ρ, the response has the sd `S = √(1 + β² ρ)`. In that unit
//! it is a standard normal variable between `(A − β μ) / S` and `(B − β μ) / S`. If it has the mean r
//! and the variance τ there,
//!
//! ```text
//! μ' = μ + c r        ρ' = ρ − c² (1 − τ)        c = β ρ / S
//! ```

use super::{Moments, Slopes, Standard};
use crate::real::{Real, enter, normal};

/// A standard normal variable between two bounds.
struct Truncated<T> {
    /// The logarithm of the probability, r and τ.
    moments: Moments<T>,
    /// `1 − τ`.
    lost: T,
    /// The derivatives of the moments in each bound.
    slopes: [Moments<T>; 2],
}

/// The derivatives in a lower bound with this density, which lies `gap` below the mean.
#[inline(always)]
fn slopes<T: Real>(density: T, gap: T, variance: T) -> Moments<T> {
    [-density, density * gap, density * gap.mul_add(-gap, variance)]
}

#[inline(always)]
fn above<T: Real>(lower: T) -> Truncated<T> {
    let normal::Tail { log_probability, mean, gap, variance } = normal::tail(-lower);
    let slopes = [slopes(mean, gap, variance), [lower.constant(0.0); 3]];
    Truncated { moments: [log_probability, mean, variance], lost: mean * gap, slopes }
}

/// The difference of two tails, taken on the side where they are small. The second has the share q
/// of the first.
#[inline(always)]
fn between<T: Real>(lower: T, upper: T, has_upper: T::Mask) -> Truncated<T> {
    let is_mirrored = has_upper & (lower + upper).less(lower.constant(0.0));
    let (near, far) =
        (T::select(is_mirrored, -upper, lower), T::select(is_mirrored, -lower, upper));
    let (first, second) = (enter!(near, normal::tail(-near)), enter!(far, normal::tail(-far)));
    let log_share = (second.log_probability - first.log_probability).only_if(has_upper);
    let rest = T::select(has_upper, -log_share.exp_m1(), lower.constant(1.0));
    let odds = (log_share.exp() / rest).only_if(has_upper);
    let apart = (far - near) + (second.gap - first.gap);
    let (gap, mean) = (first.gap - odds * apart, first.mean - odds * apart);
    let excess = odds * (second.variance - first.variance + apart * apart / rest);
    let variance = (first.variance - excess).larger(lower.constant(0.0));
    let (mut own, mut other) = (
        slopes(first.mean / rest, gap, variance),
        slopes(-(second.mean * odds), gap - (far - near), variance),
    );
    for (i, sign) in [-1.0, 1.0, -1.0].into_iter().enumerate() {
        (own[i], other[i]) = (
            T::select(is_mirrored, other[i] * sign, own[i]),
            T::select(is_mirrored, own[i] * sign, other[i]),
        );
    }
    Truncated {
        moments: [first.log_probability + rest.ln(), T::select(is_mirrored, -mean, mean), variance],
        lost: first.mean.mul_add(first.gap, excess),
        slopes: [own, other],
    }
}

pub struct Absorbed<T> {
    pub moments: Moments<T>,
    /// `ρ − ρ'`.
    pub lost: T,
    /// r.
    pub surprise: T,
    /// They hold if z was standard normal.
    pub slopes: Slopes<T>,
}

#[inline(always)]
pub fn absorb<T: Real>(
    item: Standard<T>, is_bounded: bool, [log, mean, variance]: Moments<T>,
) -> Absorbed<T> {
    let signal = item.slope * item.slope * variance;
    let inverse = (signal + 1.0).sqrt().recip();
    let (lower, upper) = (
        item.slope.mul_add(-mean, item.near) * inverse,
        item.slope.mul_add(-mean, item.far) * inverse,
    );
    let own = if is_bounded {
        enter!(lower, between(lower, upper, item.has_far))
    } else {
        enter!(lower, above(lower))
    };
    let ([own_log, r, tau], c) = (own.moments, item.slope * variance * inverse);
    let (units, direct) =
        ([inverse, c * inverse, c * c * inverse], [c.constant(0.0), r, c * own.lost * -2.0]);
    let mut slopes = [direct; 3];
    for i in 0..3 {
        let (near, far) = (own.slopes[0][i] * units[i], own.slopes[1][i] * units[i]);
        (slopes[0][i], slopes[1][i]) = (near, far);
        slopes[2][i] =
            direct[i] * (inverse * inverse * inverse) - c * lower.mul_add(near, upper * far);
    }
    let left = variance * signal.mul_add(tau, c.constant(1.0)) * (inverse * inverse);
    Absorbed {
        moments: [log + own_log.only_if(item.is_there), c.mul_add(r, mean), left],
        lost: c * c * own.lost,
        surprise: r,
        slopes,
    }
}
