//! The climb towards a maximum.
//!
//! With the gradient g and the step p, `gᵀp` is the squared distance that the search believes to be
//! left. It only says when to pause. Whether a maximum has been reached is for the caller to test.

use std::time::Instant;

use super::line::{self, Taken};
use super::metric::{Damped, Metric};
use super::problem::{Point, Problem};
use super::quasi_newton::{Pairs, QuasiNewton};
use super::settings::*;
use super::{dot, shifted};
use crate::error::Result;

/// Why a climb has paused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// By its own model, it is within the distance that it aimed for.
    Close,
    Slow,
    Stuck,
    OutOfPasses,
}

/// One point on the way.
#[derive(Clone, Debug)]
pub struct Iteration {
    pub params: Vec<f64>,
    pub height: f64,
    pub time: Instant,
}

impl Iteration {
    pub fn at(problem: &Problem, point: &Point) -> Self {
        Self { params: problem.params(point), height: point.height, time: Instant::now() }
    }
}

pub struct Search {
    pub problem: Problem,
    pub point: Point,
    pub trace: Vec<Iteration>,
    metric: Metric,
    /// The pass at which the metric was taken.
    measured: usize,
    /// The height at which it was taken. None for one that is known to hold at the maximum.
    measured_height: Option<f64>,
    damped: Damped,
    pairs: Pairs,
    /// Coordinates that stay where they are.
    held: Vec<usize>,
    /// Heights that differ by less cannot be told apart.
    rounding: f64,
    /// The pass and the point since which its pace is measured.
    window: (usize, Point),
}

fn steering(problem: &Problem, point: &Point) -> Result<Metric> {
    match problem.n_counted() >= ROWS_FOR_WHOLE * point.z.len() {
        true => Metric::whole(problem, point),
        false => Metric::new(problem, point, &point.chart.blocks),
    }
}

impl Search {
    /// From a finite point. A `known` curvature at the maximum spares it the first metric.
    pub fn new(problem: Problem, point: Point, known: Option<&Metric>) -> Result<Self> {
        let (metric, damping) = match known {
            Some(known) => (known.clone(), NEAR_DAMPING),
            None => (steering(&problem, &point)?, FIRST_DAMPING),
        };
        let mut search = Self {
            damped: metric.damped(damping, &[]),
            metric,
            measured: problem.n_passes(),
            measured_height: known.is_none().then_some(point.height),
            pairs: Pairs::default(),
            held: vec![],
            rounding: 0.0,
            window: (problem.n_passes(), point.clone()),
            trace: vec![],
            point: point.clone(),
            problem,
        };
        search.arrive(point);
        Ok(search)
    }

    fn arrive(&mut self, point: Point) {
        self.trace.push(Iteration::at(&self.problem, &point));
        self.point = point;
    }

    /// Goes on from a point that was found otherwise, or that is the same in another chart.
    pub fn move_to(&mut self, point: Point) -> Result<()> {
        let is_same_chart = point.chart == self.point.chart;
        match point.values == self.point.values {
            true => self.point = point,
            false => self.arrive(point),
        }
        if !is_same_chart {
            (self.pairs, self.held) = Default::default();
            self.measure()?;
        }
        Ok(())
    }

    /// Prepares to go on after a pause: with a fresh metric, less damping, and these coordinates held.
    pub fn resume(&mut self, held: Vec<usize>) -> Result<()> {
        if held != self.held {
            (self.pairs, self.held) = (Pairs::default(), held);
        }
        self.damped.damping /= 100.0;
        self.window = (self.problem.n_passes(), self.point.clone());
        self.measure()
    }

    fn measure(&mut self) -> Result<()> {
        self.metric = steering(&self.problem, &self.point)?;
        (self.measured, self.measured_height) = (self.problem.n_passes(), Some(self.point.height));
        self.damp(self.damped.damping);
        Ok(())
    }

    fn damp(&mut self, damping: f64) {
        self.damped = self.metric.damped(damping.max(LEAST_DAMPING), &self.held);
    }

    fn keep_metric_current(&mut self) -> Result<()> {
        let cost_in_passes = 2 + self.point.z.len() / 500;
        let is_stale =
            self.measured_height.is_some_and(|then| self.point.height - then > STALE_GAIN);
        if self.problem.n_passes() - self.measured
            >= RENEWAL[usize::from(!is_stale)] * cost_in_passes
        {
            if is_stale {
                self.pairs = Pairs::default();
            }
            self.measure()?;
        }
        Ok(())
    }

    /// Goes along the step, and adapts the damping. Returns whether the search got any further.
    fn advance(&mut self, step: &[f64]) -> Result<bool> {
        let least = 1e-14 * (self.point.height.abs() + self.problem.weights.len() as f64);
        let found = line::search(&self.problem, &self.point, step, self.rounding.max(least))?;
        let Some(Taken { point, length, is_blocked }) = found else { return Ok(false) };
        if is_blocked {
            let point = self.problem.start(&self.problem.params(&point))?;
            let is_new = point.chart != self.point.chart || point.values != self.point.values;
            return self.move_to(point).map(|()| is_new);
        }
        let fall = shifted(&self.point.gradient, -1.0, &point.gradient);
        self.pairs.push(shifted(&point.z, -1.0, &self.point.z), fall);
        self.arrive(point);
        // B can be far flatter than the objective, and the damping has to make up for that.
        let (excess, damping) = (self.pairs.excess(&self.damped), self.damped.damping);
        if excess > OVERSHOOT[0] || length < 0.2 {
            self.damp(damping * 10.0);
        } else if excess < OVERSHOOT[1] && length >= 1.0 && damping > LEAST_DAMPING {
            self.damp(damping / 10.0);
        }
        Ok(true)
    }

    /// After a failed step, trusts nothing that it has learnt.
    fn recover(&mut self) -> Result<()> {
        let changes =
            self.problem.nudged(&self.point)?.map(|own| (own.height - self.point.height).abs());
        (self.rounding, self.pairs) = (2.0 * (changes[0] + changes[1]), Pairs::default());
        self.damped.damping = (100.0 * self.damped.damping).clamp(FIRST_DAMPING / 10.0, 1e6);
        self.measure()
    }

    fn step(&self) -> Vec<f64> {
        QuasiNewton { base: &self.damped, pairs: &self.pairs }
            .step(&self.point, &self.point.gradient)
    }

    /// Straight steps crawl along a curved ridge. This goes as far again as it has come from `then`,
    /// and climbs back onto the ridge. Returns whether that gained enough for another leap.
    fn leap(&mut self, then: &Point) -> Result<bool> {
        let (now, size) = (&self.point.z, then.z.len());
        let growth = |j: usize| {
            Some((now[j] / then.z[j]).ln())
                .filter(|own| own.is_finite() && self.metric.keeps_sign(&self.point, j))
        };
        let length =
            LONGEST_LEAP.ln() / (0..size).filter_map(growth).fold(LONGEST_LEAP.ln(), f64::max);
        let change = |j: usize| {
            growth(j).map_or(length * (now[j] - then.z[j]), |own| now[j] * (length * own).exp_m1())
        };
        let step: Vec<_> = (0..size).map(change).collect();
        let (point, _) = self.problem.trial(&self.point, &step, 1.0)?;
        if !point.is_finite() {
            return Ok(false);
        }
        let mut other =
            Self { held: self.held.clone(), ..Self::new(self.problem.clone(), point, None)? };
        other.damp(NEAR_DAMPING);
        let last = self.problem.n_passes() + LEAP_PASSES;
        while self.problem.n_passes() < last && other.advance(&other.step())? {}
        let gain = other.point.height - self.point.height;
        if gain > LEAST_GAIN {
            self.move_to(other.point)?;
            (self.pairs, self.metric) = (other.pairs, other.metric);
            (self.measured, self.measured_height) = (other.measured, other.measured_height);
            self.damp(self.damped.damping);
        }
        Ok(gain > LEAST_GAIN.max(TOLERANCE * (self.point.height - then.height)))
    }

    /// Takes steps until a distance of `aim` seems left, or the problem has had `max_passes`.
    pub fn climb(&mut self, aim: f64, max_passes: usize) -> Result<Stop> {
        let mut failures = 0;
        while failures < MOST_FAILURES {
            let n_passes = self.problem.n_passes();
            if n_passes >= max_passes {
                return Ok(Stop::OutOfPasses);
            }
            if n_passes >= self.window.0 + WINDOW + self.window.0 / 16 {
                let then = self.window.1.clone();
                while then.chart == self.point.chart
                    && self.problem.n_passes() < max_passes
                    && self.leap(&then)?
                {}
                self.window = (self.problem.n_passes(), self.point.clone());
                if self.point.height - then.height < SLOW_GAIN {
                    return Ok(Stop::Slow);
                }
            }
            self.keep_metric_current()?;
            let step = self.step();
            if failures == 0 && dot(&self.point.gradient, &step).abs() <= aim * aim {
                return Ok(Stop::Close);
            }
            if self.advance(&step)? {
                failures = 0;
            } else {
                failures += 1;
                self.recover()?;
            }
        }
        Ok(Stop::Stuck)
    }
}
