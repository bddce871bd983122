//! Reverse-mode differentiation of a tape, with JAX's conventions at ties.
//!
//! On symbols this records the derivative as another tape, so it nests to any order.

use std::f64::consts::FRAC_2_SQRT_PI;

use super::{Binary, Op, Tape, Unary, choose};
use crate::real::{Real, Special};

/// The cotangent of `a`, for the result `y` with cotangent `bar`.
#[inline(always)]
pub fn unary_adjoint<T: Real>(op: Unary, a: T, y: T, bar: T) -> T {
    let zero = a.constant(0.0);
    match op {
        Unary::Neg => -bar,
        Unary::Abs => T::select(zero.at_most(a), bar, -bar),
        Unary::Sqrt => bar * (a.constant(0.5) / y),
        Unary::Exp => bar * y,
        Unary::ExpM1 => bar * (y + 1.0),
        Unary::Ln => bar / a,
        Unary::Ln1p => bar / (a + 1.0),
        Unary::Tanh => bar * ((y + 1.0) * (-y + 1.0)),
        Unary::Exponent | Unary::PowerOfTwo => zero,
        Unary::Special(Special::Sin) => bar * a.special(Special::Cos),
        Unary::Special(Special::Cos) => bar * -a.special(Special::Sin),
        Unary::Special(Special::Atan) => bar / (a * a + 1.0),
        Unary::Special(Special::Erf) => bar * ((-(a * a)).exp() * FRAC_2_SQRT_PI),
        Unary::Special(Special::Erfc) => bar * ((-(a * a)).exp() * -FRAC_2_SQRT_PI),
    }
}

/// The cotangent of the first operand `a` or of the second operand `b`.
#[inline(always)]
pub fn binary_adjoint<T: Real>(op: Binary, first: bool, [a, b, y]: [T; 3], bar: T) -> T {
    let (zero, one) = (a.constant(0.0), a.constant(1.0));
    match (op, first) {
        (Binary::Add, _) | (Binary::Sub, true) | (Binary::WithDerivativeOf, false) => bar,
        (Binary::Sub, false) => -bar,
        (Binary::Mul, true) => bar * b,
        (Binary::Mul | Binary::SlopeTimes, false) => bar * a,
        (Binary::Div, true) => bar / b,
        (Binary::Div, false) => -(bar / b) * y,
        (Binary::Max, _) => {
            let own = if first { a } else { b };
            bar * T::select(a.equals(b), a.constant(0.5), one).only_if(own.equals(y))
        }
        (Binary::Pow, true) => bar * (b * a.powf(b - 1.0)),
        (Binary::Pow, false) => bar * (T::select(a.equals(zero), one, a).ln() * y),
        (Binary::Less | Binary::AtMost | Binary::Equals, _)
        | (Binary::WithDerivativeOf | Binary::SlopeTimes, true) => zero,
    }
}

/// Whether the result of `op` moves with its operand number `position`.
fn moves_with(op: Op, position: usize) -> bool {
    match op {
        Op::Unary(Unary::Exponent | Unary::PowerOfTwo, _) => false,
        Op::Binary(Binary::Less | Binary::AtMost | Binary::Equals, ..) => false,
        Op::Binary(Binary::WithDerivativeOf | Binary::SlopeTimes, ..) | Op::Select(..) => {
            position > 0
        }
        _ => true,
    }
}

impl Tape {
    /// The cotangents of the `wanted` inputs, and zero for the others.
    ///
    /// `values` comes from [`Tape::values`]. An output without a cotangent, like an input
    /// that is not wanted, takes no part, so its infinite derivatives cause no NaN.
    pub fn pull_back<T: Real>(
        &self, zero: T, values: &[T], output_bars: &[Option<T>], wanted: impl Fn(usize) -> bool,
    ) -> Vec<T> {
        let mut active: Vec<bool> = Vec::with_capacity(self.ops.len());
        for &op in &self.ops {
            active.push(match op {
                Op::Input(index) => wanted(index as usize),
                _ => op.operands().enumerate().any(|(k, id)| active[id] && moves_with(op, k)),
            });
        }

        let add =
            |total: &mut Option<T>, term: T| *total = Some(total.map_or(term, |sum| sum + term));
        let mut bars = vec![None; self.ops.len()];
        for (&id, &bar) in self.outputs.iter().zip(output_bars) {
            if let (Some(bar), true) = (bar, active[id as usize]) {
                add(&mut bars[id as usize], bar);
            }
        }

        let mut input_bars = vec![zero; self.n_inputs];
        for (id, &op) in self.ops.iter().enumerate().rev() {
            let Some(bar) = bars[id] else { continue };
            if let Op::Input(index) = op {
                input_bars[index as usize] += bar;
            }
            let value = |id: u32| values[id as usize];
            for (k, operand) in op.operands().enumerate() {
                if !(active[operand] && moves_with(op, k)) {
                    continue;
                }
                let term = match op {
                    Op::Input(_) | Op::Constant(_) => continue,
                    Op::Unary(op, a) => unary_adjoint(op, value(a), values[id], bar),
                    Op::Binary(op, a, b) => {
                        binary_adjoint(op, k == 0, [value(a), value(b), values[id]], bar)
                    }
                    Op::MulAdd(a, b, _) if k < 2 => bar * value([b, a][k]),
                    Op::MulAdd(..) => bar,
                    Op::Select(condition, ..) if k == 1 => choose(value(condition), bar, zero),
                    Op::Select(condition, ..) => choose(value(condition), zero, bar),
                };
                add(&mut bars[operand], term);
            }
        }
        input_bars
    }
}
