//! Maximum likelihood for a skill-formation model: from starts to a verdict, errors and draws.
//!
//! An [`Estimator`] gives the search of [`crate::optim`] a likelihood, constraints and coordinates.
//! [`race`] runs it from several starts. Wherever a search pauses, [`verdict`] says what the point
//! is, and that alone decides whether it goes on.

mod ces;
mod clusters;
mod components;
mod constraints;
mod coordinates;
mod covariance;
mod delta;
mod draws;
mod estimator;
mod fit;
mod identification;
mod likelihood;
mod origins;
pub mod race;
mod ridge;
mod screening;
mod settings;
mod standing;
mod starts;
mod structure;
mod summary;
mod terms;
mod verdict;

pub use clusters::Clusters;
pub use components::Collapse;
pub use constraints::Constraints;
pub use covariance::{Covariance, Gap, Method};
pub use estimator::Estimator;
pub use fit::Estimate;
pub use likelihood::{Likelihood, Outline};
pub use standing::Standing;
pub use starts::Starts;
pub use verdict::Outcome;
