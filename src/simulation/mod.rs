//! Draws from the model that the likelihood describes, and means over them with their derivatives.
//!
//! A [`Question`] is recorded as one program, from a row of random numbers and the parameters to its
//! answer, with the transition's own tape inside. Its adjoint gives the derivatives.

mod question;
mod walk;

use crate::batch::{Program, Recorded, Signature};
use crate::error::Result;
use crate::filter::model::Model;
use crate::operands::{Operand, width};
use crate::optim::axis;
use crate::runner::Runner;
use crate::tape::Tape;
use crate::{interrupt, threads};
use once_cell::race::OnceBox;
pub use question::Question;
use question::{Draw, Parameters, Quantity};

pub struct Simulation {
    program: Program,
    values: Runner,
    adjoint: OnceBox<Runner>,
}

impl Simulation {
    pub fn new(model: &Model, question: &Question) -> Result<Self> {
        question.check(model)?;
        let inputs = [Draw::operands(model), Parameters::operands(model)].concat();
        let tape = Tape::record(width(&inputs, true) + model.n_params, |_, mut entries| {
            question.answer(model, Draw::take(model, &mut entries), entries)
        });
        let per_row = matches!(question.quantity, Quantity::Factors);
        let outputs = vec![Operand::new(["answer"; 2], vec![tape.outputs.len()], per_row)];
        let program =
            Program { signature: Signature { inputs, outputs, cost: tape.ops.len() }, tape };
        Ok(Self {
            values: Runner::new(Recorded::from(&program))?,
            program,
            adjoint: OnceBox::new(),
        })
    }

    /// `inputs` are those of a [`Draw`] for each row, and then the parameters.
    pub fn values(&self, n_rows: usize, inputs: &[&[f64]]) -> Result<Vec<f64>> {
        Ok(self.values.outputs_on_cpu(n_rows, None, inputs)?.remove(0))
    }

    /// For each of the means, its gradient in the parameters.
    pub fn gradients(&self, n_rows: usize, inputs: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
        let Signature { inputs: operands, outputs, .. } = &self.program.signature;
        let wanted: Vec<_> = operands.iter().map(|own| !own.per_row).collect();
        let adjoint = self.adjoint.get_or_try_init(|| {
            Runner::new(Recorded::from(&self.program.adjoint(&[true], &wanted))).map(Box::new)
        })?;
        threads::each(outputs[0].width, |k| {
            let cotangent = axis(outputs[0].width, k, 1.0);
            let found = adjoint.outputs_on_cpu(n_rows, None, &[inputs, &[&cotangent]].concat());
            interrupt::advance();
            Ok(found?.remove(0))
        })
    }
}
