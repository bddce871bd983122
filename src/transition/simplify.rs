//! Rewrites of a transition's tape that take work out of the loop over sigma points.

use foldhash::HashMap;

use crate::tape::{Binary, Id, Op, Tape};

/// Turns `(c · a) · b` into `c · (a · b)` where several terms then share `a · b`.
///
/// Here `c` depends on parameters alone. Each factor of a translog has the same
/// interactions with coefficients of its own.
pub fn share_products(tape: &Tape, n_factors: usize) -> Tape {
    let varies = tape.depends_on(|input| input < n_factors);
    let uses = tape.uses();
    let orders = |id: Id| match tape.ops[id as usize] {
        Op::Binary(Binary::Mul, a, b) => vec![(a, b), (b, a)],
        _ => vec![],
    };
    let pattern = |id: Id| {
        let outer = orders(id)
            .into_iter()
            .filter(|&(inner, b)| uses[inner as usize] == 1 && varies[b as usize]);
        outer
            .flat_map(|(inner, b)| orders(inner).into_iter().map(move |(c, a)| (c, a, b)))
            .find(|&(c, a, _)| !varies[c as usize] && varies[a as usize])
            .map(|(c, a, b)| (c, (a.min(b), a.max(b))))
    };
    let patterns: Vec<_> = (0..tape.ops.len() as Id).map(pattern).collect();
    let mut counts = HashMap::<_, usize>::default();
    for (_, pair) in patterns.iter().flatten() {
        *counts.entry(pair).or_default() += 1;
    }

    Tape::record(tape.n_inputs, |zero, inputs| {
        let mut values = Vec::with_capacity(tape.ops.len());
        for (op, pattern) in tape.ops.iter().zip(&patterns) {
            values.push(match *pattern {
                Some((c, (a, b))) if counts[&(a, b)] > 1 => {
                    values[c as usize] * (values[a as usize] * values[b as usize])
                }
                _ => op.apply(zero, inputs, &values),
            });
        }
        tape.outputs_among(&values)
    })
}

/// Cuts a tape into the prelude, from parameters to coefficients, and the body, from factors and
/// coefficients to the first `n_outputs` outputs. The others read no factor, and the prelude
/// returns them before the coefficients.
pub fn split(tape: &Tape, n_factors: usize, n_outputs: usize) -> (Tape, Tape) {
    let (outputs, others) = tape.outputs.split_at(n_outputs);
    let varies = tape.depends_on(|input| input < n_factors);
    let read_by_body = tape
        .ops
        .iter()
        .zip(&varies)
        .filter(|(_, varies)| **varies)
        .flat_map(|(op, _)| op.operands());
    let mut coefficients: Vec<usize> = read_by_body
        .chain(outputs.iter().map(|&id| id as usize))
        .filter(|&id| !varies[id] && !matches!(tape.ops[id], Op::Constant(_)))
        .collect();
    coefficients.sort_unstable();
    coefficients.dedup();

    let prelude = Tape::record(tape.n_inputs - n_factors, |zero, params| {
        let values = tape.values(zero, &[&vec![zero; n_factors], params].concat());
        let all = others.iter().map(|&id| id as usize).chain(coefficients.iter().copied());
        all.map(|id| values[id]).collect()
    });

    let mut body = Tape {
        n_inputs: n_factors + coefficients.len(),
        outputs: outputs.to_vec(),
        ..tape.clone()
    };
    for (position, &id) in coefficients.iter().enumerate() {
        body.ops[id] = Op::Input((n_factors + position) as u32);
    }
    (prelude, body.pruned())
}
