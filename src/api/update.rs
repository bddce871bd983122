//! The update with one measurement, and its gradient.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, aview0};

use super::call::{self, Outputs};
use super::{Beliefs, BeliefsView};
use crate::error::Result;
use crate::runner::Runner;
use crate::steps::update::{self, Params, Rows};

/// One measurement of each individual, for n latent factors:
/// `measurement = loadings · factors + control_params · controls + meas_sd · noise`.
#[derive(Clone, Copy, Debug)]
pub struct Update<'a> {
    /// The beliefs before the measurement.
    pub beliefs: BeliefsView<'a>,
    /// (n_obs, n_mixtures). With one component they are passed through and not read.
    pub log_mixture_weights: ArrayView2<'a, f64>,
    /// (n_obs). One that is not finite is missing.
    pub measurements: ArrayView1<'a, f64>,
    /// (n_obs, n_controls). An intercept is a control that is always 1.
    pub controls: ArrayView2<'a, f64>,
    /// (n).
    pub loadings: ArrayView1<'a, f64>,
    /// (n_controls).
    pub control_params: ArrayView1<'a, f64>,
    /// The standard deviation of the noise.
    pub meas_sd: f64,
}

/// The cotangents of the fields of [`Update`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct UpdateGradient {
    pub beliefs: Beliefs,
    pub log_mixture_weights: Array2<f64>,
    pub measurements: Array1<f64>,
    pub controls: Array2<f64>,
    pub loadings: Array1<f64>,
    pub control_params: Array1<f64>,
    pub meas_sd: f64,
}

/// The result of [`kalman_update`].
#[derive(Clone, Debug, PartialEq)]
pub struct Updated {
    /// The beliefs after the measurement.
    pub beliefs: Beliefs,
    /// (n_obs, n_mixtures).
    pub log_mixture_weights: Array2<f64>,
    /// The log density of each measurement, or 0 if it is missing, (n_obs).
    pub loglikes: Array1<f64>,
}

/// A borrowed [`Updated`], in any memory layout.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct UpdatedView<'a> {
    pub beliefs: BeliefsView<'a>,
    pub log_mixture_weights: ArrayView2<'a, f64>,
    pub loglikes: ArrayView1<'a, f64>,
}

impl Updated {
    /// Borrows all arrays.
    pub fn view(&self) -> UpdatedView<'_> {
        UpdatedView {
            beliefs: self.beliefs.view(),
            log_mixture_weights: self.log_mixture_weights.view(),
            loglikes: self.loglikes.view(),
        }
    }
}

impl Update<'_> {
    fn run(self, cotangents: Option<UpdatedView>) -> Result<Outputs> {
        let sizes = self.beliefs.sizes(self.controls.ncols());
        sizes.check()?;
        let rows = Rows {
            log_mixture_weights: self.log_mixture_weights.view().into_dyn(),
            measurements: self.measurements.view().into_dyn(),
            controls: self.controls.view().into_dyn(),
        };
        let params = Params {
            loadings: self.loadings.view().into_dyn(),
            control_params: self.control_params.view().into_dyn(),
            meas_sd: aview0(&self.meas_sd).into_dyn(),
        };
        let mut inputs = [self.beliefs.views(), rows.list(), params.list()].concat();
        let zero = aview0(&0.0);
        if let Some(UpdatedView { beliefs, log_mixture_weights, loglikes }) = &cotangents {
            // The kernel also returns the residuals and their sds, which `Updated` leaves out.
            let unused = zero.broadcast(log_mixture_weights.shape()).expect("it fits any shape");
            let bars = update::Outputs {
                log_mixture_weights: log_mixture_weights.view().into_dyn(),
                loglikes: loglikes.view().into_dyn(),
                residuals: unused.clone(),
                residual_sds: unused,
            };
            inputs.extend(beliefs.views().into_iter().chain(bars.list()));
        }
        call::run(&Runner::new(update::Update { sizes, adjoint: cotangents.is_some() })?, &inputs)
    }
}

/// Updates the beliefs and the mixture weights with one measurement of each individual.
///
/// The new factors are upper triangular, except that an individual whose measurement is
/// missing is returned untouched.
///
/// ```
/// use ndarray::{Array2, array};
/// use skillmodels_rs::{Beliefs, Update, kalman_update};
///
/// let beliefs = Beliefs { states: array![[[0.0]]], upper_chols: array![[[[3.0]]]] };
/// let updated = kalman_update(Update {
///     beliefs: beliefs.view(),
///     log_mixture_weights: Array2::zeros((1, 1)).view(),
///     measurements: array![6.0].view(),
///     controls: array![[1.0]].view(),
///     loadings: array![1.0].view(),
///     control_params: array![1.0].view(),
///     meas_sd: 4.0,
/// })?;
/// // The residual is 5, with the variance 3² + 4².
/// assert!((updated.beliefs.states[[0, 0, 0]] - 5.0 * 9.0 / 25.0).abs() < 1e-14);
/// assert!((updated.beliefs.upper_chols[[0, 0, 0, 0]] - 3.0 * 4.0 / 5.0).abs() < 1e-14);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
pub fn kalman_update(update: Update<'_>) -> Result<Updated> {
    let mut outputs = update.run(None)?;
    let (beliefs, rest) = (outputs.beliefs(), update::Outputs::next(&mut outputs));
    Ok(Updated {
        beliefs,
        log_mixture_weights: Outputs::fixed(rest.log_mixture_weights),
        loglikes: Outputs::fixed(rest.loglikes),
    })
}

/// The gradient of a function of [`kalman_update`]'s result, given its `cotangents`.
///
/// ```
/// use ndarray::{Array2, array};
/// use skillmodels_rs::{Beliefs, Update, Updated, kalman_update_adjoint};
///
/// let beliefs = Beliefs { states: array![[[0.0]]], upper_chols: array![[[[3.0]]]] };
/// let of_loglike = Updated {
///     beliefs: Beliefs { states: array![[[0.0]]], upper_chols: array![[[[0.0]]]] },
///     log_mixture_weights: array![[0.0]],
///     loglikes: array![1.0],
/// };
/// let gradient = kalman_update_adjoint(
///     Update {
///         beliefs: beliefs.view(),
///         log_mixture_weights: Array2::zeros((1, 1)).view(),
///         measurements: array![6.0].view(),
///         controls: array![[1.0]].view(),
///         loadings: array![1.0].view(),
///         control_params: array![1.0].view(),
///         meas_sd: 4.0,
///     },
///     of_loglike.view(),
/// )?;
/// // The slope in the intercept is the residual over its variance.
/// assert!((gradient.control_params[0] - 5.0 / 25.0).abs() < 1e-14);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
pub fn kalman_update_adjoint(
    update: Update<'_>, cotangents: UpdatedView<'_>,
) -> Result<UpdateGradient> {
    let mut outputs = update.run(Some(cotangents))?;
    let (beliefs, rows, params) =
        (outputs.beliefs(), Rows::next(&mut outputs), Params::next(&mut outputs));
    Ok(UpdateGradient {
        beliefs,
        log_mixture_weights: Outputs::fixed(rows.log_mixture_weights),
        measurements: Outputs::fixed(rows.measurements),
        controls: Outputs::fixed(rows.controls),
        loadings: Outputs::fixed(params.loadings),
        control_params: Outputs::fixed(params.control_params),
        meas_sd: Outputs::fixed(params.meas_sd).into_scalar(),
    })
}
