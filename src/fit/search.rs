//! The search for a maximum, and the test that it has been reached.
//!
//! With the gradient g and the step p of the undamped metric, `gᵀp = gᵀB⁺g` is the squared distance
//! to the maximum, in standard errors.

use super::chart::Chart;
use super::metric::{Damped, Metric};
use super::problem::{Point, Problem};
use super::quadratic::{Pairs, Quadratic};
use super::{dot, shear, shifted};
use crate::error::{Result, require};
use crate::interrupt;

/// A maximum is at most this many standard errors away.
pub const TOLERANCE: f64 = 0.01;
/// The search goes on to this distance if that comes cheaply, so that more digits are right.
const AIM: f64 = 5e-4;
/// Below this damping, rounding in B would decide the step.
pub const LEAST_DAMPING: f64 = 1e-11;

/// How a search ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// No feasible direction is worth more than 0.01 standard errors.
    Converged,
    /// Kinks or jumps prevent that test, and no step improves the fit.
    NoStepImproves,
    /// The likelihood rises towards parameters at which it is not finite.
    AtEdge,
    /// It was still rising when the search had used up its passes over the data.
    OutOfPasses,
    /// The likelihood or its gradient is not finite at the start.
    BadStart,
}

impl Outcome {
    /// Whether the search ended at a maximum.
    pub fn is_maximum(self) -> bool {
        matches!(self, Self::Converged | Self::NoStepImproves)
    }
}

/// When a search stops.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub max_passes: usize,
    /// If given, it stops without a test once its own model puts it this close to a maximum.
    pub rough: Option<f64>,
}

impl Default for Effort {
    fn default() -> Self {
        Self { max_passes: 3000, rough: None }
    }
}

pub struct Search<'a> {
    pub problem: &'a Problem,
    pub chart: Chart,
    pub point: Point,
    pub metric: Metric,
    /// The log-likelihood at which the metric was taken, and the pass.
    measured: (f64, usize),
    damped: Damped,
    pairs: Pairs,
    /// The log-likelihood at which the chart's shears were last looked for.
    sheared: f64,
    pub n_passes: usize,
}

/// What came of going along a step.
enum Move {
    /// This multiple of it was taken.
    Taken(f64),
    /// A dependent variable is at a bound, so the chart has to change.
    Blocked,
    Failed,
}

/// With fewer individuals for each coordinate, the whole B is too noisy to steer by.
fn steers_by_whole(problem: &Problem, chart: &Chart) -> bool {
    problem.n_counted >= 6 * chart.len()
}

/// A feasible point close to `params`.
pub fn start(problem: &Problem, params: &[f64]) -> Result<(Chart, Point)> {
    let (region, n_params) = (&*problem.region, problem.region.variable_of.len());
    let is_valid = params.len() == n_params && params.iter().all(|value| value.is_finite());
    require!(is_valid, "start", "must be {n_params} finite numbers");
    let near = region.near(params);
    let chart = problem.chart(&near)?;
    let mut values = chart.values(region, &chart.coordinates(&near));
    require!(
        chart.settle(region, &mut values),
        "constraints",
        "leave no point near the start values"
    );
    let point = problem.evaluate(&chart, values)?;
    Ok((chart, point))
}

impl<'a> Search<'a> {
    /// From a finite point. A known curvature spares it the first metric.
    pub fn new(
        problem: &'a Problem, chart: Chart, point: Point, curvature: Option<&Metric>,
    ) -> Result<Self> {
        let (metric, damping) = match curvature {
            Some(known) => (known.clone(), 1e-4),
            None => (
                Metric::new(problem, &chart, &point, steers_by_whole(problem, &chart), None)?,
                1e-2,
            ),
        };
        // A known curvature is that of the maximum, however much is gained on the way there.
        let measured = (if curvature.is_some() { f64::INFINITY } else { point.loglike }, 0);
        let damped = metric.damped(damping);
        Ok(Self {
            problem,
            chart,
            point,
            metric,
            measured,
            damped,
            pairs: Pairs::default(),
            sheared: if curvature.is_some() { f64::INFINITY } else { f64::NEG_INFINITY },
            n_passes: 1,
        })
    }

    pub fn is_metric_fresh(&self) -> bool {
        self.measured.0 == self.point.loglike
    }

    pub fn measure(&mut self, whole: bool) -> Result<()> {
        if !self.is_metric_fresh() || whole != self.metric.is_whole() {
            self.metric =
                Metric::new(self.problem, &self.chart, &self.point, whole, Some(&self.metric))?;
            self.measured = (self.point.loglike, self.n_passes);
        }
        Ok(())
    }

    /// Steers by a fresh metric from now on.
    fn refresh(&mut self, damping: f64) -> Result<()> {
        self.measure(steers_by_whole(self.problem, &self.chart))?;
        self.damp(damping);
        Ok(())
    }

    fn damp(&mut self, damping: f64) {
        self.damped = self.metric.damped(damping.max(LEAST_DAMPING));
    }

    /// The point `length` steps away, or as near to it as the region allows. Also whether a
    /// dependent variable stood in the way.
    pub fn trial(&mut self, step: &[f64], length: f64) -> Result<(Point, bool)> {
        let (Self { chart, point, .. }, region) = (&*self, &*self.problem.region);
        let mut z = shifted(&point.z, length, step);
        for j in 0..z.len() {
            // A step that was meant to end on a bound must not miss it by rounding.
            let hits = |bound: f64| length * step[j] == bound - point.z[j];
            let bound = [chart.lower[j], chart.upper[j]].into_iter().find(|&bound| hits(bound));
            z[j] = bound.unwrap_or(z[j].clamp(chart.lower[j], chart.upper[j]));
        }
        let mut values = chart.values(region, &z);
        chart.settle(region, &mut values);
        let reach = chart.reach(region, &point.values, &values);
        if reach < 1.0 {
            values = chart.values(region, &shifted(&point.z, reach, &shifted(&z, -1.0, &point.z)));
            chart.settle(region, &mut values);
        }
        self.n_passes += 1;
        interrupt::advance();
        Ok((self.problem.evaluate(&self.chart, values)?, reach < 1.0))
    }

    /// What moving to `other` gains. Where rounding hides that in the values, the slopes tell.
    pub fn gain(&self, other: &Point) -> f64 {
        let gain = other.loglike - self.point.loglike;
        let rounding = 1e-14 * (self.point.loglike.abs() + self.problem.n_counted as f64);
        if !other.is_finite() {
            return f64::NEG_INFINITY;
        }
        if gain.abs() > rounding {
            return gain;
        }
        let s = shifted(&other.z, -1.0, &self.point.z);
        (0.5 * (dot(&self.point.gradient, &s) + dot(&other.gradient, &s)))
            .clamp(-rounding, rounding)
    }

    /// Looks along a step for a point that is higher, and where the slope has fallen.
    fn go(&mut self, step: &[f64]) -> Result<Move> {
        const MOST_TRIALS: usize = 14;
        let (slope, mut length) = (dot(&self.point.gradient, step), 1.0);
        let (mut best, mut too_far) = (None::<(f64, f64, Point, bool)>, f64::INFINITY);
        for _ in 0..MOST_TRIALS {
            let (trial, is_blocked) = self.trial(step, length)?;
            if is_blocked && trial.z == self.point.z {
                return Ok(Move::Blocked);
            }
            let (gain, s) = (self.gain(&trial), shifted(&trial.z, -1.0, &self.point.z));
            let (first, last) = (dot(&self.point.gradient, &s), dot(&trial.gradient, &s));
            let is_better =
                gain > 1e-4 * first.max(0.0) && best.as_ref().is_none_or(|best| gain > best.0);
            if is_better {
                best = Some((gain, length, trial, is_blocked));
                if is_blocked || last < 0.9 * first {
                    break;
                }
            } else {
                too_far = length;
            }
            length = match &best {
                Some(_) if too_far == f64::INFINITY => 4.0 * length,
                Some((_, good, ..)) => 0.5 * (good + too_far),
                // The top of the parabola through both values and the first slope.
                None => length * (0.5 / (1.0 - gain / (length * slope))).clamp(0.1, 0.5),
            };
        }
        let Some((_, length, point, is_blocked)) = best else { return Ok(Move::Failed) };
        self.pairs.push(
            shifted(&point.z, -1.0, &self.point.z),
            shifted(&self.point.gradient, -1.0, &point.gradient),
        );
        self.point = point;
        Ok(if is_blocked { Move::Blocked } else { Move::Taken(length) })
    }

    /// Returns whether the new chart is another one.
    fn change_chart(&mut self) -> Result<bool> {
        let chart = self.problem.chart(&self.point.values)?;
        if chart.variables == self.chart.variables {
            return Ok(false);
        }
        self.adopt(chart)?;
        Ok(true)
    }

    fn adopt(&mut self, chart: Chart) -> Result<()> {
        let point = self.problem.evaluate(&chart, self.point.values.clone())?;
        let (n_passes, damping) = (self.n_passes, self.damped.damping);
        *self = Self {
            n_passes,
            measured: (point.loglike, n_passes),
            ..Self::new(self.problem, chart, point, None)?
        };
        self.damp(damping);
        Ok(())
    }

    /// Gives the chart the shears that this point needs.
    fn shear(&mut self) -> Result<()> {
        if !self.chart.shears.is_empty() {
            let mut plain = self.chart.clone();
            plain.shears.clear();
            self.adopt(plain)?;
            self.measure(true)?;
        }
        let mut chart = self.chart.clone();
        chart.shears = shear::find(self.problem, &chart, &self.point, &self.metric)?;
        if !chart.shears.is_empty() {
            self.adopt(chart)?;
        }
        self.sheared = self.point.loglike;
        Ok(())
    }

    /// The squared distance to the maximum by a fresh metric, and the step there.
    ///
    /// With no more individuals than coordinates, `gᵀB⁺g` is their number everywhere. The blocks of
    /// B take its place then. They miss some correlation, so the result is raised.
    fn squared_distance(&mut self) -> Result<(f64, Vec<f64>)> {
        let whole = self.problem.n_counted > self.chart.len() + 1;
        self.measure(whole)?;
        let base = self.metric.damped(if whole { LEAST_DAMPING } else { 1e-3 });
        if whole && base.least_share() < shear::COLLINEAR && self.point.loglike > self.sheared + 1.0
        {
            self.shear()?;
            return self.squared_distance();
        }
        let step = Quadratic { base: &base, pairs: &Pairs::default() }.step(
            &self.chart,
            &self.point.z,
            &self.point.gradient,
        );
        Ok((dot(&self.point.gradient, &step) * if whole { 1.0 } else { 10.0 }, step))
    }

    /// The test of a maximum. One that lies on a bound must be reached exactly, as that decides
    /// which parameters have errors.
    fn is_at_maximum(&mut self) -> Result<bool> {
        let (distance, step) = self.squared_distance()?;
        let (Chart { lower, upper, .. }, z) = (&self.chart, &self.point.z);
        let lands =
            |j: usize| step[j] != 0.0 && [lower[j] - z[j], upper[j] - z[j]].contains(&step[j]);
        if distance <= TOLERANCE.powi(2) && (0..z.len()).any(lands) {
            let (landed, _) = self.trial(&step, 1.0)?;
            if self.gain(&landed) >= 0.0 {
                self.point = landed;
                return Ok(self.squared_distance()?.0 <= TOLERANCE.powi(2));
            }
        }
        Ok(distance <= TOLERANCE.powi(2))
    }

    fn step(&self) -> Vec<f64> {
        Quadratic { base: &self.damped, pairs: &self.pairs }.step(
            &self.chart,
            &self.point.z,
            &self.point.gradient,
        )
    }

    /// A metric costs about this many passes.
    fn metric_cost(&self) -> usize {
        2 + self.chart.len() / 500
    }

    /// Takes a new metric after a large gain, or after many steps.
    fn keep_metric_current(&mut self) -> Result<()> {
        let has_moved = self.point.loglike - self.measured.0 > 20.0;
        let wait = if has_moved { 2 } else { 10 };
        if self.n_passes - self.measured.1 >= wait * self.metric_cost() {
            if has_moved {
                self.pairs = Pairs::default();
            }
            self.refresh(self.damped.damping)?;
        }
        Ok(())
    }

    /// Goes along the step and adapts the damping. Returns whether the search got any further.
    fn advance(&mut self, step: &[f64]) -> Result<bool> {
        let is_uphill = dot(&self.point.gradient, step) > 0.0;
        match if is_uphill { self.go(step)? } else { Move::Failed } {
            // B can be far flatter than the likelihood, and the damping has to make up for that.
            Move::Taken(length) => {
                let (excess, damping) = (self.pairs.excess(&self.damped), self.damped.damping);
                if excess > 2.0 || length < 0.2 {
                    self.damp(damping * 10.0);
                } else if excess < 1.3 && length >= 1.0 && damping > LEAST_DAMPING {
                    self.damp(damping / 10.0);
                }
            }
            Move::Blocked if self.change_chart()? => {}
            Move::Blocked | Move::Failed => {
                self.pairs = Pairs::default();
                self.damp((self.damped.damping * 100.0).max(1e-3));
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn run(&mut self, Effort { max_passes, rough }: Effort) -> Result<Outcome> {
        const MOST_FAILURES: usize = 3;
        let (mut aim, mut failures) = (rough.unwrap_or(AIM).powi(2), 0);
        // The pass since which the test has been within reach, and a height that an earlier one had.
        let (mut close_since, mut mark) = (0, (self.point.loglike, 0));
        loop {
            self.keep_metric_current()?;
            let mut step = self.step();
            let (promise, damping) = (dot(&self.point.gradient, &step), self.damped.damping);
            if promise >= TOLERANCE.powi(2) / 10.0 {
                close_since = self.n_passes;
            }
            let is_slow = self.n_passes > close_since + 10 * self.metric_cost() + self.n_passes / 3;
            if promise <= aim || is_slow || failures > 0 || self.n_passes >= max_passes {
                let is_there = match rough {
                    Some(_) => promise <= aim,
                    None => self.is_at_maximum()?,
                };
                if is_there {
                    return Ok(Outcome::Converged);
                }
                if rough.is_some() || self.n_passes >= max_passes {
                    return Ok(Outcome::OutOfPasses);
                }
                if failures >= MOST_FAILURES {
                    if let Some(outcome) = self.get_unstuck()? {
                        return Ok(outcome);
                    }
                    failures = 0;
                }
                close_since = self.n_passes;
                aim = if promise <= aim { promise / 100.0 } else { aim };
                self.refresh(if failures == 0 { damping / 100.0 } else { damping })?;
                step = self.step();
            }
            failures = if self.advance(&step)? { 0 } else { failures + 1 };
            // Steps that gain next to nothing, for a long time, are as good as none.
            if self.n_passes >= mark.1 + 150 {
                if self.point.loglike - mark.0 < 1e-6 {
                    failures = MOST_FAILURES;
                }
                mark = (self.point.loglike, self.n_passes);
            }
        }
    }
}
