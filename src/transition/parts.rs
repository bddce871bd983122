//! A transition's outputs as polynomials, plus logarithms of sums, plus a rest.
//!
//! The first two need no sigma points, as their values there follow from their coefficients. That
//! covers linear functions, translogs and CES functions in logs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::terms::{Finder, Monomial, Terms};
use crate::real::Real;
use crate::tape::{Symbol, Tape};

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

/// `k · ln Σ wₗ exp(sₗ xₗ + tₗ)`. Its coefficients are k, and then w, s and t for each of `factors`.
#[derive(Clone, Debug)]
pub struct LogSum {
    pub output: usize,
    /// The position of k among all coefficients.
    pub first: usize,
    pub factors: Vec<usize>,
    /// Whether its output has an earlier term.
    pub adds: bool,
}

/// The polynomials hold while these factors stay below `limit` in size.
#[derive(Clone, Debug, Default)]
pub struct Clips {
    pub factors: Vec<usize>,
    pub limit: f64,
}

/// The terms that have a closed form.
#[derive(Debug, Default)]
pub struct Closed {
    pub polynomials: Vec<Polynomial>,
    pub clips: Clips,
    pub log_sums: Vec<LogSum>,
    /// The positions of further coefficients, which must be [moderate](super::terms::is_moderate).
    pub multiplied: Range<usize>,
}

pub struct Parts {
    pub closed: Closed,
    /// The outputs that have other terms.
    pub rest: Vec<usize>,
    /// The sums of those terms, and then the coefficients of the closed forms.
    pub tape: Tape,
}

impl Closed {
    /// Whether they fail for some beliefs or parameters, which then need a body that has all terms.
    pub fn have_limits(&self) -> bool {
        !self.clips.factors.is_empty() || !self.log_sums.is_empty() || !self.multiplied.is_empty()
    }

    #[inline(always)]
    pub fn write(&self, output: usize) -> bool {
        self.polynomials.iter().any(|own| own.output == output)
            || self.log_sums.iter().any(|own| own.output == output)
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
    /// With no closed form.
    pub fn whole(tape: &Tape) -> Self {
        Self {
            closed: Closed::default(),
            rest: (0..tape.outputs.len()).collect(),
            tape: tape.clone(),
        }
    }

    /// The tape has folded its constants, and has at most 64 outputs.
    pub fn new(tape: &Tape, n_factors: usize) -> Self {
        let (mut closed, mut rest, mut clips) = (Closed::default(), vec![], vec![]);
        let parted = Tape::record(tape.n_inputs, |zero, inputs| {
            let (finder, n) = (Finder::new(tape, n_factors, zero, inputs), tape.outputs.len());
            let (mut sums, mut coefficients) = (vec![], vec![]);
            for (output, &id) in tape.outputs.iter().enumerate() {
                let Terms { monomials, log_sums, rest: others } = finder.open(id);
                if !monomials.is_empty() {
                    closed.polynomials.push(Polynomial::new(
                        output,
                        n,
                        &monomials,
                        &mut coefficients,
                    ));
                }
                clips.extend(monomials.into_iter().flat_map(|own| own.clips));
                for (scale, terms) in log_sums {
                    let (first, adds) = (coefficients.len(), closed.write(output));
                    let factors = terms.iter().map(|&(factor, _)| factor).collect();
                    closed.log_sums.push(LogSum { output, first, factors, adds });
                    coefficients.push(scale);
                    coefficients.extend(terms.iter().flat_map(|&(_, own)| own));
                }
                rest.extend(others.map(|_| output));
                sums.extend(others);
            }
            let multiplied = finder.multiplied.take();
            closed.multiplied = coefficients.len()..coefficients.len() + multiplied.len();
            [sums, coefficients, multiplied].concat()
        });
        let limit = clips.iter().map(|&(_, limit)| limit).fold(f64::INFINITY, f64::min);
        let factors = (0..n_factors).filter(|&l| clips.iter().any(|own| own.0 == l)).collect();
        Self { closed: Closed { clips: Clips { factors, limit }, ..closed }, rest, tape: parted }
    }
}
