//! The textbook formulas, for one individual at a time and with no regard for speed.

use std::f64::consts::TAU;

use ndarray::{Array1, Array2, ArrayView1, Axis, arr0, concatenate, s};
use skillmodels_rs::Beliefs;
use skillmodels_rs::model::{Bound, Clipping, Dynamics, Value};

use super::models::FilterProblem;
use super::predicts::{Kind, PredictProblem};
use super::{assert_close, components};

/// The predicted mean of a component, and a stack A with the predicted covariance AᵀA.
pub fn predict(problem: &PredictProblem, i: usize, m: usize) -> (Array1<f64>, Array2<f64>) {
    let PredictProblem { kind, beliefs, shock_sds, scales, constants, coefficients, .. } = problem;
    let (state, upper) =
        (beliefs.states.slice(s![i, m, ..]), beliefs.upper_chols.slice(s![i, m, .., ..]));
    let n = state.len();
    let scales_out = scales.slice(s![1, ..n]);
    let transition = |latent: Array1<f64>| {
        let factors = concatenate![Axis(0), latent, problem.observed_factors.row(i)];
        let mut anchored = &factors * &scales.row(0) + constants.row(0);
        if *kind == Kind::Linear {
            anchored.slice_mut(s![n..]).assign(&factors.slice(s![n..]));
        }
        let next = Array1::from(kind.apply(&anchored.to_vec(), &coefficients.flatten().to_vec()));
        (next - constants.slice(s![1, ..n])) / scales_out
    };
    if *kind == Kind::Linear {
        let g_transposed = (&coefficients.slice(s![.., ..n]) * &scales.slice(s![0, ..n]))
            .reversed_axes()
            / scales_out;
        let shocks = Array2::from_diag(&(shock_sds / &scales_out));
        return (
            transition(state.to_owned()),
            concatenate![Axis(0), upper.dot(&g_transposed), shocks],
        );
    }
    let reach = &upper * problem.sigma_scaling_factor[()];
    let mut points = concatenate![Axis(0), Array2::zeros((1, n)), reach, -&reach] + state;
    for mut point in points.rows_mut() {
        transition(point.to_owned()).move_into(&mut point);
    }
    let mean = problem.sigma_weights.dot(&points);
    let deviations = (points - &mean) * problem.sigma_weights.sqrt().insert_axis(Axis(1));
    (mean, concatenate![Axis(0), deviations, Array2::from_diag(shock_sds)])
}

/// A normal distribution in covariance form.
#[derive(Clone)]
pub struct Normal {
    pub mean: Array1<f64>,
    pub covariance: Array2<f64>,
}

impl Normal {
    /// From the mean and any A with the covariance AᵀA.
    pub fn from_root((mean, root): (Array1<f64>, Array2<f64>)) -> Self {
        Self { mean, covariance: root.t().dot(&root) }
    }

    /// The distribution after seeing `target = loadings · x + sd · noise`, and its density.
    pub fn update(&self, loadings: ArrayView1<f64>, sd: f64, target: f64) -> (Self, f64) {
        let cross = self.covariance.dot(&loadings);
        let (residual, variance) =
            (target - loadings.dot(&self.mean), loadings.dot(&cross) + sd * sd);
        let gain = &cross / variance;
        let mean = &self.mean + &gain * residual;
        let covariance = &self.covariance - gain.insert_axis(Axis(1)) * cross;
        let density = (-0.5 * residual * residual / variance).exp() / (TAU * variance).sqrt();
        (Self { mean, covariance }, density)
    }

    /// A component has these moments, and an upper triangular factor with exact zeros below
    /// a diagonal that is not negative.
    #[track_caller]
    pub fn assert_is(&self, beliefs: &Beliefs, (i, m): (usize, usize), case: &str) {
        let upper = beliefs.upper_chols.slice(s![i, m, .., ..]);
        assert_close(beliefs.states.slice(s![i, m, ..]), &self.mean, 1e-13, case);
        assert_close(&upper.t().dot(&upper), &self.covariance, 1e-13, case);
        assert!(upper.indexed_iter().all(|((i, j), &entry)| i <= j || entry == 0.0), "{case}");
        assert!(upper.diag().iter().all(|&entry| entry >= 0.0), "{case}");
    }

    /// As one component of one individual, by the Cholesky decomposition. A pivot that is
    /// only rounding gives a row of zeros.
    fn beliefs(&self) -> Beliefs {
        let (n, mut upper) = (self.mean.len(), Array2::zeros(self.covariance.dim()));
        for (i, j) in (0..n).flat_map(|i| (i..n).map(move |j| (i, j))) {
            let rest: f64 = self.covariance[[i, j]] - upper.column(i).dot(&upper.column(j));
            if i == j && rest > 1e-14 {
                upper[[i, i]] = rest.sqrt();
            } else if upper[[i, i]] > 0.0 {
                upper[[i, j]] = rest / upper[[i, i]];
            }
        }
        Beliefs {
            states: self.mean.clone().into_shape_with_order((1, 1, n)).unwrap(),
            upper_chols: upper.into_shape_with_order((1, 1, n, n)).unwrap(),
        }
    }
}

fn clip(Clipping { lower, upper }: Clipping, mut value: f64) -> f64 {
    let soft_maximum = |a: f64, b: f64, hardness: f64| {
        a.max(b) + (-hardness * (a - b).abs()).exp().ln_1p() / hardness
    };
    if let Some(Bound { at, hardness }) = lower {
        value = soft_maximum(value, at, hardness);
    }
    if let Some(Bound { at, hardness }) = upper {
        value = -soft_maximum(-value, -at, hardness);
    }
    value
}

impl FilterProblem {
    fn read(&self, value: Value) -> f64 {
        match value {
            Value::Param(index) => self.params[index],
            Value::Fixed(number) => number,
        }
    }

    fn read_all(&self, values: &[Value]) -> Array1<f64> {
        values.iter().map(|&value| self.read(value)).collect()
    }

    /// Sets up the predict after a period, apart from the beliefs.
    fn set_step(&self, step: &mut PredictProblem, i: usize, period: usize) {
        let (model, n) = (&self.model, step.shock_sds.len());
        step.observed_factors.assign(&self.observed_factors.slice(s![i, period, ..]));
        step.shock_sds = self.read_all(&model.steps[period].shock_sds);
        step.scales.fill(1.0);
        step.constants.fill(0.0);
        for (row, period) in model.periods[period..period + 2].iter().enumerate() {
            step.scales
                .slice_mut(s![row, ..n])
                .assign(&self.read_all(&period.anchoring_scaling_factors));
            step.constants
                .slice_mut(s![row, ..n])
                .assign(&self.read_all(&period.anchoring_constants));
        }
        let mut given = self.read_all(&model.steps[period].coefficients).into_iter();
        for ((j, l), entry) in step.coefficients.indexed_iter_mut() {
            *entry = match &model.dynamics {
                Dynamics::Linear { is_constant } if is_constant[j] => f64::from(j == l),
                _ => given.next().unwrap(),
            };
        }
        if let Dynamics::Unscented { sigma_scaling_factor, sigma_weights, .. } = &model.dynamics {
            step.sigma_scaling_factor = arr0(*sigma_scaling_factor);
            step.sigma_weights = sigma_weights.clone().into();
        }
    }

    /// The log-likelihood of individual i, from a filter in covariance form.
    pub fn textbook_loglike(&self, i: usize) -> f64 {
        let (model, n) = (&self.model, self.model.components[0].state.len());
        let mut step = PredictProblem::new(self.kind, (1, 1, n), model.n_observed);
        let (mut weights, mut normals) = (Vec::new(), Vec::new());
        for component in &model.components {
            let root = self.read_all(&component.upper_chol).into_shape_with_order((n, n)).unwrap();
            normals.push(Normal::from_root((self.read_all(&component.state), root)));
            weights.push(if model.components.len() == 1 {
                1.0
            } else {
                self.read(component.weight)
            });
        }
        let (mut data, mut total) = (self.measurements.row(i).into_iter(), 0.0);
        for (t, period) in model.periods.iter().enumerate() {
            for (measurement, &value) in period.measurements.iter().zip(&mut data) {
                if !value.is_finite() {
                    total += clip(model.clipping, 0.0);
                    continue;
                }
                let mut loadings = Array1::zeros(n);
                measurement.loadings.iter().for_each(|&(j, value)| loadings[j] = self.read(value));
                let target = value
                    - self.read_all(&measurement.controls).dot(&self.controls.slice(s![i, t, ..]));
                for (normal, weight) in normals.iter_mut().zip(&mut weights) {
                    let (updated, density) =
                        normal.update(loadings.view(), self.read(measurement.sd), target);
                    *weight *= density;
                    if !measurement.is_anchoring {
                        *normal = updated;
                    }
                }
                let density: f64 = weights.iter().sum();
                weights.iter_mut().for_each(|weight| *weight /= density);
                total += clip(model.clipping, density.ln());
            }
            if t < model.steps.len() {
                self.set_step(&mut step, i, t);
                for normal in &mut normals {
                    step.beliefs = normal.beliefs();
                    *normal = Normal::from_root(predict(&step, 0, 0));
                }
            }
        }
        total
    }
}

/// Each predicted component is the textbook's.
#[track_caller]
pub fn assert_predict(problem: &PredictProblem, case: &str) {
    let predicted = problem.run().unwrap();
    for (i, m) in components(&predicted) {
        Normal::from_root(predict(problem, i, m)).assert_is(&predicted, (i, m), case);
    }
}
