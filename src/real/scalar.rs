//! One individual, and every shared number.

use super::{Real, Special};

impl Real for f64 {
    type Mask = bool;
    type Shared = f64;

    fn constant(self, value: f64) -> f64 {
        value
    }
    fn shared(self, value: f64) -> f64 {
        value
    }
    fn spread(self, shared: f64) -> f64 {
        shared
    }
    fn mul_add(self, factor: f64, addend: f64) -> f64 {
        // The fused form is a slow library call on processors that lack it.
        self * factor + addend
    }
    fn sqrt(self) -> f64 {
        f64::sqrt(self)
    }
    fn abs(self) -> f64 {
        f64::abs(self)
    }
    fn less(self, other: f64) -> bool {
        self < other
    }
    fn at_most(self, other: f64) -> bool {
        self <= other
    }
    fn equals(self, other: f64) -> bool {
        self == other
    }
    fn select(mask: bool, yes: f64, no: f64) -> f64 {
        if mask { yes } else { no }
    }
    fn any(mask: bool) -> bool {
        mask
    }
    fn exponent(self) -> f64 {
        ((self.to_bits() >> 52) & 0x7ff) as f64 - 1023.0
    }
    fn power_of_two(self) -> f64 {
        f64::from_bits(((self + 1023.0) as u64) << 52)
    }
    fn special(self, function: Special) -> f64 {
        match function {
            Special::Sin => libm::sin(self),
            Special::Cos => libm::cos(self),
            Special::Atan => libm::atan(self),
            Special::Erf => super::normal::erf(self),
            Special::Erfc => super::normal::erfc(self),
        }
    }
}
