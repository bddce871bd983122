//! The two predict steps and their gradients.

use std::borrow::Cow;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Ix1, Ix2, s};

use super::{Beliefs, BeliefsView, Outputs, flat};
use crate::error::{Result, check_shape};
use crate::filter::check_sigma_weights;
use crate::kernel::{LinearPredict, Sizes, UnscentedPredict};
use crate::runner::Runner;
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

/// The cotangents of the fields of [`Predict`].
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct PredictGradient {
    pub beliefs: Beliefs,
    pub observed_factors: Array2<f64>,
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

/// A kernel and its inputs.
struct Call<'a> {
    runner: Runner,
    inputs: Vec<Cow<'a, [f64]>>,
}

impl<'a> Predict<'a> {
    fn sizes(self) -> Result<Sizes> {
        let sizes = self.beliefs.sizes(self.observed_factors.ncols())?;
        check_shape(
            "observed_factors",
            self.observed_factors.shape(),
            &[self.n_obs(), sizes.n_observed],
        )?;
        check_shape("shock_sds", self.shock_sds.shape(), &[sizes.n_latent])?;
        Ok(sizes)
    }

    fn n_obs(self) -> usize {
        self.beliefs.states.dim().0
    }

    fn rows(self) -> Vec<Cow<'a, [f64]>> {
        self.beliefs.flat().into_iter().chain([flat(self.observed_factors)]).collect()
    }

    /// The shock sds and the first `kept` columns of the anchoring arrays.
    fn anchored(self, sizes: Sizes, kept: usize) -> Result<[Cow<'a, [f64]>; 3]> {
        let columns = |argument, array: ArrayView2<'a, f64>| -> Result<_> {
            if array.dim() != (2, kept) {
                check_shape(argument, array.shape(), &[2, sizes.n_latent + sizes.n_observed])?;
            }
            Ok(flat(array.slice_move(s![.., ..kept])))
        };
        let scales = columns("anchoring_scaling_factors", self.anchoring_scaling_factors)?;
        Ok([
            flat(self.shock_sds),
            scales,
            columns("anchoring_constants", self.anchoring_constants)?,
        ])
    }

    fn run(self, call: Call, cotangents: Option<BeliefsView>) -> Result<Outputs> {
        let Call { runner, mut inputs } = call;
        if let Some(cotangents) = cotangents {
            inputs.extend(cotangents.flat_like(self.beliefs)?);
        }
        Outputs::of(&runner, self.n_obs(), &inputs)
    }

    /// Takes the cotangents of [`Predict::anchored`], and completes the gradient.
    fn gradient(
        self, rows: (Beliefs, Array2<f64>), kept: usize, outputs: &mut Outputs,
    ) -> PredictGradient {
        let shock_sds = outputs.array(self.shock_sds.raw_dim());
        let [anchoring_scaling_factors, anchoring_constants] =
            [self.anchoring_scaling_factors, self.anchoring_constants].map(|like| {
                let mut bar = Array2::zeros(like.raw_dim());
                bar.slice_mut(s![.., ..kept]).assign(&outputs.array(Ix2(2, kept)));
                bar
            });
        let (beliefs, observed_factors) = rows;
        PredictGradient {
            beliefs,
            observed_factors,
            shock_sds,
            anchoring_scaling_factors,
            anchoring_constants,
        }
    }

    /// Takes the cotangents of [`Predict::rows`].
    fn row_gradient(self, outputs: &mut Outputs) -> (Beliefs, Array2<f64>) {
        (outputs.beliefs(self.beliefs), outputs.array(self.observed_factors.raw_dim()))
    }

    fn linear<'c>(&'c self, coefficients: &'c ArrayView2<f64>, adjoint: bool) -> Result<Call<'c>> {
        let sizes = self.sizes()?;
        let n = sizes.n_latent;
        check_shape("coefficients", coefficients.shape(), &[n, n + sizes.n_observed + 1])?;
        let mut inputs = self.rows();
        inputs.extend(self.anchored(sizes, n)?);
        inputs.extend(coefficients.outer_iter().map(flat));
        Ok(Call {
            runner: Runner::new(LinearPredict { sizes, is_constant: vec![false; n], adjoint }),
            inputs,
        })
    }

    fn unscented<'c>(&'c self, unscented: &'c Unscented, adjoint: bool) -> Result<Call<'c>> {
        let Unscented { transition, params, sigma_scaling_factor, sigma_weights } = *unscented;
        let sizes = self.sizes()?;
        let (n, n_all) = (sizes.n_latent, sizes.n_latent + sizes.n_observed);
        check_shape("transition", &[transition.n_latent(), transition.n_factors()], &[n, n_all])?;
        check_shape("params", params.shape(), &[transition.n_params()])?;
        let sigma_weights = flat(sigma_weights);
        check_sigma_weights(&sigma_weights, n)?;
        let mut inputs = self.rows();
        inputs.push(vec![sigma_scaling_factor].into());
        inputs.extend(self.anchored(sizes, n_all)?);
        inputs.extend([sigma_weights, flat(params)]);
        let kernel = UnscentedPredict {
            sizes,
            transition: transition.clone(),
            param_widths: vec![params.len()],
            adjoint,
        };
        Ok(Call { runner: Runner::new(kernel), inputs })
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
pub fn linear_predict(predict: Predict<'_>, coefficients: ArrayView2<'_, f64>) -> Result<Beliefs> {
    Ok(predict.run(predict.linear(&coefficients, false)?, None)?.beliefs(predict.beliefs))
}

/// The gradient of a function of [`linear_predict`]'s result, given its `cotangents`.
/// The second entry belongs to `coefficients`.
pub fn linear_predict_adjoint(
    predict: Predict<'_>, coefficients: ArrayView2<'_, f64>, cotangents: BeliefsView<'_>,
) -> Result<(PredictGradient, Array2<f64>)> {
    let mut outputs = predict.run(predict.linear(&coefficients, true)?, Some(cotangents))?;
    let gradient =
        predict.gradient(predict.row_gradient(&mut outputs), coefficients.nrows(), &mut outputs);
    let mut coefficients_bar = Array2::zeros(coefficients.raw_dim());
    for mut row in coefficients_bar.rows_mut() {
        row.assign(&outputs.array(Ix1(coefficients.ncols())));
    }
    Ok((gradient, coefficients_bar))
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
pub fn unscented_predict(predict: Predict<'_>, unscented: Unscented<'_>) -> Result<Beliefs> {
    Ok(predict.run(predict.unscented(&unscented, false)?, None)?.beliefs(predict.beliefs))
}

/// The gradient of a function of [`unscented_predict`]'s result, given its `cotangents`.
pub fn unscented_predict_adjoint(
    predict: Predict<'_>, unscented: Unscented<'_>, cotangents: BeliefsView<'_>,
) -> Result<(PredictGradient, UnscentedGradient)> {
    let mut outputs = predict.run(predict.unscented(&unscented, true)?, Some(cotangents))?;
    let rows = predict.row_gradient(&mut outputs);
    let sigma_scaling_factor = outputs.array(Ix1(1))[0];
    let gradient = predict.gradient(rows, unscented.transition.n_factors(), &mut outputs);
    let sigma_weights = outputs.array(unscented.sigma_weights.raw_dim());
    let params = outputs.array(unscented.params.raw_dim());
    Ok((gradient, UnscentedGradient { params, sigma_scaling_factor, sigma_weights }))
}
