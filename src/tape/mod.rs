//! Straight-line programs of scalar operations.
//!
//! A tape is a list of operations. Each one's result is named by its position, and its
//! operands are earlier positions. A comparison gives 1 or 0. As JSON, `exp(x₀) · 2` is
//!
//! ```json
//! {"n_inputs": 1, "outputs": [3], "ops": [
//!   {"input": 0}, {"unary": ["exp", 0]},
//!   {"constant": 4611686018427387904}, {"binary": ["mul", 1, 2]}]}
//! ```
//!
//! A constant is stored as its bits, so that infinities and NaN survive.

mod derivative;
mod dual;
mod jacobian;
mod symbol;

use serde::Deserialize;

use crate::error::{Result, require};
use crate::real::{Real, Special};

pub use dual::Dual;
pub use symbol::Symbol;

/// The most operations that a transition function may have. A translog in 64 factors
/// has about 410,000.
pub const MAX_TAPE_LENGTH: usize = 2_000_000;

pub type Id = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Exp,
    ExpM1,
    Ln,
    #[serde(rename = "ln_1p")]
    Ln1p,
    Tanh,
    Exponent,
    PowerOfTwo,
    #[serde(untagged)]
    Special(Special),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Pow,
    Less,
    AtMost,
    Equals,
    /// The first operand's value with the second's derivative.
    WithDerivativeOf,
    /// See [`Real::slope_times`].
    SlopeTimes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Input(u32),
    Constant(u64),
    Unary(Unary, Id),
    Binary(Binary, Id, Id),
    /// `a · b + c`. Only kernels record it; a transition's sums are fused by its plan.
    #[serde(skip)]
    MulAdd(Id, Id, Id),
    /// The second operand where the first is not zero, otherwise the third.
    Select(Id, Id, Id),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tape {
    pub n_inputs: usize,
    pub ops: Vec<Op>,
    pub outputs: Vec<Id>,
    /// The positions at which [`Real::begin_stretch`] was called.
    #[serde(skip)]
    pub stretches: Vec<usize>,
}

impl Unary {
    #[inline(always)]
    pub fn apply<T: Real>(self, a: T) -> T {
        match self {
            Self::Neg => -a,
            Self::Abs => a.abs(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => a.exp(),
            Self::ExpM1 => a.exp_m1(),
            Self::Ln => a.ln(),
            Self::Ln1p => a.ln_1p(),
            Self::Tanh => a.tanh(),
            Self::Exponent => a.exponent(),
            Self::PowerOfTwo => a.power_of_two(),
            Self::Special(function) => a.special(function),
        }
    }
}

impl Binary {
    #[inline(always)]
    pub fn apply<T: Real>(self, a: T, b: T) -> T {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Max => a.max(b),
            Self::Pow => a.powf(b),
            Self::Less => a.constant(1.0).only_if(a.less(b)),
            Self::AtMost => a.constant(1.0).only_if(a.at_most(b)),
            Self::Equals => a.constant(1.0).only_if(a.equals(b)),
            Self::WithDerivativeOf => a.with_derivative_of(b),
            Self::SlopeTimes => a.slope_times(b),
        }
    }
}

/// The meaning of [`Op::Select`].
#[inline(always)]
pub fn choose<T: Real>(condition: T, yes: T, no: T) -> T {
    T::select(condition.equals(condition.constant(0.0)), no, yes)
}

impl Op {
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let (ids, count) = match self {
            Self::Input(_) | Self::Constant(_) => ([0; 3], 0),
            Self::Unary(_, a) => ([a, 0, 0], 1),
            Self::Binary(_, a, b) => ([a, b, 0], 2),
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => ([a, b, c], 3),
        };
        ids.into_iter().take(count).map(|id| id as usize)
    }

    pub fn map_operands(self, mut new: impl FnMut(Id) -> Id) -> Self {
        match self {
            Self::Input(_) | Self::Constant(_) => self,
            Self::Unary(op, a) => Self::Unary(op, new(a)),
            Self::Binary(op, a, b) => Self::Binary(op, new(a), new(b)),
            Self::MulAdd(a, b, c) => Self::MulAdd(new(a), new(b), new(c)),
            Self::Select(a, b, c) => Self::Select(new(a), new(b), new(c)),
        }
    }

    /// The result, given the tape's inputs and the earlier results.
    #[inline(always)]
    pub fn apply<T: Real>(self, zero: T, inputs: &[T], values: &[T]) -> T {
        match self {
            Self::Input(index) => inputs[index as usize],
            Self::Constant(bits) => zero.constant(f64::from_bits(bits)),
            Self::Unary(op, a) => op.apply(values[a as usize]),
            Self::Binary(op, a, b) => op.apply(values[a as usize], values[b as usize]),
            Self::MulAdd(a, b, c) => {
                values[a as usize].mul_add(values[b as usize], values[c as usize])
            }
            Self::Select(a, b, c) => {
                choose(values[a as usize], values[b as usize], values[c as usize])
            }
        }
    }
}

impl Tape {
    /// Refuses a tape that is too long or refers to something that is not there.
    pub fn check(&self) -> Result<()> {
        let length = self.ops.len().max(self.n_inputs);
        require!(
            length <= MAX_TAPE_LENGTH,
            "transition",
            "has {length} operations; the limit is {MAX_TAPE_LENGTH}"
        );
        for (position, op) in self.ops.iter().enumerate() {
            let known = match *op {
                Op::Input(index) => (index as usize) < self.n_inputs,
                _ => op.operands().all(|id| id < position),
            };
            require!(known, "transition", "reads an undefined value in operation {position}");
        }
        let known = self.outputs.iter().all(|&id| (id as usize) < self.ops.len());
        require!(known, "transition", "has an undefined output");
        Ok(())
    }

    /// The result of every operation.
    pub fn values<T: Real>(&self, zero: T, inputs: &[T]) -> Vec<T> {
        let mut values = Vec::with_capacity(self.ops.len());
        for op in &self.ops {
            values.push(op.apply(zero, inputs, &values));
        }
        values
    }

    pub fn outputs_among<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.outputs.iter().map(|&id| values[id as usize]).collect()
    }

    /// For each operation, how many operations and outputs read it.
    pub fn uses(&self) -> Vec<u32> {
        let mut uses = vec![0; self.ops.len()];
        let outputs = self.outputs.iter().map(|&id| id as usize);
        for id in self.ops.iter().flat_map(|op| op.operands()).chain(outputs) {
            uses[id] += 1;
        }
        uses
    }

    /// For each operation, whether it depends on an input for which `marked` holds.
    pub fn depends_on(&self, marked: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut depends = Vec::with_capacity(self.ops.len());
        for &op in &self.ops {
            depends.push(match op {
                Op::Input(index) => marked(index as usize),
                _ => op.operands().any(|id| depends[id]),
            });
        }
        depends
    }

    /// Drops the operations that no output needs.
    pub fn pruned(mut self) -> Self {
        let mut needed = vec![false; self.ops.len()];
        self.outputs.iter().for_each(|&id| needed[id as usize] = true);
        for id in (0..self.ops.len()).rev() {
            if needed[id] {
                self.ops[id].operands().for_each(|operand| needed[operand] = true);
            }
        }
        let (mut ops, mut moved) = (Vec::new(), Vec::with_capacity(self.ops.len() + 1));
        for (op, needed) in self.ops.iter().zip(needed) {
            moved.push(ops.len() as Id);
            if needed {
                ops.push(op.map_operands(|id| moved[id as usize]));
            }
        }
        moved.push(ops.len() as Id);
        self.outputs.iter_mut().for_each(|id| *id = moved[*id as usize]);
        self.stretches.iter_mut().for_each(|at| *at = moved[*at] as usize);
        Self { ops, ..self }
    }

    /// The same values, without what only their derivatives need.
    pub fn without_proxies(mut self) -> Self {
        let mut source: Vec<Id> = Vec::with_capacity(self.ops.len());
        for (id, op) in self.ops.iter_mut().enumerate() {
            *op = op.map_operands(|operand| source[operand as usize]);
            source.push(match *op {
                Op::Binary(Binary::WithDerivativeOf, value, _) => value,
                _ => id as Id,
            });
        }
        self.outputs.iter_mut().for_each(|id| *id = source[*id as usize]);
        self.pruned()
    }
}
