//! The number type that carries a derivative along. On a hand-written adjoint it gives exact
//! second derivatives.
//!
//! A debug build does not inline it, as one function's frame would overflow a thread's stack.

use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};

use super::derivative::{binary_adjoint, unary_adjoint};
use super::{Binary, Unary};
use crate::real::{Real, Special};

#[derive(Clone, Copy)]
pub struct Dual<T> {
    pub value: T,
    /// The value's derivative in one direction.
    pub tangent: T,
}

/// Defines a method from the formulas of its value and its tangent.
macro_rules! rule {
    ($method:ident($a:ident $(, $b:ident: $type:ty)*) => $value:expr, $tangent:expr) => {
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn $method(self $(, $b: $type)*) -> Self {
            let $a = self;
            Self { value: $value, tangent: $tangent }
        }
    };
}

macro_rules! operator {
    ($trait:ident<$type:ty>, $($rule:tt)+) => {
        impl<T: Real> $trait<$type> for Dual<T> {
            type Output = Self;
            rule!($($rule)+);
        }
    };
}

operator!(Add<Self>, add(a, b: Self) => a.value + b.value, a.tangent + b.tangent);
operator!(Sub<Self>, sub(a, b: Self) => a.value - b.value, a.tangent - b.tangent);
operator!(Mul<Self>, mul(a, b: Self) => a.value * b.value, a.value.mul_add(b.tangent, a.tangent * b.value));
operator!(Add<f64>, add(a, b: f64) => a.value + b, a.tangent);
operator!(Sub<f64>, sub(a, b: f64) => a.value - b, a.tangent);
operator!(Mul<f64>, mul(a, b: f64) => a.value * b, a.tangent * b);

impl<T: Real> Div for Dual<T> {
    type Output = Self;
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn div(self, other: Self) -> Self {
        let value = self.value / other.value;
        Self { value, tangent: (-value).mul_add(other.tangent, self.tangent) / other.value }
    }
}

impl<T: Real> Neg for Dual<T> {
    type Output = Self;
    rule!(neg(a) => -a.value, -a.tangent);
}

impl<T: Real> AddAssign for Dual<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Real> SubAssign for Dual<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl<T: Real> Dual<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn still(value: T) -> Self {
        Self { value, tangent: value.constant(0.0) }
    }

    /// An operand that does not move adds nothing, even where the slope is infinite.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn if_moving(self, change: T) -> T {
        change.only_if(!self.tangent.equals(change.constant(0.0)))
    }

    // For a single number, the tangent and the adjoint are the same product with the slope.

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn unary(self, op: Unary) -> Self {
        let value = op.apply(self.value);
        Self { value, tangent: self.if_moving(unary_adjoint(op, self.value, value, self.tangent)) }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn binary(self, op: Binary, other: Self) -> Self {
        let all = [self.value, other.value, op.apply(self.value, other.value)];
        let first = self.if_moving(binary_adjoint(op, true, all, self.tangent));
        let second = other.if_moving(binary_adjoint(op, false, all, other.tangent));
        Self { value: all[2], tangent: first + second }
    }
}

macro_rules! unary {
    ($($method:ident => $op:ident),+) => {
        $(#[cfg_attr(not(debug_assertions), inline(always))]
        fn $method(self) -> Self {
            self.unary(Unary::$op)
        })+
    };
}

impl<T: Real> Real for Dual<T> {
    type Mask = T::Mask;
    type Shared = Dual<T::Shared>;
    const HAS_DERIVATIVE: bool = true;
    const TUNED: bool = T::TUNED;
    const RECORDS: bool = T::RECORDS;

    unary!(sqrt => Sqrt, exp => Exp, exp_m1 => ExpM1, ln => Ln, ln_1p => Ln1p, tanh => Tanh);
    rule!(abs(a) => a.value.abs(), unary_adjoint(Unary::Abs, a.value, a.value, a.tangent));
    rule!(constant(a, value: f64) => a.value.constant(value), a.value.constant(0.0));
    rule!(spread(a, b: Self::Shared) => a.value.spread(b.value), a.value.spread(b.tangent));
    rule!(exponent(a) => a.value.exponent(), a.value.constant(0.0));
    rule!(power_of_two(a) => a.value.power_of_two(), a.value.constant(0.0));
    rule!(with_derivative_of(a, proxy: Self) => a.value, proxy.tangent);
    rule!(mul_add(a, b: Self, c: Self) =>
        a.value.mul_add(b.value, c.value),
        a.value.mul_add(b.tangent, a.tangent.mul_add(b.value, c.tangent)));

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn recip(self) -> Self {
        let value = self.value.recip();
        Self { value, tangent: -(self.tangent * value) * value }
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn shared(self, value: f64) -> Self::Shared {
        Dual::still(self.value.shared(value))
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn less(self, other: Self) -> T::Mask {
        self.value.less(other.value)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn at_most(self, other: Self) -> T::Mask {
        self.value.at_most(other.value)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn equals(self, other: Self) -> T::Mask {
        self.value.equals(other.value)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn select(mask: T::Mask, yes: Self, no: Self) -> Self {
        let value = T::select(mask, yes.value, no.value);
        Self { value, tangent: T::select(mask, yes.tangent, no.tangent) }
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn any(mask: T::Mask) -> bool {
        T::any(mask)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn special(self, function: Special) -> Self {
        self.unary(Unary::Special(function))
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn powf(self, power: Self) -> Self {
        self.binary(Binary::Pow, power)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn max(self, other: Self) -> Self {
        self.binary(Binary::Max, other)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.value.enter(body)
    }
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn begin_stretch(self) {
        self.value.begin_stretch();
    }
}
