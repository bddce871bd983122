//! Exponentials and logarithms from arithmetic alone, without branches on the value.
//!
//! Each is within a few ulps, except `powf`, whose error grows with `|power · ln base|`.

use std::f64::consts::{LOG2_E, SQRT_2};

use super::Real;

/// ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(std::f64::consts::LN_2.to_bits() & !0x1f_ffff);
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;

const TWO_TO_52: f64 = (1u64 << 52) as f64;

/// 1/2!, 1/3!, ...: the series of `(eʳ − 1 − r) / r²`.
const EXP_SERIES: [f64; 12] = {
    let mut terms = [0.5; 12];
    let mut k = 1;
    while k < terms.len() {
        terms[k] = terms[k - 1] / (k + 2) as f64;
        k += 1;
    }
    terms
};

/// 2/3, 2/5, ...: the series in s² of `(2 artanh s − 2s) / s³`.
const LN_SERIES: [f64; 10] = {
    let mut terms = [0.0; 10];
    let mut k = 0;
    while k < terms.len() {
        terms[k] = 2.0 / (2 * k + 3) as f64;
        k += 1;
    }
    terms
};

/// Horner's rule on the even and the odd terms side by side, which halves the latency.
#[inline(always)]
pub(super) fn series<T: Real, const N: usize>(x: T, terms: [f64; N]) -> T {
    let square = x * x;
    let (mut even, mut odd) = (x.constant(terms[N - 2]), x.constant(terms[N - 1]));
    for k in (0..N / 2 - 1).rev() {
        even = even.mul_add(square, x.constant(terms[2 * k]));
        odd = odd.mul_add(square, x.constant(terms[2 * k + 1]));
    }
    odd.mul_add(x, even)
}

/// The nearest whole number, for `|x| < 2⁵¹`.
#[inline(always)]
pub(super) fn nearest<T: Real>(x: T) -> T {
    (x + 1.5 * TWO_TO_52) - 1.5 * TWO_TO_52
}

#[inline(always)]
fn clamp<T: Real>(x: T, low: f64, high: f64) -> T {
    let (low, high) = (x.constant(low), x.constant(high));
    let x = T::select(x.less(low), low, x);
    T::select(high.less(x), high, x)
}

/// `(k, eʳ − 1)` with `x = k ln 2 + r` and `|r| ≤ ½ ln 2`.
#[inline(always)]
fn reduce<T: Real>(x: T) -> (T, T) {
    let k = nearest(x * LOG2_E);
    let r = k.mul_add(x.constant(-LN_2_HIGH), x);
    let r = k.mul_add(x.constant(-LN_2_LOW), r);
    (k, series(r, EXP_SERIES).mul_add(r * r, r))
}

#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    if !T::any(!x.abs().less(x.constant(700.0))) {
        let (k, rest) = reduce(x);
        return (rest + 1.0) * k.power_of_two();
    }
    // Two factors reach the subnormals and infinity, which one power of two cannot.
    let (k, rest) = reduce(clamp(x, -750.0, 710.0));
    let half = nearest(k * 0.5);
    (rest + 1.0) * half.power_of_two() * (k - half).power_of_two()
}

#[inline(always)]
pub fn exp_m1<T: Real>(x: T) -> T {
    // eˣ − 1 = 2 (h (eʳ − 1) + (h − ½)) with h = 2ᵏ⁻¹, which is finite wherever eˣ is.
    let (k, rest) = reduce(clamp(x, -50.0, 710.0));
    let half = (k - 1.0).power_of_two();
    half.mul_add(rest, half - 0.5) * 2.0
}

/// `ln x − shift · ln 2` for `x` between 1e-300 and 1e300.
#[inline(always)]
fn ln_of_normal<T: Real>(x: T, shift: T) -> T {
    // x = 2ᵏ m with m near 1, and ln m = 2 artanh s for s = (m − 1) / (m + 1).
    let k = (x * SQRT_2).exponent();
    let m = x * (-k).power_of_two();
    let s = (m - 1.0) / (m + 1.0);
    let square = s * s;
    let k = k - shift;
    let small = series(square, LN_SERIES).mul_add(square * s, k * LN_2_LOW);
    k.mul_add(x.constant(LN_2_HIGH), s.mul_add(x.constant(2.0), small))
}

#[inline(always)]
pub fn ln<T: Real>(x: T) -> T {
    let zero = x.constant(0.0);
    let (tiny, huge) = (x.less(x.constant(1e-300)), !x.less(x.constant(1e300)));
    if !T::any(tiny | huge) {
        return ln_of_normal(x, zero);
    }
    let shift = T::select(tiny, x.constant(100.0), x.constant(-100.0).only_if(huge));
    let value = ln_of_normal(x * shift.power_of_two(), shift);
    let value = T::select(x.finite(), value, x);
    let value = T::select(x.less(zero), x.constant(f64::NAN), value);
    T::select(x.equals(zero), x.constant(f64::NEG_INFINITY), value)
}

#[inline(always)]
pub fn ln_1p<T: Real>(x: T) -> T {
    // The second term puts back what rounding took from 1 + x.
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    ln(sum) + lost.only_if(lost.finite())
}

#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    let t = exp_m1(x.abs() * -2.0);
    let value = t / (t + 2.0);
    T::select(x.less(x.constant(0.0)), value, -value)
}

#[inline(always)]
pub fn max<T: Real>(a: T, b: T) -> T {
    T::select(b.less(a) | !a.equals(a), a, b)
}

#[inline(always)]
fn is_whole<T: Real>(x: T) -> T::Mask {
    let size = x.abs();
    ((size + TWO_TO_52) - TWO_TO_52).equals(size) | x.constant(TWO_TO_52).at_most(size)
}

#[inline(always)]
pub fn powf<T: Real>(base: T, power: T) -> T {
    let (zero, one) = (base.constant(0.0), base.constant(1.0));
    let is_one = power.equals(zero) | base.abs().equals(one);
    let size = T::select(is_one, one, exp(power * ln(base.abs())));
    // A negative base has a real power only for a whole exponent.
    let negative = base.less(zero);
    let whole = is_whole(power);
    let value = T::select(negative & whole & !is_whole(power * 0.5), -size, size);
    T::select(negative & !whole & base.finite(), base.constant(f64::NAN), value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points() -> Vec<f64> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut points =
            vec![0.0, 1.0, 2.0, 3.0, 709.7, 745.0, 5e-324, f64::MAX, f64::INFINITY, f64::NAN];
        points.extend((0..3000).map(|_| rng.f64() * 4.0));
        points.extend((0..3000).map(|_| 10f64.powf(rng.f64() * 630.0 - 322.0)));
        points.extend((0..3000).map(|_| rng.f64() * 760.0));
        points.iter().flat_map(|&x| [x, -x]).collect()
    }

    fn close(ours: f64, exact: f64, ulps: f64) -> bool {
        let within = (ours - exact).abs() <= ulps * f64::EPSILON * exact.abs() + 1e-323;
        ours == exact || (within && exact.is_finite()) || (ours.is_nan() && exact.is_nan())
    }

    #[test]
    fn functions_match_the_standard_library() {
        type Function = fn(f64) -> f64;
        let pairs: [(&str, Function, Function); 5] = [
            ("exp", exp, f64::exp),
            ("exp_m1", exp_m1, f64::exp_m1),
            ("ln", ln, f64::ln),
            ("ln_1p", ln_1p, f64::ln_1p),
            ("tanh", tanh, f64::tanh),
        ];
        for (name, ours, exact) in pairs {
            for x in points() {
                assert!(close(ours(x), exact(x), 3.0), "{name}({x:e}) = {:e}", ours(x));
            }
        }
    }

    #[test]
    fn powers_match_the_standard_library() {
        let bases = [0.0, 0.3, 1.0, 2.5, 40.0, -0.3, -1.0, -2.0, f64::INFINITY, f64::NAN];
        for base in bases {
            for power in [0.0, 0.5, 1.0, 2.0, 3.0, -1.0, -2.0, -0.7, f64::INFINITY] {
                assert!(close(powf(base, power), base.powf(power), 20.0), "{base}^{power}");
            }
        }
    }
}
