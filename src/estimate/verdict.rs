//! What a point is. That follows from the point, the model and the data, however it was reached.

use super::components::{self, Collapse};
use super::estimator::Estimator;
use super::identification::Identification;
use super::ridge;
use super::standing::{self, Standing};
use crate::error::Result;
use crate::optim::escape::{self, Surroundings};
use crate::optim::settings::LEAST_GAIN;
use crate::optim::{Point, Problem, axis};

/// What the end of a search is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It passes the score test: no feasible direction is worth more than 0.01 standard errors. None
    /// curves upwards either. Parameters that diverge are left aside.
    Converged,
    /// The model has kinks or jumps, which prevent that test, and no step improves the fit.
    NoStepImproves,
    /// The likelihood rises towards parameters at which it is not finite.
    AtEdge,
    /// It was still rising when the search had used up its passes over the data.
    OutOfPasses,
    /// The model is smooth and the test fails, but the search finds no step that improves the fit.
    Stalled,
    /// It passes the test, but the likelihood curves upwards. A search leaves such a point.
    Saddle,
    /// A mixture component has shrunk to one answer, or to a few individuals.
    Collapsed,
    /// The likelihood or its gradient is not finite at the start.
    BadStart,
}

impl Outcome {
    /// Whether the search ended at a maximum.
    pub fn is_maximum(self) -> bool {
        matches!(self, Self::Converged | Self::NoStepImproves)
    }
}

pub struct Verdict {
    pub point: Point,
    pub outcome: Outcome,
    pub collapse: Option<Collapse>,
    /// A higher point that turned up.
    pub(super) higher: Option<Point>,
    pub(super) known: Identification,
}

impl Verdict {
    /// Of a finite point, or of the one on a bound that is within the test's reach of it. That decides
    /// which parameters have errors. Unless it is `thorough`, a failed test is taken at its word.
    pub fn new(estimator: &Estimator, point: Point, is_thorough: bool) -> Result<Self> {
        let (problem, mut known) = (&estimator.problem, Identification::new(estimator, &point)?);
        let ridges =
            if known.test.passes() { vec![] } else { ridge::find(estimator, &point, &known)? };
        if !ridges.is_empty() {
            known.hold(&point, ridges);
        }
        let is_smooth = estimator.structure.is_smooth();
        let (outcome, higher) = if known.test.passes() {
            if let Some(landed) = landing(problem, &point, &known.test.step)? {
                drop(known);
                return Self::new(estimator, landed, is_thorough);
            }
            let higher = way_up(estimator, &point, &known)?;
            (if higher.is_some() { Outcome::Saddle } else { Outcome::Converged }, higher)
        } else if is_thorough {
            match escape::from_stall(problem, &point, known.metric(), &known.held(), is_smooth)? {
                Surroundings::Higher(higher) => (Outcome::OutOfPasses, Some(higher)),
                Surroundings::Edge => (Outcome::AtEdge, None),
                Surroundings::Lower if is_smooth => (Outcome::Stalled, None),
                Surroundings::Lower => (Outcome::NoStepImproves, None),
            }
        } else {
            (Outcome::OutOfPasses, None)
        };
        let collapse = components::collapse(estimator, &point);
        let outcome = if collapse.is_some() { Outcome::Collapsed } else { outcome };
        Ok(Self { point, outcome, collapse, higher, known })
    }

    pub fn standings(&self, problem: &Problem) -> Vec<Standing> {
        standing::of_each(problem, &self.point, &self.known)
    }

    /// The number of directions that the data determine, with those at a bound or on a ridge.
    pub fn n_identified(&self) -> usize {
        let is_counted = |&j: &usize| {
            self.point.is_at_bound(j) && !self.known.is_coordinate_unused(&self.point, j)
        };
        self.known.rank.kept.len()
            + self.known.ridges.len()
            + (0..self.point.z.len()).filter(is_counted).count()
    }
}

/// Where the step ends, if that is on a further bound and no lower.
fn landing(problem: &Problem, point: &Point, step: &[f64]) -> Result<Option<Point>> {
    let Point { chart, z, .. } = point;
    let lands = |j: usize| {
        step[j] != 0.0 && [chart.lower[j] - z[j], chart.upper[j] - z[j]].contains(&step[j])
    };
    if !(0..z.len()).any(lands) {
        return Ok(None);
    }
    let landed = problem.start(&problem.params(&problem.trial(point, step, 1.0)?.0))?;
    let n_bound = |own: &Point| (0..own.z.len()).filter(|&j| own.is_at_bound(j)).count();
    let is_no_lower = landed.is_finite() && landed.height > point.height - LEAST_GAIN / 100.0;
    Ok((is_no_lower && n_bound(&landed) > n_bound(point)).then_some(landed))
}

/// The scores say nothing along flat directions, so the Hessian is asked there.
fn way_up(estimator: &Estimator, point: &Point, known: &Identification) -> Result<Option<Point>> {
    let (problem, rank) = (&estimator.problem, &known.rank);
    let is_empty = |j: usize| known.metric().scales[j] == 0.0;
    let used =
        rank.dropped.iter().enumerate().filter(|(_, j)| !known.is_coordinate_unused(point, **j));
    let (empty, collinear): (Vec<_>, Vec<_>) = used.partition(|(_, j)| is_empty(**j));
    let mut directions: Vec<_> = collinear.iter().map(|(k, _)| rank.direction(*k)).collect();
    // Without any scores a coordinate has no unit. It takes that of its curvature, unless that is
    // nothing but rounding.
    if !empty.is_empty() {
        let mut all = vec![0.0; point.z.len()];
        empty.iter().for_each(|&(k, &j)| all[j] = 1.5 + (k as f64).sin());
        let [nearby, _] = problem.nudged(point)?;
        let (own, other) = (problem.curvature(point, &all)?, problem.curvature(&nearby, &all)?);
        let curved =
            empty.iter().filter(|(_, j)| (own[**j] - other[**j]).abs() < 1e-4 * own[**j].abs());
        directions.extend(curved.map(|(_, j)| axis(all.len(), **j, own[**j].abs().sqrt().recip())));
    }
    if let Some(higher) = escape::from_saddle(problem, point, &directions)? {
        return Ok(Some(higher));
    }
    let other = components::through_zero(estimator, point)
        .map(|params| problem.start(&params))
        .transpose()?;
    Ok(other.filter(|other| other.is_finite() && other.height > point.height + LEAST_GAIN / 100.0))
}
