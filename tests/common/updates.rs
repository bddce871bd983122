//! The arguments of the update.

use fastrand::Rng;
use ndarray::{Array0, Array1, Array2, ArrayD, ArrayViewMutD, arr0};
use skillmodels_rs::{Beliefs, Result, Update, Updated, kalman_update, kalman_update_adjoint};

use super::{Arguments, beliefs, uniform};

#[derive(Clone)]
pub struct UpdateProblem {
    pub beliefs: Beliefs,
    pub log_mixture_weights: Array2<f64>,
    pub measurements: Array1<f64>,
    pub controls: Array2<f64>,
    pub loadings: Array1<f64>,
    pub control_params: Array1<f64>,
    pub meas_sd: Array0<f64>,
}

impl UpdateProblem {
    /// `shape` is that of the states. No measurement is missing.
    pub fn new(shape @ (n_obs, n_mixtures, n): (usize, usize, usize), n_controls: usize) -> Self {
        let rng = &mut Rng::with_seed(n as u64);
        let weights = uniform(rng, (n_obs, n_mixtures), 0.2, 1.0);
        let totals = weights.dot(&Array2::ones((n_mixtures, 1)));
        Self {
            beliefs: beliefs(rng, shape),
            log_mixture_weights: (weights / totals).ln(),
            measurements: uniform(rng, n_obs, -2.0, 2.0),
            controls: uniform(rng, (n_obs, n_controls), -1.0, 1.0),
            loadings: uniform(rng, n, -1.0, 1.0),
            control_params: uniform(rng, n_controls, -1.0, 1.0),
            meas_sd: arr0(0.7),
        }
    }

    fn update(&self) -> Update<'_> {
        Update {
            beliefs: self.beliefs.view(),
            log_mixture_weights: self.log_mixture_weights.view(),
            measurements: self.measurements.view(),
            controls: self.controls.view(),
            loadings: self.loadings.view(),
            control_params: self.control_params.view(),
            meas_sd: self.meas_sd[()],
        }
    }

    /// The measurement less what a component expects.
    pub fn residual(&self, i: usize, m: usize) -> f64 {
        let state = self.beliefs.states.slice(ndarray::s![i, m, ..]);
        self.measurements[i]
            - self.controls.row(i).dot(&self.control_params)
            - self.loadings.dot(&state)
    }

    pub fn run(&self) -> Result<Updated> {
        kalman_update(self.update())
    }

    /// The cotangents, in the order of [`Arguments::arrays`].
    pub fn gradient(&self, cotangents: &Updated) -> Result<Vec<ArrayD<f64>>> {
        let bar = kalman_update_adjoint(self.update(), cotangents.view())?;
        Ok(vec![
            bar.beliefs.states.into_dyn(),
            bar.beliefs.upper_chols.into_dyn(),
            bar.log_mixture_weights.into_dyn(),
            bar.measurements.into_dyn(),
            bar.controls.into_dyn(),
            bar.loadings.into_dyn(),
            bar.control_params.into_dyn(),
            arr0(bar.meas_sd).into_dyn(),
        ])
    }
}

impl Arguments for UpdateProblem {
    fn arrays(&mut self) -> Vec<(&'static str, ArrayViewMutD<'_, f64>)> {
        vec![
            ("states", self.beliefs.states.view_mut().into_dyn()),
            ("upper_chols", self.beliefs.upper_chols.view_mut().into_dyn()),
            ("log_mixture_weights", self.log_mixture_weights.view_mut().into_dyn()),
            ("measurements", self.measurements.view_mut().into_dyn()),
            ("controls", self.controls.view_mut().into_dyn()),
            ("loadings", self.loadings.view_mut().into_dyn()),
            ("control_params", self.control_params.view_mut().into_dyn()),
            ("meas_sd", self.meas_sd.view_mut().into_dyn()),
        ]
    }
}
