//! All first derivatives of a tape, and whether they exist everywhere.

use super::derivative::{binary_adjoint, unary_adjoint};
use super::{Binary, Op, Tape, Unary};

/// What is left of two terms is rounding below this share of them.
const CANCELLED: f64 = 1e-14;

/// Pairs of an input and the derivative in it.
type Row = Vec<(usize, f64)>;

fn merge(row: &mut Row) {
    row.sort_by_key(|entry| entry.0);
    row.dedup_by(|next, kept| {
        let is_same = next.0 == kept.0;
        if is_same {
            let sum = kept.1 + next.1;
            kept.1 = if sum.abs() < CANCELLED * next.1.abs() { 0.0 } else { sum };
        }
        is_same
    });
}

impl Tape {
    /// A row for each output. The tape may only have operations of one or two operands.
    pub fn jacobian(&self, inputs: &[f64]) -> Vec<Row> {
        let (values, uses) = (self.values(0.0, inputs), self.uses());
        let mut rows: Vec<Row> = Vec::with_capacity(self.ops.len());
        for (id, &op) in self.ops.iter().enumerate() {
            let mut row =
                if let Op::Input(index) = op { vec![(index as usize, 1.0)] } else { vec![] };
            for (k, operand) in op.operands().enumerate() {
                let slope = match op {
                    Op::Unary(op, _) => unary_adjoint(op, values[operand], values[id], 1.0),
                    Op::Binary(op, a, b) => {
                        let all = [values[a as usize], values[b as usize], values[id]];
                        binary_adjoint(op, k == 0, all, 1.0)
                    }
                    _ => unreachable!("{op:?} has three operands"),
                };
                // A long sum hands its row on, so that it costs no more than its length.
                if uses[operand] == 1 && row.is_empty() && slope == 1.0 {
                    row = std::mem::take(&mut rows[operand]);
                } else {
                    row.extend(rows[operand].iter().map(|&(input, own)| (input, slope * own)));
                }
            }
            if uses[id] > 1 {
                merge(&mut row);
            }
            rows.push(row);
        }
        let row = |&id: &u32| {
            merge(&mut rows[id as usize]);
            rows[id as usize].clone()
        };
        self.outputs.iter().map(row).collect()
    }

    /// Whether no output passes through an operation that has a kink or a jump. One that brings its
    /// own derivative, as a softplus does, is judged by that.
    pub fn is_smooth(&self) -> bool {
        let mut is_read = vec![false; self.ops.len()];
        self.outputs.iter().for_each(|&id| is_read[id as usize] = true);
        let varies = self.depends_on(|_| true);
        for (id, &op) in self.ops.iter().enumerate().rev() {
            match op {
                _ if !is_read[id] || !varies[id] => {}
                Op::Binary(Binary::WithDerivativeOf | Binary::SlopeTimes, _, own) => {
                    is_read[own as usize] = true
                }
                Op::Unary(Unary::Abs | Unary::Exponent | Unary::PowerOfTwo, _)
                | Op::Binary(Binary::Max | Binary::Less | Binary::AtMost | Binary::Equals, ..) => {
                    return false;
                }
                _ => op.operands().for_each(|operand| is_read[operand] = true),
            }
        }
        true
    }
}
