//! The extension module `skillmodels_rs._native`.

mod boundary;
mod estimate;
mod estimator;
mod foreign;
mod kinds;
mod sample;
mod simulation;

use numpy::{PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::prelude::*;

use crate::batch::Buffers;
use crate::decoder::Spec;
use crate::operands::Operand;
use crate::runner::Runner;
use boundary::detached;

/// The system's allocator is slow at SIMD alignment, and took most of a small call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The name, the shape, and whether it is that of each row's entry.
type Declared = (&'static str, Vec<usize>, bool);

fn declared(operands: &[Operand]) -> Vec<Declared> {
    operands.iter().map(|operand| (operand.name, operand.shape.clone(), operand.per_row)).collect()
}

/// A kernel, built from its JSON description.
#[pyclass(frozen, name = "Runner")]
struct PyRunner(Runner);

#[pymethods]
impl PyRunner {
    #[new]
    fn new(py: Python, spec: &str) -> PyResult<Self> {
        detached(py, || Spec::build(spec.as_bytes()).map(Self))
    }

    /// The inputs and the outputs.
    fn signature(&self) -> [Vec<Declared>; 2] {
        [&self.0.signature().inputs, &self.0.signature().outputs].map(|operands| declared(operands))
    }

    /// Fills `outputs`. All arrays are C-contiguous float64.
    fn run(
        &self, py: Python, n_rows: usize, inputs: Vec<PyReadonlyArrayDyn<f64>>,
        mut outputs: Vec<PyReadwriteArrayDyn<f64>>,
    ) -> PyResult<()> {
        let inputs = inputs.iter().map(|array| array.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let mut outputs =
            outputs.iter_mut().map(|array| array.as_slice_mut()).collect::<Result<Vec<_>, _>>()?;
        detached(py, || {
            self.0.run(None, Buffers { n_rows, inputs: &inputs, outputs: &mut outputs })
        })
    }

    /// The GPU code, or None if the kernel runs on the CPU even where there is a GPU.
    fn ptx(&self, py: Python) -> PyResult<Option<String>> {
        detached(py, || Ok(self.0.gpu_code().map(|code| code.ptx.to_string_lossy().into())))
    }

    /// The numbers of scratch memory that the CUDA handler needs as its last result.
    fn scratch_length(&self, py: Python, n_rows: usize) -> PyResult<usize> {
        detached(py, || Ok(self.0.xla_scratch_length(n_rows)))
    }
}

#[pyfunction]
fn instruction_set(py: Python) -> PyResult<&'static str> {
    detached(py, crate::instruction_set)
}

#[pyfunction]
fn device(py: Python) -> PyResult<&'static str> {
    detached(py, crate::device)
}

#[pyfunction]
fn n_threads() -> usize {
    crate::n_threads()
}

// Nothing has been tested on a Python without the GIL.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyRunner>()?;
    module.add_class::<sample::PySample>()?;
    module.add_class::<estimator::PyRegion>()?;
    module.add_class::<estimator::PyEstimator>()?;
    module.add_class::<estimate::PyEstimate>()?;
    module.add_class::<simulation::Simulator>()?;
    module.add_class::<simulation::PySimulation>()?;
    module.add_class::<estimate::Covariance>()?;
    module.add_class::<kinds::Outcome>()?;
    module.add_class::<kinds::Status>()?;
    module.add_class::<kinds::Method>()?;
    module.add_class::<kinds::Gap>()?;
    module.add("Contradiction", module.py().get_type::<estimator::Contradiction>())?;
    module.add_function(wrap_pyfunction!(foreign::hessian, module)?)?;
    module.add_function(wrap_pyfunction!(instruction_set, module)?)?;
    module.add_function(wrap_pyfunction!(n_threads, module)?)?;
    module.add_function(wrap_pyfunction!(device, module)?)?;
    module.add("CUDA_HANDLER", crate::xla::capsule(module.py(), crate::xla::cuda_handler)?)?;
    module.add("CPU_HANDLER", crate::xla::capsule(module.py(), crate::xla::cpu_handler)?)?;
    module.add("XLA_ASSUMPTIONS", crate::xla::assumptions())?;
    module.add("MAX_LATENT_FACTORS", crate::MAX_LATENT_FACTORS)?;
    module.add("MAX_TAPE_LENGTH", crate::MAX_TAPE_LENGTH)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}
