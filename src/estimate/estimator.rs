//! A likelihood with its constraints, weights and coordinates.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::constraints::Constraints;
use super::coordinates::Coordinates;
use super::likelihood::Likelihood;
use super::settings::NOISE;
use super::structure::Structure;
use super::summary::Summary;
use crate::error::{Result, require};
use crate::filter::model::position;
use crate::memory::collected;
use crate::optim::Problem;

pub type Random = Xoshiro256PlusPlus;

#[derive(Clone)]
pub struct Estimator {
    pub(super) likelihood: Arc<dyn Likelihood>,
    pub(super) structure: Arc<Structure>,
    pub(super) summary: Arc<Summary>,
    constraints: Arc<Constraints>,
    pub(super) problem: Problem,
}

impl Estimator {
    /// `weights` are in the individuals' order, and their scale changes nothing.
    pub fn new(
        likelihood: Arc<dyn Likelihood>, constraints: &Constraints, weights: Option<&[f64]>,
    ) -> Result<Self> {
        let structure = Arc::new(Structure::of(likelihood.outline()));
        let (n_obs, n_params) = (likelihood.order().len(), structure.model.n_params);
        constraints.check(n_params)?;
        let region = Arc::new(constraints.region(n_params)?);
        require!(
            weights.is_none_or(|own| are_weights(own, n_obs)),
            "weights",
            "must be {n_obs} finite numbers that are not negative"
        );
        let mut weights =
            collected(likelihood.order().iter().map(|&at| weights.map_or(1.0, |all| all[at])));
        let n_counted = weights.iter().filter(|weight| **weight > 0.0).count();
        require!(n_counted > 0, "weights", "must count at least one individual");
        let mean = weights.iter().sum::<f64>() / n_counted as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);

        let summary = Arc::new(Summary::of(&structure.model, likelihood.data(), &weights));
        let general_ces = constraints.general_ces.clone();
        let atlas = Arc::new(Coordinates {
            structure: structure.clone(),
            summary: summary.clone(),
            general_ces,
        });
        let (objective, weights) = (likelihood.clone(), weights.into());
        let problem = Problem {
            objective,
            atlas,
            region,
            held: Arc::default(),
            weights,
            passes: Arc::default(),
        };
        Ok(Self {
            likelihood,
            structure,
            summary,
            constraints: Arc::new(constraints.clone()),
            problem,
        })
    }

    pub(super) fn with(&self, problem: Problem) -> Self {
        Self { problem, ..self.clone() }
    }

    /// The same, with a count of passes of its own.
    pub(super) fn afresh(&self) -> Self {
        self.with(Problem { passes: Arc::default(), ..self.problem.clone() })
    }

    /// With each individual's weight times their `factor`.
    pub(super) fn reweighted(&self, factor: impl Fn(usize) -> f64) -> Self {
        let pairs = self.likelihood.order().iter().zip(self.problem.weights.iter());
        let weights = collected(pairs.map(|(&at, weight)| factor(at) * weight)).into();
        self.with(Problem { weights, passes: Arc::default(), ..self.problem.clone() })
    }

    /// On a copy of the rows that have weight. It no longer knows the individuals' order.
    pub(super) fn without_idle_rows(&self) -> Result<Self> {
        let weights = &self.problem.weights;
        let rows: Vec<_> = (0..weights.len()).filter(|&row| weights[row] > 0.0).collect();
        let likelihood =
            self.likelihood.on(self.likelihood.data().mapped(&rows, |_, value| value))?;
        let weights = collected(rows.iter().map(|&row| weights[row])).into();
        let problem = Problem { objective: likelihood.clone(), weights, ..self.problem.clone() };
        Ok(Self { likelihood, problem, ..self.clone() })
    }

    /// With the components' means of the first factor kept in ascending order.
    pub(super) fn ordered(&self) -> Result<Self> {
        let means =
            self.structure.model.components.iter().filter_map(|own| position(&own.state[0]));
        let constraints = (*self.constraints).clone().increasing(&means.collect::<Vec<_>>());
        let region = Arc::new(constraints.region(self.structure.model.n_params)?);
        Ok(self.with(Problem { region, ..self.problem.clone() }))
    }

    /// The problem on these rows alone, in which `entry(measurement, value)` replaces each measurement.
    pub(super) fn altered(
        &self, rows: &[usize], mut entry: impl FnMut(usize, f64) -> f64,
    ) -> Result<Problem> {
        let n_updates = self.structure.families.len();
        let data = self
            .likelihood
            .data()
            .mapped(rows, |k, value| if k < n_updates { entry(k, value) } else { value });
        let weights = collected(rows.iter().map(|&row| self.problem.weights[row])).into();
        Ok(Problem { objective: self.likelihood.on(data)?, weights, ..self.problem.clone() })
    }

    /// The problem on a copy of the data whose measurements have noise. Their gaps stay.
    pub(super) fn noisy(&self, seed: u64) -> Result<Problem> {
        let mut random = Random::seed_from_u64(seed);
        self.altered(&collected(0..self.problem.weights.len()), |k, value| {
            let sd = Some(self.summary.sds[k]).filter(|sd| *sd > 0.0).unwrap_or(1.0);
            let row = self.structure.families[k]
                .is_discrete()
                .then(|| random.random_range(0..self.problem.weights.len()));
            let other = row.map_or(value, |row| self.likelihood.data().get(row, k));
            self.structure.families[k].disturbed(
                value,
                NOISE * random.sample::<f64, _>(StandardNormal),
                sd,
                other,
            )
        })
    }
}

pub fn are_weights(weights: &[f64], length: usize) -> bool {
    weights.len() == length && weights.iter().all(|own| (0.0..f64::INFINITY).contains(own))
}
