//! A transition's values at the sigma points, pair by pair.

use crate::real::Real;

/// One output at the centre, and at the pairs of points as `centre + even ± odd`.
#[derive(Clone, Copy)]
pub struct Values<'a, T> {
    pub centre: T,
    pub odd: &'a [T],
    pub even: &'a [T],
}

pub struct ValuesMut<'a, T> {
    pub centre: &'a mut T,
    pub odd: &'a mut [T],
    pub even: &'a mut [T],
}

impl<'a, T: Real> Values<'a, T> {
    /// Those of output j, with `half` pairs.
    #[inline(always)]
    pub fn of(half: usize, all: &'a [T], j: usize) -> Self {
        let own = &all[j * (2 * half + 1)..][..2 * half + 1];
        Self { centre: own[0], odd: &own[1..1 + half], even: &own[1 + half..] }
    }

    /// `y − y₀` at both points of pair i.
    #[inline(always)]
    pub fn deviations(&self, i: usize) -> (T, T) {
        (self.even[i] + self.odd[i], self.even[i] - self.odd[i])
    }

    /// [`ValuesMut::take`] in reverse, for cotangents.
    #[inline(always)]
    pub fn write_to(&self, points_bar: &mut [T]) {
        let (half, mut centre) = (self.odd.len(), self.centre);
        let points_bar = &mut points_bar[..2 * half + 1];
        for i in 0..half {
            let (plus, minus) = self.deviations(i);
            (points_bar[1 + i], points_bar[1 + half + i]) = (plus * 0.5, minus * 0.5);
            centre -= self.even[i];
        }
        points_bar[0] = centre;
    }
}

impl<'a, T: Real> ValuesMut<'a, T> {
    #[inline(always)]
    pub fn of(half: usize, all: &'a mut [T], j: usize) -> Self {
        let (centre, rest) = all[j * (2 * half + 1)..][..2 * half + 1].split_at_mut(1);
        let (odd, even) = rest.split_at_mut(half);
        Self { centre: &mut centre[0], odd, even }
    }

    /// Takes a function's values at the points, or with `adds` adds them.
    #[inline(always)]
    pub fn take(self, y: &[T], adds: bool) {
        self.take_scaled(y, y[0].constant(1.0), y[0].constant(-0.0), adds)
    }

    /// The same for the values `scale · (base + y)`.
    #[inline(always)]
    pub fn take_scaled(self, y: &[T], scale: T, base: T, adds: bool) {
        let (half, centre) = (self.odd.len(), (base + y[0]) * scale);
        let (y, scale) = (&y[..2 * half + 1], scale * 0.5);
        *self.centre = if adds { *self.centre + centre } else { centre };
        for i in 0..half {
            let (plus, minus) = ((y[1 + i] - y[0]) * scale, (y[1 + half + i] - y[0]) * scale);
            let (odd, even) = (plus - minus, plus + minus);
            (self.odd[i], self.even[i]) =
                if adds { (self.odd[i] + odd, self.even[i] + even) } else { (odd, even) };
        }
    }
}
