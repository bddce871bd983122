//! Where the trapezoidal rule evaluates `φ(z) Π Pₖ(z)`.
//!
//! That is no rougher than a normal density with the precision `1 + Σ β²`. With nodes one of its sds
//! apart, the rule's relative error is `2 exp(−2π²)`, or 5e-9, wherever they lie. So they need no
//! derivative.
//!
//! An item as steep as a step would take ever more of them. It is only steep at its wall `A / β`, so
//! there the nodes are ε times as far apart as the others' distance h. For x one apart, they are
//!
//! ```text
//! z = wall + (h / κ) asinh(ε sinh κx)
//! ```

use super::Standard;
use crate::real::Real;

/// κ. The rule's error at the wall is `exp(−π² / 2κ)`.
const GROWTH: f64 = 0.25;
/// Away from its wall, a steep item counts for this much precision.
const STEEP: f64 = 16.0;
/// Other nodes are at least this many of the guess's sds apart, so that [`MOST_NODES`] reach any tail.
const FINEST: f64 = 0.1;
pub const MOST_NODES: usize = 256;

pub struct Nodes<T: Real> {
    pub centre: T,
    /// h.
    pub width: T,
    has_wall: T::Mask,
    /// Measured from the centre.
    wall: T,
    /// ε, and κx at the centre.
    share: T,
    start: T,
}

#[inline(always)]
fn sinh<T: Real>(x: T) -> T {
    let grown = x.abs().exp_m1();
    let size = (grown + grown / (grown + 1.0)) * 0.5;
    T::select(x.less(x.constant(0.0)), -size, size)
}

#[inline(always)]
fn asinh<T: Real>(y: T) -> T {
    let size = (y.abs() + y * y / ((y * y + 1.0).sqrt() + 1.0)).ln_1p();
    T::select(y.less(y.constant(0.0)), -size, size)
}

impl<T: Real> Nodes<T> {
    /// Around a guess of the mean and the variance of z.
    #[inline(always)]
    pub fn new(items: &[Standard<T>], centre: T, variance: T) -> Self {
        let (zero, one) = (centre.constant(0.0), centre.constant(1.0));
        let (mut steepest, mut others, mut wall) = (zero, one, zero);
        for item in items {
            let square = item.slope * item.slope;
            let is_steeper = steepest.less(square) & !item.has_far;
            others += T::select(is_steeper, steepest, square);
            steepest = T::select(is_steeper, square, steepest);
            wall = T::select(is_steeper, item.near / item.slope - centre, wall);
        }
        let (fine, least) = ((others + steepest).recip().sqrt(), variance.sqrt() * FINEST);
        let coarse = (others + STEEP).recip().sqrt().larger(least);
        let is_steep = fine.less(coarse * 0.7) & (one * STEEP).less(steepest);
        let has_wall = is_steep & wall.abs().less(coarse * MOST_NODES as f64);
        let (wall, share) = (wall.only_if(has_wall), fine / coarse);
        let start =
            if T::any(has_wall) { asinh(sinh(wall * -GROWTH / coarse) / share) } else { zero };
        let width = T::select(is_steep, coarse, fine.larger(least));
        let [centre, width, wall, share, start] = [centre, width, wall, share, start].map(
            #[inline(always)]
            |own| own.with_derivative_of(zero),
        );
        Self { centre, width, has_wall, wall, share, start }
    }

    /// The node with this number, measured from the centre, and its weight in units of the width.
    #[inline(always)]
    pub fn get(&self, number: T) -> (T, T) {
        let (even, one) = (number * self.width, number.constant(1.0));
        if !T::any(self.has_wall) {
            return (even, one);
        }
        let y = self.share * sinh(number * GROWTH + self.start);
        let z = asinh(y).mul_add(self.width * GROWTH.recip(), self.wall);
        let weight = (self.share.mul_add(self.share, y * y) / y.mul_add(y, one)).sqrt();
        (T::select(self.has_wall, z, even), T::select(self.has_wall, weight, one))
    }
}
