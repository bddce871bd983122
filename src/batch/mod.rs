//! What it means to compute something for each row of a batch, whatever the maths or the hardware.
//!
//! A row is an individual. An operand either has an entry for each row, or is shared by
//! all rows. A shared output is summed over the rows. A [`Kernel`] sees each kind of operand
//! as one slice, in which they follow each other in the signature's order.

mod recorded;
mod resident;
mod tangent;

use crate::error::{Result, require};
use crate::memory::zeros;
use crate::operands::Operand;
use crate::real::Real;
pub use recorded::{Program, Recorded, record};
pub use resident::{Resident, Tiles};
pub use tangent::Tangent;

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
        let cotangents = self.outputs.iter().map(Operand::cotangent);
        let inputs = self.inputs.iter().cloned().chain(cotangents).collect();
        Self { inputs, outputs: self.inputs, cost: 3 * self.cost }
    }

    /// Refuses buffers of the wrong number or length. They lack the first `n_resident` inputs.
    pub fn check(&self, n_resident: usize, buffers: &Buffers) -> Result<()> {
        let inputs: Vec<_> = buffers.inputs.iter().map(|buffer| buffer.len()).collect();
        let outputs: Vec<_> = buffers.outputs.iter().map(|buffer| buffer.len()).collect();
        for (argument, operands, lengths) in
            [("inputs", &self.inputs[n_resident..], inputs), ("outputs", &self.outputs, outputs)]
        {
            let expected = operands.iter().map(|operand| operand.len(buffers.n_rows));
            require!(
                expected.clone().eq(lengths.iter().copied()),
                argument,
                "must have the sizes {:?}, but have {lengths:?}",
                expected.collect::<Vec<_>>()
            );
        }
        Ok(())
    }

    /// The outputs that `run` gives for these inputs, in new buffers.
    pub fn outputs_of(
        &self, n_rows: usize, inputs: &[&[f64]], run: impl FnOnce(Buffers) -> Result<()>,
    ) -> Result<Vec<Vec<f64>>> {
        let mut results: Vec<_> =
            self.outputs.iter().map(|output| zeros(output.len(n_rows))).collect();
        let mut outputs: Vec<_> = results.iter_mut().map(Vec::as_mut_slice).collect();
        run(Buffers { n_rows, inputs, outputs: &mut outputs })?;
        Ok(results)
    }
}

pub type Visit<'a, T> = &'a mut dyn FnMut(&mut [T]);

pub trait Kernel: Send + Sync + 'static {
    /// Parameters in the form that rows need, scratch memory, and running sums.
    type Work<T: Real>;

    fn signature(&self) -> Signature;

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Self::Work<T>;

    /// Prepares work that has been drained for other parameters. It may keep its scratch memory.
    fn reuse<T: Real>(&self, work: &mut Self::Work<T>, zero: T, shared: &[T::Shared]) {
        *work = self.prepare(zero, shared);
    }

    /// Writes every per-row output, and adds this row to the running sums.
    fn row<T: Real>(&self, work: &mut Self::Work<T>, inputs: &[T], outputs: &mut [T]);

    /// Writes the running sums, and starts them again. Only called if there are any.
    fn drain<T: Real>(&self, _work: &mut Self::Work<T>, _sums: &mut [T]) {}

    /// Shows `visit` the numbers of which [`Kernel::drain`] is a linear function, and expects it to
    /// clear them. That is cheaper where it can wait until all rows are done. `room` is as long as
    /// the sums.
    fn collect<T: Real>(&self, work: &mut Self::Work<T>, room: &mut [T], visit: Visit<T>) {
        self.drain(work, room);
        visit(room);
    }

    /// Writes the sums, where `set` gives those numbers their values, in the same order.
    fn finish<T: Real>(&self, _work: &mut Self::Work<T>, sums: &mut [T], set: Visit<T>) {
        set(sums);
    }
}

/// The buffers of one call. Each is row-major.
pub struct Buffers<'a, 'b> {
    pub n_rows: usize,
    pub inputs: &'a [&'a [f64]],
    pub outputs: &'a mut [&'b mut [f64]],
}

/// One kernel on one kind of hardware.
pub trait Backend: Send + Sync {
    /// The first inputs come from `resident`, if there is one, and the others from `buffers`.
    /// All fit the kernel's signature.
    fn run(&self, resident: Option<Tiles>, buffers: Buffers) -> Result<()>;
}
