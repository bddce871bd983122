//! One individual per SIMD lane.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use fearless_simd::prelude::*;

use super::{Real, Special, enter, mixed_operators, normal, trigonometry};

/// A number for each of several individuals, in two native vectors.
///
/// The filter is a chain of square roots and divisions. A second vector gives the
/// processor independent work while it waits for the first.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd>(pub [S::f64s; 2]);

#[derive(Clone, Copy)]
pub struct Mask<S: Simd>([S::mask64s; 2]);

/// Applies an expression to both vectors of each operand.
macro_rules! both {
    ($($name:ident = $operand:expr),+ => $body:expr) => {
        [{ $(let $name = $operand.0[0];)+ $body }, { $(let $name = $operand.0[1];)+ $body }]
    };
}

macro_rules! operator {
    ($type:ident, $trait:ident, $method:ident) => {
        impl<S: Simd> $trait for $type<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(both!(a = self, b = other => $trait::$method(a, b)))
            }
        }
    };
}

operator!(Lanes, Add, add);
operator!(Lanes, Sub, sub);
operator!(Lanes, Mul, mul);
operator!(Lanes, Div, div);
operator!(Mask, BitAnd, bitand);
operator!(Mask, BitOr, bitor);
mixed_operators!([S: Simd] Lanes<S>);

impl<S: Simd> Neg for Lanes<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(both!(a = self => -a))
    }
}

impl<S: Simd> Not for Mask<S> {
    type Output = Self;
    #[inline(always)]
    fn not(self) -> Self {
        Self(both!(a = self => !a))
    }
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self([S::f64s::splat(simd, value); 2])
    }

    #[inline(always)]
    pub fn simd(self) -> S {
        self.0[0].token()
    }
}

/// Adding a whole number to 2⁵² leaves it in the low bits of the sum.
const LOW_BITS: f64 = (1u64 << 52) as f64;

impl<S: Simd> Real for Lanes<S> {
    type Mask = Mask<S>;
    type Shared = f64;
    const TUNED: bool = true;

    #[inline(always)]
    fn constant(self, value: f64) -> Self {
        Self::splat(self.simd(), value)
    }
    #[inline(always)]
    fn shared(self, value: f64) -> f64 {
        value
    }
    #[inline(always)]
    fn spread(self, shared: f64) -> Self {
        self.constant(shared)
    }
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(both!(a = self, b = factor, c = addend => a.mul_add(b, c)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(both!(a = self => a.sqrt()))
    }
    #[inline(always)]
    fn abs(self) -> Self {
        Self(both!(a = self => a.abs()))
    }
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        Self(both!(a = self, b = other => a.max(b)))
    }
    #[inline(always)]
    fn less(self, other: Self) -> Mask<S> {
        Mask(both!(a = self, b = other => a.simd_lt(b)))
    }
    #[inline(always)]
    fn at_most(self, other: Self) -> Mask<S> {
        Mask(both!(a = self, b = other => a.simd_le(b)))
    }
    #[inline(always)]
    fn equals(self, other: Self) -> Mask<S> {
        Mask(both!(a = self, b = other => a.simd_eq(b)))
    }
    #[inline(always)]
    fn select(mask: Mask<S>, yes: Self, no: Self) -> Self {
        Self(both!(m = mask, a = yes, b = no => m.select(a, b)))
    }
    #[inline(always)]
    fn any(mask: Mask<S>) -> bool {
        (mask.0[0] | mask.0[1]).any_true()
    }
    #[inline(always)]
    fn exponent(self) -> Self {
        let field =
            both!(a = self => S::f64s::from_bits((a.abs().to_bits() >> 52) | LOW_BITS.to_bits()));
        Self(field) - (LOW_BITS + 1023.0)
    }
    #[inline(always)]
    fn power_of_two(self) -> Self {
        let field = self + (LOW_BITS + 1023.0);
        Self(both!(a = field => S::f64s::from_bits(a.to_bits() << 52)))
    }
    #[inline(always)]
    fn special(self, function: Special) -> Self {
        let mut value = match function {
            Special::Erf => return enter!(self, normal::erf(self)),
            Special::Erfc => return enter!(self, normal::erfc(self)),
            Special::Atan => return enter!(self, trigonometry::atan(self)),
            Special::Sin => enter!(self, trigonometry::sin(self)),
            Special::Cos => enter!(self, trigonometry::cos(self)),
        };
        if Self::any(self.constant(trigonometry::LARGEST_ANGLE).less(self.abs())) {
            for (values, angles) in value.0.iter_mut().zip(self.0) {
                let lanes = values.as_mut_slice().iter_mut().zip(angles.as_slice());
                for (value, angle) in lanes.filter(|(value, _)| value.is_nan()) {
                    *value = angle.special(function);
                }
            }
        }
        value
    }
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().vectorize(
            #[inline(always)]
            || {
                // Without an aligned variable the stack is not aligned, and each spilled vector
                // straddles two cache lines.
                std::hint::black_box(&std::mem::MaybeUninit::<S::f64s>::uninit());
                body()
            },
        )
    }
}
