//! A transition function, prepared to run over all the sigma points of a tile.
//!
//! Its tape is cut in two. The *prelude* turns the parameters into coefficients, once per
//! call. The *body* turns factors and coefficients into the next latent factors, once per
//! sigma point, and is compiled to a [`Plan`].

mod interpreter;
mod plan;
mod simplify;

use std::sync::Arc;

use serde::Deserialize;

use crate::error::{Error, Result, require};
use crate::real::Real;
use crate::tape::{MAX_TAPE_LENGTH, Symbol, Tape};
pub(crate) use interpreter::Registers;
pub(crate) use plan::Plan;

/// A function from this period's factors to next period's latent factors.
///
/// ```
/// use skillmodels_rs::{Real, Transition};
///
/// // Two latent factors: a CES in logs with two parameters, and a constant.
/// let ces = Transition::new(2, 2, |x, params| {
///     let (share, phi) = (params[0], params[1]);
///     let sum = share * (x[0] * phi).exp() + (-share + 1.0) * (x[1] * phi).exp();
///     vec![sum.ln() / phi, x[1]]
/// })?;
/// assert_eq!(ces.n_latent(), 2);
/// # Ok::<(), skillmodels_rs::Error>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Source")]
pub struct Transition(Arc<Compiled>);

/// A tape whose first `n_factors` inputs are the factors, and the others parameters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    n_factors: usize,
    tape: Tape,
}

#[derive(Debug)]
struct Compiled {
    n_factors: usize,
    n_latent: usize,
    prelude: Tape,
    forward: Plan,
    /// Maps the factors and the outputs' cotangents to the factors' cotangents, and sums
    /// the coefficients' cotangents.
    backward: Plan,
}

impl TryFrom<Source> for Transition {
    type Error = Error;

    fn try_from(Source { n_factors, tape }: Source) -> Result<Self> {
        tape.check()?;
        let n_latent = tape.outputs.len();
        require!(n_factors <= tape.n_inputs, "transition", "has fewer inputs than factors");
        require!(
            (1..=n_factors).contains(&n_latent),
            "transition",
            "must return from 1 to {n_factors} latent factors, but returns {n_latent}"
        );
        let (prelude, body) =
            simplify::split(&simplify::share_products(&tape, n_factors), n_factors);
        let adjoint = Tape::record(n_latent + body.n_inputs, |zero, inputs| {
            let (factors, rest) = inputs.split_at(n_factors);
            let (bars, coefficients) = rest.split_at(n_latent);
            let values = body.values(zero, &[factors, coefficients].concat());
            let bars: Vec<_> = bars.iter().copied().map(Some).collect();
            body.pull_back(zero, &values, &bars, |_| true)
        });
        Ok(Self(Arc::new(Compiled {
            n_factors,
            n_latent,
            prelude,
            forward: Plan::new(body, n_factors, n_latent),
            backward: Plan::new(adjoint, n_factors + n_latent, n_factors),
        })))
    }
}

impl Transition {
    /// Records `function(factors, params)`, which returns the latent factors.
    ///
    /// `n_factors` counts the latent factors, which come first, and the observed ones.
    /// The function is called once, and its derivative is derived from the record.
    pub fn new(
        n_factors: usize,
        n_params: usize,
        function: impl for<'a> FnOnce(&[Symbol<'a>], &[Symbol<'a>]) -> Vec<Symbol<'a>>,
    ) -> Result<Self> {
        let n_inputs = n_factors.saturating_add(n_params);
        require!(n_inputs <= MAX_TAPE_LENGTH, "n_params", "must be below {MAX_TAPE_LENGTH}");
        let tape = Tape::record(n_inputs, |_, inputs| {
            function(&inputs[..n_factors], &inputs[n_factors..])
        });
        Source { n_factors, tape }.try_into()
    }

    /// The number of latent and observed factors that it reads.
    pub fn n_factors(&self) -> usize {
        self.0.n_factors
    }

    /// The number of latent factors that it returns.
    pub fn n_latent(&self) -> usize {
        self.0.n_latent
    }

    /// The number of parameters that it reads.
    pub fn n_params(&self) -> usize {
        self.0.prelude.n_inputs
    }

    /// Roughly the number of arithmetic operations at one point.
    pub(crate) fn cost(&self) -> usize {
        self.0.forward.cost()
    }

    pub(crate) fn registers<T: Real>(&self, zero: T) -> Registers<T> {
        Registers::new(zero, &[&self.0.forward, &self.0.backward])
    }

    /// Fixes the parameters. Only with `adjoint` can the result run backward.
    pub(crate) fn bind<T: Real>(&self, zero: T, params: &[T::Shared], adjoint: bool) -> Bound<T> {
        let Compiled { prelude, forward, backward, .. } = &*self.0;
        let shared_zero = zero.shared(0.0);
        let prelude_values = prelude.values(shared_zero, params);
        let coefficients = prelude.outputs_among(&prelude_values);
        let (backward_table, bars) = match adjoint {
            true => (backward.table(shared_zero, &coefficients), vec![zero; coefficients.len()]),
            false => Default::default(),
        };
        Bound {
            transition: self.clone(),
            forward_table: forward.table(shared_zero, &coefficients),
            backward_table,
            prelude_values,
            bars,
        }
    }
}

/// A transition with its parameters, and the running sums of their cotangents.
pub(crate) struct Bound<T: Real> {
    transition: Transition,
    prelude_values: Vec<T::Shared>,
    forward_table: Vec<T::Shared>,
    backward_table: Vec<T::Shared>,
    bars: Vec<T>,
}

impl<T: Real> Bound<T> {
    /// `factors` is (n_factors, n_points) and `latent` is (n_latent, n_points).
    #[inline(always)]
    pub fn forward(
        &self,
        registers: &mut Registers<T>,
        n_points: usize,
        factors: &[T],
        latent: &mut [T],
    ) {
        let plan = &self.transition.0.forward;
        registers.run(plan, &self.forward_table, n_points, factors, latent, &mut []);
    }

    /// `inputs` holds the factors, followed by the cotangents of the latent factors.
    #[inline(always)]
    pub fn backward(
        &mut self,
        registers: &mut Registers<T>,
        n_points: usize,
        inputs: &[T],
        factor_bars: &mut [T],
    ) {
        let plan = &self.transition.0.backward;
        registers.run(plan, &self.backward_table, n_points, inputs, factor_bars, &mut self.bars);
    }

    /// Writes the parameters' cotangents since the last call.
    pub fn drain(&mut self, zero: T, param_bars: &mut [T]) {
        let prelude = &self.transition.0.prelude;
        let values: Vec<T> = self.prelude_values.iter().map(|&value| zero.spread(value)).collect();
        let bars: Vec<_> =
            self.bars.iter_mut().map(|bar| Some(std::mem::replace(bar, zero))).collect();
        param_bars.copy_from_slice(&prelude.pull_back(zero, &values, &bars, |_| true));
    }
}
