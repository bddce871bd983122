//! One way to evaluate a transition, and that way at given parameters.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::body::Body;
use super::parts::{Closed, Parts};
use super::terms::is_moderate;
use super::{Plan, Registers, Reversal, Reverser, simplify};
use crate::memory::filled;
use crate::real::Real;
use crate::tape::Tape;

#[derive(Debug)]
pub struct Recipe {
    pub closed: Closed,
    pub body: Body,
    /// From the parameters to the closed forms' coefficients, and then the body's.
    prelude: Tape,
    n_closed: usize,
    prelude_backward: OnceBox<Reversal>,
}

impl Recipe {
    pub fn new(Parts { closed, rest, tape }: Parts, n_factors: usize) -> Arc<Self> {
        let tape = simplify::share_products(&tape, n_factors);
        let (prelude, body) = simplify::split(&tape, n_factors, rest.len());
        let n_closed = tape.outputs.len() - rest.len();
        let (body, prelude_backward) = (Body::new(body, n_factors, rest), OnceBox::new());
        Arc::new(Self { closed, body, prelude, n_closed, prelude_backward })
    }

    /// Roughly the number of arithmetic operations at one point.
    pub fn cost(&self) -> usize {
        let n_exponentials: usize =
            self.closed.log_sums.iter().map(|own| own.factors.len() + 2).sum();
        self.n_closed / 2 + 10 * n_exponentials + self.body.alone::<f64>().cost()
    }

    /// An output such that all others are linear in the latent factors.
    pub fn sole_curve(&self) -> Option<usize> {
        let quadratic = self.closed.polynomials.iter().filter(|own| !own.partners.is_empty());
        let log_sums = self.closed.log_sums.iter().map(|own| own.output);
        let mut curved = quadratic
            .map(|own| own.output)
            .chain(log_sums)
            .chain(self.body.outputs.iter().copied());
        let first = curved.next().unwrap_or(0);
        curved.all(|other| other == first).then_some(first)
    }

    /// How many values the body keeps at each point.
    pub fn n_kept<T: Real>(&self, adjoint: bool) -> usize {
        if adjoint { self.body.reversible::<T>().n_kept } else { 0 }
    }

    pub fn plans<T: Real>(&self, adjoint: bool) -> [&Plan; 2] {
        let both = adjoint.then(|| self.body.reversible::<T>());
        both.map_or_else(|| [self.body.alone::<T>(); 2], |own| [&own.forward, &own.backward])
    }
}

pub struct Evaluator<T: Real> {
    pub recipe: Arc<Recipe>,
    pub coefficients: Vec<T::Shared>,
    /// Whether the closed forms hold for them.
    pub is_in_range: bool,
    /// The running sums of their cotangents. Empty if nothing runs backward.
    pub coefficients_bar: Vec<T>,
    table: Vec<T::Shared>,
    backward: Option<(Vec<T::Shared>, Reverser<T>)>,
}

const RUNS_BACKWARD: &str = "it was built to run backward";

impl<T: Real> Evaluator<T> {
    /// Only with `adjoint` can the result run backward.
    pub fn new(zero: T, recipe: &Arc<Recipe>, params: &[T::Shared], adjoint: bool) -> Self {
        let (Recipe { prelude, body, .. }, shared_zero) = (&**recipe, zero.shared(0.0));
        let coefficients = prelude.outputs_among(&prelude.values(shared_zero, params));
        let own = &coefficients[recipe.n_closed..];
        let backward = adjoint.then(|| {
            let reversal = recipe.prelude_backward.get_or_init(|| Reversal::new(prelude).into());
            (body.reversible::<T>().backward.table(shared_zero, own), reversal.at(zero, params))
        });
        let multiplied = &coefficients[recipe.closed.multiplied.clone()];
        let forward = if adjoint { &body.reversible::<T>().forward } else { body.alone::<T>() };
        Self {
            recipe: recipe.clone(),
            is_in_range: !multiplied.iter().any(|&own| T::Shared::any(!is_moderate(own))),
            coefficients_bar: filled(zero, if adjoint { coefficients.len() } else { 0 }),
            table: forward.table(shared_zero, own),
            coefficients,
            backward,
        }
    }

    /// The body at the points. Each slice holds `n_points` entries for one variable after the other.
    #[inline(always)]
    pub fn forward(
        &self, registers: &mut Registers<T>, n_points: usize, factors: &[T], values: &mut [T],
        kept: &mut [T],
    ) {
        let body = &self.recipe.body;
        let plan = if self.backward.is_some() {
            &body.reversible::<T>().forward
        } else {
            body.alone::<T>()
        };
        registers.run(plan, &self.table, n_points, [factors, &[]], [values, kept], &mut []);
    }

    /// `inputs` holds the factors, followed by the cotangents of the values.
    #[inline(always)]
    pub fn backward(
        &mut self, registers: &mut Registers<T>, n_points: usize, inputs: &[T], kept: &[T],
        factors_bar: &mut [T],
    ) {
        let (table, _) = self.backward.as_ref().expect(RUNS_BACKWARD);
        let plan = &self.recipe.body.reversible::<T>().backward;
        let sums = &mut self.coefficients_bar[self.recipe.n_closed..];
        registers.run(plan, table, n_points, [inputs, kept], [factors_bar, &mut []], sums);
    }

    /// Writes the parameters' cotangents since the last call.
    #[inline(always)]
    pub fn drain(&mut self, params_bar: &mut [T]) {
        let (_, prelude) = self.backward.as_mut().expect(RUNS_BACKWARD);
        prelude.drain(&mut self.coefficients_bar, params_bar);
    }
}
