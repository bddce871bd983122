//! The crate's functions on ndarray views.

mod filter;
mod predict;
mod update;

use std::borrow::Cow;

use ndarray::{Array, Array3, Array4, ArrayView, ArrayView3, ArrayView4, Dimension};

use crate::error::{Result, check_shape, guarded};
use crate::kernel::Sizes;
use crate::runner::Runner;
pub use filter::*;
pub use predict::*;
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
    fn sizes(self, n_observed: usize) -> Result<Sizes> {
        let (n_obs, n_mixtures, n_latent) = self.states.dim();
        let sizes = Sizes { n_mixtures, n_latent, n_observed };
        sizes.check()?;
        check_shape(
            "upper_chols",
            self.upper_chols.shape(),
            &[n_obs, n_mixtures, n_latent, n_latent],
        )?;
        Ok(sizes)
    }

    fn flat(self) -> [Cow<'a, [f64]>; 2] {
        [flat(self.states), flat(self.upper_chols)]
    }

    /// These cotangents, once they are known to have the shapes of `primal`.
    fn flat_like(self, primal: BeliefsView) -> Result<[Cow<'a, [f64]>; 2]> {
        check_shape("cotangents.states", self.states.shape(), primal.states.shape())?;
        check_shape(
            "cotangents.upper_chols",
            self.upper_chols.shape(),
            primal.upper_chols.shape(),
        )?;
        Ok(self.flat())
    }
}

/// The entries in row-major order, without a copy if they are stored that way.
fn flat<D: Dimension>(view: ArrayView<'_, f64, D>) -> Cow<'_, [f64]> {
    view.to_slice().map_or_else(|| view.iter().copied().collect(), Cow::Borrowed)
}

/// A kernel's outputs, to be taken in order.
struct Outputs(std::vec::IntoIter<Vec<f64>>);

impl Outputs {
    fn of(runner: &Runner, n_rows: usize, inputs: &[Cow<[f64]>]) -> Result<Self> {
        let inputs: Vec<&[f64]> = inputs.iter().map(AsRef::as_ref).collect();
        let outputs = guarded(|| runner.outputs(n_rows, &inputs, |buffers| runner.run(buffers)))?;
        Ok(Self(outputs.into_iter()))
    }

    fn array<D: Dimension>(&mut self, shape: D) -> Array<f64, D> {
        let entries = self.0.next().expect("the signature has this output");
        Array::from_shape_vec(shape, entries).expect("the signature has this shape")
    }

    fn beliefs(&mut self, like: BeliefsView) -> Beliefs {
        Beliefs {
            states: self.array(like.states.raw_dim()),
            upper_chols: self.array(like.upper_chols.raw_dim()),
        }
    }
}
