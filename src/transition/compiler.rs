//! Compiles a tape to a [`Plan`].
//!
//! A chain of additions and products becomes one [`Instruction::Sum`], which keeps its
//! running total in the processor's registers and adds in the tape's order.

use foldhash::HashMap;

use super::plan::{Instruction, Kind, ONE, Plan, Register, Term, ZERO};
use crate::tape::{Binary, Id, Op, Tape, Unary};

impl Plan {
    /// The first `n_varying` inputs differ by point, and the others are shared. The first
    /// `n_stored` outputs are stored for each point, and the others summed over points.
    pub fn new(tape: Tape, n_varying: usize, n_stored: usize) -> Self {
        let mut compiler = Compiler {
            plan: Self { constants: vec![1.0], n_registers: 2, ..Self::default() },
            absorbed: vec![false; tape.ops.len()],
            registers: vec![None; tape.ops.len()],
            uses: tape.uses(),
            tape: &tape,
            n_varying,
        };
        compiler.compile(n_stored);
        compiler.plan.reuse_registers()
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

fn scaled(entry: u32, a: Register) -> Term {
    Term { kind: Kind::Scaled, run: 1, a, b: entry }
}

impl Compiler<'_> {
    fn compile(&mut self, n_stored: usize) {
        let (stored, summed) = self.tape.outputs.split_at(n_stored);
        let mut products = Vec::new();
        for (sum, &id) in summed.iter().enumerate() {
            if self.tape.ops[id as usize] != Op::Constant(0) {
                products.extend(self.products_of(id).into_iter().map(|(a, b)| (sum as u32, a, b)));
            }
        }
        // A comparison that only selects read needs no instruction of its own.
        let mut n_selects = vec![0; self.tape.ops.len()];
        for op in &self.tape.ops {
            if let Op::Select(condition, ..) = *op {
                n_selects[condition as usize] += 1;
            }
        }
        for (id, count) in n_selects.into_iter().enumerate() {
            self.absorbed[id] |= count == self.uses[id] && self.comparison(id as Id).is_some();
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

    fn comparison(&self, id: Id) -> Option<(Binary, Id, Id)> {
        match self.tape.ops[id as usize] {
            Op::Binary(op @ (Binary::Less | Binary::AtMost | Binary::Equals), a, b) => {
                Some((op, a, b))
            }
            _ => None,
        }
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
                Op::Unary(Unary::Neg, a) => return Some(vec![self.addend(true, a)]),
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

    /// [`Term::b`] of a coefficient `id`, if it is the same at all points.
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
        for run in terms.chunk_by(|a, b| a.kind == b.kind) {
            let counted = run.iter().zip((1..=run.len() as u32).rev());
            self.plan.terms.extend(counted.map(|(&term, run)| Term { run, ..term }));
        }
        self.push(|to| Instruction::Sum { to, terms: start..start + terms.len() })
    }

    /// The register of `id`. Inputs and constants get theirs when first read.
    fn register(&mut self, id: Id) -> Register {
        match self.tape.ops[id as usize] {
            Op::Constant(0) => return ZERO,
            Op::Constant(bits) if bits == 1f64.to_bits() => return ONE,
            _ => {}
        }
        let register = self.registers[id as usize].unwrap_or_else(|| {
            match (self.entry(id), self.tape.ops[id as usize]) {
                (Some(entry), _) => self.push_sum(&[scaled(entry, ONE)]),
                (None, Op::Input(input)) => self.push(|to| Instruction::Load { to, input }),
                _ => unreachable!("operands come before their readers"),
            }
        });
        *self.registers[id as usize].insert(register)
    }

    fn term(&mut self, (negated, a, b): Addend) -> Term {
        let sign = u32::from(negated);
        if let Some(entry) = self.entry(a) {
            return scaled(entry + sign, b.map_or(ONE, |b| self.register(b)));
        }
        let a = self.register(a);
        let Some(b) = b else {
            let unit = 2 * (self.tape.n_inputs - self.n_varying) as u32;
            return scaled(unit + sign, a);
        };
        match self.entry(b) {
            Some(entry) => scaled(entry + sign, a),
            None => {
                let kind = if negated { Kind::NegatedProduct } else { Kind::Product };
                Term { kind, run: 1, a, b: self.register(b) }
            }
        }
    }

    fn emit(&mut self, id: usize, addends: Option<Vec<Addend>>) -> Option<Register> {
        if let Some(addends) = addends {
            let terms: Vec<_> = addends.into_iter().map(|addend| self.term(addend)).collect();
            return Some(match terms[..] {
                [Term { kind: Kind::Product, a, b, .. }] => {
                    self.push(|to| Instruction::Binary { to, op: Binary::Mul, a, b })
                }
                _ => self.push_sum(&terms),
            });
        }
        if let Op::Select(condition, yes, no) = self.tape.ops[id] {
            let (yes, no) = (self.register(yes), self.register(no));
            let (comparison, a, b, yes, no) = match self.comparison(condition) {
                Some((op, a, b)) => (op, self.register(a), self.register(b), yes, no),
                None => (Binary::Equals, self.register(condition), ZERO, no, yes),
            };
            return Some(self.push(|to| Instruction::Select { to, comparison, a, b, yes, no }));
        }
        match self.tape.ops[id].map_operands(|operand| self.register(operand)) {
            Op::Unary(op, a) => Some(self.push(|to| Instruction::Unary { to, op, a })),
            Op::Binary(op, a, b) => Some(self.push(|to| Instruction::Binary { to, op, a, b })),
            Op::Input(_) | Op::Constant(_) | Op::MulAdd(..) | Op::Select(..) => None,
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
