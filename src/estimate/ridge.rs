//! Coordinates that run off to infinity, such as the exponent of a CES function.
//!
//! Far out, the likelihood is a smooth function of u = 1/z, with its maximum at the bound u = 0. Its
//! slope there does not vanish, so the score test never passes, however little is left to gain. Let
//! t be z over its standard error, which is also the distance from u to 0 in standard errors. Then
//!
//! 1. the test's step would at least double z,
//! 2. t is small, and
//! 3. t falls as z grows. For a coefficient that merely happens to be near zero, it rises.

use super::estimator::Estimator;
use super::identification::{Identification, Ridge};
use super::settings::NEAR_INFINITY;
use crate::error::Result;
use crate::optim::settings::{LEAST_DAMPING, LEAST_GAIN};
use crate::optim::{Damped, Metric, Point, Problem, axis};

/// This many of the coordinates that the step would multiply most are looked at.
const MOST_CANDIDATES: usize = 16;

/// Column j of B⁻¹. It has the variance of z[j], and says how all coordinates follow that.
fn column(base: &Damped, size: usize, j: usize) -> Vec<f64> {
    let mut column = axis(size, j, 1.0);
    base.solve(&mut column);
    column
}

/// Of those that meet the first two conditions, the one that accounts for most of the test.
fn suspect(point: &Point, base: &Damped) -> Option<(Ridge, f64)> {
    // A ridge may lead another coordinate towards its bound, which must not cut the step short.
    let (Point { z, chart, .. }, mut step) = (point, point.gradient.clone());
    base.solve(&mut step);
    let is_endless =
        |j: usize| (if z[j] > 0.0 { chart.upper[j] } else { chart.lower[j] }).is_infinite();
    let mut growing: Vec<_> =
        (0..z.len()).filter(|&j| z[j] != 0.0 && step[j] / z[j] >= 1.0 && is_endless(j)).collect();
    growing.sort_by(|&a, &b| (step[b] / z[b]).total_cmp(&(step[a] / z[a])));
    let columns = growing.iter().take(MOST_CANDIDATES).map(|&j| (j, column(base, z.len(), j)));
    let promise = |(j, own): &(usize, Vec<f64>)| step[*j] * step[*j] / own[*j] / 2.0;
    let (j, own) = columns
        .filter(|own| promise(own) > LEAST_GAIN)
        .max_by(|a, b| promise(a).total_cmp(&promise(b)))?;
    let (t, direction) =
        (z[j].abs() / own[j].sqrt(), own.iter().map(|entry| entry * z[j] / own[j]).collect());
    (t < NEAR_INFINITY).then_some((Ridge { coordinate: j, direction, is_saturated: false }, t))
}

/// The point at which each ridge's coordinate is `factor` times as large. Others that change by a
/// good part of themselves follow as powers of it, as in a product that stays the same.
fn further(
    problem: &Problem, point: &Point, metric: &Metric, ridges: &[&Ridge], factor: f64,
) -> Result<Point> {
    let step = |(j, &z): (usize, &f64)| {
        let change = factor.ln() * ridges.iter().map(|own| own.direction[j]).sum::<f64>();
        let keeps_sign =
            metric.keeps_sign(point, j) || ridges.iter().any(|own| own.coordinate == j);
        if keeps_sign { z * (change / z).exp_m1() } else { change }
    };
    Ok(problem.trial(point, &point.z.iter().enumerate().map(step).collect::<Vec<_>>(), 1.0)?.0)
}

/// The ridges that account for a failed score test.
pub fn find(estimator: &Estimator, point: &Point, known: &Identification) -> Result<Vec<Ridge>> {
    let (size, mut suspects) = (point.z.len(), Vec::new());
    let mut held: Vec<_> =
        (0..size).filter(|&j| point.is_at_bound(j)).chain(known.held()).collect();
    let n_before = held.len();
    while let Some((ridge, t)) = suspect(point, &known.metric().damped(LEAST_DAMPING, &held)) {
        held.push(ridge.coordinate);
        suspects.push((ridge, t));
    }
    if suspects.is_empty() {
        return Ok(vec![]);
    }
    let other = further(
        &estimator.problem,
        point,
        known.metric(),
        &suspects.iter().map(|own| &own.0).collect::<Vec<_>>(),
        1.5,
    )?;
    let metric = known.metric_at(estimator, &other)?;
    let mut ridges = vec![];
    for (k, (ridge, t)) in suspects.into_iter().enumerate().filter(|_| other.is_finite()) {
        let (j, base) = (ridge.coordinate, metric.damped(LEAST_DAMPING, &held[..n_before + k]));
        let then = other.z[j].abs() / column(&base, size, j)[j].sqrt();
        if then < t || !base.can_move(j) {
            ridges.push(ridge);
        }
    }
    Ok(ridges)
}
