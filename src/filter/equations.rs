//! A measurement's row of parameters: λ, σ, and the controls' coefficients.

use super::model::Value;
use super::params::Bars;
use crate::kalman::update::Equation;
use crate::real::Real;

/// One individual's data in a period. All but the controls cover all periods.
#[derive(Clone, Copy)]
pub struct Measured<'a, T: Real> {
    pub measurements: &'a [T],
    pub present: &'a [T::Mask],
    /// Whether a value is present, and is the response itself.
    pub is_seen: &'a [T::Mask],
    pub controls: &'a [T],
}

#[inline(always)]
pub fn equation<T: Real>(any: T, row: &[T::Shared]) -> Equation<T> {
    Equation { loading: any.spread(row[0]), noise: any.spread(row[1] * row[1]) }
}

/// y less the controls' part.
#[inline(always)]
pub fn target<T: Real>(mut y: T, controls: &[T], row: &[T::Shared]) -> T {
    for (&control, &coefficient) in controls.iter().zip(&row[2..]) {
        y = (-control).mul_add(y.spread(coefficient), y);
    }
    y
}

/// Adds the cotangents of a measurement's equation and target to those of its parameters.
#[inline(always)]
pub fn add<T: Real>(
    bars: &mut Bars<T>, sources: &[Value], row: &[T::Shared], controls: &[T], present: T::Mask,
    (equation_bar, target_bar): (Equation<T>, T),
) {
    bars.add(sources[0], equation_bar.loading);
    bars.add(sources[1], equation_bar.noise * target_bar.spread(row[1] * 2.0));
    for (&control, &coefficient) in controls.iter().zip(&sources[2..]) {
        bars.add(coefficient, (-target_bar * control).only_if(present));
    }
}
