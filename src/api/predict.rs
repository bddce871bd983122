//! The two predict steps and their gradients.

use std::cell::RefCell;
use std::rc::Rc;

use ndarray::{Array1, Array2, ArrayD, ArrayView1, ArrayView2, ArrayViewD, aview0, s};

use super::call::{self, Outputs};
use super::{Beliefs, BeliefsView};
use crate::error::{Result, check_shape, guarded, require};
use crate::kalman::predict::Form;
use crate::kalman::unscented::check_sigma_weights;
use crate::kalman::{Sizes, linear, unscented};
use crate::runner::Runner;
use crate::steps::predict::{self, Observed, Uncertain};
use crate::transition::Transition;

/// What both predicts need, for n latent factors and `n_all` latent and observed ones.
#[derive(Clone, Copy, Debug)]
pub struct Predict<'a> {
    /// The beliefs in this period.
    pub beliefs: BeliefsView<'a>,
    /// (n_obs, n_all − n).
    pub observed_factors: ArrayView2<'a, f64>,
    /// The standard deviations of the shocks, (n).
    pub shock_sds: ArrayView1<'a, f64>,
    /// (2, n_all), for this period and the next. The linear predict also takes (2, n).
    pub anchoring_scaling_factors: ArrayView2<'a, f64>,
    /// Like `anchoring_scaling_factors`.
    pub anchoring_constants: ArrayView2<'a, f64>,
}

/// A [`Predict`] in which some observed factors may have gone unseen. Each of them is then an
/// independent normal, with its mean in `observed_factors`.
///
/// The predicts take either. The unscented one then has 2 (n + k) + 1 sigma points.
///
/// ```
/// use ndarray::{Array2, array};
/// use skillmodels_rs::{Beliefs, Predict, WithMissing, linear_predict};
///
/// let beliefs = Beliefs { states: array![[[2.0]]], upper_chols: array![[[[4.0]]]] };
/// let (ones, zeros) = (Array2::ones((2, 2)), Array2::zeros((2, 2)));
/// let predicted = linear_predict(
///     WithMissing {
///         predict: Predict {
///             beliefs: beliefs.view(),
///             observed_factors: array![[1.0]].view(),
///             shock_sds: array![3.0].view(),
///             anchoring_scaling_factors: ones.view(),
///             anchoring_constants: zeros.view(),
///         },
///         missing_observed_indices: &[0],
///         observed_factor_vars: array![[9.0]].view(),
///     },
///     array![[0.5, 2.0, 0.0]].view(),
/// )?;
/// assert_eq!(predicted.states, array![[[3.0]]]);
/// // 0.5² · 4² + 2² · 9 + 3² = 7²
/// assert!((predicted.upper_chols[[0, 0, 0, 0]] - 7.0).abs() < 1e-14);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct WithMissing<'a> {
    /// All else.
    pub predict: Predict<'a>,
    /// Their k positions among the observed factors.
    pub missing_observed_indices: &'a [usize],
    /// (n_obs, k), and zero where the factor was seen.
    pub observed_factor_vars: ArrayView2<'a, f64>,
}

impl<'a> From<Predict<'a>> for WithMissing<'a> {
    fn from(predict: Predict<'a>) -> Self {
        let shape = (predict.beliefs.states.dim().0, 0);
        let observed_factor_vars = ArrayView2::from_shape(shape, &[]).expect("it has no entries");
        Self { predict, missing_observed_indices: &[], observed_factor_vars }
    }
}

/// The cotangents of the fields of [`Predict`] and [`WithMissing`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct PredictGradient {
    pub beliefs: Beliefs,
    pub observed_factors: Array2<f64>,
    /// Zero where the variance is.
    pub observed_factor_vars: Array2<f64>,
    pub shock_sds: Array1<f64>,
    pub anchoring_scaling_factors: Array2<f64>,
    pub anchoring_constants: Array2<f64>,
}

/// The transition of [`unscented_predict`], and where it is evaluated.
#[derive(Clone, Copy, Debug)]
pub struct Unscented<'a> {
    /// The transition function.
    pub transition: &'a Transition,
    /// Its parameters.
    pub params: ArrayView1<'a, f64>,
    /// The distance of the sigma points from the mean, in rows of R.
    pub sigma_scaling_factor: f64,
    /// (2n + 1), none negative.
    pub sigma_weights: ArrayView1<'a, f64>,
}

/// The cotangents of the numbers in [`Unscented`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct UnscentedGradient {
    pub params: Array1<f64>,
    pub sigma_scaling_factor: f64,
    pub sigma_weights: Array1<f64>,
}

/// Julier's scaling factor and weights for n latent factors. skillmodels uses `kappa` = 2.
pub fn julier_sigma_points(n: usize, kappa: f64) -> (f64, Array1<f64>) {
    let total = n as f64 + kappa;
    (
        total.sqrt(),
        Array1::from_shape_fn(2 * n + 1, |point| if point == 0 { kappa } else { 0.5 } / total),
    )
}

/// The linear kernel that a thread ran last, forward or backward. Building one takes as long as a
/// small call.
fn linear_runner(sizes: Sizes, uncertain: Uncertain, adjoint: bool) -> Result<Rc<Runner>> {
    type Kept = Option<((Sizes, Uncertain), Rc<Runner>)>;
    thread_local! {
        static KEPT: RefCell<[Kept; 2]> = RefCell::default();
    }
    KEPT.with_borrow_mut(|kept| {
        let (kept, key) = (&mut kept[usize::from(adjoint)], (sizes, uncertain.clone()));
        if let Some((_, runner)) = kept.as_ref().filter(|(known, _)| *known == key) {
            return Ok(runner.clone());
        }
        let form = Form::Linear(linear::Form::new(sizes, vec![false; sizes.n_latent]));
        let runner = Runner::new(predict::Predict { form, uncertain, pieces: None, adjoint })?;
        Ok(kept.insert((key, Rc::new(runner))).1.clone())
    })
}

impl WithMissing<'_> {
    fn sizes(self) -> Result<(Sizes, Uncertain)> {
        let (predict, uncertain) =
            (self.predict, Uncertain(self.missing_observed_indices.to_vec()));
        let is_negative = self.observed_factor_vars.iter().any(|&variance| variance < 0.0);
        require!(!is_negative, "observed_factor_vars", "must not be negative");
        Ok((uncertain.sizes(predict.beliefs.sizes(predict.observed_factors.ncols()))?, uncertain))
    }

    fn run(
        &self, runner: &Runner, params: &[ArrayViewD<f64>], cotangents: Option<BeliefsView>,
    ) -> Result<Outputs> {
        let observed = Observed {
            observed_factors: self.predict.observed_factors.view().into_dyn(),
            observed_factor_vars: self.observed_factor_vars.view().into_dyn(),
        };
        let cotangents = cotangents.map_or(vec![], BeliefsView::views);
        let all = [&self.predict.beliefs.views()[..], &observed.list(), params, &cotangents];
        call::run(runner, &all.into_iter().flatten().map(|view| view.view()).collect::<Vec<_>>())
    }

    fn linear(
        self, coefficients: ArrayView2<f64>, cotangents: Option<BeliefsView>,
    ) -> Result<Outputs> {
        let ((sizes, uncertain), predict) = (self.sizes()?, self.predict);
        let (n, n_all) = (sizes.n_latent, sizes.n_all());
        let latent = |argument, shape: &[usize]| -> Result<_> {
            if shape != [2, n] {
                check_shape(argument, shape, &[2, n_all])?;
            }
            Ok(s![.., ..n])
        };
        let (scales, constants) = (predict.anchoring_scaling_factors, predict.anchoring_constants);
        let params = linear::Params {
            shock_sds: predict.shock_sds.view().into_dyn(),
            anchoring_scaling_factors: scales
                .slice(latent("anchoring_scaling_factors", scales.shape())?)
                .into_dyn(),
            anchoring_constants: constants
                .slice(latent("anchoring_constants", constants.shape())?)
                .into_dyn(),
            trans_coeffs: coefficients.view().into_dyn(),
        };
        let runner = linear_runner(sizes, uncertain, cotangents.is_some())?;
        self.run(&runner, &params.list(), cotangents)
            .map_err(|error| error.renamed("trans_coeffs", "coefficients"))
    }

    fn unscented(self, unscented: Unscented, cotangents: Option<BeliefsView>) -> Result<Outputs> {
        let ((sizes, uncertain), predict, transition) =
            (self.sizes()?, self.predict, unscented.transition);
        let expected = [sizes.n_latent, sizes.n_all()];
        check_shape("transition", &[transition.n_latent(), transition.n_factors()], &expected)?;
        check_sigma_weights(unscented.sigma_weights)?;
        let own = unscented::Params {
            sigma_scaling_factor: aview0(&unscented.sigma_scaling_factor).into_dyn(),
            shock_sds: predict.shock_sds.view().into_dyn(),
            anchoring_scaling_factors: predict.anchoring_scaling_factors.view().into_dyn(),
            anchoring_constants: predict.anchoring_constants.view().into_dyn(),
            sigma_weights: unscented.sigma_weights.view().into_dyn(),
        };
        let params = [own.list(), vec![unscented.params.view().into_dyn()]].concat();
        let (form, adjoint) = (Form::Unscented(sizes, transition.clone()), cotangents.is_some());
        let runner =
            guarded(|| Runner::new(predict::Predict { form, uncertain, pieces: None, adjoint }))?;
        self.run(&runner, &params, cotangents)
            .map_err(|error| error.renamed("trans_coeffs", "params"))
    }
}

/// The cotangents of a predict's per-row inputs.
struct RowsBar(Beliefs, Observed<ArrayD<f64>>);

impl RowsBar {
    fn next(outputs: &mut Outputs) -> Self {
        Self(outputs.beliefs(), Observed::next(outputs))
    }

    /// The linear predict does not read the anchoring of observed factors.
    fn with(
        self, predict: Predict, shock_sds: ArrayD<f64>, scales: ArrayD<f64>, constants: ArrayD<f64>,
    ) -> PredictGradient {
        let padded = |bar: ArrayD<f64>, like: ArrayView2<f64>| {
            let mut padded = Array2::zeros(like.raw_dim());
            padded.slice_mut(s![.., ..bar.shape()[1]]).assign(&bar);
            padded
        };
        PredictGradient {
            beliefs: self.0,
            observed_factors: Outputs::fixed(self.1.observed_factors),
            observed_factor_vars: Outputs::fixed(self.1.observed_factor_vars),
            shock_sds: Outputs::fixed(shock_sds),
            anchoring_scaling_factors: padded(scales, predict.anchoring_scaling_factors),
            anchoring_constants: padded(constants, predict.anchoring_constants),
        }
    }
}

/// Moves the beliefs one period on through a linear transition.
///
/// Row j of `coefficients`, (n, n_all + 1), holds the slopes and then the intercept of
/// factor j. A constant factor has a unit row and a zero. The shocks are divided by the
/// next period's scaling factors.
///
/// ```
/// use ndarray::{Array2, array};
/// use skillmodels_rs::{Beliefs, Predict, linear_predict};
///
/// let beliefs = Beliefs { states: array![[[2.0]]], upper_chols: array![[[[6.0]]]] };
/// let predicted = linear_predict(
///     Predict {
///         beliefs: beliefs.view(),
///         observed_factors: Array2::zeros((1, 0)).view(),
///         shock_sds: array![4.0].view(),
///         anchoring_scaling_factors: Array2::ones((2, 1)).view(),
///         anchoring_constants: Array2::zeros((2, 1)).view(),
///     },
///     array![[0.5, 0.25]].view(),
/// )?;
/// assert_eq!(predicted.states, array![[[1.25]]]);
/// assert_eq!(predicted.upper_chols, array![[[[5.0]]]]);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
pub fn linear_predict<'a>(
    predict: impl Into<WithMissing<'a>>, coefficients: ArrayView2<'_, f64>,
) -> Result<Beliefs> {
    Ok(predict.into().linear(coefficients, None)?.beliefs())
}

/// The gradient of a function of [`linear_predict`]'s result, given its `cotangents`.
/// The second entry belongs to `coefficients`.
pub fn linear_predict_adjoint<'a>(
    predict: impl Into<WithMissing<'a>>, coefficients: ArrayView2<'_, f64>,
    cotangents: BeliefsView<'_>,
) -> Result<(PredictGradient, Array2<f64>)> {
    let all = predict.into();
    let outputs = &mut all.linear(coefficients, Some(cotangents))?;
    let (rows, bar) = (RowsBar::next(outputs), linear::Params::next(outputs));
    let gradient = rows.with(
        all.predict,
        bar.shock_sds,
        bar.anchoring_scaling_factors,
        bar.anchoring_constants,
    );
    Ok((gradient, Outputs::fixed(bar.trans_coeffs)))
}

/// Moves the beliefs one period on through any transition, by the unscented transform.
///
/// ```
/// use ndarray::{Array2, array};
/// use skillmodels_rs::{Beliefs, Predict, Transition, Unscented};
///
/// let square = Transition::new(1, 1, |x, params| vec![params[0] * x[0] * x[0]])?;
/// let (scaling, weights) = skillmodels_rs::julier_sigma_points(1, 2.0);
/// let beliefs = Beliefs { states: array![[[0.0]]], upper_chols: array![[[[1.0]]]] };
/// let predicted = skillmodels_rs::unscented_predict(
///     Predict {
///         beliefs: beliefs.view(),
///         observed_factors: Array2::zeros((1, 0)).view(),
///         shock_sds: array![0.0].view(),
///         anchoring_scaling_factors: Array2::ones((2, 1)).view(),
///         anchoring_constants: Array2::zeros((2, 1)).view(),
///     },
///     Unscented {
///         transition: &square,
///         params: array![1.0].view(),
///         sigma_scaling_factor: scaling,
///         sigma_weights: weights.view(),
///     },
/// )?;
/// // The square of a standard normal has mean 1 and variance 2.
/// assert!((predicted.states[[0, 0, 0]] - 1.0).abs() < 1e-14);
/// assert!((predicted.upper_chols[[0, 0, 0, 0]].powi(2) - 2.0).abs() < 1e-14);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
pub fn unscented_predict<'a>(
    predict: impl Into<WithMissing<'a>>, unscented: Unscented<'_>,
) -> Result<Beliefs> {
    Ok(predict.into().unscented(unscented, None)?.beliefs())
}

/// The gradient of a function of [`unscented_predict`]'s result, given its `cotangents`.
pub fn unscented_predict_adjoint<'a>(
    predict: impl Into<WithMissing<'a>>, unscented: Unscented<'_>, cotangents: BeliefsView<'_>,
) -> Result<(PredictGradient, UnscentedGradient)> {
    let all = predict.into();
    let outputs = &mut all.unscented(unscented, Some(cotangents))?;
    let (rows, bar) = (RowsBar::next(outputs), unscented::Params::next(outputs));
    let own = UnscentedGradient {
        params: outputs.array(),
        sigma_scaling_factor: Outputs::fixed(bar.sigma_scaling_factor).into_scalar(),
        sigma_weights: Outputs::fixed(bar.sigma_weights),
    };
    Ok((
        rows.with(
            all.predict,
            bar.shock_sds,
            bar.anchoring_scaling_factors,
            bar.anchoring_constants,
        ),
        own,
    ))
}
