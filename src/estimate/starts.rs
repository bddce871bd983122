//! Where searches start.
//!
//! A mixture's maxima differ in how the components are split, and in which measurement carries the
//! split. Those of a transition such as a CES function differ in its exponent and its shares.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::components;
use super::estimator::{Estimator, Random};
use super::screening::Screen;
use super::settings::*;
use crate::error::Result;
use crate::filter::model::{Measurement, position, value_in};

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
    carriers: Vec<&'a Measurement>,
}

/// The first measurements of the factors, ordered by how little is lost if the factor is taken for
/// that measurement alone: by the signal shares of its other ones.
fn carriers<'a>(estimator: &'a Estimator, params: &[f64]) -> Vec<&'a Measurement> {
    let structure = &estimator.structure;
    let early =
        structure.model.measurements().zip(&estimator.summary.sds).take(structure.n_early());
    let own: Vec<_> =
        early.filter(|(own, _)| own.loadings.len() == 1 && !own.is_anchoring).collect();
    let signal = |(own, sd): &(&Measurement, &f64)| {
        (1.0 - (value_in(params, &own.sd) / *sd).powi(2)).max(0.0)
    };
    let loss = |one: &(&Measurement, &f64)| {
        own.iter()
            .filter(|other| other.0.loadings[0].0 == one.0.loadings[0].0)
            .map(signal)
            .sum::<f64>()
            - signal(one)
    };
    let mut sorted = own.clone();
    sorted.sort_by(|a, b| loss(a).total_cmp(&loss(b)));
    sorted.into_iter().map(|own| own.0).take(MOST_CARRIERS).collect()
}

impl<'a> Source<'a> {
    pub fn new(estimator: &'a Estimator, starts: &'a Starts) -> Self {
        Self {
            estimator,
            starts,
            random: Random::seed_from_u64(starts.seed),
            carriers: carriers(estimator, &starts.first),
        }
    }

    /// New components. With a `carrier`, its factor is nearly that measurement, and splits them.
    fn split(&mut self, params: &[f64], carrier: Option<usize>) -> Vec<f64> {
        let carrier = carrier.and_then(|k| self.carriers.get(k.checked_rem(self.carriers.len())?));
        let factor = carrier.map(|own| own.loadings[0].0);
        let mut params =
            components::split(&self.estimator.structure.model, params, factor, &mut self.random);
        if let Some(at) = carrier.and_then(|own| position(&own.sd)) {
            params[at] *= CARRIED_NOISE;
        }
        params
    }

    /// The most promising starts, the best first. All values that the user gave are kept.
    pub fn leading(&mut self) -> Result<Vec<Vec<f64>>> {
        let (model, Starts { first, is_open, .. }) = (&self.estimator.structure.model, self.starts);
        if model.components.len() == 1 || !components::positions(model).any(|at| is_open[at]) {
            return Ok(vec![first.clone()]);
        }
        let count = SPLITS_PER_COMPONENT * model.components.len();
        let [plain, carried] = [false, true].map(|is_carried| {
            let split = |k| {
                let all =
                    self.split(first, is_carried.then_some(k)).into_iter().zip(first).zip(is_open);
                all.map(|((new, &old), &is_open)| if is_open { new } else { old }).collect()
            };
            (0..count).map(split).collect::<Vec<Vec<_>>>()
        });
        Screen::new(self.estimator)?.choose(&plain, &carried)
    }

    /// The start with this number, given the first one and the best maximum so far.
    pub fn further(&mut self, number: usize, first: &[f64], best: &[f64]) -> Vec<f64> {
        let model = &self.estimator.structure.model;
        if model.components.len() == 1 {
            return self.scattered(first, 1.0);
        }
        match number % HEAT {
            // The best components without their carrier, and their measurements with new components.
            0 => {
                let mut params = self.scattered(best, NEARBY);
                model
                    .measurements()
                    .filter_map(|own| position(&own.sd))
                    .for_each(|at| params[at] = params[at].max(self.starts.first[at]));
                params
            }
            1 => {
                let params = self.scattered(best, NEARBY);
                self.split(&params, None)
            }
            _ => {
                let (params, carrier) =
                    (self.scattered(first, 1.0), self.random.random_range(0..2 * MOST_CARRIERS));
                self.split(&params, Some(carrier).filter(|&k| k < MOST_CARRIERS))
            }
        }
    }

    /// Factors, unlike sums, leave a start independent of the units.
    fn scattered(&mut self, centre: &[f64], width: f64) -> Vec<f64> {
        let (Estimator { structure, problem, .. }, random) = (self.estimator, &mut self.random);
        let (model, region, mut params) = (&structure.model, &problem.region, centre.to_vec());
        // Parameters that are equal get the same draws.
        let draws: Vec<[f64; 2]> =
            (0..params.len()).map(|_| [(); 2].map(|()| random.sample(StandardNormal))).collect();
        let draws = |at: usize| draws[region.variable_of[at]].map(|own| width * own);
        let sds = model
            .measurements()
            .map(|own| &own.sd)
            .chain(model.steps.iter().flat_map(|own| &own.shock_sds));
        sds.filter_map(position).for_each(|at| params[at] *= (SD_SCATTER * draws(at)[0]).exp());
        for at in structure.curved() {
            let [size, side] = draws(at);
            let flips = region.lower[region.variable_of[at]] < 0.0 && side > 0.5;
            params[at] *= (CURVE_SCATTER * size).exp() * if flips { -1.0 } else { 1.0 };
        }
        params
    }
}

impl Starts {
    /// Whether the user has left open what the maxima differ in.
    pub(super) fn leave_a_choice(&self, estimator: &Estimator) -> bool {
        let model = &estimator.structure.model;
        let mixture = components::positions(model).filter(|_| model.components.len() > 1);
        mixture.chain(estimator.structure.curved()).any(|at| self.is_open[at])
    }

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
