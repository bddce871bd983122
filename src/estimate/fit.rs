//! One search to its end, and its result.

use std::sync::OnceLock;

use super::components;
use super::covariance::Curvature;
use super::estimator::Estimator;
use super::settings::{MOST_IDLE_PAUSES, SAME};
use super::standing::Standing;
use super::verdict::{Outcome, Verdict};
use crate::error::{Result, require};
use crate::optim::settings::{AIM, LEAST_GAIN};
use crate::optim::{Iteration, Search, Stop};

pub struct Estimate {
    pub(super) estimator: Estimator,
    pub verdict: Verdict,
    pub standings: Vec<Standing>,
    /// The way there.
    pub trace: Vec<Iteration>,
    /// Computed when it is first needed.
    pub(super) curvature: OnceLock<Curvature>,
}

impl Estimate {
    fn new(estimator: Estimator, verdict: Verdict, trace: Vec<Iteration>) -> Self {
        Self {
            standings: verdict.standings(&estimator.problem),
            estimator,
            verdict,
            trace,
            curvature: OnceLock::new(),
        }
    }

    /// Judges these parameters where they are.
    pub fn at(estimator: &Estimator, params: &[f64]) -> Result<Self> {
        let means: Vec<_> = estimator
            .structure
            .model
            .components
            .iter()
            .map(|own| crate::filter::model::value_in(params, &own.state[0]))
            .collect();
        let is_order_binding =
            means.windows(2).any(|pair| (pair[1] - pair[0]).abs() <= 1e-11 * pair[0].abs());
        let estimator =
            if is_order_binding { estimator.ordered()? } else { estimator.clone() }.afresh();
        let point = estimator.problem.start(params)?;
        require!(point.is_finite(), "params", "must give a finite likelihood and gradient");
        let verdict = Verdict::new(&estimator, point, true)?;
        Ok(Self::new(estimator, verdict, vec![]))
    }

    /// These parameters, if they are a maximum as they stand.
    pub fn if_maximum(estimator: &Estimator, params: &[f64]) -> Result<Option<Self>> {
        let estimator = estimator.afresh();
        let point = estimator.problem.start(params)?;
        if !point.is_finite() || components::in_order(&estimator.structure.model, params) != params
        {
            return Ok(None);
        }
        let trace = vec![Iteration::at(&estimator.problem, &point)];
        let verdict = Verdict::new(&estimator, point, false)?;
        Ok(verdict.outcome.is_maximum().then(|| Self::new(estimator, verdict, trace)))
    }

    /// A search from `start`. None if the likelihood or its gradient is not finite there.
    pub fn search(estimator: &Estimator, start: &[f64]) -> Result<Option<Search>> {
        let problem = estimator.afresh().problem;
        let point = problem.start(start)?;
        point.is_finite().then(|| Search::new(problem, point, None)).transpose()
    }

    /// Climbs until the verdict is final, or the search has had `max_passes`.
    pub fn finish(estimator: &Estimator, search: Search, max_passes: usize) -> Result<Self> {
        Self::finish_within(AIM, estimator, search, max_passes)
    }

    /// The same, with another distance to aim for.
    pub(super) fn finish_within(
        first_aim: f64, estimator: &Estimator, mut search: Search, max_passes: usize,
    ) -> Result<Self> {
        let estimator = estimator.with(search.problem.clone());
        let (mut aim, mut n_idle, problem) = (first_aim, 0, &estimator.problem);
        loop {
            let before = search.point.height;
            let stop = search.climb(aim, max_passes)?;
            n_idle = if search.point.height > before + LEAST_GAIN / 50.0 { 0 } else { n_idle + 1 };
            let is_thorough =
                matches!(stop, Stop::Stuck | Stop::OutOfPasses) || n_idle >= MOST_IDLE_PAUSES;
            // The verdict reads the parameters alone, as it does for stored ones.
            let point =
                Some(problem.start(&problem.params(&search.point))?).filter(|own| own.is_finite());
            let mut verdict = Verdict::new(
                &estimator,
                point.unwrap_or_else(|| search.point.clone()),
                is_thorough,
            )?;
            let is_final = verdict.higher.is_none() && verdict.outcome != Outcome::OutOfPasses;
            if is_final || stop == Stop::OutOfPasses {
                return Ok(Self::new(estimator, verdict, search.trace));
            }
            let held = verdict.known.held();
            let next = verdict
                .higher
                .take()
                .inspect(|_| (aim, n_idle) = (first_aim, 0))
                .unwrap_or(verdict.point);
            drop(verdict.known);
            search.move_to(next)?;
            search.resume(held)?;
            aim /= if stop == Stop::Close { 10.0 } else { 1.0 };
        }
    }

    /// With the components in order. Only if the constraints tell them apart can that cost likelihood.
    pub(super) fn labelled(self, max_passes: usize) -> Result<Self> {
        let (estimator, params) = (&self.estimator, self.params());
        let in_order = |params: &[f64]| components::in_order(&estimator.structure.model, params);
        if in_order(&params) == params {
            return Ok(self);
        }
        let (ordered, mut found) = (estimator.ordered()?, Vec::<Self>::new());
        for (estimator, start) in [
            (estimator, in_order(&params)),
            (&ordered, in_order(&params)),
            (&ordered, params.clone()),
        ] {
            let Some(mut search) = Self::search(estimator, &start)? else { continue };
            search.trace.splice(..0, self.trace.iter().cloned());
            found.extend(Some(Self::finish(estimator, search, max_passes)?).filter(|own| {
                let own = own.params();
                in_order(&own).iter().zip(&own).all(|(a, b)| a == b)
                    || !std::ptr::eq(estimator, &self.estimator)
            }));
            if found.iter().any(|own| own.loglike() > self.loglike() - SAME) {
                break;
            }
        }
        Ok(found.into_iter().max_by(|a, b| a.loglike().total_cmp(&b.loglike())).unwrap_or(self))
    }

    pub fn params(&self) -> Vec<f64> {
        self.estimator.problem.params(&self.verdict.point)
    }

    /// With weights of the mean 1.
    pub fn loglike(&self) -> f64 {
        self.verdict.point.height
    }

    pub fn n_passes(&self) -> usize {
        self.estimator.problem.n_passes()
    }
}
