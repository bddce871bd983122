//! The maximum of a sample's likelihood, and its errors.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayView1, ArrayView2};

use super::Sample;
use super::call::flat;
use crate::error::{Error, Result, guarded};
use crate::fit::{Constraints, Effort, Estimate, Method, Outcome, Standing};

/// Where a search for the maximum ended.
pub struct Fit(pub(crate) Estimate);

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
            let (objective, weights) = (Arc::new(self.clone()), weights.map(flat));
            let found = Estimate::from_each(
                objective,
                constraints,
                weights.as_deref(),
                &[&flat(start)],
                Effort::default(),
            )?
            .remove(0);
            match found.outcome {
                Outcome::BadStart => {
                    Err(Error::invalid("start", "must give a finite likelihood and gradient"))
                }
                _ => Ok(Fit(found)),
            }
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
        self.0.outcome
    }

    /// For each parameter, whether it has a standard error, or why not.
    pub fn standings(&self) -> Result<&[Standing]> {
        guarded(|| self.0.standings())
    }

    /// (n_params, n_params), with NaN for each parameter that has no standard error.
    pub fn covariance(&self, method: Method<'_>) -> Result<Array2<f64>> {
        let size = self.0.params().len();
        Ok(Array2::from_shape_vec((size, size), guarded(|| self.0.covariance(method))?)
            .expect("it is square"))
    }

    /// The roots of the covariance's diagonal.
    pub fn standard_errors(&self, method: Method<'_>) -> Result<Array1<f64>> {
        Ok(self.covariance(method)?.diag().mapv(f64::sqrt))
    }

    /// Fits again for each row of `counts`, (n_draws, n_obs), which says how often each individual
    /// is drawn, as in a bootstrap. Returns the estimates, (n_draws, n_params), and the outcomes.
    pub fn refit(&self, counts: ArrayView2<'_, f64>) -> Result<(Array2<f64>, Vec<Outcome>)> {
        self.refit_among(counts, counts.nrows())
    }

    /// [`Fit::refit`] for a part of `n_draws` draws.
    pub(crate) fn refit_among(
        &self, counts: ArrayView2<'_, f64>, n_draws: usize,
    ) -> Result<(Array2<f64>, Vec<Outcome>)> {
        guarded(|| {
            let rows: Vec<_> = counts.outer_iter().map(flat).collect();
            let found =
                self.0.redo(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>(), n_draws)?;
            let estimates =
                Array2::from_shape_fn((found.len(), self.0.params().len()), |(k, j)| found[k].0[j]);
            Ok((estimates, found.iter().map(|(_, outcome)| *outcome).collect()))
        })
    }
}
