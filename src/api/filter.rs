//! The whole filter: the log-likelihood of a panel, and its derivatives.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, Ix1, Ix2};

use super::{Outputs, flat};
use crate::error::{Result, check_shape};
use crate::filter::model::Model;
use crate::filter::{FilterPass, Pass, Prepared};
use crate::runner::Runner;

/// The data of all individuals, in any memory layout.
#[derive(Clone, Copy, Debug)]
pub struct Panel<'a> {
    /// (n_obs, n_updates): the model's measurements, period by period. One that is not
    /// finite is missing.
    pub measurements: ArrayView2<'a, f64>,
    /// (n_obs, n_periods, n_controls).
    pub controls: ArrayView3<'a, f64>,
    /// (n_obs, n_periods − 1, n_observed), as no transition follows the last period.
    pub observed_factors: ArrayView3<'a, f64>,
}

/// A [`Model`], checked and laid out once, to be evaluated at many parameters.
///
/// ```
/// use ndarray::{Array3, array};
/// use skillmodels_rs::model::Value::{Fixed, Param};
/// use skillmodels_rs::model::{Clipping, Component, Dynamics, Measurement, Model, Period};
/// use skillmodels_rs::{Filter, Panel};
///
/// // One factor with an unknown mean and the sd 3, measured once with noise of the sd 4.
/// let filter = Filter::new(Model {
///     n_params: 1,
///     n_controls: 0,
///     n_observed: 0,
///     components: vec![Component {
///         weight: Fixed(1.0),
///         state: vec![Param(0)],
///         upper_chol: vec![Fixed(3.0)],
///     }],
///     periods: vec![Period {
///         measurements: vec![Measurement {
///             loadings: vec![(0, Fixed(1.0))],
///             controls: vec![],
///             sd: Fixed(4.0),
///             is_anchoring: false,
///         }],
///         anchoring_scaling_factors: vec![Fixed(1.0)],
///         anchoring_constants: vec![Fixed(0.0)],
///     }],
///     steps: vec![],
///     dynamics: Dynamics::Linear { is_constant: vec![true] },
///     clipping: Clipping::default(),
/// })?;
/// let measurements = array![[6.0], [f64::NAN]];
/// let (controls, observed_factors) = (Array3::zeros((2, 1, 0)), Array3::zeros((2, 0, 0)));
/// let panel = Panel {
///     measurements: measurements.view(),
///     controls: controls.view(),
///     observed_factors: observed_factors.view(),
/// };
/// let (loglikes, gradient) = filter.loglikes_and_gradient(panel, array![1.0].view())?;
/// assert_eq!(loglikes[1], 0.0);
/// assert!((gradient[0] - 5.0 / 25.0).abs() < 1e-14);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
pub struct Filter {
    prepared: Arc<Prepared>,
    values: Runner,
    gradient: Runner,
    scores: Runner,
}

impl Filter {
    /// Refuses a model whose parts do not fit together, and names the part.
    pub fn new(model: Model) -> Result<Self> {
        let prepared = Prepared::new(model)?;
        let [values, gradient, scores] = [Pass::Values, Pass::Gradient, Pass::Scores]
            .map(|pass| Runner::new(FilterPass { prepared: prepared.clone(), pass }));
        Ok(Self { prepared, values, gradient, scores })
    }

    /// The model that it was built from.
    pub fn model(&self) -> &Model {
        &self.prepared.model
    }

    /// Each individual's contribution to the log-likelihood, (n_obs).
    pub fn loglikes(&self, panel: Panel<'_>, params: ArrayView1<'_, f64>) -> Result<Array1<f64>> {
        Ok(self.run(&self.values, panel, params)?.array(Ix1(panel.n_obs())))
    }

    /// The contributions and the gradient of their sum, (n_params), from one pass.
    pub fn loglikes_and_gradient(
        &self, panel: Panel<'_>, params: ArrayView1<'_, f64>,
    ) -> Result<(Array1<f64>, Array1<f64>)> {
        let mut outputs = self.run(&self.gradient, panel, params)?;
        Ok((outputs.array(Ix1(panel.n_obs())), outputs.array(params.raw_dim())))
    }

    /// The gradient of each individual's contribution, (n_obs, n_params).
    pub fn scores(&self, panel: Panel<'_>, params: ArrayView1<'_, f64>) -> Result<Array2<f64>> {
        Ok(self.run(&self.scores, panel, params)?.array(Ix2(panel.n_obs(), params.len())))
    }

    fn run(&self, runner: &Runner, panel: Panel, params: ArrayView1<f64>) -> Result<Outputs> {
        let (Panel { measurements, controls, observed_factors }, n_obs) = (panel, panel.n_obs());
        let model @ Model { n_params, n_controls, n_observed, periods, steps, .. } = self.model();
        check_shape("measurements", measurements.shape(), &[n_obs, model.measurements().count()])?;
        check_shape("controls", controls.shape(), &[n_obs, periods.len(), *n_controls])?;
        let observed_shape = [n_obs, steps.len(), *n_observed];
        check_shape("observed_factors", observed_factors.shape(), &observed_shape)?;
        check_shape("params", params.shape(), &[*n_params])?;
        let inputs = [flat(measurements), flat(controls), flat(observed_factors), flat(params)];
        Outputs::of(runner, n_obs, &inputs)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Filter").field("model", self.model()).finish_non_exhaustive()
    }
}

impl Panel<'_> {
    fn n_obs(self) -> usize {
        self.measurements.nrows()
    }
}
