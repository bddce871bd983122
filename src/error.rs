//! What can go wrong in a call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Why a call was refused. A refused call has changed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An array has the wrong shape.
    #[error("`{argument}` must have shape {expected:?}, but has shape {actual:?}")]
    Shape {
        /// The argument's name.
        argument: &'static str,
        /// The shape that the other arguments imply.
        expected: Vec<usize>,
        /// The shape that it has.
        actual: Vec<usize>,
    },
    /// An argument has a value that is not allowed.
    #[error("`{argument}` {problem}")]
    Invalid {
        /// The argument's name.
        argument: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The GPU could not run the call.
    #[error("{0}")]
    Device(String),
    /// The system has too little memory.
    #[error("there is too little memory for another {:.1} MB", *bytes as f64 / 1e6)]
    OutOfMemory {
        /// The size of the request that failed.
        bytes: usize,
    },
    /// The caller asked to stop.
    #[error("the call was interrupted")]
    Interrupted,
}

/// A value, or the reason why there is none.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(argument: &'static str, problem: impl ToString) -> Self {
        let problem = problem.to_string();
        Self::Invalid { argument, problem }
    }

    /// For a caller who knows a kernel's operand by another name.
    pub(crate) fn renamed(mut self, operand: &str, name: &'static str) -> Self {
        match &mut self {
            Self::Shape { argument, .. } if *argument == operand => *argument = name,
            _ => {}
        }
        self
    }
}

/// Ends the call from any depth, and on any of its threads, by unwinding to [`guarded`].
pub(crate) fn halt(error: Error) -> ! {
    resume_unwind(Box::new(error))
}

/// Turns a [`halt`] into the call's result. Every public function runs inside this.
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|cause| match cause.downcast() {
        Ok(error) => Err(*error),
        Err(panic) => resume_unwind(panic),
    })
}

/// Returns [`Error::Invalid`] for `argument` unless the condition holds.
macro_rules! require {
    ($holds:expr, $argument:expr, $($problem:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::invalid($argument, format!($($problem)+)));
        }
    };
}
pub(crate) use require;

pub(crate) fn check_shape(
    argument: &'static str, actual: &[usize], expected: &[usize],
) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    let (expected, actual) = (expected.to_vec(), actual.to_vec());
    Err(Error::Shape { argument, expected, actual })
}

/// What to tell the user about a panic that was caught at the boundary.
#[cfg(feature = "python")]
pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("skillmodels-rs hit a bug, please report it: {}", text.unwrap_or("no message"))
}
