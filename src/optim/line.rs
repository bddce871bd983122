//! How far to go along a step.

use super::problem::{Point, Problem};
use super::settings::{FALLEN_SLOPE, MOST_TRIALS, SUFFICIENT_GAIN};
use super::{dot, shifted};
use crate::error::Result;

/// Where a line search ended.
pub struct Taken {
    pub point: Point,
    /// The multiple of the step.
    pub length: f64,
    /// A dependent variable is at a bound, so the chart has to change.
    pub is_blocked: bool,
}

/// What moving gains. Where the heights differ by no more than their `rounding`, the slopes tell.
pub fn gain(from: &Point, to: &Point, rounding: f64) -> f64 {
    let gain = if to.is_finite() { to.height - from.height } else { f64::NEG_INFINITY };
    if gain.abs() > rounding {
        return gain;
    }
    let s = shifted(&to.z, -1.0, &from.z);
    (0.5 * (dot(&from.gradient, &s) + dot(&to.gradient, &s))).clamp(-rounding, rounding)
}

/// Looks for a point that is higher, and where the slope has fallen.
pub fn search(
    problem: &Problem, from: &Point, step: &[f64], rounding: f64,
) -> Result<Option<Taken>> {
    let (slope, mut length) = (dot(&from.gradient, step), 1.0);
    let (mut best, mut too_far) = (None::<(f64, Taken)>, None);
    for _ in 0..if slope > 0.0 { MOST_TRIALS } else { 0 } {
        let (point, is_blocked) = problem.trial(from, step, length)?;
        let (gain, s) = (gain(from, &point, rounding), shifted(&point.z, -1.0, &from.z));
        let (first, last) = (dot(&from.gradient, &s), dot(&point.gradient, &s));
        let is_better = gain > SUFFICIENT_GAIN * first.max(0.0)
            && best.as_ref().is_none_or(|best| gain > best.0);
        if is_better || (is_blocked && point.z == from.z) {
            best = Some((gain, Taken { point, length, is_blocked }));
            if is_blocked || last < FALLEN_SLOPE * first {
                break;
            }
        } else {
            too_far = Some(length);
        }
        length = match (&best, too_far) {
            (Some(_), None) => 4.0 * length,
            (Some((_, good)), Some(too_far)) => 0.5 * (good.length + too_far),
            // The top of the parabola through both heights and the first slope.
            (None, _) => length * (0.5 / (1.0 - gain / (length * slope))).clamp(0.1, 0.5),
        };
    }
    Ok(best.map(|(_, taken)| taken))
}
