//! Takes a transition's output apart into the terms that it adds up.
//!
//! A product of sums is not multiplied out, since `(x − c)²` would then lose digits far from zero.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::real::Real;
use crate::tape::{Binary, Id, Op, Symbol, Tape, Unary};

/// A clip at a constant this far from zero only guards against overflow, and is taken as absent.
const DISTANT_CLIP: f64 = 1e6;
/// Adding a constant this large may be meant to round.
const ROUNDING_CONSTANT: f64 = 1e12;
/// How many operations deep a monomial may be.
const DEEPEST_MONOMIAL: usize = 12;
/// How many operations the sum under a logarithm may have.
const LONGEST_SUM: usize = 512;

/// Whether a product of two such coefficients stays far within the range of floats.
pub fn is_moderate<S: Real>(coefficient: S) -> S::Mask {
    let (size, one) = (coefficient.abs(), coefficient.constant(1.0));
    size.equals(one.constant(0.0)) | ((one * 1e-60).less(size) & size.less(one * 1e60))
}

/// A coefficient times some factors, in descending order. They may have passed distant clips.
pub struct Monomial<'a> {
    pub coefficient: Symbol<'a>,
    pub factors: Vec<usize>,
    pub clips: Vec<(usize, f64)>,
}

/// `w · exp(s · x + t)`: the number of the factor x, and `[w, s, t]`.
pub type Exponential<'a> = (usize, [Symbol<'a>; 3]);

#[derive(Default)]
pub struct Terms<'a> {
    pub monomials: Vec<Monomial<'a>>,
    /// Each is a coefficient times the logarithm of a sum.
    pub log_sums: Vec<(Symbol<'a>, Vec<Exponential<'a>>)>,
    /// The sum of all others.
    pub rest: Option<Symbol<'a>>,
}

pub struct Finder<'a, 't> {
    ops: &'t [Op],
    varies: Vec<bool>,
    values: Vec<Symbol<'a>>,
    one: Symbol<'a>,
    /// For each operation, whether it or one of its addends is a term that we know.
    is_worth_opening: Vec<bool>,
    log_sums: BTreeSet<Id>,
    /// The coefficients that have been multiplied by others, before they meet a factor.
    pub multiplied: RefCell<Vec<Symbol<'a>>>,
}

impl<'a, 't> Finder<'a, 't> {
    /// The tape has folded its constants.
    pub fn new(tape: &'t Tape, n_factors: usize, zero: Symbol<'a>, inputs: &[Symbol<'a>]) -> Self {
        let mut finder = Self {
            ops: &tape.ops,
            varies: tape.depends_on(|input| input < n_factors),
            values: tape.values(zero, inputs),
            one: zero.constant(1.0),
            is_worth_opening: vec![],
            log_sums: BTreeSet::new(),
            multiplied: RefCell::default(),
        };
        for id in 0..tape.ops.len() as Id {
            finder.log_sums.extend(finder.log_sum(id).map(|_| id));
            let has_one = |(addend, _): (Id, _)| finder.is_worth_opening[addend as usize];
            let is_worth = finder.varies[id as usize]
                && (finder.log_sums.contains(&id)
                    || finder.addends(id).into_iter().any(has_one)
                    || finder.monomial(id, DEEPEST_MONOMIAL).is_some());
            finder.is_worth_opening.push(is_worth);
        }
        finder.multiplied.take();
        finder
    }

    fn times(&self, a: Symbol<'a>, b: Symbol<'a>) -> Symbol<'a> {
        let is_sign = |own: Symbol| own.constant_value().is_some_and(|own| own.abs() == 1.0);
        if !is_sign(a) && !is_sign(b) {
            let may_be_extreme =
                |own: &Symbol| own.constant_value().is_none_or(|own| !is_moderate(own));
            self.multiplied.borrow_mut().extend([a, b].into_iter().filter(may_be_extreme));
        }
        a * b
    }

    fn constant(&self, id: Id) -> Option<f64> {
        if let Op::Constant(bits) = self.ops[id as usize] {
            Some(f64::from_bits(bits))
        } else {
            None
        }
    }

    fn monomial(&self, id: Id, depth: usize) -> Option<Monomial<'a>> {
        let plain = |coefficient, factors| Some(Monomial { coefficient, factors, clips: vec![] });
        if !self.varies[id as usize] {
            return plain(self.values[id as usize], vec![]);
        }
        let inner = |id| self.monomial(id, depth.checked_sub(1)?);
        match self.ops[id as usize] {
            Op::Input(factor) => plain(self.one, vec![factor as usize]),
            Op::Unary(Unary::Neg, a) => {
                inner(a).map(|a| Monomial { coefficient: -a.coefficient, ..a })
            }
            Op::Binary(Binary::Div, a, b) if !self.varies[b as usize] => {
                inner(a).map(|a| Monomial {
                    coefficient: self.times(a.coefficient, self.values[b as usize].recip()),
                    ..a
                })
            }
            Op::Binary(Binary::Mul, a, b) => {
                let (a, b) = (inner(a)?, inner(b)?);
                let mut factors = [a.factors, b.factors].concat();
                factors.sort_unstable_by(|a, b| b.cmp(a));
                let (coefficient, clips) =
                    (self.times(a.coefficient, b.coefficient), [a.clips, b.clips].concat());
                (factors.len() <= 2).then_some(Monomial { coefficient, factors, clips })
            }
            Op::Binary(Binary::Max, a, b) => {
                let (bound, clipped) = if self.varies[a as usize] { (b, a) } else { (a, b) };
                let limit = -self.constant(bound).filter(|&bound| bound <= -DISTANT_CLIP)?;
                let mut own = inner(clipped)?;
                let is_unit = own.coefficient.constant_value().is_some_and(|own| own.abs() == 1.0);
                let [factor] = own.factors[..] else { return None };
                own.clips.push((factor, limit));
                is_unit.then_some(own)
            }
            _ => None,
        }
    }

    /// The values of which `id` is a weighted sum, if it is one.
    fn addends(&self, id: Id) -> Vec<(Id, Symbol<'a>)> {
        let (one, varies) = (self.one, |id: Id| self.varies[id as usize]);
        let may_round = |id| self.constant(id).is_some_and(|own| own.abs() >= ROUNDING_CONSTANT);
        match self.ops[id as usize] {
            Op::Binary(Binary::Add | Binary::Sub, a, b) if may_round(a) || may_round(b) => vec![],
            Op::Binary(Binary::Add, a, b) => vec![(a, one), (b, one)],
            Op::Binary(Binary::Sub, a, b) => vec![(a, one), (b, -one)],
            Op::Unary(Unary::Neg, a) => vec![(a, -one)],
            Op::Binary(Binary::Mul, a, b) if !varies(a) => vec![(b, self.values[a as usize])],
            Op::Binary(Binary::Mul, a, b) if !varies(b) => vec![(a, self.values[b as usize])],
            Op::Binary(Binary::Div, a, b) if !varies(b) => {
                vec![(a, self.values[b as usize].recip())]
            }
            _ => vec![],
        }
    }

    /// Recognises `ln Σ w exp(a)`, and `m + ln Σ w exp(a − m)`, whose value does not depend on m.
    fn log_sum(&self, id: Id) -> Option<Vec<Exponential<'a>>> {
        let Op::Binary(Binary::Add, a, b) = self.ops[id as usize] else {
            return self.exponentials(id, None);
        };
        self.exponentials(a, Some(b)).or_else(|| self.exponentials(b, Some(a)))
    }

    fn exponentials(&self, log: Id, shift: Option<Id>) -> Option<Vec<Exponential<'a>>> {
        let Op::Unary(Unary::Ln, sum) = self.ops[log as usize] else { return None };
        // JAX's `logsumexp` takes the absolute value of a sum that cannot be negative.
        let (sum, is_absolute) = match self.ops[sum as usize] {
            Op::Unary(Unary::Abs, inner) => (inner, true),
            _ => (sum, false),
        };
        let (mut pending, mut found) = (vec![(sum, self.one)], vec![]);
        for _ in 0..LONGEST_SUM {
            let Some((id, weight)) = pending.pop() else { return Some(found) };
            let Op::Unary(Unary::Exp, argument) = self.ops[id as usize] else {
                let addends = Some(self.addends(id)).filter(|own| !own.is_empty())?;
                pending.extend(
                    addends
                        .into_iter()
                        .rev()
                        .map(|(addend, own)| (addend, self.times(weight, own))),
                );
                continue;
            };
            let argument = match (shift, self.ops[argument as usize]) {
                (None, _) => argument,
                (Some(shift), Op::Binary(Binary::Sub, a, m)) if m == shift => a,
                _ => return None,
            };
            let (factor, slope, intercept) = self.line(argument)?;
            (!is_absolute || weight.constant_value() == Some(1.0)).then_some(())?;
            found.push((factor, [weight, slope, intercept]));
        }
        None
    }

    /// The factor, the slope and the intercept of a linear function of one factor.
    fn line(&self, id: Id) -> Option<(usize, Symbol<'a>, Symbol<'a>)> {
        let Terms { monomials, log_sums, rest: None } = self.open(id) else { return None };
        let (constants, others): (Vec<_>, Vec<_>) =
            monomials.iter().partition(|own| own.factors.is_empty());
        let ([Monomial { coefficient, factors, clips }], []) = (&others[..], &log_sums[..]) else {
            return None;
        };
        let ([factor], []) = (&factors[..], &clips[..]) else { return None };
        let intercept =
            constants.iter().fold(self.one.constant(0.0), |sum, own| sum + own.coefficient);
        Some((*factor, *coefficient, intercept))
    }

    /// Each addend is opened once, after all that read it.
    pub fn open(&self, output: Id) -> Terms<'a> {
        let (mut terms, mut others) = (Terms::default(), vec![]);
        let mut pending = BTreeMap::from([(output, self.one)]);
        while let Some((id, weight)) = pending.pop_last() {
            if let Some(own) = self.monomial(id, DEEPEST_MONOMIAL) {
                terms
                    .monomials
                    .push(Monomial { coefficient: self.times(weight, own.coefficient), ..own });
            } else if self.log_sums.contains(&id) {
                terms.log_sums.extend(self.log_sum(id).map(|sum| (weight, sum)));
            } else if self.is_worth_opening[id as usize] {
                for (addend, own) in self.addends(id) {
                    *pending.entry(addend).or_insert(weight.constant(0.0)) +=
                        self.times(weight, own);
                }
            } else {
                others.push(weight * self.values[id as usize]);
            }
        }
        Terms { rest: others.into_iter().rev().reduce(|sum, term| sum + term), ..terms }
    }
}
