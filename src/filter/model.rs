//! A skill-formation model, with each number either fixed or an entry of one vector.

use serde::Deserialize;

use crate::error::{Result, check_shape, require};
use crate::kalman::clipping::Clipping;
use crate::kalman::unscented::check_sigma_weights;
use crate::kalman::{MAX_WIDTH, Sizes};
use crate::transition::Transition;

/// Where a number of the model comes from.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// This entry of the parameters. Several values may read the same one.
    Param(usize),
    /// This number.
    Fixed(f64),
}

pub fn position(value: &Value) -> Option<usize> {
    if let Value::Param(index) = *value { Some(index) } else { None }
}

pub fn value_in(params: &[f64], value: &Value) -> f64 {
    match *value {
        Value::Param(index) => params[index],
        Value::Fixed(number) => number,
    }
}

/// One component of the first period's mixture of normals, for n latent factors.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Component {
    /// Not read if there is only one component.
    pub weight: Value,
    /// The mean, (n).
    pub state: Vec<Value>,
    /// The factor R of the covariance RᵀR, (n, n), row by row.
    pub upper_chol: Vec<Value>,
}

/// `y = Σ loading · factor + Σ coefficient · control + sd · noise`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Measurement {
    /// The positions of the latent factors that it loads on, in ascending order, and how much.
    pub loadings: Vec<(usize, Value)>,
    /// A coefficient for each control. An intercept is a control that is always 1.
    pub controls: Vec<Value>,
    /// The standard deviation of the noise.
    pub sd: Value,
    /// An anchoring outcome changes the likelihood and the mixture weights, but no state.
    pub is_anchoring: bool,
}

/// What is measured in a period, and the scale on which the transition sees the factors.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// May be empty.
    pub measurements: Vec<Measurement>,
    /// One for each latent factor; 1 if it is not anchored.
    pub anchoring_scaling_factors: Vec<Value>,
    /// One for each latent factor; 0 if it is not anchored.
    pub anchoring_constants: Vec<Value>,
}

/// The parameters of the transition from one period to the next.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// One for each latent factor.
    pub shock_sds: Vec<Value>,
    /// See [`Dynamics`].
    pub coefficients: Vec<Value>,
}

/// The predict between periods.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Dynamics {
    /// The coefficients are the slopes and the intercept of each factor that is not constant.
    Linear {
        /// For each latent factor, whether it keeps its value.
        is_constant: Vec<bool>,
    },
    /// The coefficients are the transition's parameters.
    Unscented {
        /// The transition function.
        transition: Transition,
        /// The distance of the sigma points from the mean, in rows of R.
        sigma_scaling_factor: f64,
        /// (2n + 1), none negative.
        sigma_weights: Vec<f64>,
    },
}

/// Everything that the filter needs besides the data and the parameters' values.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// The length of the parameter vector.
    pub n_params: usize,
    /// The number of controls in each period.
    pub n_controls: usize,
    /// The number of observed factors in each period.
    pub n_observed: usize,
    /// At least one.
    pub components: Vec<Component>,
    /// At least one has a measurement.
    pub periods: Vec<Period>,
    /// One for each period but the last.
    pub steps: Vec<Step>,
    /// The same in all periods.
    pub dynamics: Dynamics,
    /// Applies to each update's contribution.
    pub clipping: Clipping,
}

impl Measurement {
    /// Its loadings and its controls' coefficients.
    pub(crate) fn coefficients(&self) -> impl Iterator<Item = &Value> {
        self.loadings.iter().map(|(_, value)| value).chain(&self.controls)
    }
}

impl Model {
    pub(crate) fn sizes(&self) -> Sizes {
        let n_latent = self.components.first().map_or(1, |component| component.state.len());
        Sizes::new(self.components.len(), n_latent, self.n_observed)
    }

    pub(crate) fn measurements(&self) -> impl Iterator<Item = &Measurement> {
        self.periods.iter().flat_map(|period| &period.measurements)
    }

    fn check_values(&self, argument: &'static str, values: &[Value], length: usize) -> Result<()> {
        check_shape(argument, &[values.len()], &[length])?;
        let is_known =
            |value: &Value| !matches!(*value, Value::Param(index) if index >= self.n_params);
        require!(
            values.iter().all(is_known),
            argument,
            "reads beyond the {} parameters",
            self.n_params
        );
        Ok(())
    }

    /// The number of coefficients in a step.
    fn check_dynamics(&self, n: usize) -> Result<usize> {
        let n_all = n + self.n_observed;
        match &self.dynamics {
            Dynamics::Linear { is_constant } => {
                check_shape("is_constant", &[is_constant.len()], &[n])?;
                Ok(is_constant.iter().filter(|constant| !**constant).count() * (n_all + 1))
            }
            Dynamics::Unscented { transition, sigma_weights, .. } => {
                check_shape(
                    "transition",
                    &[transition.n_latent(), transition.n_factors()],
                    &[n, n_all],
                )?;
                check_shape("sigma_weights", &[sigma_weights.len()], &[2 * n + 1])?;
                check_sigma_weights(sigma_weights)?;
                Ok(transition.n_params())
            }
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let sizes @ Sizes { n_mixtures, n_latent: n, n_observed, .. } = self.sizes();
        sizes.check()?;
        self.clipping.check()?;
        let n_updates = self.measurements().count();
        require!(n_updates > 0, "periods", "must have a measurement");
        check_shape("steps", &[self.steps.len()], &[self.periods.len() - 1])?;
        let per_period = self.n_controls.saturating_add(n_observed + n_mixtures * n * (3 * n + 2));
        let width =
            per_period.saturating_mul(self.periods.len()).max(n_updates * n_mixtures * (n + 4));
        require!(width.max(self.n_params) <= MAX_WIDTH, "model", "is too large");

        for Component { weight, state, upper_chol } in &self.components {
            self.check_values("weight", &[*weight], 1)?;
            self.check_values("state", state, n)?;
            self.check_values("upper_chol", upper_chol, n * n)?;
        }
        for period in &self.periods {
            self.check_values("anchoring_scaling_factors", &period.anchoring_scaling_factors, n)?;
            self.check_values("anchoring_constants", &period.anchoring_constants, n)?;
        }
        for Measurement { loadings, controls, sd, .. } in self.measurements() {
            let (factors, values): (Vec<usize>, Vec<Value>) = loadings.iter().copied().unzip();
            let is_ordered =
                factors.is_sorted_by(|a, b| a < b) && factors.iter().all(|&factor| factor < n);
            require!(
                is_ordered,
                "loadings",
                "must name factors below {n} in ascending order, but names {factors:?}"
            );
            self.check_values("loadings", &values, values.len())?;
            self.check_values("controls", controls, self.n_controls)?;
            self.check_values("sd", &[*sd], 1)?;
        }
        let n_coefficients = self.check_dynamics(n)?;
        for step in &self.steps {
            self.check_values("shock_sds", &step.shock_sds, n)?;
            self.check_values("coefficients", &step.coefficients, n_coefficients)?;
        }
        Ok(())
    }
}
