//! Compares a kernel's first results on a GPU with the CPU's.

use crate::batch::{Backend, Buffers, Signature};
use crate::error::{Error, Result};

/// More than a warp, so that the sums over warps are checked too.
pub const ROWS: usize = 37;
const TOLERANCE: f64 = 1e-9;
/// The inputs are also moved by this share, to see how much rounding may change a result.
const NUDGE: f64 = 1e-13;
const SLACK: f64 = 1e3;

/// Whether a kernel may be used, and if not, why.
pub type Verdict = Result<()>;

/// None unless each output had finite results to compare, and some result was not zero.
/// Zero cotangents, for one, give zeros whatever the code.
pub fn against_cpu(
    signature: &Signature, cpu: &dyn Backend, n_rows: usize, inputs: &[Vec<f64>],
    on_gpu: impl FnOnce(Buffers) -> Result<()>,
) -> Result<Option<Verdict>> {
    let nudge = |(at, value): (usize, &f64)| value * (1.0 + NUDGE * (at as f64 + 1.0).sin());
    let nudged: Vec<Vec<f64>> =
        inputs.iter().map(|input| input.iter().enumerate().map(nudge).collect()).collect();
    let [inputs, nudged] =
        [inputs, &nudged].map(|all| all.iter().map(Vec::as_slice).collect::<Vec<_>>());
    let on_cpu = |buffers: Buffers| cpu.run(None, buffers);
    let (expected, nearby) = (
        signature.outputs_of(n_rows, &inputs, on_cpu)?,
        signature.outputs_of(n_rows, &nudged, on_cpu)?,
    );
    let actual = signature.outputs_of(n_rows, &inputs, on_gpu)?;

    let largest =
        expected.iter().flatten().filter(|x| x.is_finite()).fold(0.0, |max, x| x.abs().max(max));
    let mut is_conclusive = n_rows > 0 && largest > 0.0;
    for ((actual, expected), nearby) in actual.iter().zip(&expected).zip(&nearby) {
        let entries = actual.iter().zip(expected).zip(nearby);
        let finite =
            entries.filter(|((_, expected), nearby)| expected.is_finite() && nearby.is_finite());
        let allowed = |((_, expected), nearby): ((&f64, &f64), &f64)| {
            TOLERANCE * expected.abs() + SLACK * (nearby - expected).abs()
        };
        let bound = finite.clone().map(allowed).fold(NUDGE * largest, f64::max);
        is_conclusive &= expected.is_empty() || finite.clone().next().is_some();
        for ((actual, expected), _) in finite {
            if actual.is_nan() || (actual - expected).abs() > bound {
                return Ok(Some(Err(Error::Device(format!(
                    "a kernel gave {actual:e} on the GPU but {expected:e} on the CPU, so it is not used. \
                     Please report this, and run on the CPU meanwhile: set SKILLMODELS_RS_DEVICE=cpu, \
                     and for JAX arrays JAX_PLATFORMS=cpu"
                )))));
            }
        }
    }
    Ok(is_conclusive.then_some(Ok(())))
}
