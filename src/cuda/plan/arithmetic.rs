//! Writes a tape's functions in the few operations that the GPU code has.

use crate::real::{Real, Special, elementary, normal, trigonometry};
use crate::tape::{Binary, Id, Op, Tape, Unary};

/// The same values from arithmetic, comparisons and selects alone.
pub fn arithmetic(tape: Tape) -> Tape {
    let tape = tape.without_proxies();
    Tape::record(tape.n_inputs, |zero, inputs| {
        let mut values = Vec::with_capacity(tape.ops.len());
        for (position, &op) in tape.ops.iter().enumerate() {
            if tape.stretches.binary_search(&position).is_ok() {
                zero.begin_stretch();
            }
            let value = |id: Id| values[id as usize];
            values.push(match op {
                Op::Unary(Unary::Exp, a) => elementary::exp(value(a)),
                Op::Unary(Unary::ExpM1, a) => elementary::exp_m1(value(a)),
                Op::Unary(Unary::Ln, a) => elementary::ln(value(a)),
                Op::Unary(Unary::Ln1p, a) => elementary::ln_1p(value(a)),
                Op::Unary(Unary::Tanh, a) => elementary::tanh(value(a)),
                Op::Unary(Unary::Special(function), a) => match function {
                    Special::Sin => trigonometry::sin(value(a)),
                    Special::Cos => trigonometry::cos(value(a)),
                    Special::Atan => trigonometry::atan(value(a)),
                    Special::Erf => normal::erf(value(a)),
                    Special::Erfc => normal::erfc(value(a)),
                },
                Op::Binary(Binary::Pow, a, b) => elementary::powf(value(a), value(b)),
                Op::Binary(Binary::Max, a, b) => elementary::max(value(a), value(b)),
                _ => op.apply(zero, inputs, &values),
            });
        }
        tape.outputs_among(&values)
    })
}
