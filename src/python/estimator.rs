//! Constraints and the fit under them, for Python.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::boundary::{Progress, detached, reporting};
use super::estimate::PyEstimate;
use super::foreign;
use crate::estimate::{Constraints, Estimate, Estimator, Starts, race};
use crate::optim::Region;

pyo3::create_exception!(
    _native,
    Contradiction,
    pyo3::exceptions::PyValueError,
    "Its argument has the positions."
);

/// The fields of `_fit.restrictions.Linear`.
#[derive(FromPyObject)]
struct Linear {
    positions: Vec<usize>,
    weights: Vec<f64>,
    lower: f64,
    upper: f64,
}

/// The fields of `_fit.restrictions.Restrictions`.
#[derive(FromPyObject)]
struct Restrictions {
    lower: Vec<f64>,
    upper: Vec<f64>,
    fixed: Vec<f64>,
    equal: Vec<Vec<usize>>,
    linear: Vec<Linear>,
    general_ces: Vec<Vec<usize>>,
}

/// What restrictions leave to each parameter.
#[pyclass(frozen, name = "Region")]
pub(crate) struct PyRegion {
    constraints: Constraints,
    region: Region,
}

#[pymethods]
impl PyRegion {
    #[new]
    fn new(given: Restrictions) -> PyResult<Self> {
        let Restrictions { lower, upper, fixed, equal, linear, general_ces } = given;
        let mut all = Constraints::default();
        for (at, ((lower, upper), &value)) in lower.into_iter().zip(upper).zip(&fixed).enumerate() {
            all = if value.is_nan() { all.bound(at, lower, upper) } else { all.hold(at, value) };
        }
        all = equal.iter().fold(all, |all, positions| all.equal(positions));
        for Linear { positions, weights, lower, upper } in linear {
            all = all.linear(&positions.into_iter().zip(weights).collect::<Vec<_>>(), lower, upper);
        }
        all = general_ces.iter().fold(all, |all, positions| all.general_ces(positions));
        all.check(fixed.len())?;
        let region = all.region(fixed.len()).map_err(|own| Contradiction::new_err((own.0,)))?;
        Ok(Self { constraints: all, region })
    }

    /// For each parameter, the first of those that equal it.
    #[getter]
    fn ties(&self) -> Vec<usize> {
        self.region.variable_of.clone()
    }

    /// The lower and the upper bounds that are in force. They are equal for a fixed parameter.
    #[getter]
    fn bounds(&self) -> [Vec<f64>; 2] {
        [&self.region.lower, &self.region.upper].map(|side| self.region.params(side))
    }
}

/// The fields of `_fit.search.Starts`.
#[derive(FromPyObject)]
struct GivenStarts {
    first: Vec<f64>,
    is_open: Vec<bool>,
    fallback: Option<Vec<f64>>,
    n_starts: Option<usize>,
    seed: u64,
}

impl GivenStarts {
    fn checked(self) -> crate::Result<Starts> {
        let Self { first, is_open, fallback, n_starts: count, seed } = self;
        crate::error::check_shape("is_open", &[is_open.len()], &[first.len()])?;
        Ok(Starts { first, is_open, fallback, count, seed })
    }
}

#[pyclass(frozen, get_all)]
pub(crate) struct End {
    params: Vec<f64>,
    loglike: f64,
    n_starts: usize,
    is_maximum: bool,
    is_collapsed: bool,
}

/// A sample with its constraints and weights.
#[pyclass(frozen, name = "Estimator")]
pub(crate) struct PyEstimator(Estimator);

#[pymethods]
impl PyEstimator {
    #[new]
    fn new(
        sample: &Bound<PyAny>, region: &PyRegion, weights: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Self> {
        let (likelihood, weights) =
            (foreign::likelihood(sample)?, weights.map(|own| own.as_array().to_vec()));
        detached(sample.py(), || {
            Estimator::new(likelihood, &region.constraints, weights.as_deref()).map(Self)
        })
    }

    /// The best estimate, where the searches ended, and their passes over the data. None if no start
    /// has a finite likelihood and gradient.
    fn maximize(
        &self, py: Python, starts: GivenStarts, progress: Progress,
    ) -> PyResult<Option<(PyEstimate, Vec<End>, usize)>> {
        let end = |race::End { params, loglike, n_starts, is_maximum, is_collapsed }| End {
            params,
            loglike,
            n_starts,
            is_maximum,
            is_collapsed,
        };
        let found = reporting(py, progress, || race::run(&self.0, &starts.checked()?))?;
        Ok(found.map(|own| {
            (PyEstimate(own.best), own.ends.into_iter().map(end).collect(), own.n_passes)
        }))
    }

    /// The most promising start, moved to meet the constraints.
    fn best_start(
        &self, py: Python, starts: GivenStarts, progress: Progress,
    ) -> PyResult<Vec<f64>> {
        reporting(py, progress, || starts.checked()?.best(&self.0))
    }

    /// One search, which leaves the components' labels as they are.
    fn climb(&self, py: Python, start: Vec<f64>, progress: Progress) -> PyResult<PyEstimate> {
        reporting(py, progress, || race::single(&self.0, &start).map(PyEstimate))
    }

    /// Judges these parameters, which stay where they are or land on a bound that is very near.
    fn at(&self, py: Python, params: Vec<f64>) -> PyResult<PyEstimate> {
        detached(py, || Estimate::at(&self.0, &params).map(PyEstimate))
    }
}
