//! The result of a search, and further searches that start from it.

use std::sync::{Arc, OnceLock};

use super::chart::Chart;
use super::inference::{Curvature, Spread};
use super::metric::Metric;
use super::problem::{Point, Problem};
use super::search::{Effort, Outcome, Search, start};
use super::{Constraints, Objective, Region, each};
use crate::error::{Result, require};
use crate::{dense, interrupt};

/// Beyond this many coordinates, the Hessian costs more than it saves in any bootstrap.
const LARGEST_HESSIAN: usize = 1000;
/// About the gradients in one draw of a bootstrap.
const DRAW_PASSES: usize = 50;

pub struct Estimate {
    pub(super) problem: Problem,
    pub(super) chart: Chart,
    pub(super) point: Point,
    pub outcome: Outcome,
    pub n_passes: usize,
    /// The whole B at this point. It and the next two are computed when they are first needed.
    pub(super) metric: OnceLock<Metric>,
    pub(super) spread: OnceLock<Spread>,
    pub(super) curvature: OnceLock<Curvature>,
}

impl Estimate {
    /// One search from each start.
    pub fn from_each(
        objective: Arc<dyn Objective>, constraints: &Constraints, weights: Option<&[f64]>,
        starts: &[&[f64]], effort: Effort,
    ) -> Result<Vec<Self>> {
        let region = Region::new(constraints, objective.structure().periods.len())?;
        let problem = Problem::new(objective, Arc::new(region), weights)?;
        each(&*problem.objective, starts.len(), |index| {
            let (chart, point) = start(&problem, starts[index])?;
            Self::search(&problem, chart, point, None, effort)
        })
    }

    fn search(
        problem: &Problem, chart: Chart, point: Point, curvature: Option<&Metric>, effort: Effort,
    ) -> Result<Self> {
        let (metric, spread, cached) = Default::default();
        let (problem, outcome) = (problem.clone(), Outcome::BadStart);
        let mut estimate =
            Self { problem, chart, point, outcome, n_passes: 1, metric, spread, curvature: cached };
        if !estimate.point.is_finite() {
            return Ok(estimate);
        }
        let mut search = Search::new(&estimate.problem, estimate.chart, estimate.point, curvature)?;
        estimate.outcome = search.run(effort)?;
        if effort.rough.is_none() && search.is_metric_fresh() && search.metric.is_whole() {
            estimate.metric = search.metric.into();
        }
        (estimate.chart, estimate.point, estimate.n_passes) =
            (search.chart, search.point, search.n_passes);
        Ok(estimate)
    }

    pub fn params(&self) -> Vec<f64> {
        self.problem.region.params(&self.point.values)
    }

    /// With weights of the mean 1.
    pub fn loglike(&self) -> f64 {
        self.point.loglike
    }

    /// The dimension of the region.
    pub fn n_free(&self) -> usize {
        self.chart.len()
    }

    pub(super) fn metric(&self) -> Result<&Metric> {
        cached(&self.metric, || Metric::new(&self.problem, &self.chart, &self.point, true, None))
    }

    /// The parameters and the outcome of a search for each vector of `counts`, which say how often
    /// each individual is drawn. They start from this estimate and its curvature, and are some of
    /// `n_draws` in all.
    pub fn redo(&self, counts: &[&[f64]], n_draws: usize) -> Result<Vec<(Vec<f64>, Outcome)>> {
        let is_count = |count: &f64| (0.0..f64::INFINITY).contains(count);
        let is_valid =
            |own: &&[f64]| own.len() == self.problem.weights.len() && own.iter().all(is_count);
        require!(
            counts.iter().all(is_valid),
            "counts",
            "must have a finite entry for each individual, and none negative"
        );
        let curvature = self.steering()?;
        let objective = self.problem.objective.clone().for_job(n_draws.saturating_mul(DRAW_PASSES));
        each(&*self.problem.objective, counts.len(), |draw| {
            let problem =
                Problem { objective: objective.clone(), ..self.problem.resampled(counts[draw]) };
            let found = interrupt::uncounted(|| {
                let point = problem.evaluate(&self.chart, self.point.values.clone())?;
                Self::search(
                    &problem,
                    self.chart.clone(),
                    point,
                    curvature.as_ref(),
                    Effort::default(),
                )
            })?;
            interrupt::advance();
            Ok((found.params(), found.outcome))
        })
    }

    /// Minus the Hessian for the coordinates that have errors, and the diagonal of B for the others.
    fn steering(&self) -> Result<Option<Metric>> {
        if self.chart.len() > LARGEST_HESSIAN || self.problem.n_counted <= self.chart.len() + 1 {
            return Ok(None);
        }
        let (mut metric, kept) = (self.metric()?.clone(), &self.spread()?.kept);
        let (mut matrix, information) =
            (dense::zeros(self.chart.len(), self.chart.len()), &self.curvature()?.information);
        for (j, scale) in metric.scales.iter().enumerate() {
            matrix[(j, j)] = scale * scale;
        }
        for (b, &j) in kept.iter().enumerate() {
            kept.iter().enumerate().for_each(|(a, &i)| matrix[(i, j)] = information[(a, b)]);
        }
        metric.matrices = vec![matrix];
        Ok(Some(metric))
    }
}

pub fn cached<T>(cell: &OnceLock<T>, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(known) = cell.get() {
        return Ok(known);
    }
    let value = compute()?;
    Ok(cell.get_or_init(|| value))
}
