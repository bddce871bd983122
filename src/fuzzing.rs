//! What the fuzzer in `fuzz/` does with each input.

use crate::cpu::InstructionSet;
use crate::decoder::Spec;
use crate::error::Result;

/// Larger kernels are built but not run, which keeps each input quick.
const MAX_RUN: usize = 20_000;
/// A full tile of the widest instruction set, and part of another.
const N_ROWS: usize = 19;
const ENTRIES: [f64; 11] =
    [0.5, 1.25, -0.75, 2.0, 0.0, 0.1, 1e200, 1.0, f64::NAN, -1e-200, f64::INFINITY];

/// Builds a description's kernel, and runs it on ordinary and on extreme numbers.
///
/// A bad description gives an error. No description may cause a panic.
pub fn build_and_run(description: &[u8]) -> Result<()> {
    let runner = Spec::build(description)?;
    let signature = runner.signature();
    let width: usize = signature.inputs.iter().chain(&signature.outputs).map(|o| o.width).sum();
    if width.max(signature.cost) > MAX_RUN {
        return Ok(());
    }
    for set in InstructionSet::available() {
        let full = if matches!(set, InstructionSet::Scalar) { 2 } else { N_ROWS };
        for (n_rows, entries) in [(0, &ENTRIES[..]), (full, &ENTRIES[..4]), (1, &ENTRIES[..])] {
            let mut entries = entries.iter().copied().cycle();
            let inputs: Vec<Vec<f64>> = (signature.inputs.iter())
                .map(|operand| entries.by_ref().take(operand.len(n_rows)).collect())
                .collect();
            let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
            runner.outputs_with(set, n_rows, &inputs);
        }
    }
    Ok(())
}
