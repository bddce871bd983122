//! The maximum of a sample's likelihood, and its errors.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use super::call::flat;
use super::sample::Sample;
use crate::error::{Result, guarded};
use crate::estimate::{Constraints, Estimate, Estimator, Method, Outcome, Standing, race};

/// Where a search for the maximum ended.
pub struct Fit(Estimate);

impl Sample {
    /// Maximises the likelihood from `start`, which is first moved to meet the constraints.
    ///
    /// The weights are sampling weights, so their scale changes nothing. Give each standard
    /// deviation a positive lower bound. Check the result's [`Fit::outcome`].
    pub fn fit(
        &self, start: ArrayView1<'_, f64>, constraints: &Constraints,
        weights: Option<ArrayView1<'_, f64>>,
    ) -> Result<Fit> {
        guarded(|| {
            let estimator =
                Estimator::new(Arc::new(self.clone()), constraints, weights.map(flat).as_deref())?;
            race::single(&estimator, &flat(start)).map(Fit)
        })
    }
}

impl Fit {
    /// The estimates, (n_params).
    pub fn params(&self) -> Array1<f64> {
        self.0.params().into()
    }

    /// The log-likelihood, with weights that have the mean 1.
    pub fn loglike(&self) -> f64 {
        self.0.loglike()
    }

    /// How the search ended.
    pub fn outcome(&self) -> Outcome {
        self.0.verdict.outcome
    }

    /// For each parameter, whether it has a standard error, or why not.
    pub fn standings(&self) -> Result<&[Standing]> {
        Ok(&self.0.standings)
    }

    /// (n_params, n_params), with NaN for each parameter that has no standard error.
    pub fn covariance(&self, method: Method<'_>) -> Result<Array2<f64>> {
        let size = self.0.params().len();
        Ok(Array2::from_shape_vec(
            (size, size),
            guarded(|| Ok(self.0.covariance(method)?.matrix(&self.0.standings)))?,
        )
        .expect("it is square"))
    }

    /// The roots of the covariance's diagonal.
    pub fn standard_errors(&self, method: Method<'_>) -> Result<Array1<f64>> {
        Ok(self.covariance(method)?.diag().mapv(f64::sqrt))
    }

    /// Fits again for each row of `counts`, (n_draws, n_obs), which says how often each individual
    /// is drawn, as in a bootstrap. Returns the estimates, (n_draws, n_params), and the outcomes.
    /// A parameter is NaN in a draw that does not identify it, and infinite in one where it diverges.
    pub fn refit(&self, counts: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Vec<Outcome>)> {
        guarded(|| {
            let rows: Vec<_> = counts.outer_iter().map(flat).collect();
            let draws = self.0.redo(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            let estimates =
                Array2::from_shape_fn((draws.len(), self.0.standings.len()), |(k, j)| {
                    draws[k].params[j]
                });
            Ok((estimates, draws.iter().map(|draw| draw.outcome).collect()))
        })
    }
}

impl std::fmt::Debug for Fit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Fit")
            .field("loglike", &self.loglike())
            .field("outcome", &self.outcome())
            .finish_non_exhaustive()
    }
}
