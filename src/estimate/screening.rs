//! Short searches on the first periods of some individuals, which say which splits of a mixture are
//! worth a whole one.

use std::sync::Arc;

use super::components;
use super::estimator::Estimator;
use super::settings::*;
use crate::error::Result;
use crate::filter::model::position;
use crate::optim::{Point, Problem, Search, each};

/// The estimator on that part of the data.
pub struct Screen(Estimator);

impl Screen {
    pub fn new(estimator: &Estimator) -> Result<Self> {
        let (n_rows, n_early) = (estimator.problem.weights.len(), estimator.structure.n_early());
        let count = n_rows.min(MOST_SCREENED);
        let rows: Vec<_> = (0..count).map(|k| k * n_rows / count).collect();
        let early =
            estimator.altered(&rows, |k, value| if k < n_early { value } else { f64::NAN })?;
        Ok(Self(estimator.with(early)))
    }

    /// Up to a heat of starts, the best first.
    pub fn choose(&self, plain: &[Vec<f64>], carried: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
        let (model, early) = (&self.0.structure.model, &self.0.problem);
        // The first periods alone can favour loadings and sds that the later ones refute. So those
        // stay as they are, unless they favour others strongly.
        let (found, freer) = (self.ends(plain, false)?, self.ends(carried, true)?);
        let Some(best) = found.first() else { return Ok(plain[..1].to_vec()) };
        let is_strong =
            |own: &&Point| own.height > best.height + (own.z.len() - best.z.len()) as f64;
        let is_close = |own: &&Point| own.height > best.height - CLOSE;
        let mut chosen = vec![early.params(best)];
        for own in
            freer.iter().filter(is_strong).take(HEAT / 2).chain(found.iter().filter(is_close))
        {
            let own = early.params(own);
            if chosen.len() < HEAT
                && chosen.iter().all(|other| components::distance(model, &own, other) > DISTINCT)
            {
                chosen.push(own);
            }
        }
        // A component without weight could never come back.
        for params in &mut chosen {
            for at in model.components.iter().filter_map(|own| position(&own.weight)) {
                params[at] = 0.98 * params[at] + 0.02 / model.components.len() as f64;
            }
        }
        Ok(chosen)
    }

    /// The variables that stay: all but the components and the early intercepts, and with
    /// `moves_all` the early loadings and sds.
    fn held(&self, moves_all: bool) -> Arc<[usize]> {
        let (structure, region) = (&self.0.structure, &self.0.problem.region);
        let early = structure
            .model
            .measurements()
            .take(structure.n_early())
            .filter(|own| !own.is_anchoring);
        let moving = early.flat_map(|own| {
            let others = own.loadings.iter().map(|own| &own.1).chain([&own.sd]);
            own.controls.iter().take(1).chain(others.filter(|_| moves_all))
        });
        let mut is_free = vec![false; region.lower.len()];
        for at in moving.filter_map(position).chain(components::positions(&structure.model)) {
            is_free[region.variable_of[at]] = true;
        }
        for equation in &region.equations {
            let is_moved = equation.terms.keys().any(|&at| is_free[at]);
            equation.terms.keys().for_each(|&at| is_free[at] |= is_moved);
        }
        (0..is_free.len()).filter(|&at| !is_free[at]).collect()
    }

    /// The highest first, and those that have collapsed only if all have.
    fn ends(&self, starts: &[Vec<f64>], moves_all: bool) -> Result<Vec<Point>> {
        let (early, held) = (&self.0.problem, self.held(moves_all));
        let ends = each(&*early.objective, starts.len(), |k| {
            let problem = Problem { held: held.clone(), passes: Arc::default(), ..early.clone() };
            let Some(point) = Some(problem.start(&starts[k])?).filter(Point::is_finite) else {
                return Ok(None);
            };
            let mut search = Search::new(problem, point, None)?;
            search.climb(SCREENING_AIM, SCREENING_PASSES)?;
            Ok(Some(search.point))
        })?;
        let is_proper = |own: &Point| components::collapse(&self.0, own).is_none();
        let (proper, collapsed): (Vec<_>, _) = ends.into_iter().flatten().partition(is_proper);
        let mut ends = if proper.is_empty() { collapsed } else { proper };
        ends.sort_by(|a, b| b.height.total_cmp(&a.height));
        Ok(ends)
    }
}
