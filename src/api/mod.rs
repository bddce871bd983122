//! The crate's functions on ndarray views.

mod call;
mod chain;
mod condensed;
mod filter;
mod fit;
mod predict;
mod sample;
mod update;

use ndarray::{Array3, Array4, ArrayView3, ArrayView4, ArrayViewD};

use crate::kalman::Sizes;
use crate::kalman::mixture::Mixture;
use call::Outputs;
pub use filter::{Filter, Panel};
pub use fit::Fit;
pub use predict::*;
pub use sample::{Sample, States, Tables};
pub(crate) use sample::{hessian, square};
pub use update::*;

/// The description of a model, from which a [`Filter`] is built.
pub mod model {
    pub use crate::filter::model::{Component, Dynamics, Measurement, Model, Period, Step, Value};
    pub use crate::kalman::clipping::{Bound, Clipping};
}

/// Each individual's belief about the latent factors, for each mixture component.
#[derive(Clone, Debug, PartialEq)]
pub struct Beliefs {
    /// The means, (n_obs, n_mixtures, n).
    pub states: Array3<f64>,
    /// The factors R of the covariances RᵀR, (n_obs, n_mixtures, n, n).
    pub upper_chols: Array4<f64>,
}

/// Borrowed [`Beliefs`], in any memory layout. The factors need not be triangular.
#[derive(Clone, Copy, Debug)]
pub struct BeliefsView<'a> {
    /// The means, (n_obs, n_mixtures, n).
    pub states: ArrayView3<'a, f64>,
    /// The factors R of the covariances RᵀR, (n_obs, n_mixtures, n, n).
    pub upper_chols: ArrayView4<'a, f64>,
}

impl Beliefs {
    /// Borrows both arrays.
    pub fn view(&self) -> BeliefsView<'_> {
        BeliefsView { states: self.states.view(), upper_chols: self.upper_chols.view() }
    }
}

impl<'a> BeliefsView<'a> {
    fn sizes(self, n_observed: usize) -> Sizes {
        let (_, n_mixtures, n_latent) = self.states.dim();
        Sizes::new(n_mixtures, n_latent, n_observed)
    }

    fn views(self) -> Vec<ArrayViewD<'a, f64>> {
        Mixture { states: self.states.into_dyn(), upper_chols: self.upper_chols.into_dyn() }.list()
    }
}

impl Outputs {
    fn beliefs(&mut self) -> Beliefs {
        let Mixture { states, upper_chols } = Mixture::next(self);
        Beliefs { states: Self::fixed(states), upper_chols: Self::fixed(upper_chols) }
    }
}
