//! The sine, the cosine and the inverse tangent from arithmetic alone, within a few ulps.
//!
//! The reduction of an angle needs a `mul_add` that rounds once.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, SQRT_2};

use super::Real;
use super::elementary::{nearest, series};

/// Beyond this angle, whose neighbours lie 1/128 apart, the sine and the cosine are NaN.
pub const LARGEST_ANGLE: f64 = (1u64 << 45) as f64;

/// π/2 in three parts, each what the ones before it leave.
const HALF_PI: [f64; 3] = [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];

/// −1/k!, 1/(k + 2)!, ...: the series in r² of `(sin r − r) / r³` for k = 3, and of
/// `(cos r − 1) / r²` for k = 2.
const fn alternating(k: usize) -> [f64; 8] {
    let mut terms = [if k == 2 { -0.5 } else { -1.0 / 6.0 }; 8];
    let mut at = 1;
    while at < terms.len() {
        terms[at] = -terms[at - 1] / ((k + 2 * at - 1) * (k + 2 * at)) as f64;
        at += 1;
    }
    terms
}

/// −1/3, 1/5, ...: the series in t² of `(arctan t − t) / t³`.
const ATAN_SERIES: [f64; 20] = {
    let mut terms = [0.0; 20];
    let mut k = 0;
    while k < terms.len() {
        terms[k] = if k % 2 == 0 { -1.0 } else { 1.0 } / (2 * k + 3) as f64;
        k += 1;
    }
    terms
};

/// `sin(x + turns · π/2)`, from `x = k π/2 + r` with |r| up to about π/4.
#[inline(always)]
fn turned<T: Real>(x: T, turns: f64) -> T {
    let k = nearest(x * FRAC_2_PI);
    let mut r = x;
    for part in HALF_PI {
        r = k.mul_add(x.constant(-part), r);
    }
    let square = r * r;
    let sine = series(square, const { alternating(3) }).mul_add(square * r, r);
    let cosine = series(square, const { alternating(2) }).mul_add(square, x.constant(1.0));
    // The quarter of the circle, from −2 to 2.
    let quarter = (k + turns) - nearest((k + turns) * 0.25) * 4.0;
    let value = T::select(quarter.abs().equals(x.constant(1.0)), cosine, sine);
    let value = T::select((quarter - 0.5).abs().less(x.constant(1.0)), value, -value);
    T::select(x.abs().at_most(x.constant(LARGEST_ANGLE)), value, x.constant(f64::NAN))
}

#[inline(always)]
pub fn sin<T: Real>(x: T) -> T {
    turned(x, 0.0)
}

#[inline(always)]
pub fn cos<T: Real>(x: T) -> T {
    turned(x, 1.0)
}

/// `arctan |x| = k π/4 + arctan t`, with k = 0, 1 or 2 so that |t| ≤ √2 − 1.
#[inline(always)]
pub fn atan<T: Real>(x: T) -> T {
    let (size, one) = (x.abs(), x.constant(1.0));
    let (is_small, is_large) = (size.less(one * (SQRT_2 - 1.0)), (one * (SQRT_2 + 1.0)).less(size));
    let above = T::select(is_small, size, T::select(is_large, -one, size - 1.0));
    let below = T::select(is_small, one, T::select(is_large, size, size + 1.0));
    let (t, k) = (above / below, T::select(is_large, one * 2.0, one).only_if(!is_small));
    let rest = series(t * t, ATAN_SERIES).mul_add(t * t * t, k * (HALF_PI[1] / 2.0));
    let value = k.mul_add(x.constant(FRAC_PI_4), t + rest);
    T::select(x.less(x.constant(0.0)), -value, value)
}
