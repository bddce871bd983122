//! The polynomials in a transition function, found from its derivatives at a few points.
//!
//! A coefficient multiplies a monomial of the factors if the function's slope in it is that monomial,
//! times the slope in the polynomial's constant. So a user's own function has them too.

use super::likelihood::Outline;
use crate::filter::model::Dynamics;
use crate::real::Real;
use crate::tape::Tape;

/// `Σ coefficient · Π factor`, by the positions of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Polynomial(pub Vec<(usize, Vec<usize>)>);

impl Polynomial {
    pub fn coefficient_of(&self, factors: &[usize]) -> Option<usize> {
        self.0.iter().find(|term| term.1 == factors).map(|term| term.0)
    }
}

#[derive(Debug, Default)]
pub struct Terms {
    /// For each latent factor, the polynomial that its next value has as an addend.
    pub outputs: Vec<Polynomial>,
    /// For each latent factor, whether its next value is that polynomial and nothing else.
    pub is_polynomial: Vec<bool>,
    /// For each latent factor, the `curved` coefficients that its next value reads.
    pub reads: Vec<Vec<usize>>,
    /// Polynomials inside other terms, such as the first stage of a control function.
    pub inner: Vec<Polynomial>,
    /// The coefficients in which the function is not linear.
    pub curved: Vec<usize>,
    pub is_smooth: bool,
}

/// A transition at one point: its outputs, and the slopes of their weighted sum in the coefficients.
struct Probe {
    inputs: Vec<f64>,
    outputs: Vec<f64>,
    slopes: Vec<f64>,
}

/// Numbers between ½ and 1 that have no simple relation.
fn irregular(count: usize, phase: f64) -> Vec<f64> {
    (1..=count).map(|k| 0.75 + 0.25 * (phase * (k as f64).powf(1.5)).sin()).collect()
}

fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-11 * b.abs()
}

impl Probe {
    fn new(tape: &Tape, factors: &[f64], coefficients: &[f64], weights: &[f64]) -> Self {
        let inputs = [factors, coefficients].concat();
        let (values, bars) = (tape.values(0.0, &inputs), weights.iter().copied().map(Some));
        let mut slopes =
            tape.pull_back(0.0, &values, &bars.collect::<Vec<_>>(), |k| k >= factors.len());
        Self {
            inputs,
            outputs: tape.outputs_among(&values),
            slopes: slopes.split_off(factors.len()),
        }
    }

    fn monomial(&self, factors: &[usize]) -> f64 {
        factors.iter().map(|&a| self.inputs[a]).product()
    }
}

impl Terms {
    pub fn of(Outline { model, has_dynamics, .. }: Outline) -> Self {
        let (n, n_all) = (model.sizes().n_latent, model.sizes().n_latent + model.n_observed);
        match &model.dynamics {
            _ if !has_dynamics => {
                let curved =
                    (0..model.steps.first().map_or(0, |step| step.coefficients.len())).collect();
                Self {
                    outputs: vec![Polynomial::default(); n],
                    is_polynomial: vec![false; n],
                    reads: vec![vec![]; n],
                    curved,
                    ..Self::default()
                }
            }
            Dynamics::Linear { is_constant } => {
                let mut positions = 0..;
                let mut output = |&is_constant: &bool| {
                    let monomials =
                        (0..n_all).map(|a| vec![a]).chain([vec![]]).filter(|_| !is_constant);
                    Polynomial(
                        monomials.zip(positions.by_ref()).map(|(own, at)| (at, own)).collect(),
                    )
                };
                let (outputs, is_polynomial) =
                    is_constant.iter().map(|own| (output(own), !own)).unzip();
                Self {
                    outputs,
                    is_polynomial,
                    reads: vec![vec![]; n],
                    is_smooth: true,
                    ..Self::default()
                }
            }
            Dynamics::Unscented { transition, .. } => {
                Self { is_smooth: transition.is_smooth(), ..Self::on(transition.tape(), n_all) }
            }
        }
    }

    fn on(tape: &Tape, n_all: usize) -> Self {
        let (count, weights) = (tape.n_inputs - n_all, irregular(tape.outputs.len(), 1.0));
        let (positive, coefficients) = (irregular(n_all, 2.0), irregular(count, 3.0));
        let negative: Vec<_> = irregular(n_all, 4.0).iter().map(|own| -own).collect();
        let probes =
            [&positive, &negative].map(|own| Probe::new(tape, own, &coefficients, &weights));
        let other = Probe::new(tape, &positive, &irregular(count, 5.0), &weights);
        let is_curved = |&k: &usize| !is_close(other.slopes[k], probes[0].slopes[k]);
        let curved: Vec<_> = (0..count).filter(is_curved).collect();

        let pairs = (0..n_all).flat_map(|a| (a..n_all).map(move |b| vec![a, b]));
        let mut monomials: Vec<_> =
            pairs.chain((0..n_all).map(|a| vec![a])).chain([vec![]]).collect();
        monomials.sort_by(|a, b| probes[0].monomial(a).total_cmp(&probes[0].monomial(b)));
        // The coefficients whose slopes are a monomial times these.
        let polynomial = |units: [f64; 2], among: &[usize]| {
            let term = |&k: &usize| {
                let ratios = [0, 1].map(|at| probes[at].slopes[k] / units[at]);
                let at = monomials
                    .partition_point(|own| probes[0].monomial(own) < ratios[0] * (1.0 - 1e-11));
                let own = monomials.get(at)?;
                (0..2)
                    .all(|at| is_close(ratios[at], probes[at].monomial(own)))
                    .then(|| (k, own.clone()))
            };
            Polynomial(among.iter().filter_map(term).collect())
        };
        let all: Vec<_> = (0..count).collect();
        let outputs: Vec<_> = weights.iter().map(|&weight| polynomial([weight; 2], &all)).collect();
        let is_whole = |(j, Polynomial(terms)): (usize, &Polynomial)| {
            let sum: f64 =
                terms.iter().map(|(k, own)| coefficients[*k] * probes[0].monomial(own)).sum();
            is_close(probes[0].outputs[j], sum)
        };
        let mut inner: Vec<_> = curved
            .iter()
            .map(|&k| polynomial([0, 1].map(|at| probes[at].slopes[k]), &curved))
            .collect();
        inner.sort_by_key(|own| std::cmp::Reverse(own.0.len()));
        inner.retain(|own| own.0.iter().any(|term| term.1.len() == 1));
        let mut reads = vec![vec![]; outputs.len()];
        for &k in &curved {
            let depends = tape.outputs_among(&tape.depends_on(|input| input == n_all + k));
            reads.iter_mut().zip(depends).filter(|own| own.1).for_each(|own| own.0.push(k));
        }
        Self {
            reads,
            is_polynomial: outputs.iter().enumerate().map(is_whole).collect(),
            outputs,
            inner,
            curved,
            is_smooth: true,
        }
    }
}

/// A polynomial's value.
pub fn sum<T: Real>(zero: T, terms: impl Iterator<Item = (T, impl AsRef<[usize]>)>, at: &[T]) -> T {
    terms.fold(zero, |sum, (own, factors)| {
        sum + factors.as_ref().iter().fold(own, |own, &a| own * at[a])
    })
}
