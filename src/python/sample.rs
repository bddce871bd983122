//! A resident sample, for Python.

use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3,
};
use pyo3::prelude::*;

use super::boundary::detached;
use crate::api::{Filter, Panel, Sample};
use crate::decoder;

type Vector<'py> = PyReadonlyArray1<'py, f64>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[pyclass(frozen, name = "Sample")]
pub(crate) struct PySample(pub Sample);

#[pymethods]
impl PySample {
    /// `model` and `families` are JSON. The arrays may have any layout.
    #[new]
    fn new(
        py: Python, model: &str, families: &str, measurements: PyReadonlyArray2<f64>,
        controls: PyReadonlyArray3<f64>, observed_factors: PyReadonlyArray3<f64>,
    ) -> PyResult<Self> {
        let panel = Panel {
            measurements: measurements.as_array(),
            controls: controls.as_array(),
            observed_factors: observed_factors.as_array(),
        };
        detached(py, || {
            let (model, families) =
                (decoder::decode(model.as_bytes())?, decoder::decode(families.as_bytes())?);
            Filter::build(model, families)?.sample(panel).map(Self)
        })
    }

    fn loglikes<'py>(
        &self, py: Python<'py>, params: Vector,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let params = params.as_array();
        Ok(detached(py, || self.0.loglikes(params))?.into_pyarray(py))
    }

    fn loglike_and_gradient<'py>(
        &self, py: Python<'py>, params: Vector, weights: Option<Vector>,
    ) -> PyResult<(f64, Bound<'py, PyArray1<f64>>)> {
        let (params, weights) = (params.as_array(), weights.as_ref().map(|x| x.as_array()));
        let (value, gradient) = detached(py, || self.0.loglike_and_gradient(params, weights))?;
        Ok((value, gradient.into_pyarray(py)))
    }

    fn scores<'py>(&self, py: Python<'py>, params: Vector) -> PyResult<Matrix<'py>> {
        let params = params.as_array();
        Ok(detached(py, || self.0.scores(params))?.into_pyarray(py))
    }
}
