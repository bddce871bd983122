//! What an estimator needs of a model and its data.

use std::sync::Arc;

use crate::batch::Resident;
use crate::error::Result;
use crate::filter::Family;
use crate::filter::model::Model;
use crate::optim::Objective;

/// What each parameter does.
#[derive(Clone, Copy)]
pub struct Outline<'a> {
    pub model: &'a Model,
    /// One for each measurement.
    pub families: &'a [Family],
    /// If not, the model's `dynamics` only hold the place of a transition that runs elsewhere.
    pub has_dynamics: bool,
}

pub trait Likelihood: Objective {
    fn outline(&self) -> Outline<'_>;

    /// Its rows: the measurements, the controls and the observed factors.
    fn data(&self) -> &Resident;

    /// For each of its rows, the individual.
    fn order(&self) -> &[usize];

    /// The same model on other rows, which keep their order.
    fn on(&self, data: Resident) -> Result<Arc<dyn Likelihood>>;
}
