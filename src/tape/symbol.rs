//! The number type that records a tape.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use foldhash::HashMap;

use super::{Binary, Id, Op, Tape, Unary};
use crate::real::{Real, Special, mixed_operators};
use crate::{interrupt, memory};

/// What doubling a tape takes for each operation, with its tables and its later compilation.
const BYTES_PER_OP: usize = 256;

#[derive(Default)]
struct Recorder {
    ops: Vec<Op>,
    /// The operations of the current stretch, so that none is recorded twice.
    seen: HashMap<Op, Id>,
    stretches: Vec<usize>,
}

/// A number that records what is computed from it. See [`Transition`](crate::Transition).
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    id: Id,
    recorder: &'a RefCell<Recorder>,
}

/// A recorded comparison, as a number that is 1 or 0.
#[derive(Clone, Copy, Debug)]
pub struct Condition<'a>(Symbol<'a>);

impl Tape {
    /// Records `function`, which gets a zero and the inputs.
    pub fn record(
        n_inputs: usize,
        function: impl for<'a> FnOnce(Symbol<'a>, &[Symbol<'a>]) -> Vec<Symbol<'a>>,
    ) -> Self {
        let recorder = RefCell::<Recorder>::default();
        let id = recorder.borrow_mut().push(Op::Constant(0));
        let zero = Symbol { id, recorder: &recorder };
        let inputs: Vec<_> =
            (0..n_inputs).map(|index| zero.push(Op::Input(index as u32))).collect();
        let outputs = function(zero, &inputs).iter().map(|symbol| symbol.id).collect();
        let Recorder { ops, stretches, .. } = recorder.into_inner();
        Self { n_inputs, ops, outputs, stretches }.pruned()
    }
}

impl Recorder {
    fn constant(&self, id: Id) -> Option<f64> {
        match self.ops[id as usize] {
            Op::Constant(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// Records `op` in its simplest form. A product with zero stays, as it may be NaN.
    fn push(&mut self, op: Op) -> Id {
        use Binary::{Add, Div, Equals, Mul, Sub, WithDerivativeOf};
        let is = |id, value| self.constant(id) == Some(value);
        let op = match op {
            Op::Binary(Add | Sub, a, b) if is(b, 0.0) => return a,
            Op::Binary(Mul | Div, a, b) if is(b, 1.0) => return a,
            Op::Binary(Add, a, b) if is(a, 0.0) => return b,
            Op::Binary(Mul, a, b) if is(a, 1.0) => return b,
            Op::MulAdd(a, b, c) if is(c, 0.0) => return self.push(Op::Binary(Mul, a, b)),
            Op::Binary(Mul, a, b) => match self.ops[a as usize] {
                Op::Unary(Unary::Neg, own) if a == b => Op::Binary(Mul, own, own),
                _ => Op::Binary(Mul, a.min(b), a.max(b)),
            },
            Op::Select(condition, yes, no) => match self.ops[condition as usize] {
                Op::Constant(_) => return if is(condition, 0.0) { no } else { yes },
                _ if yes == no => return yes,
                Op::Binary(Equals, a, b) if is(b, 0.0) => return self.push(Op::Select(a, no, yes)),
                Op::Binary(Binary::Less | Binary::AtMost | Equals, ..)
                    if is(yes, 1.0) && is(no, 0.0) =>
                {
                    return condition;
                }
                _ => op,
            },
            Op::Unary(Unary::Neg, a) => match self.ops[a as usize] {
                Op::Unary(Unary::Neg, original) => return original,
                _ => op,
            },
            Op::Binary(WithDerivativeOf, a, b) if a == b => return a,
            _ => op,
        };
        let op = self.folded(op).map_or(op, |value| Op::Constant(value.to_bits()));
        if self.ops.len() == self.ops.capacity() {
            memory::expect(BYTES_PER_OP * self.ops.len());
        }
        if self.ops.len() % (1 << 16) == 1 {
            interrupt::check();
        }
        *self.seen.entry(op).or_insert_with(|| {
            self.ops.push(op);
            (self.ops.len() - 1) as Id
        })
    }

    /// The value of an operation on constants.
    fn folded(&self, op: Op) -> Option<f64> {
        match op {
            Op::Unary(op, a) => Some(op.apply(self.constant(a)?)),
            Op::Binary(op, a, b) => Some(op.apply(self.constant(a)?, self.constant(b)?)),
            _ => None,
        }
    }
}

impl<'a> Symbol<'a> {
    fn push(self, op: Op) -> Self {
        let id = self.recorder.borrow_mut().push(op);
        Self { id, ..self }
    }

    /// The number, if it is the same whatever the inputs.
    pub(crate) fn constant_value(self) -> Option<f64> {
        self.recorder.borrow().constant(self.id)
    }

    fn unary(self, op: Unary) -> Self {
        self.push(Op::Unary(op, self.id))
    }

    fn binary(self, op: Binary, other: Self) -> Self {
        self.push(Op::Binary(op, self.id, other.id))
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        impl $trait for Symbol<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$trait, other)
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);
mixed_operators!(['a] Symbol<'a>);

impl Neg for Symbol<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl BitAnd for Condition<'_> {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(other.0.only_if(self))
    }
}

impl BitOr for Condition<'_> {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(Symbol::select(self, self.0.constant(1.0), other.0))
    }
}

impl Not for Condition<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.0.equals(self.0.constant(0.0))
    }
}

macro_rules! recorded {
    ($($method:ident => $op:ident),+) => {
        $(fn $method(self) -> Self {
            self.unary(Unary::$op)
        })+
    };
}

impl<'a> Real for Symbol<'a> {
    type Mask = Condition<'a>;
    type Shared = Self;
    const HAS_DERIVATIVE: bool = true;
    const RECORDS: bool = true;

    recorded!(
        sqrt => Sqrt, abs => Abs, exp => Exp, exp_m1 => ExpM1, ln => Ln, ln_1p => Ln1p,
        tanh => Tanh, exponent => Exponent, power_of_two => PowerOfTwo
    );

    fn constant(self, value: f64) -> Self {
        self.push(Op::Constant(value.to_bits()))
    }
    fn shared(self, value: f64) -> Self {
        self.constant(value)
    }
    fn spread(self, shared: Self) -> Self {
        shared
    }
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.push(Op::MulAdd(self.id, factor.id, addend.id))
    }
    fn less(self, other: Self) -> Condition<'a> {
        Condition(self.binary(Binary::Less, other))
    }
    fn at_most(self, other: Self) -> Condition<'a> {
        Condition(self.binary(Binary::AtMost, other))
    }
    fn equals(self, other: Self) -> Condition<'a> {
        Condition(self.binary(Binary::Equals, other))
    }
    fn select(mask: Condition<'a>, yes: Self, no: Self) -> Self {
        yes.push(Op::Select(mask.0.id, yes.id, no.id))
    }
    fn any(_: Condition<'a>) -> bool {
        true
    }
    fn special(self, function: Special) -> Self {
        self.unary(Unary::Special(function))
    }
    fn powf(self, power: Self) -> Self {
        self.binary(Binary::Pow, power)
    }
    fn max(self, other: Self) -> Self {
        self.binary(Binary::Max, other)
    }
    fn with_derivative_of(self, proxy: Self) -> Self {
        self.binary(Binary::WithDerivativeOf, proxy)
    }
    fn slope_times(self, change: Self) -> Self {
        self.binary(Binary::SlopeTimes, change)
    }
    fn begin_stretch(self) {
        let mut recorder = self.recorder.borrow_mut();
        let position = recorder.ops.len();
        recorder.stretches.push(position);
        // A stretch that recomputes a value does so to save memory, and must be left to.
        recorder.seen = HashMap::default();
    }
}

impl std::fmt::Debug for Symbol<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Symbol").finish_non_exhaustive()
    }
}
