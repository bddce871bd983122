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
pub(crate) mod unrolling;

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Neg, Not, Sub, SubAssign};

pub(crate) use lanes::Lanes;
pub(crate) use unrolling::{cached, scratch, sized, unroll};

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
