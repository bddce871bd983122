//! A kernel described as data, which is how Python and XLA name it.
//!
//! The description is JSON and holds the transition's whole tape, so it means the same in
//! every process.

use std::sync::Arc;

use serde::Deserialize;

use crate::batch::{Kernel, Program, Recorded, Signature, Tangent};
use crate::error::{Error, Result, require};
use crate::filter::history::{History, Report};
use crate::filter::model::Model;
use crate::filter::{Family, FilterPass, N_DATA, Pass, Prepared};
use crate::kalman::predict::Form;
use crate::kalman::{MAX_WIDTH, Sizes, linear};
use crate::memory;
use crate::runner::Runner;
use crate::steps::contributions::Contributions;
use crate::steps::limited::LimitedUpdate;
use crate::steps::predict::{Predict, Uncertain};
use crate::steps::unscented_parts::{Part, Summarise, UnscentedPart};
use crate::steps::update::Update;
use crate::transition::Transition;

/// The most operations that a recorded derivative may have, which is a few GB to build.
/// The fuzzer has a lower limit, so that it can take any large allocation for a fault.
const MAX_RECORDED: usize = if cfg!(fuzzing) { 60_000 } else { 30_000_000 };

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Base {
    Linear {
        sizes: Sizes,
        is_constant: Vec<bool>,
        #[serde(default)]
        uncertain: Uncertain,
    },
    Unscented {
        sizes: Sizes,
        transition: Transition,
        param_shapes: Vec<Vec<usize>>,
        #[serde(default)]
        uncertain: Uncertain,
    },
    UnscentedPart {
        sizes: Sizes,
        part: Part,
        #[serde(default)]
        uncertain: Uncertain,
    },
    Summary {
        sizes: Sizes,
    },
    Update {
        sizes: Sizes,
    },
    LimitedUpdate {
        sizes: Sizes,
    },
    Contributions(Contributions),
    Filter {
        model: Box<Model>,
        #[serde(default)]
        families: Option<Vec<Family>>,
        pass: Pass,
    },
    History {
        model: Box<Model>,
        #[serde(default)]
        families: Option<Vec<Family>>,
        report: Report,
    },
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
        let check_forward = |is_forward: bool| {
            require!(!(adjoint && is_forward), "kernel", "has no adjoint");
            Ok(())
        };
        match self {
            Self::Linear { sizes, is_constant, uncertain } => {
                let sizes = uncertain.sizes(sizes)?;
                require!(
                    is_constant.len() == sizes.n_latent,
                    "kernel",
                    "needs one flag for each factor"
                );
                let form = linear::Form::new(sizes, is_constant);
                let pieces = Some(vec![vec![sizes.n_all() + 1]; form.n_moving()]);
                Runner::new(Predict { form: Form::Linear(form), uncertain, pieces, adjoint })
            }
            Self::Unscented { sizes, transition, param_shapes, uncertain } => {
                let sizes = uncertain.sizes(sizes)?;
                let width = |shape: &Vec<usize>| {
                    shape
                        .iter()
                        .fold(1, |width: usize, &size| width.saturating_mul(size))
                        .min(MAX_WIDTH)
                };
                let expected =
                    (sizes.n_all(), sizes.n_latent, param_shapes.iter().map(width).sum());
                let actual = (transition.n_factors(), transition.n_latent(), transition.n_params());
                require!(
                    actual == expected,
                    "transition",
                    "has the sizes {actual:?}, but the call has {expected:?}"
                );
                let (form, pieces) = (Form::Unscented(sizes, transition), Some(param_shapes));
                Runner::new(Predict { form, uncertain, pieces, adjoint })
            }
            Self::UnscentedPart { sizes, part, uncertain } => {
                check_forward(part == Part::Smoother)?;
                let is_certain = uncertain.0.is_empty();
                require!(
                    is_certain || part != Part::Smoother,
                    "kernel",
                    "smooths no uncertain factors"
                );
                Runner::new(UnscentedPart {
                    sizes: uncertain.sizes(sizes)?,
                    uncertain,
                    part,
                    adjoint,
                })
            }
            Self::Summary { sizes } => {
                check_forward(true)?;
                sizes.check()?;
                Runner::new(Summarise(sizes))
            }
            Self::Update { sizes } => {
                sizes.check()?;
                Runner::new(Update { sizes, adjoint })
            }
            Self::LimitedUpdate { sizes } => {
                sizes.check()?;
                Runner::new(LimitedUpdate { sizes, adjoint })
            }
            Self::Contributions(kernel) => Runner::new(contributions(&kernel, adjoint)?),
            Self::Filter { model, families, pass } => {
                Runner::new(filter(Prepared::new(*model, families)?, pass, adjoint)?)
            }
            Self::History { model, families, report } => {
                check_forward(true)?;
                Runner::new(History::new(Prepared::new(*model, families)?, report))
            }
        }
    }
}

fn contributions(kernel: &Contributions, adjoint: bool) -> Result<Contributions> {
    kernel.clipping.check()?;
    let width = kernel.n_updates.saturating_mul(kernel.n_mixtures);
    require!((1..=MAX_WIDTH).contains(&width), "kernel", "needs from 1 to {MAX_WIDTH} residuals");
    Ok(Contributions { adjoint, ..*kernel })
}

fn on_dual_numbers(kernel: impl Kernel, given: &[bool]) -> Result<Runner> {
    check_mask(given, kernel.signature().inputs.len())?;
    Runner::new(Tangent::new(kernel, given))
}

fn filter(prepared: Arc<Prepared>, pass: Pass, adjoint: bool) -> Result<FilterPass> {
    require!(!adjoint || pass == Pass::Values, "kernel", "has no adjoint of this pass");
    Ok(FilterPass { prepared, pass: if adjoint { Pass::Adjoint } else { pass } })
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

pub fn decode<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
    memory::expect(8 * json.len());
    serde_json::from_slice(json).map_err(|error| Error::invalid("kernel", error))
}

impl Spec {
    /// Decodes and checks a description.
    pub fn build(json: &[u8]) -> Result<Runner> {
        let spec: Self = decode(json)?;
        let Some(first) = spec.derivatives.first() else {
            return spec.base.build(spec.adjoint);
        };
        // Dual numbers need no recording, so the model's size does not matter to them.
        if let [Derivative::Tangent { given }] = &spec.derivatives[..] {
            match &spec.base {
                Base::Filter { model, families, pass } if spec.adjoint || *pass != Pass::Values => {
                    let prepared = Prepared::new(*model.clone(), families.clone())?;
                    return on_dual_numbers(filter(prepared, *pass, spec.adjoint)?, given);
                }
                Base::Contributions(kernel) if spec.adjoint => {
                    return on_dual_numbers(contributions(kernel, true)?, given);
                }
                &Base::LimitedUpdate { sizes } => {
                    sizes.check()?;
                    return on_dual_numbers(LimitedUpdate { sizes, adjoint: spec.adjoint }, given);
                }
                _ => {}
            }
        }
        // A first derivative comes from the base's own adjoint, which is right even where
        // the covariance is singular and the chain rule is not.
        let (n_data, is_scores) = match spec.base {
            Base::Filter { pass, .. } => (N_DATA, pass == Pass::Scores),
            _ => (0, false),
        };
        let mut is_own_adjoint = !spec.adjoint && !is_scores;
        require!(
            !is_own_adjoint || matches!(first, Derivative::Tangent { .. }),
            "kernel",
            "must use its own adjoint"
        );
        let runner = spec.base.build(spec.adjoint || is_own_adjoint)?;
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
                    // The filter's data have no derivative.
                    check_mask(given, n_data + n_outputs)?;
                    require!(
                        !given[..n_data].contains(&true),
                        "kernel",
                        "has no derivative in the data"
                    );
                    program.transposed(given.len(), &given[n_data..])
                }
                Derivative::Tangent { given } => {
                    check_mask(given, n_inputs)?;
                    tangent(&program, given)
                }
            };
        }
        Runner::new(Recorded::from(&program))
    }
}

fn tangent(program: &Program, given: &[bool]) -> Program {
    let all_outputs = vec![true; program.signature.outputs.len()];
    let all_given = vec![true; given.iter().filter(|given| **given).count()];
    program.adjoint(&all_outputs, given).transposed(given.len(), &all_given)
}
