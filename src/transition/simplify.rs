//! Rewrites of a transition's tape that take work out of the loop over sigma points.

use foldhash::HashMap;

use crate::real::Real;
use crate::tape::{Binary, Id, Op, Symbol, Tape, Unary};

/// Takes the derivative from m in `m + ln Σ cₖ exp(aₖ − m)`, where the cₖ are functions of the parameters.
///
/// The value does not depend on m, which is usually the largest aₖ, as in a CES function. Its
/// derivative would take more work than all the rest.
pub fn freeze_shifts(tape: &Tape, n_factors: usize) -> Tape {
    let (varies, uses) = (tape.depends_on(|input| input < n_factors), tape.uses());
    let sole = |id: Id| (uses[id as usize] == 1).then(|| tape.ops[id as usize]);
    // The operations that subtract m, if nothing else reads any part of the sum.
    let differences = |shift: Id, log: Id| {
        let Op::Unary(Unary::Ln, sum) = sole(log)? else { return None };
        let (mut pending, mut found) = (vec![sum], vec![]);
        while let Some(id) = pending.pop() {
            match sole(id)? {
                Op::Binary(Binary::Add, a, b) => pending.extend([a, b]),
                Op::Binary(Binary::Mul, c, a) | Op::Binary(Binary::Mul, a, c)
                    if !varies[c as usize] =>
                {
                    pending.push(a)
                }
                Op::Unary(Unary::Exp, a) if matches!(sole(a)?, Op::Binary(Binary::Sub, _, m) if m == shift) => {
                    found.push(a)
                }
                _ => return None,
            }
        }
        Some(found)
    };
    // For each operation, the position of its operand that is frozen.
    let mut frozen = vec![None; tape.ops.len()];
    for (id, &op) in tape.ops.iter().enumerate() {
        let Op::Binary(Binary::Add, a, b) = op else { continue };
        for (position, shift, log) in [(0, a, b), (1, b, a)] {
            if let Some(found) = differences(shift, log) {
                found.into_iter().for_each(|difference| frozen[difference as usize] = Some(1));
                frozen[id] = Some(position);
            }
        }
    }

    Tape::record(tape.n_inputs, |zero, inputs| {
        let mut values: Vec<Symbol> = Vec::with_capacity(tape.ops.len());
        for (&op, &frozen) in tape.ops.iter().zip(&frozen) {
            values.push(match (op, frozen) {
                (Op::Binary(op, a, b), Some(position)) => {
                    let mut both = [values[a as usize], values[b as usize]];
                    both[position] = both[position].with_derivative_of(zero);
                    op.apply(both[0], both[1])
                }
                _ => op.apply(zero, inputs, &values),
            });
        }
        tape.outputs_among(&values)
    })
}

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
