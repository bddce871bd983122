//! A likelihood that runs in JAX, for a mesh or a transition that cannot be fused.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::boundary::{Progress, callback, detached, reporting};
use super::sample::PySample;
use crate::batch::Resident;
use crate::error::{Result, check_shape};
use crate::estimate::{Likelihood, Outline};
use crate::filter::Family;
use crate::filter::model::Model;
use crate::memory::collected;
use crate::optim::{Objective, Visitor};
use crate::{api, decoder};

/// An object with the methods of `_filter.sample.InJax`.
struct InPython {
    sample: Py<PyAny>,
    outline: Arc<(Model, Vec<Family>)>,
    data: Resident,
    order: Vec<usize>,
}

/// Either kind of sample.
pub(crate) fn likelihood(sample: &Bound<PyAny>) -> PyResult<Arc<dyn Likelihood>> {
    if let Ok(native) = sample.cast::<PySample>() {
        return Ok(Arc::new(native.get().0.clone()));
    }
    let (model, families, table): (String, String, PyReadonlyArray2<f64>) =
        sample.call_method0("outline")?.extract()?;
    let (table, own) = (table.as_array(), sample.clone().unbind());
    detached(sample.py(), || {
        let (model, families): (Model, Option<_>) =
            (decoder::decode(model.as_bytes())?, decoder::decode(families.as_bytes())?);
        let families =
            families.unwrap_or_else(|| vec![Family::Gaussian; model.measurements().count()]);
        let (columns, order): (Vec<_>, _) =
            (table.columns().into_iter().collect(), collected(0..table.nrows()));
        let data = Resident::new(&columns, vec![columns.len()], &order, 1);
        Ok(Arc::new(InPython { sample: own, outline: Arc::new((model, families)), data, order })
            as _)
    })
}

/// The exact second derivatives of a sample's weighted likelihood.
#[pyfunction]
pub(crate) fn hessian<'py>(
    sample: &Bound<'py, PyAny>, params: Vec<f64>, weights: Option<PyReadonlyArray1<f64>>,
) -> PyResult<Bound<'py, PyArray2<f64>>> {
    let (own, weights) = (likelihood(sample)?, weights.as_ref().map(|own| own.as_array()));
    let found = reporting(sample.py(), Progress::None, || {
        check_shape("params", &[params.len()], &[own.outline().model.n_params])?;
        check_shape(
            "weights",
            &[weights.map_or(own.order().len(), |own| own.len())],
            &[own.order().len()],
        )?;
        let weights = collected(own.order().iter().map(|&at| weights.map_or(1.0, |all| all[at])));
        Ok(api::square(&api::hessian(&*own, &params, &weights)?))
    });
    Ok(found?.into_pyarray(sample.py()))
}

impl InPython {
    fn call<T>(
        &self, method: &str, vectors: &[&[f64]], read: impl FnOnce(Bound<PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        callback(|py| {
            let arguments =
                PyTuple::new(py, vectors.iter().map(|vector| PyArray1::from_slice(py, vector)))?;
            read(self.sample.bind(py).call_method1(method, arguments)?)
        })
    }
}

impl Likelihood for InPython {
    fn outline(&self) -> Outline<'_> {
        Outline { model: &self.outline.0, families: &self.outline.1, has_dynamics: false }
    }

    fn data(&self) -> &Resident {
        &self.data
    }

    fn order(&self) -> &[usize] {
        &self.order
    }

    fn on(&self, data: Resident) -> Result<Arc<dyn Likelihood>> {
        let sample = self.call("on", &[&data.rows()[0]], |found| Ok(found.unbind()))?;
        Ok(Arc::new(Self {
            sample,
            outline: self.outline.clone(),
            order: collected(0..data.n_rows()),
            data,
        }))
    }
}

impl Objective for InPython {
    /// The processes of a mesh must make the same calls in the same order.
    fn is_parallel(&self) -> bool {
        false
    }

    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)> {
        self.call("loglike_and_gradient", &[params, weights], |result| result.extract())
    }

    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        self.call("curvature", &[params, weights, direction], |result| result.extract())
    }

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()> {
        let scores = self.call("scores", &[params], |result| {
            Ok(collected(result.extract::<PyReadonlyArray2<f64>>()?.as_array().iter().copied()))
        })?;
        check_shape("scores", &[scores.len()], &[self.order.len() * params.len()])?;
        visit(0..self.order.len(), &scores);
        Ok(())
    }
}
