//! A kernel described as data, which is how Python and XLA name it.
//!
//! The description is JSON and holds the transition's whole tape, so it means the same in
//! every process.

use serde::Deserialize;

use super::{
    Contributions, LinearPredict, MAX_WIDTH, Part, Program, Recorded, Signature, Sizes,
    UnscentedPart, UnscentedPredict, Update,
};
use crate::error::{Error, Result, require};
use crate::filter::model::Model;
use crate::filter::{FilterPass, Pass, Prepared};
use crate::memory;
use crate::runner::Runner;
use crate::transition::Transition;

/// The most operations that a recorded derivative may have, which is a few GB to build.
/// The fuzzer has a lower limit, so that it can take any large allocation for a fault.
const MAX_RECORDED: usize = if cfg!(fuzzing) { 60_000 } else { 30_000_000 };

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Base {
    Linear { sizes: Sizes, is_constant: Vec<bool> },
    Unscented { sizes: Sizes, transition: Transition, param_widths: Vec<usize> },
    UnscentedPart { sizes: Sizes, part: Part },
    Update { sizes: Sizes },
    Contributions(Contributions),
    Filter { model: Box<Model>, pass: Pass },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Derivative {
    /// See [`Program::adjoint`].
    Adjoint { given: Vec<bool>, wanted: Vec<bool> },
    /// See [`Program::transposed`].
    Tangent { given: Vec<bool> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    base: Base,
    /// Whether to start from the base's own adjoint.
    adjoint: bool,
    /// Further derivatives, each of the one before.
    derivatives: Vec<Derivative>,
}

impl Base {
    fn build(self, adjoint: bool) -> Result<Runner> {
        Ok(match self {
            Self::Linear { sizes, is_constant } => {
                sizes.check()?;
                require!(
                    is_constant.len() == sizes.n_latent,
                    "kernel",
                    "needs one flag for each factor"
                );
                Runner::new(LinearPredict { sizes, is_constant, adjoint })
            }
            Self::Unscented { sizes, transition, param_widths } => {
                sizes.check()?;
                let n_params = param_widths.iter().map(|&width| width.min(MAX_WIDTH)).sum();
                let expected = (sizes.n_latent + sizes.n_observed, sizes.n_latent, n_params);
                let actual = (transition.n_factors(), transition.n_latent(), transition.n_params());
                require!(
                    actual == expected,
                    "transition",
                    "has the sizes {actual:?}, but the call has {expected:?}"
                );
                Runner::new(UnscentedPredict { sizes, transition, param_widths, adjoint })
            }
            Self::UnscentedPart { sizes, part } => {
                sizes.check()?;
                Runner::new(UnscentedPart { sizes, part, adjoint })
            }
            Self::Update { sizes } => {
                sizes.check()?;
                Runner::new(Update { sizes, adjoint })
            }
            Self::Contributions(kernel) => {
                kernel.clipping.check()?;
                let width = kernel.n_updates.saturating_mul(kernel.n_mixtures);
                require!(
                    (1..=MAX_WIDTH).contains(&width),
                    "kernel",
                    "needs from 1 to {MAX_WIDTH} residuals"
                );
                Runner::new(Contributions { adjoint, ..kernel })
            }
            Self::Filter { model, pass } => {
                require!(!adjoint || pass == Pass::Values, "kernel", "has no adjoint of this pass");
                let pass = if adjoint { Pass::Adjoint } else { pass };
                Runner::new(FilterPass { prepared: Prepared::new(*model)?, pass })
            }
        })
    }
}

/// Recording takes memory for each entry of an operand too, even if nothing reads it.
fn check_size(cost: usize, Signature { inputs, outputs, .. }: &Signature) -> Result<()> {
    let size = cost.max(inputs.iter().chain(outputs).map(|operand| operand.width).sum());
    require!(size <= MAX_RECORDED / 3, "kernel", "is too large for a derivative of this order");
    Ok(())
}

fn check_mask(mask: &[bool], length: usize) -> Result<()> {
    require!(mask.len() == length, "kernel", "needs one flag for each of its {length} operands");
    Ok(())
}

impl Spec {
    /// Decodes and checks a description.
    pub fn build(json: &[u8]) -> Result<Runner> {
        memory::expect(8 * json.len());
        let spec: Self =
            serde_json::from_slice(json).map_err(|error| Error::invalid("kernel", error))?;
        let Some(first) = spec.derivatives.first() else {
            return spec.base.build(spec.adjoint);
        };
        require!(
            !matches!(spec.base, Base::Filter { .. }),
            "kernel",
            "runs further derivatives step by step"
        );
        // A first derivative comes from the base's own adjoint, which is right even where
        // the covariance is singular and the chain rule is not.
        let mut is_own_adjoint = !spec.adjoint;
        require!(
            spec.adjoint || matches!(first, Derivative::Tangent { .. }),
            "kernel",
            "must use its own adjoint"
        );
        let runner = spec.base.build(true)?;
        check_size(runner.signature().cost, runner.signature())?;
        let mut program = runner.record();
        for derivative in &spec.derivatives {
            check_size(program.tape.ops.len(), &program.signature)?;
            let (n_inputs, n_outputs) =
                (program.signature.inputs.len(), program.signature.outputs.len());
            program = match derivative {
                Derivative::Adjoint { given, wanted } => {
                    check_mask(given, n_outputs)?;
                    check_mask(wanted, n_inputs)?;
                    program.adjoint(given, wanted)
                }
                Derivative::Tangent { given } if std::mem::take(&mut is_own_adjoint) => {
                    check_mask(given, n_outputs)?;
                    program.transposed(n_outputs, given)
                }
                Derivative::Tangent { given } => {
                    check_mask(given, n_inputs)?;
                    tangent(&program, given)
                }
            };
        }
        Ok(Runner::new(Recorded::from(&program)))
    }
}

fn tangent(program: &Program, given: &[bool]) -> Program {
    let all_outputs = vec![true; program.signature.outputs.len()];
    let all_given = vec![true; given.iter().filter(|given| **given).count()];
    program.adjoint(&all_outputs, given).transposed(given.len(), &all_given)
}
