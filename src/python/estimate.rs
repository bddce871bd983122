//! An estimate with its verdict, covariances and draws, for Python.

use faer::Mat;
use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use super::boundary::{Progress, detached, reporting};
use super::kinds::{self, Gap, Method, Outcome, Status};
use crate::estimate::{self, Clusters, Collapse, Estimate, Standing};

/// The fields of `_fit.clusters.Design`.
#[derive(FromPyObject)]
struct Design {
    clusters: Vec<usize>,
    strata: Vec<usize>,
    corrections: Vec<f64>,
}

impl From<Design> for Clusters {
    fn from(Design { clusters, strata, corrections }: Design) -> Self {
        Self { of_individual: clusters, strata, corrections }
    }
}

fn table<'py>(py: Python<'py>, entries: Vec<f64>, width: usize) -> Bound<'py, PyArray2<f64>> {
    let shape = (entries.len() / width.max(1), width);
    Array2::from_shape_vec(shape, entries).expect("it has whole rows").into_pyarray(py)
}

fn array(py: Python, matrix: &Mat<f64>) -> Py<PyArray2<f64>> {
    Array2::from_shape_fn(matrix.shape(), |at| matrix[at]).into_pyarray(py).unbind()
}

fn gaps(all: &[Option<estimate::Gap>]) -> Vec<Option<Gap>> {
    all.iter().map(|own| own.map(Gap::from)).collect()
}

/// By one method, with the estimate that it belongs to.
#[pyclass(frozen)]
pub(crate) struct Covariance(Py<PyEstimate>, estimate::Covariance);

#[pyclass(frozen, get_all)]
pub(crate) struct Delta {
    covariance: Py<PyArray2<f64>>,
    loose: Py<PyArray2<f64>>,
    slopes: Py<PyArray2<f64>>,
    is_lost: Vec<bool>,
    gaps: Vec<Option<Gap>>,
    n_clusters: Option<Vec<f64>>,
}

#[pymethods]
impl Covariance {
    fn matrix<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let standings = &self.0.get().0.standings;
        Ok(table(py, detached(py, || Ok(self.1.matrix(standings)))?, standings.len()))
    }

    #[getter]
    fn gaps(&self) -> Vec<Option<Gap>> {
        gaps(&self.1.gaps)
    }

    fn n_clusters(&self, py: Python) -> PyResult<Option<Vec<f64>>> {
        detached(py, || self.0.get().0.n_clusters(&self.1))
    }

    /// For the functions that have the rows of `gradients`.
    fn delta(&self, py: Python, gradients: PyReadonlyArray2<f64>) -> PyResult<Delta> {
        let (estimate, width) = (&self.0.get().0, gradients.as_array().ncols());
        crate::error::check_shape("gradients", &[width], &[estimate.standings.len()])?;
        let rows: Vec<_> = gradients.as_slice()?.chunks(width).collect();
        let found = detached(py, || estimate.delta(&self.1, &rows))?;
        let [covariance, loose, slopes] =
            [&found.covariance, &found.loose, &found.slopes].map(|own| array(py, own));
        Ok(Delta {
            covariance,
            loose,
            slopes,
            is_lost: found.is_lost,
            gaps: gaps(&found.gaps),
            n_clusters: found.n_clusters,
        })
    }
}

#[pyclass(frozen, get_all)]
pub(crate) struct Draws {
    estimates: Py<PyArray2<f64>>,
    is_maximum: Vec<bool>,
    /// For each draw, whether a parameter is at a bound that is not so in the estimate.
    has_further_bound: Vec<bool>,
}

#[pyclass(frozen, get_all)]
pub(crate) struct Trace {
    params: Py<PyArray2<f64>>,
    loglikes: Vec<f64>,
    seconds: Vec<f64>,
}

#[pyclass(frozen, name = "Estimate")]
pub(crate) struct PyEstimate(pub Estimate);

#[pymethods]
impl PyEstimate {
    #[getter]
    fn params<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        self.0.params().into_pyarray(py)
    }

    #[getter]
    fn loglike(&self) -> f64 {
        self.0.loglike()
    }

    #[getter]
    fn outcome(&self) -> Outcome {
        self.0.verdict.outcome.into()
    }

    #[getter]
    fn is_maximum(&self) -> bool {
        self.0.verdict.outcome.is_maximum()
    }

    #[getter]
    fn statuses(&self) -> Vec<Status> {
        self.0.standings.iter().map(|&own| own.into()).collect()
    }

    /// For each unidentified parameter, one of those with which it can move.
    #[getter]
    fn groups(&self) -> Vec<Option<usize>> {
        self.0.standings.iter().map(kinds::group).collect()
    }

    /// The sd of a measurement on one of whose answers a component has collapsed.
    #[getter]
    fn collapsed_sd(&self) -> Option<usize> {
        if let Some(Collapse::OnAnswer(at)) = self.0.verdict.collapse { Some(at) } else { None }
    }

    /// A component that holds fewer individuals than it has parameters.
    #[getter]
    fn small_component(&self) -> Option<usize> {
        if let Some(Collapse::OnFew(own)) = self.0.verdict.collapse { Some(own) } else { None }
    }

    #[getter]
    fn n_free(&self) -> usize {
        self.0.verdict.point.z.len()
    }

    #[getter]
    fn n_identified(&self) -> usize {
        self.0.verdict.n_identified()
    }

    #[getter]
    fn trace(&self, py: Python) -> Trace {
        let all = &self.0.trace;
        Trace {
            params: table(
                py,
                all.iter().flat_map(|own| &own.params).copied().collect(),
                self.0.standings.len(),
            )
            .unbind(),
            loglikes: all.iter().map(|own| own.height).collect(),
            seconds: all.iter().map(|own| (own.time - all[0].time).as_secs_f64()).collect(),
        }
    }

    fn covariance(
        own: Py<Self>, py: Python, method: Method, design: Option<Design>, progress: Progress,
    ) -> PyResult<Covariance> {
        let clusters = design.map(Clusters::from);
        let method = match method {
            Method::Jacobian => estimate::Method::Jacobian,
            Method::Hessian => estimate::Method::Hessian,
            Method::Robust => {
                clusters.as_ref().map_or(estimate::Method::Robust, estimate::Method::Clustered)
            }
        };
        let found = reporting(py, progress, || own.get().0.covariance(method))?;
        Ok(Covariance(own, found))
    }

    /// For each parameter, a change that is about its standard error given the others.
    #[getter]
    fn units(&self) -> Vec<f64> {
        self.0.units()
    }

    fn moves(&self, py: Python, positions: Vec<usize>) -> Py<PyArray2<f64>> {
        array(py, &self.0.moves(&positions))
    }

    /// For each parameter, whether dropping a single cluster leaves it unidentified.
    fn rests_on_one(&self, py: Python, design: Design) -> PyResult<Vec<bool>> {
        detached(py, || self.0.rests_on_one(&design.into()))
    }

    /// A fit for each row of `counts`.
    fn redo(
        &self, py: Python, counts: PyReadonlyArray2<f64>, progress: Progress,
    ) -> PyResult<Draws> {
        let rows: Vec<_> = counts.as_array().outer_iter().map(|own| own.to_vec()).collect();
        let draws = reporting(py, progress, || {
            self.0.redo(&rows.iter().map(Vec::as_slice).collect::<Vec<_>>())
        })?;
        let is_further =
            |(own, first): (&Standing, &Standing)| *own == Standing::AtBound && own != first;
        Ok(Draws {
            estimates: table(
                py,
                draws.iter().flat_map(|own| &own.params).copied().collect(),
                self.0.standings.len(),
            )
            .unbind(),
            is_maximum: draws.iter().map(|own| own.outcome.is_maximum()).collect(),
            has_further_bound: draws
                .iter()
                .map(|own| own.standings.iter().zip(&self.0.standings).any(is_further))
                .collect(),
        })
    }
}
