//! Coordinates that run off to infinity, such as the exponent of a CES function.
//!
//! Far out, the likelihood is a smooth function of u = 1/z, with its maximum at the bound u = 0. Its
//! slope there does not vanish, so the score test never passes, however little is left to gain. The
//! step asks for a z many times as large, and taking it gains next to nothing. The distance from u
//! to 0, in standard errors, equals z over its own standard error.

use super::identification::{Identification, Ridge, matters};
use super::settings::NEAR_INFINITY;
use crate::error::Result;
use crate::optim::settings::{LEAST_DAMPING, LEAST_GAIN};
use crate::optim::{Point, Problem, axis, escape};

/// This many of the coordinates that the step would multiply most are looked at.
const MOST_CANDIDATES: usize = 16;

/// The ridge that accounts for most of a failed score test.
pub fn find(problem: &Problem, point: &Point, known: &Identification) -> Result<Option<Ridge>> {
    let (Point { z, chart, .. }, step) = (point, &known.test.step);
    let is_endless =
        |j: usize| (if z[j] > 0.0 { chart.upper[j] } else { chart.lower[j] }).is_infinite();
    let mut growing: Vec<_> =
        (0..z.len()).filter(|&j| z[j] != 0.0 && step[j] / z[j] >= 1.0 && is_endless(j)).collect();
    growing.sort_by(|&a, &b| (step[b] / z[b]).total_cmp(&(step[a] / z[a])));
    if growing.is_empty() {
        return Ok(None);
    }
    let at_bounds = (0..z.len()).filter(|&j| point.is_at_bound(j) && step[j] == 0.0);
    let base =
        known.metric().damped(LEAST_DAMPING, &at_bounds.chain(known.held()).collect::<Vec<_>>());
    // Column j of B⁻¹ is how all coordinates follow z[j], and has its variance.
    let mut candidates = vec![];
    for &j in growing.iter().take(MOST_CANDIDATES) {
        let mut column = axis(z.len(), j, 1.0);
        base.solve(&mut column);
        let (variance, promise) = (column[j], step[j] * step[j] / column[j] / 2.0);
        if z[j].abs() < NEAR_INFINITY * variance.sqrt() && promise > LEAST_GAIN {
            candidates.push((
                promise,
                j,
                column.iter().map(|own| own / variance).collect::<Vec<_>>(),
            ));
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (promise, j, path) in candidates {
        let along = |amount: f64| path.iter().map(|own| own * amount).collect::<Vec<_>>();
        // A coefficient that merely happens to be near zero keeps its promise, or does not matter.
        if matters(problem, point, j)?
            && escape::scan(problem, point, &along(step[j]), 0.2, promise / 4.0)?.is_none()
        {
            return Ok(Some(Ridge { coordinate: j, direction: along(z[j]), is_saturated: false }));
        }
    }
    Ok(None)
}
