//! A kernel as a tape: the source of forward-mode and higher derivatives, and of GPU code.

use super::{Kernel, Signature};
use crate::memory::filled;
use crate::operands::{Operand, width};
use crate::real::{Real, enter};
use crate::tape::Tape;
use crate::transition::{Plan, Registers};

/// What a kernel computes for one row. The tape's inputs and outputs are the operands'
/// entries, in the signature's order.
#[derive(Clone)]
pub struct Program {
    pub signature: Signature,
    pub tape: Tape,
}

/// For each entry of the operands, its operand's index.
fn owners(operands: &[Operand]) -> Vec<usize> {
    operands
        .iter()
        .enumerate()
        .flat_map(|(index, operand)| std::iter::repeat_n(index, operand.width))
        .collect()
}

/// Sorts entries into the per-row ones and the shared ones.
fn separate<T: Copy>(operands: &[Operand], entries: &[T]) -> [Vec<T>; 2] {
    let mut kinds = [Vec::new(), Vec::new()];
    for (&entry, owner) in entries.iter().zip(owners(operands)) {
        kinds[usize::from(!operands[owner].per_row)].push(entry);
    }
    kinds
}

/// Undoes [`separate`].
fn merge<T: Copy>(operands: &[Operand], kinds: [&[T]; 2]) -> Vec<T> {
    let mut kinds = kinds.map(|entries| entries.iter().copied());
    owners(operands)
        .into_iter()
        .filter_map(|owner| kinds[usize::from(!operands[owner].per_row)].next())
        .collect()
}

/// The entries of the operands that `mask` selects.
fn selected<T: Copy>(operands: &[Operand], mask: &[bool], entries: &[T]) -> Vec<T> {
    entries
        .iter()
        .zip(owners(operands))
        .filter(|(_, owner)| mask[*owner])
        .map(|(&entry, _)| entry)
        .collect()
}

pub fn record(kernel: &impl Kernel) -> Program {
    let signature = kernel.signature();
    let tape = Tape::record(owners(&signature.inputs).len(), |zero, inputs| {
        let [row, shared] = separate(&signature.inputs, inputs);
        let [mut outputs, mut sums] =
            [true, false].map(|per_row| filled(zero, width(&signature.outputs, per_row)));
        let mut work = kernel.prepare(zero, &shared);
        kernel.row(&mut work, &row, &mut outputs);
        if !sums.is_empty() {
            kernel.drain(&mut work, &mut sums);
        }
        merge(&signature.outputs, [&outputs, &sums])
    });
    Program { signature, tape }
}

impl Program {
    /// Takes the inputs and the cotangents of the `given` outputs, and returns the
    /// cotangents of the `wanted` inputs.
    pub fn adjoint(&self, given: &[bool], wanted: &[bool]) -> Self {
        let Signature { inputs, outputs, .. } = &self.signature;
        let pick = |operands: &[Operand], mask: &[bool]| -> Vec<Operand> {
            operands
                .iter()
                .zip(mask)
                .filter(|(_, keep)| **keep)
                .map(|(operand, _)| operand.clone())
                .collect()
        };
        let new_inputs = [inputs.clone(), pick(outputs, given)].concat();
        let tape = Tape::record(owners(&new_inputs).len(), |zero, entries| {
            let (primals, bars) = entries.split_at(self.tape.n_inputs);
            let mut bars = bars.iter().copied();
            let bars: Vec<_> = owners(outputs)
                .into_iter()
                .map(|owner| if given[owner] { bars.next() } else { None })
                .collect();
            let input_owners = owners(inputs);
            let values = self.tape.values(zero, primals);
            let input_bars =
                self.tape.pull_back(zero, &values, &bars, |input| wanted[input_owners[input]]);
            selected(inputs, wanted, &input_bars)
        });
        let signature =
            Signature { inputs: new_inputs, outputs: pick(inputs, wanted), cost: tape.ops.len() };
        Self { signature, tape }
    }

    /// From the adjoint of a kernel with `n_primals` inputs, the kernel's tangent: it takes
    /// the inputs and the tangents of the `given` ones, and returns all outputs' tangents.
    ///
    /// An adjoint is linear in its cotangents, and its transpose in them is the tangent.
    pub fn transposed(&self, n_primals: usize, given: &[bool]) -> Self {
        let is_cotangent: Vec<_> =
            (0..self.signature.inputs.len()).map(|index| index >= n_primals).collect();
        let Self { mut signature, tape } = self.adjoint(given, &is_cotangent);
        let n_kept = owners(&signature.inputs[..n_primals]).len();
        let n_dropped = self.tape.n_inputs - n_kept;
        signature.inputs.drain(n_primals..is_cotangent.len());
        let tape = Tape::record(tape.n_inputs - n_dropped, |zero, entries| {
            let entries =
                [&entries[..n_kept], &filled(zero, n_dropped), &entries[n_kept..]].concat();
            tape.outputs_among(&tape.values(zero, &entries))
        });
        Self { signature, tape }
    }
}

/// Interprets a [`Program`].
pub struct Recorded {
    signature: Signature,
    plan: Plan,
}

impl From<&Program> for Recorded {
    fn from(Program { signature, tape }: &Program) -> Self {
        let n_varying = width(&signature.inputs, true);
        let tape = Tape::record(tape.n_inputs, |zero, entries| {
            let entries = merge(&signature.inputs, entries.split_at(n_varying).into());
            separate(&signature.outputs, &tape.outputs_among(&tape.values(zero, &entries))).concat()
        });
        let plan = Plan::new(tape.without_proxies(), n_varying, width(&signature.outputs, true));
        Self { signature: signature.clone(), plan }
    }
}

pub struct Work<T: Real> {
    registers: Registers<T>,
    table: Vec<T::Shared>,
    sums: Vec<T>,
}

impl Kernel for Recorded {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        Work {
            registers: Registers::new(zero, &[&self.plan]),
            table: self.plan.table(zero.shared(0.0), shared),
            sums: filled(zero, width(&self.signature.outputs, false)),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, inputs: &[T], outputs: &mut [T]) {
        work.registers.run(
            &self.plan,
            &work.table,
            1,
            [inputs, &[]],
            [outputs, &mut []],
            &mut work.sums,
        );
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        sums.copy_from_slice(&work.sums);
        enter!(sums[0], work.sums.fill(sums[0].constant(0.0)))
    }
}
