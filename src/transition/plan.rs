//! A tape as instructions on a small file of registers.

use std::ops::Range;

use crate::real::Real;
use crate::tape::{Binary, Unary};

pub type Register = u32;

/// The register that holds ones.
pub const ONE: Register = 0;
/// The register that holds zeros.
pub const ZERO: Register = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Register `a` times this term's entry of [`Plan::table`].
    Scaled,
    Product,
    NegatedProduct,
}

#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub kind: Kind,
    /// How many terms of this kind follow each other in the sum, from this one on.
    pub run: u32,
    pub a: Register,
    /// A register; or for a scaled term, `2 · source + is_negated`, where the sources are
    /// the shared inputs and then the constants.
    pub b: u32,
}

#[derive(Clone, Debug)]
pub enum Instruction {
    Load {
        to: Register,
        input: u32,
    },
    Sum {
        to: Register,
        terms: Range<usize>,
    },
    Unary {
        to: Register,
        op: Unary,
        a: Register,
    },
    Binary {
        to: Register,
        op: Binary,
        a: Register,
        b: Register,
    },
    /// `yes` where the comparison of `a` and `b` holds.
    Select {
        to: Register,
        comparison: Binary,
        a: Register,
        b: Register,
        yes: Register,
        no: Register,
    },
    Store {
        output: u32,
        from: Register,
    },
    /// For each of [`Plan::partners`], adds `factor · partner` over all points to its sum.
    Accumulate {
        factor: Register,
        partners: Range<usize>,
    },
}

#[derive(Debug, Default)]
pub struct Plan {
    pub instructions: Vec<Instruction>,
    pub terms: Vec<Term>,
    /// The index of a sum, and a register.
    pub partners: Vec<(u32, Register)>,
    pub n_registers: usize,
    pub(super) constants: Vec<f64>,
}

impl Plan {
    /// Each term's coefficient.
    pub fn table<S: Real>(&self, zero: S, shared: &[S]) -> Vec<S> {
        let coefficient = |&Term { kind, b, .. }: &Term| {
            if kind != Kind::Scaled {
                return zero;
            }
            let constant = || zero.constant(self.constants[b as usize / 2 - shared.len()]);
            let value = shared.get(b as usize / 2).copied().unwrap_or_else(constant);
            if b % 2 == 1 { -value } else { value }
        };
        self.terms.iter().map(coefficient).collect()
    }

    /// Roughly the number of arithmetic operations at one point.
    pub fn cost(&self) -> usize {
        let weight = |instruction: &Instruction| match instruction {
            Instruction::Unary { .. } => 20,
            _ => 2,
        };
        self.terms.len() + self.partners.len() + self.instructions.iter().map(weight).sum::<usize>()
    }

    /// Visits the registers that an instruction reads, and returns the one that it writes.
    fn operands(
        &mut self, position: usize, mut read: impl FnMut(&mut Register),
    ) -> Option<&mut Register> {
        match &mut self.instructions[position] {
            Instruction::Load { to, .. } => Some(to),
            Instruction::Sum { to, terms } => {
                for term in &mut self.terms[terms.clone()] {
                    read(&mut term.a);
                    if term.kind != Kind::Scaled {
                        read(&mut term.b);
                    }
                }
                Some(to)
            }
            Instruction::Unary { to, a, .. } => {
                read(a);
                Some(to)
            }
            Instruction::Binary { to, a, b, .. } => {
                [a, b].into_iter().for_each(read);
                Some(to)
            }
            Instruction::Select { to, a, b, yes, no, .. } => {
                [a, b, yes, no].into_iter().for_each(read);
                Some(to)
            }
            Instruction::Store { from, .. } => {
                read(from);
                None
            }
            Instruction::Accumulate { factor, partners } => {
                read(factor);
                self.partners[partners.clone()].iter_mut().for_each(|(_, partner)| read(partner));
                None
            }
        }
    }

    /// Going backward, a register is taken at its last read and freed where it is written.
    pub(super) fn reuse_registers(mut self) -> Self {
        let mut places = vec![None; self.n_registers];
        (places[ONE as usize], places[ZERO as usize]) = (Some(ONE), Some(ZERO));
        let (mut free, mut count) = (Vec::new(), 2);
        for position in (0..self.instructions.len()).rev() {
            if let Some(to) = self.operands(position, |_| {}) {
                *to = places[*to as usize].expect("every result is read");
                free.push(*to);
            }
            self.operands(position, |register| {
                *register = *places[*register as usize].get_or_insert_with(|| {
                    free.pop().unwrap_or_else(|| {
                        count += 1;
                        count - 1
                    })
                });
            });
        }
        Self { n_registers: count as usize, ..self }
    }
}
