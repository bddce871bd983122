//! The simulator, for Python.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArrayDyn};
use pyo3::prelude::*;

use super::boundary::{Progress, detached, reporting};
use crate::decoder;
use crate::filter::model::Model;
use crate::simulation::Simulation;

type Inputs<'py> = Vec<PyReadonlyArrayDyn<'py, f64>>;

fn slices<'a>(inputs: &'a Inputs) -> PyResult<Vec<&'a [f64]>> {
    Ok(inputs.iter().map(|array| array.as_slice()).collect::<Result<_, _>>()?)
}

#[pyclass(frozen)]
pub(crate) struct Simulator(Model);

#[pymethods]
impl Simulator {
    /// `model` is JSON, like a `question`.
    #[new]
    fn new(py: Python, model: &str) -> PyResult<Self> {
        detached(py, || {
            let model: Model = decoder::decode(model.as_bytes())?;
            model.check().map(|()| Self(model))
        })
    }

    fn ask(&self, py: Python, question: &str) -> PyResult<PySimulation> {
        detached(py, || {
            Simulation::new(&self.0, &decoder::decode(question.as_bytes())?).map(PySimulation)
        })
    }
}

/// Its inputs are C-contiguous, and its results flat.
#[pyclass(frozen, name = "Simulation")]
pub(crate) struct PySimulation(Simulation);

#[pymethods]
impl PySimulation {
    fn values<'py>(
        &self, py: Python<'py>, n_rows: usize, inputs: Inputs,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let inputs = slices(&inputs)?;
        Ok(detached(py, || self.0.values(n_rows, &inputs))?.into_pyarray(py))
    }

    fn gradients<'py>(
        &self, py: Python<'py>, n_rows: usize, inputs: Inputs, progress: Progress,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let inputs = slices(&inputs)?;
        Ok(reporting(py, progress, || self.0.gradients(n_rows, &inputs))?.concat().into_pyarray(py))
    }
}
