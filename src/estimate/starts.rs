//! Where searches start.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::components;
use super::estimator::{Estimator, Random};
use super::settings::*;
use super::structure::position;
use crate::error::Result;
use crate::filter::model::{Measurement, Value};
use crate::optim::{Point, Problem, Search, each};

/// What the caller knows about where to start.
#[derive(Clone, Debug)]
pub struct Starts {
    pub first: Vec<f64>,
    /// For each parameter, whether its value in `first` is a mere guess, and not the user's.
    pub is_open: Vec<bool>,
    /// A start that only counts if it lies above where the others end.
    pub fallback: Option<Vec<f64>>,
    /// By default, the race decides.
    pub count: Option<usize>,
    pub seed: u64,
}

pub struct Source<'a> {
    estimator: &'a Estimator,
    starts: &'a Starts,
    random: Random,
}

impl<'a> Source<'a> {
    pub fn new(estimator: &'a Estimator, starts: &'a Starts) -> Self {
        Self { estimator, starts, random: Random::seed_from_u64(starts.seed) }
    }

    /// The most promising starts, the best first. All values that the user gave are kept.
    pub fn leading(&mut self) -> Result<Vec<Vec<f64>>> {
        let (model, Starts { first, is_open, .. }) = (&self.estimator.structure.model, self.starts);
        if model.components.len() == 1 || !components::positions(model).any(|at| is_open[at]) {
            return Ok(vec![first.clone()]);
        }
        let mut split = || {
            let all = components::split(model, first, &mut self.random)
                .into_iter()
                .zip(first)
                .zip(is_open);
            all.map(|((new, &old), &is_open)| if is_open { new } else { old }).collect::<Vec<_>>()
        };
        let splits: Vec<_> =
            (0..SPLITS_PER_COMPONENT * model.components.len()).map(|_| split()).collect();
        let early = self.early()?;
        // The first periods alone can favour loadings and sds that the later ones refute. So those
        // stay as they are, unless they favour others strongly.
        let found = self.screened(&early, &splits, |own| own.controls.iter().take(1).collect())?;
        let freer = self.screened(&early, &splits, |own| {
            own.controls
                .iter()
                .take(1)
                .chain(own.loadings.iter().map(|own| &own.1))
                .chain([&own.sd])
                .collect()
        })?;
        let Some(best) = found.first() else { return Ok(splits[..1].to_vec()) };
        let close: Vec<_> = found
            .iter()
            .filter(|own| own.height > best.height - CLOSE)
            .map(|own| early.params(own))
            .collect();
        let mut chosen = close[..1].to_vec();
        while chosen.len() + 1 < HEAT {
            let novelty = |own: &[f64]| {
                chosen
                    .iter()
                    .map(|other| components::distance(model, own, other))
                    .fold(f64::INFINITY, f64::min)
            };
            let other = close
                .iter()
                .max_by(|a, b| novelty(a).total_cmp(&novelty(b)))
                .filter(|own| novelty(own) > DISTINCT);
            let Some(other) = other else { break };
            chosen.push(other.clone());
        }
        let is_strong =
            |own: &&Point| own.height > best.height + CLOSE + (own.z.len() - best.z.len()) as f64;
        chosen.extend(freer.first().filter(is_strong).map(|own| early.params(own)));
        // A component without weight could never come back.
        for params in &mut chosen {
            for at in model.components.iter().filter_map(|own| position(&own.weight)) {
                params[at] = 0.98 * params[at] + 0.02 / model.components.len() as f64;
            }
        }
        Ok(chosen)
    }

    /// The number of measurements up to the period in which the last factor is first measured.
    fn n_early(&self) -> usize {
        let (model, mut count) = (&self.estimator.structure.model, 0);
        let mut is_measured = vec![false; model.sizes().n_latent];
        let mut n_early = 0;
        for period in &model.periods {
            count += period.measurements.len();
            for (j, _) in period.measurements.iter().flat_map(|own| &own.loadings) {
                n_early =
                    if std::mem::replace(&mut is_measured[*j], true) { n_early } else { count };
            }
        }
        n_early
    }

    /// The problem on those measurements of some individuals.
    fn early(&self) -> Result<Problem> {
        let (n_rows, n_early) = (self.estimator.problem.weights.len(), self.n_early());
        let count = n_rows.min(MOST_SCREENED);
        let rows: Vec<_> = (0..count).map(|k| k * n_rows / count).collect();
        self.estimator.altered(&rows, |k, value| if k < n_early { value } else { f64::NAN })
    }

    /// The ends of short searches, the highest first. They move the components, and what `moves` picks
    /// of each early measurement.
    fn screened(
        &self, early: &Problem, starts: &[Vec<f64>], moves: fn(&Measurement) -> Vec<&Value>,
    ) -> Result<Vec<Point>> {
        let (model, region) = (&self.estimator.structure.model, &early.region);
        let measurements =
            model.measurements().take(self.n_early()).filter(|own| !own.is_anchoring);
        let mut is_free = vec![false; region.lower.len()];
        for at in
            measurements.flat_map(moves).filter_map(position).chain(components::positions(model))
        {
            is_free[region.variable_of[at]] = true;
        }
        for equation in &region.equations {
            let is_moved = equation.terms.keys().any(|&at| is_free[at]);
            equation.terms.keys().for_each(|&at| is_free[at] |= is_moved);
        }
        let held: std::sync::Arc<[_]> = (0..is_free.len()).filter(|&at| !is_free[at]).collect();
        let ends = each(&*early.objective, starts.len(), |k| {
            let problem =
                Problem { held: held.clone(), passes: Default::default(), ..early.clone() };
            let Some(point) = Some(problem.start(&starts[k])?).filter(Point::is_finite) else {
                return Ok(None);
            };
            let mut search = Search::new(problem, point, None)?;
            search.climb(SCREENING_AIM, SCREENING_PASSES)?;
            Ok(Some(search.point))
        })?;
        let mut ends: Vec<_> = ends.into_iter().flatten().collect();
        ends.sort_by(|a, b| b.height.total_cmp(&a.height));
        Ok(ends)
    }

    /// Another start near `centre`. Factors, unlike sums, leave it independent of the units.
    pub fn scattered(&mut self, centre: &[f64]) -> Vec<f64> {
        let (model, mut params) = (&self.estimator.structure.model, centre.to_vec());
        let mut normal = || self.random.sample::<f64, _>(StandardNormal);
        let sds = model
            .measurements()
            .map(|own| &own.sd)
            .chain(model.steps.iter().flat_map(|own| &own.shock_sds));
        sds.filter_map(position).for_each(|at| params[at] *= (0.3 * normal()).exp());
        let curved = model.steps.iter().flat_map(|step| {
            self.estimator.structure.terms.curved.iter().map(|&k| &step.coefficients[k])
        });
        curved.filter_map(position).for_each(|at| params[at] *= 1.0 + 0.7 * normal());
        if model.components.len() > 1 {
            components::split(model, &params, &mut self.random)
        } else {
            params
        }
    }
}

impl Starts {
    /// The most promising start, moved to meet the constraints.
    pub fn best(&self, estimator: &Estimator) -> Result<Vec<f64>> {
        let (model, mut start) =
            (&estimator.structure.model, Source::new(estimator, self).leading()?.remove(0));
        if components::positions(model).all(|at| self.is_open[at]) {
            start = components::in_order(model, &start);
        }
        Ok(estimator.problem.params(&estimator.problem.start(&start)?))
    }
}
