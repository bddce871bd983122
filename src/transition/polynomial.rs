//! Finds the terms of degree two or less in a transition's outputs.
//!
//! Linear functions and translogs have no others. Such terms need no sigma points, as their
//! values there [follow from their coefficients](crate::kalman::quadratic).
//!
//! A product of sums is not multiplied out, since `(x − c)²` would then lose digits far from zero.

use std::collections::BTreeMap;

use crate::real::Real;
use crate::tape::{Binary, Id, Op, Symbol, Tape, Unary};

/// A clip at a constant this far from zero only guards against overflow, and is taken as absent.
const DISTANT_CLIP: f64 = 1e6;
/// Adding a constant this large may be meant to round.
const ROUNDING_CONSTANT: f64 = 1e12;
/// How many operations deep a monomial may be.
const DEEPEST_MONOMIAL: usize = 12;

/// Which terms one output has. Its coefficients are an intercept, a slope for each latent factor,
/// one for each product of latent factors l ≤ m by l and then by m, and one for each of `observed`.
#[derive(Clone, Debug)]
pub struct Polynomial {
    pub output: usize,
    /// The position of its intercept among all coefficients.
    pub first: usize,
    /// For each latent factor, a bit for each one that multiplies it. Empty if none does.
    pub partners: Vec<u64>,
    /// An observed factor, and any factor that multiplies it.
    pub observed: Vec<(usize, Option<usize>)>,
    /// The position of the first of their coefficients.
    pub first_observed: usize,
}

/// The polynomials hold while these factors stay below `limit` in size.
#[derive(Clone, Debug, Default)]
pub struct Clips {
    pub factors: Vec<usize>,
    pub limit: f64,
}

/// A transition as polynomials plus a rest.
pub struct Parts {
    pub polynomials: Vec<Polynomial>,
    pub clips: Clips,
    /// The outputs that have other terms.
    pub rest: Vec<usize>,
    /// The sums of those terms, and then the polynomials' coefficients.
    pub tape: Tape,
}

/// A coefficient times some factors, in descending order. They may have passed distant clips.
struct Monomial<'a> {
    coefficient: Symbol<'a>,
    factors: Vec<usize>,
    clips: Vec<(usize, f64)>,
}

struct Finder<'a, 't> {
    ops: &'t [Op],
    varies: Vec<bool>,
    values: Vec<Symbol<'a>>,
    one: Symbol<'a>,
}

impl<'a> Finder<'a, '_> {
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
            Op::Binary(Binary::Div, a, b) if !self.varies[b as usize] => inner(a)
                .map(|a| Monomial { coefficient: a.coefficient / self.values[b as usize], ..a }),
            Op::Binary(Binary::Mul, a, b) => {
                let (a, b) = (inner(a)?, inner(b)?);
                let mut factors = [a.factors, b.factors].concat();
                factors.sort_unstable_by(|a, b| b.cmp(a));
                let (coefficient, clips) =
                    (a.coefficient * b.coefficient, [a.clips, b.clips].concat());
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

    /// For each operation, whether one of its addends is a monomial in some factor.
    fn worth_opening(&self) -> Vec<bool> {
        let mut worth = Vec::with_capacity(self.ops.len());
        for id in 0..self.ops.len() as Id {
            let has_one = |(addend, _): (Id, _)| worth[addend as usize];
            let is_one = || self.monomial(id, DEEPEST_MONOMIAL).is_some();
            worth.push(
                self.varies[id as usize] && (self.addends(id).into_iter().any(has_one) || is_one()),
            );
        }
        worth
    }

    /// An output's monomials, and the sum of its other terms. Each addend is opened once, after
    /// all that read it.
    fn open(&self, output: Id, worth: &[bool]) -> (Vec<Monomial<'a>>, Option<Symbol<'a>>) {
        let (mut monomials, mut others) = (vec![], vec![]);
        let mut pending = BTreeMap::from([(output, self.one)]);
        while let Some((id, weight)) = pending.pop_last() {
            if let Some(own) = self.monomial(id, DEEPEST_MONOMIAL) {
                monomials.push(Monomial { coefficient: weight * own.coefficient, ..own });
            } else if worth[id as usize] {
                for (addend, own) in self.addends(id) {
                    *pending.entry(addend).or_insert(weight.constant(0.0)) += weight * own;
                }
            } else {
                others.push(weight * self.values[id as usize]);
            }
        }
        (monomials, others.into_iter().rev().reduce(|sum, term| sum + term))
    }
}

impl Polynomial {
    /// Appends its coefficients.
    fn new<'a>(
        output: usize, n: usize, monomials: &[Monomial<'a>], coefficients: &mut Vec<Symbol<'a>>,
    ) -> Self {
        let (zero, mut terms) = (monomials[0].coefficient.constant(0.0), BTreeMap::new());
        for own in monomials {
            *terms.entry(&own.factors[..]).or_insert(zero) += own.coefficient;
        }
        let first = coefficients.len();
        coefficients.push(terms.remove(&[][..]).unwrap_or(zero));
        coefficients.extend((0..n).map(|l| terms.remove(&[l][..]).unwrap_or(zero)));
        let mut partners = vec![];
        for (l, m) in (0..n).flat_map(|l| (l..n).map(move |m| (l, m))) {
            if let Some(coefficient) = terms.remove(&[m, l][..]) {
                partners.resize(n, 0);
                partners[l] |= 1 << m;
                partners[m] |= 1 << l;
                coefficients.push(coefficient);
            }
        }
        let first_observed = coefficients.len();
        coefficients.extend(terms.values());
        let observed = terms.keys().map(|factors| (factors[0], factors.get(1).copied())).collect();
        Self { output, first, partners, observed, first_observed }
    }
}

impl Parts {
    /// With no polynomial.
    pub fn whole(tape: &Tape) -> Self {
        let rest = (0..tape.outputs.len()).collect();
        Self { polynomials: vec![], clips: Clips::default(), rest, tape: tape.clone() }
    }

    /// The tape has folded its constants, and has at most 64 outputs.
    pub fn new(tape: &Tape, n_factors: usize) -> Self {
        let (mut polynomials, mut rest, mut clips) = (vec![], vec![], vec![]);
        let parted = Tape::record(tape.n_inputs, |zero, inputs| {
            let (varies, values) =
                (tape.depends_on(|input| input < n_factors), tape.values(zero, inputs));
            let finder = Finder { ops: &tape.ops, varies, values, one: zero.constant(1.0) };
            let (worth, mut sums, mut coefficients) = (finder.worth_opening(), vec![], vec![]);
            for (output, &id) in tape.outputs.iter().enumerate() {
                let (monomials, others) = finder.open(id, &worth);
                if !monomials.is_empty() {
                    let n = tape.outputs.len();
                    polynomials.push(Polynomial::new(output, n, &monomials, &mut coefficients));
                }
                clips.extend(monomials.into_iter().flat_map(|own| own.clips));
                rest.extend(others.map(|_| output));
                sums.extend(others);
            }
            [sums, coefficients].concat()
        });
        let limit = clips.iter().map(|&(_, limit)| limit).fold(f64::INFINITY, f64::min);
        let factors = (0..n_factors).filter(|&l| clips.iter().any(|own| own.0 == l)).collect();
        Self { polynomials, clips: Clips { factors, limit }, rest, tape: parted }
    }
}
