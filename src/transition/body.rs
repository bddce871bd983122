//! The part of a transition that is evaluated at each sigma point, and its plans.

use once_cell::race::OnceBox;

use super::Plan;
use crate::real::Real;
use crate::tape::{Binary, Op, Tape, Unary};

#[derive(Debug)]
pub struct Body {
    /// The factors that it reads, and the outputs to which it adds.
    pub factors: Vec<usize>,
    pub outputs: Vec<usize>,
    /// From those factors and its coefficients.
    tape: Tape,
    /// Each is compiled when it is first needed. The second of a pair keeps the proxies of
    /// derivatives, for numbers that have one.
    alone: [OnceBox<Plan>; 2],
    reversible: [OnceBox<Reversible>; 2],
}

/// The forward plan keeps the costly values that the backward one needs.
#[derive(Debug)]
pub struct Reversible {
    pub n_kept: usize,
    /// From the factors to the outputs and the kept values.
    pub forward: Plan,
    /// From the factors, the outputs' cotangents and the kept values, to the factors' cotangents.
    /// It sums those of the coefficients.
    pub backward: Plan,
}

/// The tape for numbers of this type.
fn for_type<T: Real>(tape: Tape) -> Tape {
    if T::HAS_DERIVATIVE { tape } else { tape.without_proxies() }
}

/// Those of the first `count` inputs that the tape reads.
fn inputs_read(tape: &Tape, count: usize) -> Vec<usize> {
    let mut is_read = vec![false; tape.n_inputs];
    for op in &tape.ops {
        if let Op::Input(index) = *op {
            is_read[index as usize] = true;
        }
    }
    (0..count).filter(|&index| is_read[index]).collect()
}

/// From the first `n_varying` inputs, the outputs' cotangents, the values at `given` and the other
/// inputs, to the cotangents of all inputs.
pub fn adjoint_tape(tape: &Tape, n_varying: usize, given: &[usize]) -> Tape {
    let n_bars = tape.outputs.len();
    Tape::record(n_bars + given.len() + tape.n_inputs, |zero, inputs| {
        let (varying, rest) = inputs.split_at(n_varying);
        let (bars, rest) = rest.split_at(n_bars);
        let (known, shared) = rest.split_at(given.len());
        let (inputs, mut values) = ([varying, shared].concat(), vec![]);
        for (id, op) in tape.ops.iter().enumerate() {
            let own = given.binary_search(&id);
            values.push(own.map_or_else(|_| op.apply(zero, &inputs, &values), |at| known[at]));
        }
        let bars: Vec<_> = bars.iter().copied().map(Some).collect();
        tape.pull_back(zero, &values, &bars, |_| true)
    })
}

impl Body {
    /// The tape's first `n_factors` inputs are the factors.
    pub fn new(mut tape: Tape, n_factors: usize, outputs: Vec<usize>) -> Self {
        let factors = inputs_read(&tape, n_factors);
        let n_unread = n_factors - factors.len();
        for op in &mut tape.ops {
            if let Op::Input(index) = op {
                let position = factors.binary_search(&(*index as usize));
                *index = position.unwrap_or_else(|_| *index as usize - n_unread) as u32;
            }
        }
        tape.n_inputs -= n_unread;
        let (alone, reversible) = Default::default();
        Self { factors, outputs, tape, alone, reversible }
    }

    /// From the factors to the outputs.
    pub fn alone<T: Real>(&self) -> &Plan {
        self.alone[usize::from(T::HAS_DERIVATIVE)].get_or_init(|| {
            Plan::new(for_type::<T>(self.tape.clone()), self.factors.len(), self.outputs.len())
                .into()
        })
    }

    pub fn reversible<T: Real>(&self) -> &Reversible {
        self.reversible[usize::from(T::HAS_DERIVATIVE)].get_or_init(|| {
            let (tape, n_factors) = (&self.tape, self.factors.len());
            let is_costly = |&id: &usize| match tape.ops[id] {
                Op::Unary(op, _) => !matches!(op, Unary::Neg | Unary::Abs),
                Op::Binary(op, ..) => matches!(op, Binary::Div | Binary::Pow),
                _ => false,
            };
            let costly: Vec<_> = (0..tape.ops.len()).filter(is_costly).collect();
            let (first, all) =
                (n_factors + self.outputs.len(), adjoint_tape(tape, n_factors, &costly));
            let read = inputs_read(&for_type::<T>(all), first + costly.len());
            let kept: Vec<_> =
                read.iter().filter_map(|at| Some(costly[at.checked_sub(first)?])).collect();

            let mut forward = tape.clone();
            forward.outputs.extend(kept.iter().map(|&id| id as u32));
            let (n_stored, backward) =
                (forward.outputs.len(), adjoint_tape(tape, n_factors, &kept));
            Box::new(Reversible {
                n_kept: kept.len(),
                forward: Plan::new(for_type::<T>(forward), n_factors, n_stored),
                backward: Plan::new(for_type::<T>(backward), first + kept.len(), n_factors),
            })
        })
    }
}
