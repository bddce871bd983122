//! Kernels: what is computed for each row of a batch, whatever the hardware.
//!
//! A row is an individual. An operand either has an entry for each row, or is shared by
//! all rows. A shared output is summed over the rows. A kernel sees each kind of operand
//! as one slice, in which they follow each other in the signature's order.

mod likelihood;
mod linear;
mod recorded;
mod spec;
mod unscented;
mod unscented_parts;
mod update;

use serde::Deserialize;

use crate::error::{Result, require};
use crate::kalman::Mixture;
use crate::real::Real;

pub use likelihood::Contributions;
pub use linear::LinearPredict;
pub use recorded::{Program, Recorded, record};
pub use spec::Spec;
pub use unscented::UnscentedPredict;
pub use unscented_parts::{Part, UnscentedPart};
pub use update::Update;

/// The most latent factors that a model may have.
pub const MAX_LATENT_FACTORS: usize = 64;

/// The most entries that one row or one shared operand may have. Scratch memory is a
/// multiple of this, so it keeps a bad size from exhausting the machine.
pub const MAX_WIDTH: usize = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    /// The number of entries, or of entries in each row.
    pub width: usize,
    pub per_row: bool,
}

impl Operand {
    pub fn row(width: usize) -> Self {
        Self { width, per_row: true }
    }

    pub fn shared(width: usize) -> Self {
        Self { width, per_row: false }
    }

    pub fn len(self, n_rows: usize) -> usize {
        if self.per_row { self.width.saturating_mul(n_rows) } else { self.width }
    }
}

/// The total width of the operands of one kind.
pub fn width(operands: &[Operand], per_row: bool) -> usize {
    operands.iter().filter(|operand| operand.per_row == per_row).map(|operand| operand.width).sum()
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// Roughly the number of arithmetic operations in a row.
    pub cost: usize,
}

impl Signature {
    /// With `adjoint`, the map from the inputs and the outputs' cotangents to the inputs'
    /// cotangents.
    pub fn adjoint_if(self, adjoint: bool) -> Self {
        if !adjoint {
            return self;
        }
        let inputs = [&self.inputs[..], &self.outputs].concat();
        Self { inputs, outputs: self.inputs, cost: 3 * self.cost }
    }

    /// Refuses buffers of the wrong number or length.
    pub fn check(&self, n_rows: usize, inputs: &[usize], outputs: &[usize]) -> Result<()> {
        for (argument, operands, lengths) in
            [("inputs", &self.inputs, inputs), ("outputs", &self.outputs, outputs)]
        {
            let expected = operands.iter().map(|operand| operand.len(n_rows));
            require!(
                expected.clone().eq(lengths.iter().copied()),
                argument,
                "must have the sizes {:?}, but have {lengths:?}",
                expected.collect::<Vec<_>>()
            );
        }
        Ok(())
    }
}

pub trait Kernel: Send + Sync {
    /// Parameters in the form that rows need, scratch memory, and running sums.
    type Work<T: Real>;

    fn signature(&self) -> Signature;

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Self::Work<T>;

    /// Writes every per-row output, and adds this row to the running sums.
    fn row<T: Real>(&self, work: &mut Self::Work<T>, inputs: &[T], outputs: &mut [T]);

    /// Writes the running sums, and starts them again.
    fn drain<T: Real>(&self, work: &mut Self::Work<T>, sums: &mut [T]);
}

/// The sizes of a batch of beliefs.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizes {
    pub n_mixtures: usize,
    pub n_latent: usize,
    /// The number of observed factors in a predict, and of controls in an update.
    pub n_observed: usize,
}

impl Sizes {
    pub fn check(self) -> Result<()> {
        let Self { n_mixtures, n_latent: n, n_observed } = self;
        require!(
            (1..=MAX_LATENT_FACTORS).contains(&n),
            "states",
            "has {n} latent factors, but must have from 1 to {MAX_LATENT_FACTORS}"
        );
        let points = n_observed.saturating_add(n).saturating_mul(2 * n + 1);
        require!(
            n_mixtures > 0 && n_mixtures.saturating_mul(points) <= MAX_WIDTH,
            "states",
            "has {n_mixtures} mixture components, but must have from 1 to {} at this size",
            MAX_WIDTH / points
        );
        Ok(())
    }

    /// Roughly the number of arithmetic operations in a linear predict.
    pub fn linear_cost(self) -> usize {
        let n = self.n_latent;
        self.n_mixtures * n * (2 * n * n + 8 * n + 30)
    }

    /// The same for an unscented predict, given the transition's cost at one point.
    pub fn unscented_cost(self, transition_cost: usize) -> usize {
        let n = self.n_latent;
        self.n_mixtures * (2 * n + 1) * (transition_cost + n * (n + 12))
    }

    /// The layout of one row's beliefs, with `n` passed in so that it can be a constant.
    #[inline(always)]
    fn mixture(self, n: usize) -> Mixture {
        Mixture { n_mixtures: self.n_mixtures, n }
    }

    /// `states` and `upper_chols`.
    fn beliefs(self) -> Vec<Operand> {
        let states = self.n_mixtures * self.n_latent;
        vec![Operand::row(states), Operand::row(states * self.n_latent)]
    }

    /// The beliefs and the observed factors, then shared operands of the given widths.
    fn predict_inputs(self, shared: impl IntoIterator<Item = usize>) -> Vec<Operand> {
        let mut inputs = self.beliefs();
        inputs.push(Operand::row(self.n_observed));
        inputs.extend(shared.into_iter().map(Operand::shared));
        inputs
    }
}
