//! Compiles a tape to instructions on a small file of registers.
//!
//! A chain of additions and products becomes one [`Instruction::Sum`], which keeps its
//! running total in the processor's registers and adds in the tape's order.

use std::ops::Range;

use foldhash::HashMap;

use crate::real::Real;
use crate::tape::{Binary, Id, Op, Tape, Unary};

pub type Register = u32;

/// The register that holds ones.
pub const ONE: Register = 0;

#[derive(Clone, Copy, Debug)]
pub enum Term {
    /// An entry of [`Plan::table`] times a register.
    Scaled(u32, Register),
    Product(Register, Register),
    NegatedProduct(Register, Register),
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
    Select {
        to: Register,
        condition: Register,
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
    constants: Vec<f64>,
}

impl Plan {
    /// The first `n_varying` inputs differ by point, and the others are shared. The first
    /// `n_stored` outputs are stored for each point, and the others summed over points.
    pub fn new(tape: Tape, n_varying: usize, n_stored: usize) -> Self {
        let tape = tape.without_proxies();
        let mut compiler = Compiler {
            plan: Self { constants: vec![1.0], n_registers: 1, ..Self::default() },
            absorbed: vec![false; tape.ops.len()],
            registers: vec![None; tape.ops.len()],
            uses: tape.uses(),
            tape: &tape,
            n_varying,
        };
        compiler.compile(n_stored);
        compiler.plan.reuse_registers()
    }

    /// The shared inputs and the constants, each followed by its negative.
    pub fn table<S: Real>(&self, zero: S, shared: &[S]) -> Vec<S> {
        let constants = self.constants.iter().map(|&value| zero.constant(value));
        shared.iter().copied().chain(constants).flat_map(|value| [value, -value]).collect()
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
                    match term {
                        Term::Scaled(_, a) => read(a),
                        Term::Product(a, b) | Term::NegatedProduct(a, b) => {
                            [a, b].into_iter().for_each(&mut read)
                        }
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
            Instruction::Select { to, condition, yes, no } => {
                [condition, yes, no].into_iter().for_each(read);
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
    fn reuse_registers(mut self) -> Self {
        let mut places = vec![None; self.n_registers];
        places[ONE as usize] = Some(ONE);
        let (mut free, mut count) = (Vec::new(), 1);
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

struct Compiler<'a> {
    plan: Plan,
    tape: &'a Tape,
    n_varying: usize,
    uses: Vec<u32>,
    /// Whether an operation is part of the sum that reads it.
    absorbed: Vec<bool>,
    registers: Vec<Option<Register>>,
}

/// `±a · b`, or `±a` alone.
type Addend = (bool, Id, Option<Id>);

impl Compiler<'_> {
    fn compile(&mut self, n_stored: usize) {
        let (stored, summed) = self.tape.outputs.split_at(n_stored);
        let mut products = Vec::new();
        for (sum, &id) in summed.iter().enumerate() {
            if self.tape.ops[id as usize] != Op::Constant(0) {
                products.extend(self.products_of(id).into_iter().map(|(a, b)| (sum as u32, a, b)));
            }
        }
        // Later operations claim earlier ones, so the sums are collected backward.
        let mut sums = vec![None; self.tape.ops.len()];
        for id in (0..self.tape.ops.len()).rev() {
            if !self.absorbed[id] {
                sums[id] = self.addends_of(id as Id);
            }
        }
        // An output is stored as soon as it is known, which frees its register.
        let mut stores: Vec<(Id, u32)> = stored.iter().copied().zip(0..).collect();
        stores.sort_unstable();
        let mut stores = stores.into_iter().peekable();
        for (id, addends) in sums.into_iter().enumerate() {
            if !self.absorbed[id] {
                self.registers[id] = self.emit(id, addends);
            }
            while let Some((_, output)) = stores.next_if(|store| store.0 as usize == id) {
                let from = self.register(id as Id);
                self.plan.instructions.push(Instruction::Store { output, from });
            }
        }
        self.accumulate(&products);
    }

    /// The operation behind `id`, if nothing else reads it.
    fn sole(&self, id: Id) -> Option<Op> {
        (self.uses[id as usize] == 1).then(|| self.tape.ops[id as usize])
    }

    /// Splits a summed output into products, in any order.
    fn products_of(&mut self, id: Id) -> Vec<(Id, Option<Id>)> {
        let (mut pending, mut products) = (vec![id], Vec::new());
        while let Some(id) = pending.pop() {
            match self.sole(id) {
                Some(Op::Binary(Binary::Add, a, b)) => pending.extend([a, b]),
                Some(Op::Binary(Binary::Mul, a, b)) => products.push((a, Some(b))),
                _ => {
                    products.push((id, None));
                    continue;
                }
            }
            self.absorbed[id as usize] = true;
        }
        products
    }

    fn addend(&mut self, negated: bool, id: Id) -> Addend {
        let addend = match self.sole(id) {
            Some(Op::Binary(Binary::Mul, a, b)) => (negated, a, Some(b)),
            Some(Op::Unary(Unary::Neg, a)) => (!negated, a, None),
            _ => return (negated, id, None),
        };
        self.absorbed[id as usize] = true;
        addend
    }

    /// The terms of the chain of additions that ends at `id`, if it is one.
    fn addends_of(&mut self, id: Id) -> Option<Vec<Addend>> {
        let mut addends = Vec::new();
        let mut link = self.tape.ops[id as usize];
        loop {
            let rest = match link {
                Op::Binary(op @ (Binary::Add | Binary::Sub), a, b) => {
                    addends.push(self.addend(op == Binary::Sub, b));
                    a
                }
                Op::MulAdd(a, b, c) => {
                    addends.push((false, a, Some(b)));
                    c
                }
                Op::Binary(Binary::Mul, a, b) => return Some(vec![(false, a, Some(b))]),
                Op::Unary(Unary::Neg, a) => return Some(vec![(true, a, None)]),
                _ => return None,
            };
            match self.sole(rest) {
                Some(op @ (Op::Binary(Binary::Add | Binary::Sub, ..) | Op::MulAdd(..))) => {
                    link = op
                }
                _ => {
                    addends.push(self.addend(false, rest));
                    addends.reverse();
                    return Some(addends);
                }
            }
            self.absorbed[rest as usize] = true;
        }
    }

    /// Where the table holds `id`, if it is the same at all points.
    fn entry(&mut self, id: Id) -> Option<u32> {
        let index = match self.tape.ops[id as usize] {
            Op::Input(index) => (index as usize).checked_sub(self.n_varying)?,
            Op::Constant(bits) => {
                self.plan.constants.push(f64::from_bits(bits));
                self.tape.n_inputs - self.n_varying + self.plan.constants.len() - 1
            }
            _ => return None,
        };
        Some(2 * index as u32)
    }

    fn push(&mut self, instruction: impl FnOnce(Register) -> Instruction) -> Register {
        let to = self.plan.n_registers as Register;
        self.plan.n_registers += 1;
        self.plan.instructions.push(instruction(to));
        to
    }

    fn push_sum(&mut self, terms: &[Term]) -> Register {
        let start = self.plan.terms.len();
        self.plan.terms.extend(terms);
        self.push(|to| Instruction::Sum { to, terms: start..start + terms.len() })
    }

    /// The register of `id`. Inputs and constants get theirs when first read.
    fn register(&mut self, id: Id) -> Register {
        let register = self.registers[id as usize].unwrap_or_else(|| {
            match (self.entry(id), self.tape.ops[id as usize]) {
                (Some(entry), _) => self.push_sum(&[Term::Scaled(entry, ONE)]),
                (None, Op::Input(input)) => self.push(|to| Instruction::Load { to, input }),
                _ => unreachable!("operands come before their readers"),
            }
        });
        *self.registers[id as usize].insert(register)
    }

    fn term(&mut self, (negated, a, b): Addend) -> Term {
        let sign = u32::from(negated);
        if let Some(entry) = self.entry(a) {
            return Term::Scaled(entry + sign, b.map_or(ONE, |b| self.register(b)));
        }
        let a = self.register(a);
        let Some(b) = b else {
            let unit = 2 * (self.tape.n_inputs - self.n_varying) as u32;
            return Term::Scaled(unit + sign, a);
        };
        match self.entry(b) {
            Some(entry) => Term::Scaled(entry + sign, a),
            None if negated => Term::NegatedProduct(a, self.register(b)),
            None => Term::Product(a, self.register(b)),
        }
    }

    fn emit(&mut self, id: usize, addends: Option<Vec<Addend>>) -> Option<Register> {
        if let Some(addends) = addends {
            let terms: Vec<_> = addends.into_iter().map(|addend| self.term(addend)).collect();
            return Some(self.push_sum(&terms));
        }
        match self.tape.ops[id].map_operands(|operand| self.register(operand)) {
            Op::Unary(op, a) => Some(self.push(|to| Instruction::Unary { to, op, a })),
            Op::Binary(op, a, b) => Some(self.push(|to| Instruction::Binary { to, op, a, b })),
            Op::Select(condition, yes, no) => {
                Some(self.push(|to| Instruction::Select { to, condition, yes, no }))
            }
            Op::Input(_) | Op::Constant(_) | Op::MulAdd(..) => None,
        }
    }

    /// Groups the products by their more common factor, which is then loaded once.
    fn accumulate(&mut self, products: &[(u32, Id, Option<Id>)]) {
        let mut counts = HashMap::<Register, usize>::default();
        let mut pairs = Vec::new();
        for &(sum, a, b) in products {
            let pair = [self.register(a), b.map_or(ONE, |b| self.register(b))];
            pair.iter().for_each(|&register| *counts.entry(register).or_default() += 1);
            pairs.push((pair, sum));
        }
        pairs.iter_mut().for_each(|(pair, _)| pair.sort_by_key(|register| counts[register]));
        pairs.sort_by_key(|&([_, factor], sum)| (factor, sum));
        for group in pairs.chunk_by(|a, b| a.0[1] == b.0[1]) {
            let start = self.plan.partners.len();
            self.plan.partners.extend(group.iter().map(|&([partner, _], sum)| (sum, partner)));
            let (factor, partners) = (group[0].0[1], start..start + group.len());
            self.plan.instructions.push(Instruction::Accumulate { factor, partners });
        }
    }
}
