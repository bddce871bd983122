//! Runs a kernel on ndarray views, which it checks against the kernel's own operands.

use std::borrow::Cow;

use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, Dimension};

use crate::error::{Result, check_shape, guarded};
use crate::memory::collected;
use crate::operands::Operand;
use crate::runner::Runner;

/// The entries in row-major order, without a copy if they are stored that way.
pub fn flat<D: Dimension>(view: ArrayView<'_, f64, D>) -> Cow<'_, [f64]> {
    view.to_slice().map_or_else(|| collected(view.iter().copied()).into(), Cow::Borrowed)
}

pub fn check(operands: &[Operand], n_rows: usize, views: &[ArrayViewD<f64>]) -> Result<()> {
    let mut pairs = operands.iter().zip(views);
    pairs.try_for_each(|(operand, view)| {
        check_shape(operand.name, view.shape(), &operand.full_shape(n_rows))
    })
}

/// The first input has the rows.
pub fn run(runner: &Runner, inputs: &[ArrayViewD<f64>]) -> Result<Outputs> {
    let (signature, n_rows) = (runner.signature(), inputs[0].shape()[0]);
    check(&signature.inputs, n_rows, inputs)?;
    guarded(|| {
        let inputs: Vec<_> = inputs.iter().map(|view| flat(view.view())).collect();
        let inputs: Vec<&[f64]> = inputs.iter().map(AsRef::as_ref).collect();
        Ok(Outputs::new(&signature.outputs, n_rows, runner.outputs(n_rows, None, &inputs)?))
    })
}

/// A kernel's outputs, to be taken in order.
pub struct Outputs(std::vec::IntoIter<ArrayD<f64>>);

const AS_DECLARED: &str = "the signature has such an output";

impl Outputs {
    pub fn new(operands: &[Operand], n_rows: usize, buffers: Vec<Vec<f64>>) -> Self {
        let array = |(operand, entries): (&Operand, _)| {
            ArrayD::from_shape_vec(operand.full_shape(n_rows), entries).expect(AS_DECLARED)
        };
        Self(operands.iter().zip(buffers).map(array).collect::<Vec<_>>().into_iter())
    }

    /// An output, with its number of axes in its type.
    pub fn fixed<D: Dimension>(array: ArrayD<f64>) -> Array<f64, D> {
        array.into_dimensionality().expect(AS_DECLARED)
    }

    pub fn array<D: Dimension>(&mut self) -> Array<f64, D> {
        Self::fixed(self.next().expect(AS_DECLARED))
    }
}

impl Iterator for Outputs {
    type Item = ArrayD<f64>;

    fn next(&mut self) -> Option<ArrayD<f64>> {
        self.0.next()
    }
}
