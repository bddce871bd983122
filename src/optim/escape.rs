//! Ways out of a point that a search's own steps cannot leave.

use faer::{Mat, Side};

use super::metric::Metric;
use super::problem::{Point, Problem};
use super::quasi_newton::QuasiNewton;
use super::settings::*;
use super::{axis, dot, shifted};
use crate::error::Result;

/// Tries a step and ever shorter parts of it, and returns the first point that gains enough.
pub fn scan(
    problem: &Problem, from: &Point, step: &[f64], shortest: f64, least_gain: f64,
) -> Result<Option<Point>> {
    let mut length = 1.0;
    while length >= shortest {
        let (point, _) = problem.trial(from, step, length)?;
        if point.is_finite() && point.height - from.height > least_gain {
            return Ok(Some(point));
        }
        length /= 4.0;
    }
    Ok(None)
}

fn scaled(factor: f64, vector: &[f64]) -> Vec<f64> {
    vector.iter().map(|entry| factor * entry).collect()
}

/// What surrounds a point whose scores are not small.
pub enum Surroundings {
    Higher(Point),
    /// Nothing that was tried is higher.
    Lower,
    /// The way up leads to where the objective is not finite.
    Edge,
}

/// At a kink each side has a gradient of its own, and neither vanishes. The point is a maximum if
/// some mean of the gradients around it does. At a jump the gradient says nothing at all, so each
/// coordinate is tried alone. A smooth objective only gets the first step.
pub fn from_stall(
    problem: &Problem, point: &Point, metric: &Metric, held: &[usize], is_smooth: bool,
) -> Result<Surroundings> {
    let base = metric.damped(1000.0 * LEAST_DAMPING, held);
    let mut mean = point.gradient.clone();
    for sample in 0..MOST_SAMPLES {
        let step = QuasiNewton::of(&base).step(point, &mean);
        let distance = dot(&mean, &step).sqrt();
        if distance <= TOLERANCE {
            return Ok(Surroundings::Lower);
        }
        let (nearby, _) = problem.trial(point, &step, KINK_RADIUS / distance)?;
        let is_rising = nearby.height - point.height > 0.1 * KINK_RADIUS * distance;
        let shortest = KINK_RADIUS / distance / 4.0;
        if (sample == 0 || is_rising)
            && let Some(higher) = scan(problem, point, &scaled(4.0, &step), shortest, LEAST_GAIN)?
        {
            return Ok(Surroundings::Higher(higher));
        }
        if !nearby.is_finite() {
            return Ok(Surroundings::Edge);
        }
        if is_smooth {
            return Ok(Surroundings::Lower);
        }
        // The point between the mean and the new gradient that is closest to zero.
        let change = shifted(&nearby.gradient, -1.0, &mean);
        let mut solved = change.clone();
        base.solve(&mut solved);
        let share = (-dot(&change, &step) / dot(&change, &solved)).min(1.0);
        if share.is_nan() || share < 1e-6 {
            break;
        }
        mean = shifted(&mean, share, &change);
    }
    let mut best = point.clone();
    for j in (0..point.z.len()).filter(|&j| base.can_move(j)) {
        for side in [0.5, -0.5] {
            let step = axis(point.z.len(), j, side / metric.scales[j]);
            best = scan(problem, &best, &step, 2.0 * TOLERANCE, LEAST_GAIN)?.unwrap_or(best);
        }
    }
    Ok(if best.height > point.height { Surroundings::Higher(best) } else { Surroundings::Lower })
}

/// A higher point, if the objective curves upwards in some combination of the `directions`. Those
/// have about the length of a standard error, and the gradient vanishes along them.
///
/// Lanczos' method finds the largest curvature. It ends after one product if there is none at all.
pub fn from_saddle(
    problem: &Problem, point: &Point, directions: &[Vec<f64>],
) -> Result<Option<Point>> {
    let combined = |vectors: &[Vec<f64>], weights: &[f64]| {
        let sum = vec![0.0; vectors[0].len()];
        vectors.iter().zip(weights).fold(sum, |sum, (own, &weight)| shifted(&sum, weight, own))
    };
    let (mut basis, mut images) = (Vec::<Vec<f64>>::new(), Vec::new());
    let mut next: Vec<_> = (1..=directions.len()).map(|k| 1.5 + (k as f64).sin()).collect();
    while basis.len() < directions.len().min(MOST_PRODUCTS)
        && dot(&next, &next).sqrt() > NO_CURVATURE
    {
        let own = scaled(dot(&next, &next).sqrt().recip(), &next);
        let product = problem.curvature(point, &combined(directions, &own))?;
        let image: Vec<_> = directions.iter().map(|direction| dot(direction, &product)).collect();
        if !image.iter().all(|entry| entry.is_finite()) {
            break;
        }
        basis.push(own);
        next = basis.iter().fold(image.clone(), |rest, own| shifted(&rest, -dot(&rest, own), own));
        images.push(image);
    }
    let Some(last) = basis.len().checked_sub(1) else { return Ok(None) };
    let small = Mat::from_fn(basis.len(), basis.len(), |a, b| dot(&basis[a], &images[b]));
    let Ok(eigen) = small.self_adjoint_eigen(Side::Lower) else { return Ok(None) };
    let (curvature, weights) =
        (eigen.S()[last], eigen.U().col(last).iter().copied().collect::<Vec<_>>());
    let way_up = combined(directions, &combined(&basis, &weights));
    // The longest trial would gain ½ if the curvature held.
    for side in [1.0, -1.0].into_iter().filter(|_| curvature > NO_CURVATURE) {
        let step = scaled(side / curvature.sqrt(), &way_up);
        if let Some(higher) = scan(problem, point, &step, 0.05, 4.0 * LEAST_GAIN)? {
            return Ok(Some(higher));
        }
    }
    Ok(None)
}
