//! Random models that use every feature of the filter, and data for them.

use fastrand::Rng;
use ndarray::{Array1, Array2, Array3, s};
use skillmodels_rs::Panel;
use skillmodels_rs::model::Value::{self, Fixed, Param};
use skillmodels_rs::model::{
    Bound, Clipping, Component, Dynamics, Measurement, Model, Period, Step,
};

use super::predicts::Kind;
use super::uniform;

const N_PERIODS: usize = 4;
const N_CONTROLS: usize = 2;
const N_OBSERVED: usize = 1;

/// skillmodels' default, which no ordinary contribution comes near.
pub const DISTANT_CLIPPING: Clipping =
    Clipping { lower: Some(Bound { at: -1e30, hardness: 1.0 }), upper: None };
/// Bounds among the contributions.
pub const ACTIVE_CLIPPING: Clipping = Clipping {
    lower: Some(Bound { at: -2.5, hardness: 1.5 }),
    upper: Some(Bound { at: -1.0, hardness: 2.0 }),
};

#[derive(Clone)]
pub struct FilterProblem {
    pub kind: Kind,
    pub model: Model,
    pub params: Array1<f64>,
    pub measurements: Array2<f64>,
    pub controls: Array3<f64>,
    pub observed_factors: Array3<f64>,
}

/// Hands out new parameters, and keeps their values.
struct Builder {
    n: usize,
    rng: Rng,
    params: Vec<f64>,
}

impl Builder {
    fn param(&mut self, low: f64, high: f64) -> Value {
        self.params.push(low + (high - low) * self.rng.f64());
        Param(self.params.len() - 1)
    }

    fn params(&mut self, count: usize, low: f64, high: f64) -> Vec<Value> {
        (0..count).map(|_| self.param(low, high)).collect()
    }

    /// Its factor is not triangular.
    fn component(&mut self) -> Component {
        let n = self.n;
        let entry =
            |at| if at % (n + 1) == 0 { self.param(0.7, 1.2) } else { self.param(-0.1, 0.1) };
        let upper_chol = (0..n * n).map(entry).collect();
        Component { weight: self.param(0.2, 0.6), state: self.params(n, -1.0, 1.0), upper_chol }
    }

    fn measurement(&mut self, factors: impl IntoIterator<Item = usize>) -> Measurement {
        Measurement {
            loadings: factors.into_iter().map(|j| (j, self.param(0.5, 1.5))).collect(),
            controls: self.params(N_CONTROLS, -0.5, 0.5),
            sd: self.param(0.5, 1.0),
            is_anchoring: false,
        }
    }

    /// Two measurements of each factor, which share their sd, then one of all factors, one
    /// of none, and two anchoring outcomes. The second period has no measurement.
    fn period(&mut self, index: usize) -> Period {
        let (n, mut measurements) = (self.n, Vec::new());
        let mut anchoring_scaling_factors = self.params(n, 0.7, 1.3);
        if index != 1 {
            for j in 0..n {
                let first = Measurement { loadings: vec![(j, Fixed(1.0))], ..self.measurement([]) };
                let second = Measurement { sd: first.sd, ..self.measurement([j]) };
                measurements.extend([first, second]);
            }
            let loadings = vec![(n - 1, anchoring_scaling_factors[n - 1])];
            measurements.extend([
                Measurement { loadings, is_anchoring: true, ..self.measurement([]) },
                Measurement { is_anchoring: true, ..self.measurement(0..n) },
                self.measurement(0..n),
                self.measurement([]),
            ]);
        } else {
            anchoring_scaling_factors[0] = Fixed(1.0);
        }
        Period {
            measurements,
            anchoring_scaling_factors,
            anchoring_constants: self.params(n, -0.5, 0.5),
        }
    }
}

impl FilterProblem {
    /// `shape` is (n_obs, n_mixtures, n). No measurement is missing. In a linear model the
    /// second factor is constant.
    pub fn new(
        kind: Kind, (n_obs, n_mixtures, n): (usize, usize, usize), clipping: Clipping,
    ) -> Self {
        let mut builder = Builder { n, rng: Rng::with_seed(n as u64), params: Vec::new() };
        let (sigma_scaling_factor, weights) = skillmodels_rs::julier_sigma_points(n, 2.0);
        let (n_all, sigma_weights) = (n + N_OBSERVED, weights.to_vec());
        let (dynamics, n_moving) = if kind == Kind::Linear {
            let is_constant = (0..n).map(|j| j == 1).collect();
            (Dynamics::Linear { is_constant }, n - usize::from(n > 1))
        } else {
            let transition = kind.transition(n, n_all);
            (Dynamics::Unscented { transition, sigma_scaling_factor, sigma_weights }, n)
        };
        let components = (0..n_mixtures).map(|_| builder.component()).collect();
        let periods = (0..N_PERIODS).map(|index| builder.period(index)).collect();
        let step = |_| Step {
            shock_sds: builder.params(n, 0.3, 0.8),
            coefficients: builder.params(n_moving * (n_all + 1), -0.6, 0.6),
        };
        let steps = (1..N_PERIODS).map(step).collect();

        let Builder { mut rng, params, .. } = builder;
        let (n_params, n_controls, n_observed) = (params.len(), N_CONTROLS, N_OBSERVED);
        let model = Model {
            n_params,
            n_controls,
            n_observed,
            components,
            periods,
            steps,
            dynamics,
            clipping,
        };
        let n_updates = model.periods.iter().map(|period| period.measurements.len()).sum();
        Self {
            kind,
            model,
            params: params.into(),
            measurements: uniform(&mut rng, (n_obs, n_updates), -2.0, 2.0),
            controls: uniform(&mut rng, (n_obs, N_PERIODS, N_CONTROLS), -1.0, 1.0),
            observed_factors: uniform(&mut rng, (n_obs, N_PERIODS - 1, N_OBSERVED), -1.0, 1.0),
        }
    }

    /// Blanks measurements at random. Of each four individuals, one is also never measured
    /// and one drops out after the first period, as does everyone from the 17th on.
    pub fn with_missing_data(mut self) -> Self {
        let (mut rng, n_first) = (Rng::with_seed(2), self.model.periods[0].measurements.len());
        for (i, mut row) in self.measurements.rows_mut().into_iter().enumerate() {
            for measurement in row.iter_mut().filter(|_| rng.u8(..4) == 0) {
                *measurement = if i % 2 == 0 { f64::NAN } else { f64::NEG_INFINITY };
            }
            if i % 4 == 3 {
                row.fill(f64::NAN);
            } else if i % 4 == 2 || i >= 16 {
                row.slice_mut(s![n_first..]).fill(f64::NAN);
            }
        }
        self
    }

    pub fn panel(&self) -> Panel<'_> {
        Panel {
            measurements: self.measurements.view(),
            controls: self.controls.view(),
            observed_factors: self.observed_factors.view(),
        }
    }
}
