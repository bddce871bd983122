//! The whole filter: the log-likelihood of a panel, and its derivatives.

use std::fmt;
use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, ArrayViewD};

use super::call::{self, Outputs};
use crate::batch::Tangent;
use crate::error::{Error, Result, guarded};
use crate::filter::history::{History, Report};
use crate::filter::model::Model;
use crate::filter::{Data, Family, FilterPass, Pass, Prepared};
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
/// Its own methods read the panel in place. For many calls on one panel, and for weights, second
/// derivatives, states and fits, take a [`Filter::sample`].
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
    pub(super) passes: Arc<Passes>,
}

pub(super) struct Passes {
    pub prepared: Arc<Prepared>,
    pub values: Runner,
    pub gradient: Runner,
    pub scores: Runner,
    /// The derivative of `gradient` along a vector of parameters.
    pub curvature: Runner,
    pub filtered: Runner,
    pub smoothed: Runner,
    pub tables: Runner,
}

impl Filter {
    /// Refuses a model whose parts do not fit together, and names the part.
    pub fn new(model: Model) -> Result<Self> {
        Self::build(model, None)
    }

    /// With a family for each measurement, period by period. Binary and censored ones are absorbed
    /// by matching the belief's first two moments.
    ///
    /// ```
    /// # use ndarray::{Array3, array};
    /// # use skillmodels_rs::model::Value::{Fixed, Param};
    /// # use skillmodels_rs::model::{Clipping, Component, Dynamics, Measurement, Model, Period};
    /// use skillmodels_rs::{Family, Filter, Panel};
    ///
    /// // One factor with an unknown mean and the sd 0.75, measured once with noise of the sd 1.
    /// # let model = Model {
    /// #     n_params: 1,
    /// #     n_controls: 0,
    /// #     n_observed: 0,
    /// #     components: vec![Component {
    /// #         weight: Fixed(1.0),
    /// #         state: vec![Param(0)],
    /// #         upper_chol: vec![Fixed(0.75)],
    /// #     }],
    /// #     periods: vec![Period {
    /// #         measurements: vec![Measurement {
    /// #             loadings: vec![(0, Fixed(1.0))],
    /// #             controls: vec![],
    /// #             sd: Fixed(1.0),
    /// #             is_anchoring: false,
    /// #         }],
    /// #         anchoring_scaling_factors: vec![Fixed(1.0)],
    /// #         anchoring_constants: vec![Fixed(0.0)],
    /// #     }],
    /// #     steps: vec![],
    /// #     dynamics: Dynamics::Linear { is_constant: vec![true] },
    /// #     clipping: Clipping::default(),
    /// # };
    /// # let (controls, observed) = (Array3::zeros((1, 1, 0)), Array3::zeros((1, 0, 0)));
    /// let filter = Filter::with_families(model, vec![Family::Probit])?;
    /// let loglike = |y: f64| {
    ///     let measurements = array![[y]];
    ///     let (controls, observed_factors) = (controls.view(), observed.view());
    ///     let panel = Panel { measurements: measurements.view(), controls, observed_factors };
    ///     filter.loglikes(panel, array![1.25].view())
    /// };
    /// // The mean is one sd of the response above zero, so this is Φ(1).
    /// assert!((loglike(1.0)?[0].exp() - 0.841_344_746_068_543).abs() < 1e-14);
    /// assert!(loglike(0.5).is_err());
    /// # Ok::<(), skillmodels_rs::Error>(())
    /// ```
    pub fn with_families(model: Model, families: Vec<Family>) -> Result<Self> {
        Self::build(model, Some(families))
    }

    pub(crate) fn build(model: Model, families: Option<Vec<Family>>) -> Result<Self> {
        guarded(|| {
            let prepared = Prepared::new(model, families)?;
            let kernel = |pass| FilterPass { prepared: prepared.clone(), pass };
            let history = |report| Runner::new(History::new(prepared.clone(), report));
            let passes = Passes {
                values: Runner::new(kernel(Pass::Values))?,
                gradient: Runner::new(kernel(Pass::Gradient))?,
                scores: Runner::new(kernel(Pass::Scores))?,
                curvature: Runner::new(Tangent::of_shared(kernel(Pass::Gradient)))?,
                filtered: history(Report::Filtered)?,
                smoothed: history(Report::Smoothed)?,
                tables: history(Report::Tables)?,
                prepared,
            };
            Ok(Self { passes: Arc::new(passes) })
        })
    }

    /// Refuses a value that its measurement cannot report.
    pub(super) fn supported<'a>(&self, panel: Panel<'a>) -> Result<Panel<'a>> {
        let columns = panel.measurements.columns().into_iter().zip(&self.passes.prepared.families);
        for (k, (column, family)) in
            columns.enumerate().filter(|(_, (_, own))| **own != Family::Gaussian)
        {
            if let Some(row) = column.iter().position(|&y| !family.allows(y)) {
                let problem =
                    format!("has {} in row {row} of column {k}, which is {family:?}", column[row]);
                return Err(Error::invalid("measurements", problem));
            }
        }
        Ok(panel)
    }

    /// The model that it was built from.
    pub fn model(&self) -> &Model {
        &self.passes.prepared.model
    }

    /// Each individual's contribution to the log-likelihood, (n_obs).
    pub fn loglikes(&self, panel: Panel<'_>, params: ArrayView1<'_, f64>) -> Result<Array1<f64>> {
        Ok(self.supported(panel)?.run(&self.passes.values, &[params])?.array())
    }

    /// The contributions and the gradient of their sum, (n_params), from one pass.
    pub fn loglikes_and_gradient(
        &self, panel: Panel<'_>, params: ArrayView1<'_, f64>,
    ) -> Result<(Array1<f64>, Array1<f64>)> {
        let one = ArrayView1::from(&[1.0]);
        let weights = one.broadcast(panel.measurements.nrows()).expect("one entry fits any length");
        let mut outputs =
            self.supported(panel)?.run(&self.passes.gradient, &[params.view(), weights])?;
        Ok((outputs.array(), outputs.array()))
    }

    /// The gradient of each individual's contribution, (n_obs, n_params).
    pub fn scores(&self, panel: Panel<'_>, params: ArrayView1<'_, f64>) -> Result<Array2<f64>> {
        Ok(self.supported(panel)?.run(&self.passes.scores, &[params])?.array())
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Filter").field("model", self.model()).finish_non_exhaustive()
    }
}

impl Panel<'_> {
    pub(super) fn views(&self) -> Vec<ArrayViewD<'_, f64>> {
        let data = Data {
            measurements: self.measurements.view().into_dyn(),
            controls: self.controls.view().into_dyn(),
            observed_factors: self.observed_factors.view().into_dyn(),
        };
        data.list()
    }

    fn run(self, runner: &Runner, vectors: &[ArrayView1<f64>]) -> Result<Outputs> {
        let vectors = vectors.iter().map(|vector| vector.view().into_dyn());
        call::run(runner, &self.views().into_iter().chain(vectors).collect::<Vec<_>>())
    }
}
