//! What kind of thing each parameter is.

use super::likelihood::Outline;
use super::terms::Terms;
use crate::filter::Family;
use crate::filter::model::{Model, Value, position};

pub struct Structure {
    pub model: Model,
    pub families: Vec<Family>,
    pub terms: Terms,
    /// For each parameter, the first period whose measurements it bears on.
    pub periods: Vec<usize>,
    /// For each parameter, whether the likelihood only reads its square.
    pub is_sd: Vec<bool>,
    /// For each parameter, whether it belongs to a measurement that is not Gaussian.
    pub is_limited: Vec<bool>,
}

impl Structure {
    pub fn of(outline @ Outline { model, families, .. }: Outline) -> Self {
        let mut periods = vec![usize::MAX; model.n_params];
        let mut is_sd = vec![true; model.n_params];
        let mut note = |value: &Value, period: usize, as_sd: bool| {
            if let Some(index) = position(value) {
                periods[index] = periods[index].min(period);
                is_sd[index] &= as_sd;
            }
        };
        for component in &model.components {
            component
                .state
                .iter()
                .chain([&component.weight])
                .for_each(|value| note(value, 0, false));
            for row in component.upper_chol.chunks(component.state.len()) {
                let is_alone = row.iter().filter(|value| **value != Value::Fixed(0.0)).count() == 1;
                row.iter().for_each(|value| note(value, 0, is_alone));
            }
        }
        let mut cutpoints = families.iter().map(|own| own.cutpoints());
        for (t, period) in model.periods.iter().enumerate() {
            let own = cutpoints.by_ref().take(period.measurements.len()).flatten();
            own.for_each(|at| note(&Value::Param(at), t, false));
            let anchoring =
                period.anchoring_scaling_factors.iter().chain(&period.anchoring_constants);
            anchoring.for_each(|value| note(value, t, false));
            for measurement in &period.measurements {
                measurement.coefficients().for_each(|value| note(value, t, false));
                note(&measurement.sd, t, true);
            }
        }
        for (t, step) in model.steps.iter().enumerate() {
            step.shock_sds.iter().for_each(|value| note(value, t + 1, true));
            step.coefficients.iter().for_each(|value| note(value, t + 1, false));
        }
        let mut is_limited = vec![false; model.n_params];
        for (own, family) in
            model.measurements().zip(families).filter(|(_, own)| **own != Family::Gaussian)
        {
            own.coefficients()
                .chain([&own.sd])
                .filter_map(position)
                .chain(family.cutpoints())
                .for_each(|at| is_limited[at] = true);
        }
        let (model, families) = (model.clone(), families.to_vec());
        Self { model, families, terms: Terms::of(outline), periods, is_sd, is_limited }
    }

    /// The number of measurements up to the period in which the last factor is first measured.
    pub fn n_early(&self) -> usize {
        let (mut is_measured, mut count, mut n_early) =
            (vec![false; self.model.sizes().n_latent], 0, 0);
        for period in &self.model.periods {
            count += period.measurements.len();
            for (j, _) in period.measurements.iter().flat_map(|own| &own.loadings) {
                n_early =
                    if std::mem::replace(&mut is_measured[*j], true) { n_early } else { count };
            }
        }
        n_early
    }

    /// The parameters in which a transition is not linear.
    pub fn curved(&self) -> impl Iterator<Item = usize> {
        let steps = self.model.steps.iter();
        steps.flat_map(|step| {
            self.terms.curved.iter().filter_map(|&k| position(&step.coefficients[k]))
        })
    }

    /// Whether the likelihood is free of kinks and jumps.
    pub fn is_smooth(&self) -> bool {
        self.terms.is_smooth && self.model.clipping.is_distant()
    }
}
