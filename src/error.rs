//! What can go wrong in a call.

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
}

/// A value, or the reason why there is none.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(argument: &'static str, problem: impl ToString) -> Self {
        let problem = problem.to_string();
        Self::Invalid { argument, problem }
    }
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
