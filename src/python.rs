//! The extension module `skillmodels_rs._native`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use numpy::{PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, guarded, panic_message};
use crate::interrupt::watched;
use crate::kernel::Spec;
use crate::runner::{Buffers, Runner};

/// The system's allocator is slow at SIMD alignment, and took most of a small call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs `task` without the GIL, until a signal's handler raises an exception, as on Ctrl-C.
/// A panic becomes an exception that `except Exception` sees.
fn detached<T: Send>(py: Python, task: impl FnOnce() -> crate::Result<T> + Send) -> PyResult<T> {
    py.detach(|| {
        let raised = Rc::new(Cell::new(None));
        let slot = raised.clone();
        let should_stop = move || {
            Python::attach(|py| py.check_signals()).map_err(|error| slot.set(Some(error))).is_err()
        };
        let result = catch_unwind(AssertUnwindSafe(|| watched(should_stop, || guarded(task))));
        raised.take().map_or(Ok(()), Err)?;
        Ok(result.map_err(|panic| PyRuntimeError::new_err(panic_message(&*panic)))??)
    })
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Shape { .. } | Error::Invalid { .. } => PyValueError::new_err(message),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            Error::Device(_) | Error::Interrupted => PyRuntimeError::new_err(message),
        }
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

// Nothing has been tested on a Python without the GIL.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyRunner>()?;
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
