//! The arguments of both predicts.

use fastrand::Rng;
use ndarray::{Array0, Array1, Array2, ArrayD, ArrayViewMutD, arr0, s};
use skillmodels_rs::{Beliefs, Predict, Real, Result, Transition, Unscented};

use super::{Arguments, beliefs, uniform};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Linear,
    /// The unscented predict with the linear transition, for which it is exact.
    Affine,
    /// The unscented predict with a transition that is not linear.
    Curved,
}

pub const KINDS: [Kind; 3] = [Kind::Linear, Kind::Affine, Kind::Curved];

impl Kind {
    /// `coefficients` holds the slopes and the intercept of each latent factor.
    pub fn apply<T: Real>(self, factors: &[T], coefficients: &[T]) -> Vec<T> {
        let n_all = factors.len();
        let next = |(j, row): (usize, &[T])| {
            let affine =
                factors.iter().zip(row).fold(row[n_all], |sum, (&x, &slope)| sum + x * slope);
            match self {
                Self::Curved => {
                    affine + row[j] * factors[j] * factors[(j + 1) % n_all].tanh() * 0.2
                }
                _ => affine,
            }
        };
        coefficients.chunks(n_all + 1).enumerate().map(next).collect()
    }

    pub fn transition(self, n: usize, n_all: usize) -> Transition {
        Transition::new(n_all, n * (n_all + 1), |x, params| self.apply(x, params)).unwrap()
    }
}

#[derive(Clone)]
pub struct PredictProblem {
    pub kind: Kind,
    pub beliefs: Beliefs,
    pub observed_factors: Array2<f64>,
    pub shock_sds: Array1<f64>,
    pub scales: Array2<f64>,
    pub constants: Array2<f64>,
    pub coefficients: Array2<f64>,
    pub transition: Transition,
    pub sigma_scaling_factor: Array0<f64>,
    pub sigma_weights: Array1<f64>,
}

impl PredictProblem {
    /// `shape` is that of the states.
    pub fn new(
        kind: Kind, shape @ (n_obs, _, n): (usize, usize, usize), n_observed: usize,
    ) -> Self {
        let (rng, n_all) = (&mut Rng::with_seed(n as u64), n + n_observed);
        let (scaling, sigma_weights) = skillmodels_rs::julier_sigma_points(n, 2.0);
        Self {
            kind,
            beliefs: beliefs(rng, shape),
            observed_factors: uniform(rng, (n_obs, n_observed), -1.0, 1.0),
            shock_sds: uniform(rng, n, 0.3, 1.0),
            scales: uniform(rng, (2, n_all), 0.5, 1.5),
            constants: uniform(rng, (2, n_all), -1.0, 1.0),
            coefficients: uniform(rng, (n, n_all + 1), -1.0, 1.0),
            transition: kind.transition(n, n_all),
            sigma_scaling_factor: arr0(scaling),
            sigma_weights,
        }
    }

    /// Without anchoring or shocks, and with each factor keeping its value.
    pub fn identity(kind: Kind, shape @ (_, _, n): (usize, usize, usize)) -> Self {
        Self {
            shock_sds: Array1::zeros(n),
            scales: Array2::ones((2, n)),
            constants: Array2::zeros((2, n)),
            coefficients: Array2::eye(n + 1).slice_move(s![..n, ..]),
            ..Self::new(kind, shape, 0)
        }
    }

    pub fn predict(&self) -> Predict<'_> {
        Predict {
            beliefs: self.beliefs.view(),
            observed_factors: self.observed_factors.view(),
            shock_sds: self.shock_sds.view(),
            anchoring_scaling_factors: self.scales.view(),
            anchoring_constants: self.constants.view(),
        }
    }

    fn unscented<'a, R>(&'a self, call: impl FnOnce(Predict<'a>, Unscented) -> R) -> R {
        let params = self.coefficients.flatten();
        let unscented = Unscented {
            transition: &self.transition,
            params: params.view(),
            sigma_scaling_factor: self.sigma_scaling_factor[()],
            sigma_weights: self.sigma_weights.view(),
        };
        call(self.predict(), unscented)
    }

    pub fn run(&self) -> Result<Beliefs> {
        match self.kind {
            Kind::Linear => {
                skillmodels_rs::linear_predict(self.predict(), self.coefficients.view())
            }
            _ => self.unscented(skillmodels_rs::unscented_predict),
        }
    }

    /// The cotangents, in the order of [`Arguments::arrays`].
    pub fn gradient(&self, cotangents: &Beliefs) -> Result<Vec<ArrayD<f64>>> {
        let (bar, own) = if self.kind == Kind::Linear {
            let (bar, coefficients) = skillmodels_rs::linear_predict_adjoint(
                self.predict(),
                self.coefficients.view(),
                cotangents.view(),
            )?;
            (bar, vec![coefficients.into_dyn()])
        } else {
            let (bar, own) = self.unscented(|predict, unscented| {
                skillmodels_rs::unscented_predict_adjoint(predict, unscented, cotangents.view())
            })?;
            let coefficients = own.params.into_shape_with_order(self.coefficients.shape()).unwrap();
            let scaling = arr0(own.sigma_scaling_factor).into_dyn();
            (bar, vec![coefficients, scaling, own.sigma_weights.into_dyn()])
        };
        let common = [
            bar.beliefs.states.into_dyn(),
            bar.beliefs.upper_chols.into_dyn(),
            bar.observed_factors.into_dyn(),
            bar.shock_sds.into_dyn(),
            bar.anchoring_scaling_factors.into_dyn(),
            bar.anchoring_constants.into_dyn(),
        ];
        Ok(common.into_iter().chain(own).collect())
    }
}

impl Arguments for PredictProblem {
    fn arrays(&mut self) -> Vec<(&'static str, ArrayViewMutD<'_, f64>)> {
        let mut arrays = vec![
            ("states", self.beliefs.states.view_mut().into_dyn()),
            ("upper_chols", self.beliefs.upper_chols.view_mut().into_dyn()),
            ("observed_factors", self.observed_factors.view_mut().into_dyn()),
            ("shock_sds", self.shock_sds.view_mut().into_dyn()),
            ("anchoring_scaling_factors", self.scales.view_mut().into_dyn()),
            ("anchoring_constants", self.constants.view_mut().into_dyn()),
            ("coefficients", self.coefficients.view_mut().into_dyn()),
        ];
        if self.kind != Kind::Linear {
            arrays.push(("sigma_scaling_factor", self.sigma_scaling_factor.view_mut().into_dyn()));
            arrays.push(("sigma_weights", self.sigma_weights.view_mut().into_dyn()));
        }
        arrays
    }
}
