//! The number type that all the maths is written over.
//!
//! The same code is a scalar kernel on `f64`, a SIMD kernel on [`Lanes`], a recorded program on
//! `Symbol`, and its own derivative on `Dual`.
//!
//! SIMD instructions are only available inside [`Real::enter`]. Code that runs per row is
//! therefore either `#[inline(always)]` or wraps its body in [`enter!`] or [`sized!`].

pub(crate) mod elementary;
mod lanes;
pub(crate) mod normal;
mod scalar;
pub(crate) mod trigonometry;

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Neg, Not, Sub, SubAssign};

pub(crate) use lanes::Lanes;

/// A real number, or one for each of several individuals.
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Add<f64, Output = Self>
    + Sub<f64, Output = Self>
    + Mul<f64, Output = Self>
    + AddAssign
    + SubAssign
{
    /// The result of a comparison.
    type Mask: Copy
        + BitAnd<Output = Self::Mask>
        + BitOr<Output = Self::Mask>
        + Not<Output = Self::Mask>;

    /// A number that is the same for all individuals, such as a parameter.
    type Shared: Real;

    /// Whether code for this type is worth compiling once for each small size.
    #[doc(hidden)]
    const TUNED: bool = false;
    /// Whether a number's derivative may be taken, so that `with_derivative_of` matters.
    #[doc(hidden)]
    const HAS_DERIVATIVE: bool = false;
    /// Whether code for this type is recorded, and not run.
    #[doc(hidden)]
    const RECORDS: bool = false;

    /// `value` as a number of the same kind as `self`.
    fn constant(self, value: f64) -> Self;
    /// `value` as a shared number.
    fn shared(self, value: f64) -> Self::Shared;
    /// `shared` as a number of the same kind as `self`.
    fn spread(self, shared: Self::Shared) -> Self;

    /// `self * factor + addend`, with one rounding where the hardware has it.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The absolute value. Its derivative at zero is 1, as in JAX.
    fn abs(self) -> Self;

    /// `self < other`.
    fn less(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn at_most(self, other: Self) -> Self::Mask;
    /// `self == other`.
    fn equals(self, other: Self) -> Self::Mask;
    /// `yes` where `mask` holds, and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// Whether `mask` may hold for some individual. Only for skipping needless work.
    #[doc(hidden)]
    fn any(mask: Self::Mask) -> bool;

    /// `⌊log₂ |self|⌋`; −1023 for zero and subnormals, 1024 for infinity and NaN.
    #[doc(hidden)]
    fn exponent(self) -> Self;
    /// `2^self` for a whole number from −1022 to 1023.
    #[doc(hidden)]
    fn power_of_two(self) -> Self;
    /// One of the rarer functions.
    fn special(self, function: Special) -> Self;

    /// The exponential.
    #[inline(always)]
    fn exp(self) -> Self {
        elementary::exp(self)
    }
    /// The natural logarithm.
    #[inline(always)]
    fn ln(self) -> Self {
        elementary::ln(self)
    }
    /// `exp(self) − 1`, accurate near zero.
    #[inline(always)]
    fn exp_m1(self) -> Self {
        elementary::exp_m1(self)
    }
    /// `ln(1 + self)`, accurate near zero.
    #[inline(always)]
    fn ln_1p(self) -> Self {
        elementary::ln_1p(self)
    }
    /// The hyperbolic tangent.
    #[inline(always)]
    fn tanh(self) -> Self {
        elementary::tanh(self)
    }
    /// `self` raised to `power`.
    #[inline(always)]
    fn powf(self, power: Self) -> Self {
        elementary::powf(self, power)
    }
    /// The larger number, or NaN if either is. A tie splits the derivative, as in JAX.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        elementary::max(self, other)
    }
    /// The smaller number, or NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        -(-self).max(-other)
    }
    /// A cheaper [`max`](Real::max), which may or may not pass on a NaN.
    #[doc(hidden)]
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        Self::select(other.less(self), self, other)
    }
    /// A cheaper [`min`](Real::min), which may or may not pass on a NaN.
    #[doc(hidden)]
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        -(-self).larger(-other)
    }
    /// `1 / self`.
    #[inline(always)]
    fn recip(self) -> Self {
        self.constant(1.0) / self
    }
    /// Whether `self` is neither infinite nor NaN.
    #[inline(always)]
    fn finite(self) -> Self::Mask {
        self.abs().less(self.constant(f64::INFINITY))
    }
    /// `self` where `mask` holds, and zero elsewhere.
    #[inline(always)]
    fn only_if(self, mask: Self::Mask) -> Self {
        Self::select(mask, self, self.constant(0.0))
    }
    /// The value of `self` with the derivative of `proxy`.
    #[inline(always)]
    fn with_derivative_of(self, _proxy: Self) -> Self {
        self
    }

    /// `self · change`, whose derivative is `self` times that of `change`. Unlike with a frozen
    /// factor, the second derivative sees how `self` moves.
    #[doc(hidden)]
    #[inline(always)]
    fn slope_times(self, change: Self) -> Self {
        self.with_derivative_of(self.constant(0.0)) * change
    }

    /// Runs `body` with this type's instruction set enabled.
    #[doc(hidden)]
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }
    /// Marks the start of a stretch of code that a long program repeats.
    #[doc(hidden)]
    #[inline(always)]
    fn begin_stretch(self) {}
}

/// Rarer functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Special {
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The inverse tangent.
    Atan,
    /// The error function.
    Erf,
    /// One minus the error function.
    Erfc,
}

/// Runs a block as a function of its own, with the instruction set of `$number`.
macro_rules! enter {
    ($number:expr, $body:expr) => {
        $crate::real::Real::enter(
            $number,
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use enter;

/// Like [`enter!`], and compiles the block once more for each small value of the
/// variable `$n`, so that its loops unroll.
macro_rules! sized {
    ($number:expr, $n:ident, $body:expr) => {
        $crate::real::with_size(
            $number,
            $n,
            #[inline(always)]
            |$n| $body,
        )
    };
}
pub(crate) use sized;

/// The largest size that [`sized!`] unrolls.
pub(crate) const UNROLLED: usize = 10;

#[inline(always)]
pub(crate) fn is_unrolled<T: Real>(_: T, n: usize) -> bool {
    T::TUNED && !T::HAS_DERIVATIVE && n <= UNROLLED
}

/// `for $i in 0..$n`, which is unrolled wherever [`sized!`] has fixed `$n`. The compiler would not
/// unroll so long a body, and the loops within would then have no fixed length.
macro_rules! unroll {
    ($number:expr, $i:ident in $n:ident, $body:expr) => {
        $crate::real::for_each(
            $number,
            $n,
            #[inline(always)]
            |$i| $body,
        )
    };
}
pub(crate) use unroll;

#[inline(always)]
pub(crate) fn for_each<T: Real>(number: T, n: usize, mut body: impl FnMut(usize)) {
    macro_rules! each {
        ($($i:literal)+) => {{ $(if $i < n { body($i) })+ }};
    }
    if const { T::TUNED && !T::HAS_DERIVATIVE } && is_unrolled(number, n) {
        return each!(0 1 2 3 4 5 6 7 8 9);
    }
    for i in 0..n {
        body(i)
    }
}

/// Declares `$name` as `$length` copies of `$value`, at most `$n`. Where [`sized!`] has unrolled `$n`
/// they live in the processor's registers, which memory behind a pointer cannot. Elsewhere they
/// use `$room`.
macro_rules! scratch {
    ($n:ident, $name:ident = [$value:expr; $length:expr] or $room:expr) => {
        let mut local;
        let $name = if $crate::real::is_unrolled($value, $n) {
            local = [$value; $crate::real::UNROLLED];
            &mut local[..$length]
        } else {
            $room[..$length].fill($value);
            &mut $room[..$length]
        };
    };
}
pub(crate) use scratch;

/// Declares `$name` as the entries of `$slice`. Where `$n` is unrolled, a few are loaded only once, as
/// no store can then change them.
macro_rules! cached {
    ($n:ident, $name:ident = $slice:expr) => {
        let $name = $slice;
        let mut local: [_; 13];
        let $name = if $crate::real::is_unrolled($name[0], $n) && $name.len() <= 13 {
            local = [$name[0]; 13];
            for at in 1..$name.len() {
                local[at] = $name[at];
            }
            &local[..$name.len()]
        } else {
            &$name[..]
        };
    };
}
pub(crate) use cached;

#[inline(always)]
pub(crate) fn with_size<T: Real, R>(number: T, n: usize, body: impl FnOnce(usize) -> R) -> R {
    // Second derivatives do three times the work in each loop, and gain little.
    if const { T::TUNED && !T::HAS_DERIVATIVE } {
        match n {
            1 => return enter!(number, body(1)),
            2 => return enter!(number, body(2)),
            3 => return enter!(number, body(3)),
            4 => return enter!(number, body(4)),
            5 => return enter!(number, body(5)),
            6 => return enter!(number, body(6)),
            7 => return enter!(number, body(7)),
            8 => return enter!(number, body(8)),
            9 => return enter!(number, body(9)),
            10 => return enter!(number, body(10)),
            _ => {}
        }
    }
    enter!(number, body(n))
}

/// Derives the operators with an `f64` on the right, and the assigning ones.
macro_rules! mixed_operators {
    ([$($generics:tt)*] $type:ty) => {
        $crate::real::mixed_operators!(@constant [$($generics)*] $type, Add, add);
        $crate::real::mixed_operators!(@constant [$($generics)*] $type, Sub, sub);
        $crate::real::mixed_operators!(@constant [$($generics)*] $type, Mul, mul);
        $crate::real::mixed_operators!(@constant [$($generics)*] $type, Div, div);
        $crate::real::mixed_operators!(@assign [$($generics)*] $type, AddAssign, add_assign, Add::add);
        $crate::real::mixed_operators!(@assign [$($generics)*] $type, SubAssign, sub_assign, Sub::sub);
    };
    (@constant [$($generics:tt)*] $type:ty, $trait:ident, $method:ident) => {
        impl<$($generics)*> std::ops::$trait<f64> for $type {
            type Output = Self;
            #[inline(always)]
            fn $method(self, value: f64) -> Self {
                std::ops::$trait::$method(self, self.constant(value))
            }
        }
    };
    (@assign [$($generics:tt)*] $type:ty, $trait:ident, $method:ident, $plain:ident::$apply:ident) => {
        impl<$($generics)*> std::ops::$trait for $type {
            #[inline(always)]
            fn $method(&mut self, other: Self) {
                *self = std::ops::$plain::$apply(*self, other);
            }
        }
    };
}
pub(crate) use mixed_operators;

/// `Σ aᵢ bᵢ` over slices that are not empty.
#[inline(always)]
pub(crate) fn dot<T: Real>(a: &[T], b: &[T]) -> T {
    let b = &b[..a.len()];
    let mut sum = a[0] * b[0];
    for i in 1..a.len() {
        sum = a[i].mul_add(b[i], sum);
    }
    sum
}
