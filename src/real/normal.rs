//! The tails of the standard normal distribution, from arithmetic alone.
//!
//! For z ≥ 0, Laplace's continued fraction gives the density over the upper tail:
//!
//! ```text
//! φ(z) / (1 − Φ(z)) = z + q₁        q₁ = 1 / (z + q₂)        q₂ = 2 / (z + 3 / (z + …))
//! ```
//!
//! Everything follows from q₂, without a difference of close numbers.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::Real;
use super::elementary::{self, series};

pub const HALF_LN_2_PI: f64 = 0.918_938_533_204_672_8;
pub const PEAK_DENSITY: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// `(z + 5) q₂` as a polynomial in `(z − 5) / (z + 5)`. It is exact at 30 Chebyshev points.
const FRACTION: [f64; 30] = [
    3.618162412880886,
    -2.38261769709082,
    0.7934230458260458,
    0.2059013532414707,
    -0.36408208044022417,
    0.09741546967540508,
    0.09905375482089009,
    -0.0818893910919534,
    -0.008466333969391459,
    0.03814535927071043,
    -0.010424647549711208,
    -0.012754429617662969,
    0.008840714109428032,
    0.0025652596519712394,
    -0.004599768583162286,
    0.0003440397470633139,
    0.0018366461957232754,
    -0.0006917338619637217,
    -0.0005653952852658897,
    0.00044447529259394755,
    0.00011550985253739546,
    -0.00020519427952924105,
    -3.0037209859838723e-06,
    7.396658260086457e-05,
    -8.00731501862364e-06,
    -2.020250841986491e-05,
    2.8697636507577947e-06,
    3.7257985265600213e-06,
    -3.7329665117378714e-07,
    -3.4409874388047355e-07,
];

/// The series in x² of `erf(x) / x`.
const ERF_SERIES: [f64; 12] = {
    let (mut terms, mut power) = ([0.0; 12], FRAC_2_SQRT_PI);
    let mut k = 0;
    while k < terms.len() {
        terms[k] = power / (2 * k + 1) as f64;
        k += 1;
        power /= -(k as f64);
    }
    terms
};

/// q₂.
#[inline(always)]
fn second_fraction<T: Real>(z: T) -> T {
    let inverse = (z + 5.0).recip();
    series(inverse * -10.0 + 1.0, FRACTION) * inverse
}

/// q₁ and q₂.
#[inline(always)]
fn fractions<T: Real>(z: T) -> (T, T) {
    let second = second_fraction(z);
    ((z + second).recip(), second)
}

/// `(1 − Φ(z)) / φ(z)`, for z ≥ 0.
#[inline(always)]
pub fn mills_ratio<T: Real>(z: T) -> T {
    let inner = z + second_fraction(z);
    inner / z.mul_add(inner, z.constant(1.0))
}

/// What it means to learn that a standard normal variable lies above −t.
#[derive(Clone, Copy)]
pub struct Tail<T> {
    /// `ln Φ(t)`.
    pub log_probability: T,
    /// `r = φ(t) / Φ(t)`, the variable's new mean.
    pub mean: T,
    /// `r + t`.
    pub gap: T,
    /// `1 − r (r + t)`, its new variance.
    pub variance: T,
}

#[inline(always)]
pub fn tail<T: Real>(t: T) -> Tail<T> {
    let is_unlikely = t.less(t.constant(0.0));
    let z = T::select(is_unlikely, -t, t);
    let ((first, second), exponent) = (fractions(z), z * z * -0.5);
    let (hazard, density) = (z + first, exponent.exp() * PEAK_DENSITY);
    let beyond = density / hazard;
    let likely_mean = density / (-beyond + 1.0);
    let log = T::select(is_unlikely, hazard - 1.0, -beyond).ln_1p();
    Tail {
        log_probability: T::select(is_unlikely, exponent - HALF_LN_2_PI - log, log),
        mean: T::select(is_unlikely, hazard, likely_mean),
        gap: T::select(is_unlikely, first, likely_mean + z),
        variance: T::select(
            is_unlikely,
            first * (second - first),
            -(likely_mean * (likely_mean + z)) + 1.0,
        ),
    }
}

/// `erfc |x|`.
#[inline(always)]
fn both_tails<T: Real>(x: T) -> T {
    let (size, cap) = (x.abs(), x.constant(30.0));
    let size = T::select(cap.less(size), cap, size);
    let (z, square) = (size * SQRT_2, size * size);
    // The rounding of the square would grow with it.
    let correction = (-size).mul_add(size, square) + 1.0;
    elementary::exp(-square) * (correction * (2.0 * PEAK_DENSITY) / (z + fractions(z).0))
}

#[inline(always)]
pub fn erfc<T: Real>(x: T) -> T {
    let tails = both_tails(x);
    T::select(x.less(x.constant(0.0)), -tails + 2.0, tails)
}

#[inline(always)]
pub fn erf<T: Real>(x: T) -> T {
    let inside = -both_tails(x) + 1.0;
    let far = T::select(x.less(x.constant(0.0)), -inside, inside);
    T::select(x.abs().less(x.constant(0.5)), x * series(x * x, ERF_SERIES), far)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_functions_are_those_of_the_maths_library() {
        let grid = (-2650..=2650).map(|k| f64::from(k) / 100.0 + 0.001);
        for x in grid.chain([0.0, 1e-300, 1e300, f64::INFINITY, f64::NEG_INFINITY]) {
            for (ours, theirs) in [(erf(x), libm::erf(x)), (erfc(x), libm::erfc(x))] {
                // Without a fused multiply-add, the square is rounded.
                let tolerance = 2e-15 + 1.2e-16 * (x * x).min(1e3);
                assert!((ours - theirs).abs() <= tolerance * theirs.abs(), "{x}: {ours} {theirs}");
            }
        }
        assert!(erf(f64::NAN).is_nan() && erfc(f64::NAN).is_nan());
    }
}
