//! The optimiser and its results, for Python.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::boundary::{Progress, callback, detached, reporting};
use super::sample::PySample;
use crate::api::Fit;
use crate::decoder;
use crate::error::{Result, check_shape};
use crate::fit::{
    Clusters, Constraints, Effort, Estimate, Method, Objective, Outcome, Standing, Structure,
    Visitor,
};

/// An object with the methods of `_filter.sample.InJax`.
struct InPython {
    sample: Py<PyAny>,
    order: Vec<usize>,
    structure: Structure,
}

impl InPython {
    fn call<T>(
        &self, method: &str, vectors: &[&[f64]], read: impl FnOnce(&Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        callback(|py| {
            let arguments = vectors.iter().map(|vector| PyArray1::from_slice(py, vector));
            read(
                &self
                    .sample
                    .bind(py)
                    .call_method1(method, pyo3::types::PyTuple::new(py, arguments)?)?,
            )
        })
    }
}

impl Objective for InPython {
    fn order(&self) -> &[usize] {
        &self.order
    }

    fn structure(&self) -> &Structure {
        &self.structure
    }

    /// The processes of a mesh must make the same calls in the same order.
    fn is_parallel(&self) -> bool {
        false
    }

    fn for_job(self: Arc<Self>, _: usize) -> Arc<dyn Objective> {
        self
    }

    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)> {
        self.call("loglike_and_gradient", &[params, weights], |result| result.extract())
    }

    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        self.call("curvature", &[params, weights, direction], |result| result.extract())
    }

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()> {
        let mut scores = self.call("scores", &[params], |result| {
            Ok(crate::memory::collected(
                result.extract::<PyReadonlyArray2<f64>>()?.as_array().iter().copied(),
            ))
        })?;
        check_shape("scores", &[scores.len()], &[self.order.len() * params.len()])?;
        visit(0..self.order.len(), &mut scores);
        Ok(())
    }
}

/// The terms of a sum, and its lower and its upper bound.
type Restriction = (Vec<(usize, f64)>, f64, f64);

/// A sample with its constraints and weights.
#[pyclass(frozen, name = "Problem")]
pub struct PyProblem {
    objective: Arc<dyn Objective>,
    constraints: Constraints,
    weights: Option<Vec<f64>>,
}

#[pymethods]
impl PyProblem {
    #[new]
    fn new(
        sample: &Bound<PyAny>, equal: Vec<Vec<usize>>, linear: Vec<Restriction>,
        general_ces: Vec<Vec<usize>>, weights: Option<PyReadonlyArray1<f64>>,
    ) -> PyResult<Self> {
        let objective: Arc<dyn Objective> = match sample.cast::<PySample>() {
            Ok(native) => Arc::new(native.get().0.clone()),
            Err(_) => {
                let (outline, n_obs): (String, usize) =
                    sample.call_method0("outline")?.extract()?;
                let structure = detached(sample.py(), || {
                    Ok(Structure::of(&decoder::decode(outline.as_bytes())?))
                })?;
                Arc::new(InPython {
                    sample: sample.clone().unbind(),
                    order: (0..n_obs).collect(),
                    structure,
                })
            }
        };
        let constraints =
            equal.iter().fold(Constraints::default(), |all, positions| all.equal(positions));
        let constraints = linear
            .iter()
            .fold(constraints, |all, (terms, lower, upper)| all.linear(terms, *lower, *upper));
        let constraints =
            general_ces.iter().fold(constraints, |all, positions| all.general_ces(positions));
        Ok(Self {
            objective,
            constraints,
            weights: weights.map(|weights| weights.as_array().to_vec()),
        })
    }

    /// One search from each row of `starts`.
    #[pyo3(signature = (starts, progress, *, max_passes=None, rough=None))]
    fn search(
        &self, py: Python, starts: PyReadonlyArray2<f64>, progress: Progress,
        max_passes: Option<usize>, rough: Option<f64>,
    ) -> PyResult<Vec<PyFit>> {
        let starts: Vec<_> = starts.as_array().outer_iter().map(|start| start.to_vec()).collect();
        let starts: Vec<_> = starts.iter().map(Vec::as_slice).collect();
        let effort =
            Effort { max_passes: max_passes.unwrap_or(Effort::default().max_passes), rough };
        let search = || {
            Estimate::from_each(
                self.objective.clone(),
                &self.constraints,
                self.weights.as_deref(),
                &starts,
                effort,
            )
        };
        Ok(reporting(py, progress, search)?.into_iter().map(|found| PyFit(Fit(found))).collect())
    }
}

#[pyclass(frozen, name = "Fit")]
pub struct PyFit(Fit);

fn name(outcome: Outcome) -> String {
    format!("{outcome:?}")
}

/// Each individual's cluster, each cluster's stratum, and each stratum's correction.
type Design = (Vec<usize>, Vec<usize>, Vec<f64>);

#[pymethods]
impl PyFit {
    #[getter]
    fn params<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        self.0.params().into_pyarray(py)
    }

    #[getter]
    fn loglike(&self) -> f64 {
        self.0.loglike()
    }

    #[getter]
    fn outcome(&self) -> String {
        name(self.0.outcome())
    }

    #[getter]
    fn is_maximum(&self) -> bool {
        self.0.outcome().is_maximum()
    }

    #[getter]
    fn n_passes(&self) -> usize {
        self.0.0.n_passes
    }

    #[getter]
    fn n_free(&self) -> usize {
        self.0.0.n_free()
    }

    fn n_identified(&self, py: Python) -> PyResult<usize> {
        detached(py, || self.0.0.n_identified())
    }

    /// For each parameter, its group if it is unidentified. Otherwise −1 if it has an error, −2 if it
    /// is fixed, and −3 at a bound.
    fn standings(&self, py: Python) -> PyResult<Vec<isize>> {
        let code = |standing: &Standing| match *standing {
            Standing::Unidentified { group } => group as isize,
            Standing::Estimated => -1,
            Standing::Fixed => -2,
            Standing::AtBound => -3,
        };
        Ok(detached(py, || self.0.standings())?.iter().map(code).collect())
    }

    /// With a `design`, the method is the sandwich by cluster.
    fn covariance<'py>(
        &self, py: Python<'py>, method: &str, design: Option<Design>, progress: Progress,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let clusters = design.map(|(of_individual, strata, corrections)| Clusters {
            of_individual,
            strata,
            corrections,
        });
        let method = match (method, &clusters) {
            (_, Some(clusters)) => Method::Clustered(clusters),
            ("jacobian", None) => Method::Jacobian,
            ("hessian", None) => Method::Hessian,
            _ => Method::Robust,
        };
        Ok(reporting(py, progress, || self.0.covariance(method))?.into_pyarray(py))
    }

    /// The estimates, and whether each is a maximum. The `counts` are some of `n_draws`.
    fn refit<'py>(
        &self, py: Python<'py>, counts: PyReadonlyArray2<f64>, n_draws: usize, progress: Progress,
    ) -> PyResult<(Bound<'py, PyArray2<f64>>, Vec<bool>)> {
        let counts = counts.as_array();
        let (estimates, outcomes) =
            reporting(py, progress, || self.0.refit_among(counts, n_draws))?;
        Ok((estimates.into_pyarray(py), outcomes.into_iter().map(Outcome::is_maximum).collect()))
    }
}
