//! The square-root Kalman filter of skill-formation models, for many individuals at once.
//!
//! A [`Filter`] gives the log-likelihood of a [`model`], with its gradient and scores. The
//! single steps [`linear_predict`], [`unscented_predict`] and [`kalman_update`] each have an
//! adjoint for gradients. All take batched ndarray views. A [`Transition`] is a transition
//! function written in Rust.
//!
//! Calls run on the widest SIMD instructions that the processor has, one individual per
//! lane, and large ones on several threads. The number of threads never changes a result.

// Parts of the core serve the extension module alone. The build that has it reports all dead code.
#![cfg_attr(not(feature = "python"), allow(dead_code, unused_imports))]

// The helpers in `tests/common` name the crate as its users do.
#[cfg(test)]
extern crate self as skillmodels_rs;

// From the bottom up: a module uses only those of earlier groups.
mod error;
mod slices;

mod interrupt;
mod matrix;
mod memory;
mod operands;
mod real;

mod tape;
mod threads;

mod dense;
mod transition;

mod batch;
mod kalman;
mod optim;

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod filter;
mod steps;

mod device;
mod estimate;

mod runner;

mod decoder;
#[cfg(feature = "python")]
mod simulation;

mod api;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "python")]
mod xla;

#[cfg(feature = "python")]
mod python;
#[cfg(test)]
mod tests;

pub use api::*;
pub use error::{Error, Result};
pub use estimate::{Clusters, Constraints, Method, Outcome, Standing};
pub use filter::Family;
pub use kalman::MAX_LATENT_FACTORS;
pub use real::{Real, Special};
pub use tape::{MAX_TAPE_LENGTH, Symbol};
pub use threads::n_threads;
pub use transition::Transition;

/// Where calls run: `cpu`, or the name of a GPU.
///
/// The environment variable `SKILLMODELS_RS_DEVICE` chooses `cpu`, `cuda` or `cuda:N`.
pub fn device() -> Result<&'static str> {
    Ok(device::Device::chosen()?.name())
}

/// The instruction set in use: `avx512`, `avx2`, `neon` or `scalar`.
///
/// The environment variable `SKILLMODELS_RS_SIMD` overrides the choice. It is an error if
/// it names a set that the processor lacks.
pub fn instruction_set() -> Result<&'static str> {
    Ok(cpu::InstructionSet::best()?.name())
}
