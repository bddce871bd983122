//! The derivative of a tape that reads parameters alone.
//!
//! Its slopes are the same for all individuals, and are computed once. What is left is linear in
//! the cotangents, and runs on lanes, as each individual has a score of its own.

use std::sync::Arc;

use super::body::adjoint_tape;
use super::{Plan, Registers, simplify};
use crate::real::Real;
use crate::tape::Tape;

#[derive(Debug)]
pub struct Reversal {
    slopes: Tape,
    plan: Arc<Plan>,
}

/// A [`Reversal`] at given parameters.
pub struct Reverser<T: Real> {
    zero: T,
    plan: Arc<Plan>,
    table: Vec<T::Shared>,
    registers: Registers<T>,
}

impl Reversal {
    pub fn new(tape: &Tape) -> Self {
        let n_bars = tape.outputs.len();
        let (slopes, linear) = simplify::split(&adjoint_tape(tape, 0, &[]), n_bars, tape.n_inputs);
        Self { slopes, plan: Arc::new(Plan::new(linear, n_bars, tape.n_inputs)) }
    }

    pub fn at<T: Real>(&self, zero: T, params: &[T::Shared]) -> Reverser<T> {
        let shared_zero = zero.shared(0.0);
        let slopes = self.slopes.outputs_among(&self.slopes.values(shared_zero, params));
        Reverser {
            zero,
            plan: self.plan.clone(),
            table: self.plan.table(shared_zero, &slopes),
            registers: Registers::new(zero, &[&self.plan]),
        }
    }
}

impl<T: Real> Reverser<T> {
    /// Turns the running sums of the outputs' cotangents into the parameters', and starts them
    /// again.
    #[inline(always)]
    pub fn drain(&mut self, outputs_bar: &mut [T], params_bar: &mut [T]) {
        self.registers.run(
            &self.plan,
            &self.table,
            1,
            [outputs_bar, &[]],
            [params_bar, &mut []],
            &mut [],
        );
        outputs_bar.fill(self.zero);
    }
}
