//! What the search can learn from a model about its parameters.

use crate::filter::model::{Model, Value};

#[derive(Clone, Debug)]
pub struct Structure {
    /// For each parameter, the first period whose measurements it bears on. Parameters of the same
    /// period have the most correlated scores.
    pub periods: Vec<usize>,
    /// For each parameter, whether the likelihood only reads its square.
    pub is_sd: Vec<bool>,
}

impl Structure {
    pub fn of(model: &Model) -> Self {
        let mut periods = vec![usize::MAX; model.n_params];
        let mut is_sd = vec![true; model.n_params];
        let mut note = |value: &Value, period: usize, as_sd: bool| {
            if let Value::Param(index) = *value {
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
            let n = component.state.len();
            for row in component.upper_chol.chunks(n) {
                let is_alone = row.iter().filter(|value| **value != Value::Fixed(0.0)).count() == 1;
                row.iter().for_each(|value| note(value, 0, is_alone));
            }
        }
        for (t, period) in model.periods.iter().enumerate() {
            let anchoring =
                period.anchoring_scaling_factors.iter().chain(&period.anchoring_constants);
            anchoring.for_each(|value| note(value, t, false));
            for measurement in &period.measurements {
                let loadings = measurement.loadings.iter().map(|(_, value)| value);
                loadings.chain(&measurement.controls).for_each(|value| note(value, t, false));
                note(&measurement.sd, t, true);
            }
        }
        for (t, step) in model.steps.iter().enumerate() {
            step.shock_sds.iter().for_each(|value| note(value, t + 1, true));
            step.coefficients.iter().for_each(|value| note(value, t + 1, false));
        }
        Self { periods, is_sd }
    }
}
