//! What follows from an estimate: its covariances, and fits to resampled data.

use super::clusters::{Clustered, Clusters};
use super::covariance::{Covariance, Curvature, Method};
use super::estimator::are_weights;
use super::fit::Estimate;
use super::settings::{AIM_OF_DRAWS, MOST_PASSES};
use super::standing::Standing;
use super::verdict::Outcome;
use crate::error::{Result, require};
use crate::interrupt;
use crate::optim::{Metric, Search, each};

/// Beyond this many coordinates, the Hessian costs more than it saves in any bootstrap.
const LARGEST_HESSIAN: usize = 1000;

/// A fit to resampled data.
pub struct Draw {
    /// NaN for a parameter that this sample does not identify, and infinite for one that diverges.
    pub params: Vec<f64>,
    pub outcome: Outcome,
    pub standings: Vec<Standing>,
}

impl Estimate {
    fn curvature(&self) -> Result<&Curvature> {
        if self.curvature.get().is_none() {
            // Another thread may have been faster, with the same result.
            drop(self.curvature.set(Curvature::new(&self.estimator, &self.verdict)?));
        }
        Ok(self.curvature.get().expect("it was just set"))
    }

    pub fn covariance(&self, method: Method) -> Result<Covariance> {
        Covariance::new(&self.estimator, &self.verdict, &self.standings, method, || {
            self.curvature()
        })
    }

    /// For each parameter, whether dropping a single cluster leaves it unidentified.
    pub fn rests_on_one(&self, clusters: &Clusters) -> Result<Vec<bool>> {
        Clustered::new(&self.estimator, &self.verdict, clusters)?.rests_on_one()
    }

    /// A draw for each vector of `counts`, which say how often each individual is in it. They start
    /// from this estimate and its curvature.
    pub fn redo(&self, counts: &[&[f64]]) -> Result<Vec<Draw>> {
        let (problem, start) = (&self.estimator.problem, &self.verdict.point);
        let are_valid = counts.iter().all(|own| are_weights(own, problem.weights.len()));
        require!(
            are_valid,
            "counts",
            "must have a finite entry for each individual, and none negative"
        );
        let known = self.steering()?;
        each(&*problem.objective, counts.len(), |k| {
            let estimator = self.estimator.reweighted(|at| counts[k][at]);
            require!(
                estimator.problem.n_counted() > 0,
                "counts",
                "must count somebody in each draw"
            );
            let estimator = estimator.without_idle_rows()?;
            let found = interrupt::uncounted(|| {
                let point = estimator.problem.evaluate(
                    &start.chart,
                    start.z.clone(),
                    start.values.clone(),
                )?;
                Self::finish_within(
                    AIM_OF_DRAWS,
                    &estimator,
                    Search::new(estimator.problem.clone(), point, known.as_ref())?,
                    MOST_PASSES,
                )
            })?;
            interrupt::advance();
            let honest = |(value, standing): (f64, &Standing)| match standing {
                Standing::Unused | Standing::Unidentified { .. } => f64::NAN,
                Standing::Diverges => f64::INFINITY.copysign(value),
                _ => value,
            };
            let params = found.params().into_iter().zip(&found.standings).map(honest).collect();
            Ok(Draw { params, outcome: found.verdict.outcome, standings: found.standings })
        })
    }

    /// Minus the Hessian for the coordinates that have errors, and the diagonal of B for the others.
    fn steering(&self) -> Result<Option<Metric>> {
        let (known, size) = (&self.verdict.known, self.verdict.point.z.len());
        if size > LARGEST_HESSIAN {
            return Ok(None);
        }
        let (mut matrix, scales) =
            (self.curvature()?.information.clone(), known.metric().scales.clone());
        (0..size)
            .filter(|j| !known.rank.kept.contains(j))
            .for_each(|j| matrix[(j, j)] = scales[j] * scales[j]);
        Ok(Some(Metric { blocks: known.own.blocks.clone(), matrices: vec![matrix], scales }))
    }
}
