//! One individual's factors, from the first period on.

use serde::Deserialize;

use crate::filter::model::{Component, Dynamics, Model, Value};
use crate::real::{Real, dot};

/// The residual `investment − first stage` of a control function, by positions among all factors.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Control {
    pub investment: usize,
    pub predictors: Vec<usize>,
    /// The position of their slopes among a step's coefficients. The constant follows them.
    pub first_slope: usize,
}

#[derive(Clone, Copy)]
pub struct Walker<'a, T> {
    pub model: &'a Model,
    pub control: Option<&'a Control>,
    pub params: &'a [T],
    /// (n_periods, n): for the first factors, and then for the shocks.
    pub normals: &'a [T],
    /// (n_periods − 1, n_observed).
    pub observed: &'a [T],
}

/// For each period so far, the latent factors and the control function's residual.
pub struct Path<T> {
    pub factors: Vec<Vec<T>>,
    residuals: Vec<T>,
}

impl<T: Real> Walker<'_, T> {
    pub fn read(self, value: &Value) -> T {
        match *value {
            Value::Param(at) => self.params[at],
            Value::Fixed(number) => self.normals[0].constant(number),
        }
    }

    /// A factor's scale and constant.
    pub fn anchoring(self, period: usize, factor: usize) -> (T, T) {
        let own = &self.model.periods[period];
        let read = |values: &[Value], neutral| {
            self.read(values.get(factor).unwrap_or(&Value::Fixed(neutral)))
        };
        (read(&own.anchoring_scaling_factors, 1.0), read(&own.anchoring_constants, 0.0))
    }

    pub fn start(self, Component { state, upper_chol, .. }: &Component) -> Vec<T> {
        let column = |j| {
            upper_chol
                .iter()
                .skip(j)
                .step_by(state.len())
                .map(|own| self.read(own))
                .collect::<Vec<_>>()
        };
        state
            .iter()
            .enumerate()
            .map(|(j, mean)| self.read(mean) + dot(&column(j), self.normals))
            .collect()
    }

    /// The next factors but for their shocks, anchored like the `inputs`.
    fn transition(self, inputs: &[T], coefficients: &[T]) -> Vec<T> {
        match &self.model.dynamics {
            Dynamics::Linear { is_constant } => {
                let mut rows = coefficients.chunks(inputs.len() + 1);
                let next = |(&is_constant, &own): (&bool, &T)| match is_constant {
                    true => own,
                    false => rows.next().map_or(own, |row| dot(inputs, row) + row[inputs.len()]),
                };
                is_constant.iter().zip(inputs).map(next).collect()
            }
            Dynamics::Unscented { transition, .. } => {
                let tape = transition.tape();
                tape.outputs_among(
                    &tape.values(inputs[0].constant(0.0), &[inputs, coefficients].concat()),
                )
            }
        }
    }

    /// Up to the period `last`. `shifts` is (n_periods, n_all), and each is added once its factor has its
    /// value. The residuals keep those of the `unshifted` path, or the endogeneity would come back.
    pub fn walk(
        self, mut latent: Vec<T>, last: usize, shifts: &[T], unshifted: Option<&Path<T>>,
    ) -> Path<T> {
        let (n, n_observed) = (latent.len(), self.model.n_observed);
        let mut path = Path { factors: vec![], residuals: vec![] };
        for (t, shifts) in shifts.chunks(n + n_observed).enumerate() {
            let observed = self.observed.iter().skip(t * n_observed).take(n_observed);
            let all: Vec<_> = latent
                .iter()
                .chain(observed)
                .zip(shifts)
                .map(|(&own, &shift)| own + shift)
                .collect();
            path.factors.push(all[..n].to_vec());
            if t == last {
                break;
            }
            let anchored =
                |(j, &own): (usize, &T)| own * self.anchoring(t, j).0 + self.anchoring(t, j).1;
            let (inputs, step): (Vec<_>, _) =
                (all.iter().enumerate().map(anchored).collect(), &self.model.steps[t]);
            let mut coefficients: Vec<_> =
                step.coefficients.iter().map(|own| self.read(own)).collect();
            if let Some(Control { investment, predictors, first_slope }) = self.control {
                let terms = predictors.iter().zip(&coefficients[*first_slope..]);
                let residual =
                    terms.fold(inputs[*investment], |rest, (&j, &slope)| rest - slope * inputs[j]);
                path.residuals.push(residual);
                if let Some(other) = unshifted {
                    coefficients[first_slope + predictors.len()] += residual - other.residuals[t];
                }
            }
            for (j, value) in self.transition(&inputs, &coefficients).into_iter().enumerate() {
                let (shock, (scale, constant)) = (
                    self.read(&step.shock_sds[j]) * self.normals[(t + 1) * n + j],
                    self.anchoring(t + 1, j),
                );
                // Only the linear predict adds its shocks before it undoes the anchoring.
                latent[j] = match self.model.dynamics {
                    Dynamics::Linear { .. } => (value + shock - constant) / scale,
                    Dynamics::Unscented { .. } => (value - constant) / scale + shock,
                };
            }
        }
        path
    }
}
