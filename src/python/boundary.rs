//! How a call leaves the interpreter and comes back: the GIL, signals, progress and exceptions.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Error, Result, guarded, panic_message};
use crate::interrupt::watched;

/// A function that is told, a few times a second, how many units of work a call has done.
pub(crate) type Progress = Option<Py<PyAny>>;

thread_local! {
    /// The exception for which this thread's call is ending.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs Python code on the thread of a [`detached`] call, which then raises any exception again.
pub(crate) fn callback<T>(code: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(code).map_err(|error| {
        RAISED.set(Some(error));
        Error::Interrupted
    })
}

/// Runs `task` without the GIL, until a signal's handler raises an exception, as on Ctrl-C.
/// A panic becomes an exception that `except Exception` sees.
pub(crate) fn detached<T: Send>(
    py: Python, task: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    reporting(py, None, task)
}

/// [`detached`], with reports of its progress.
pub(crate) fn reporting<T: Send>(
    py: Python, progress: Progress, task: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    let last_report = progress.as_ref().map(|to| to.clone_ref(py));
    let (result, done) = py.detach(|| {
        let should_stop = move |done: usize| {
            let report =
                |py: Python| progress.as_ref().map_or(Ok(()), |to| to.call1(py, (done,)).map(drop));
            callback(|py| py.check_signals().and_then(|()| report(py))).is_err()
        };
        let result = catch_unwind(AssertUnwindSafe(|| watched(should_stop, || guarded(task))));
        RAISED.take().map_or(Ok(()), Err)?;
        result.map_err(|panic| PyRuntimeError::new_err(panic_message(&*panic)))
    })?;
    let result = result?;
    // The zero says that the next call counts afresh.
    for count in [done, 0] {
        last_report.as_ref().map(|to| to.call1(py, (count,))).transpose()?;
    }
    Ok(result)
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
