//! The extension module `skillmodels_rs._native`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use numpy::{PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, panic_message};
use crate::kernel::Spec;
use crate::runner::{Buffers, Runner};

/// The system's allocator is slow at SIMD alignment, and took most of a small call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs `task` without the GIL. A panic becomes an exception that `except Exception` sees.
fn detached<T: Send>(py: Python, task: impl FnOnce() -> crate::Result<T> + Send) -> PyResult<T> {
    match py.detach(|| catch_unwind(AssertUnwindSafe(task))) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error @ Error::Device(_))) => Err(PyRuntimeError::new_err(error.to_string())),
        Ok(Err(error)) => Err(PyValueError::new_err(error.to_string())),
        Err(panic) => Err(PyRuntimeError::new_err(panic_message(&*panic))),
    }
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

    /// Fills `outputs`. All arrays are C-contiguous float64.
    fn run(
        &self, py: Python, n_rows: usize, inputs: Vec<PyReadonlyArrayDyn<f64>>,
        mut outputs: Vec<PyReadwriteArrayDyn<f64>>,
    ) -> PyResult<()> {
        let inputs = inputs.iter().map(|array| array.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let mut outputs =
            outputs.iter_mut().map(|array| array.as_slice_mut()).collect::<Result<Vec<_>, _>>()?;
        detached(py, || self.0.run(Buffers { n_rows, inputs: &inputs, outputs: &mut outputs }))
    }

    /// The GPU code, or None if the kernel runs on the CPU even where there is a GPU.
    fn ptx(&self, py: Python) -> PyResult<Option<String>> {
        detached(py, || Ok(self.0.gpu_code().map(|code| code.ptx.to_string_lossy().into())))
    }

    /// The numbers of scratch memory that the CUDA handler needs as its last result.
    fn scratch_length(&self, py: Python, n_rows: usize) -> PyResult<usize> {
        detached(py, || Ok(self.0.gpu_code().map_or(0, |code| code.scratch_length(n_rows))))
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

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyRunner>()?;
    module.add_function(wrap_pyfunction!(instruction_set, module)?)?;
    module.add_function(wrap_pyfunction!(n_threads, module)?)?;
    module.add_function(wrap_pyfunction!(device, module)?)?;
    module.add("CUDA_HANDLER", crate::xla::capsule(module.py(), crate::xla::cuda_handler)?)?;
    module.add("CPU_HANDLER", crate::xla::capsule(module.py(), crate::xla::cpu_handler)?)?;
    module.add("MAX_LATENT_FACTORS", crate::MAX_LATENT_FACTORS)?;
    module.add("MAX_TAPE_LENGTH", crate::MAX_TAPE_LENGTH)?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))
}
