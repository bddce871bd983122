//! A transition function, prepared to run over all the sigma points of a tile.
//!
//! Its tape is cut in two. The *prelude* turns the parameters into coefficients, once per
//! call. The *body* turns factors and coefficients into the next latent factors, once per
//! sigma point, and is compiled to a [`Plan`].

mod compiler;
mod interpreter;
mod plan;
mod simplify;

use std::sync::Arc;

use serde::Deserialize;

use crate::error::{Error, Result, guarded, require};
use crate::memory::filled;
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
    /// Maps the coefficients' cotangents to the parameters'.
    prelude_backward: Plan,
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
        Ok(Self(Arc::new(Compiled {
            n_factors,
            n_latent,
            backward: adjoint_plan(&body, n_factors, n_factors),
            prelude_backward: adjoint_plan(&prelude, 0, prelude.n_inputs),
            forward: Plan::new(body, n_factors, n_latent),
            prelude,
        })))
    }
}

/// From the first `n_varying` inputs and the outputs' cotangents to the inputs' cotangents,
/// of which the first `n_stored` are stored and the others summed.
fn adjoint_plan(tape: &Tape, n_varying: usize, n_stored: usize) -> Plan {
    let n_bars = tape.outputs.len();
    let adjoint = Tape::record(n_bars + tape.n_inputs, |zero, inputs| {
        let (varying, rest) = inputs.split_at(n_varying);
        let (bars, shared) = rest.split_at(n_bars);
        let values = tape.values(zero, &[varying, shared].concat());
        let bars: Vec<_> = bars.iter().copied().map(Some).collect();
        tape.pull_back(zero, &values, &bars, |_| true)
    });
    Plan::new(adjoint, n_varying + n_bars, n_stored)
}

impl Transition {
    /// Records `function(factors, params)`, which returns the latent factors.
    ///
    /// `n_factors` counts the latent factors, which come first, and the observed ones.
    /// The function is called once, and its derivative is derived from the record.
    pub fn new(
        n_factors: usize, n_params: usize,
        function: impl for<'a> FnOnce(&[Symbol<'a>], &[Symbol<'a>]) -> Vec<Symbol<'a>>,
    ) -> Result<Self> {
        let n_inputs = n_factors.saturating_add(n_params);
        require!(n_inputs <= MAX_TAPE_LENGTH, "n_params", "must be below {MAX_TAPE_LENGTH}");
        guarded(|| {
            let tape = Tape::record(n_inputs, |_, inputs| {
                function(&inputs[..n_factors], &inputs[n_factors..])
            });
            Source { n_factors, tape }.try_into()
        })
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
        Registers::new(zero, &[&self.0.forward, &self.0.backward, &self.0.prelude_backward])
    }

    /// Fixes the parameters. Only with `adjoint` can the result run backward.
    pub(crate) fn bind<T: Real>(&self, zero: T, params: &[T::Shared], adjoint: bool) -> Bound<T> {
        let Compiled { prelude, forward, backward, prelude_backward, .. } = &*self.0;
        let shared_zero = zero.shared(0.0);
        let coefficients = prelude.outputs_among(&prelude.values(shared_zero, params));
        let (backward_table, prelude_table, bars) = match adjoint {
            true => (
                backward.table(shared_zero, &coefficients),
                prelude_backward.table(shared_zero, params),
                filled(zero, coefficients.len()),
            ),
            false => Default::default(),
        };
        let forward_table = forward.table(shared_zero, &coefficients);
        Bound { transition: self.clone(), forward_table, backward_table, prelude_table, bars }
    }
}

/// A transition with its parameters, and the running sums of their cotangents.
pub(crate) struct Bound<T: Real> {
    transition: Transition,
    forward_table: Vec<T::Shared>,
    backward_table: Vec<T::Shared>,
    prelude_table: Vec<T::Shared>,
    bars: Vec<T>,
}

impl<T: Real> Bound<T> {
    /// `factors` is (n_factors, n_points) and `latent` is (n_latent, n_points).
    #[inline(always)]
    pub fn forward(
        &self, registers: &mut Registers<T>, n_points: usize, factors: &[T], latent: &mut [T],
    ) {
        let plan = &self.transition.0.forward;
        registers.run(plan, &self.forward_table, n_points, factors, latent, &mut []);
    }

    /// `inputs` holds the factors, followed by the cotangents of the latent factors.
    #[inline(always)]
    pub fn backward(
        &mut self, registers: &mut Registers<T>, n_points: usize, inputs: &[T],
        factor_bars: &mut [T],
    ) {
        let plan = &self.transition.0.backward;
        registers.run(plan, &self.backward_table, n_points, inputs, factor_bars, &mut self.bars);
    }

    /// Writes the parameters' cotangents since the last call.
    #[inline(always)]
    pub fn drain(&mut self, zero: T, registers: &mut Registers<T>, param_bars: &mut [T]) {
        let plan = &self.transition.0.prelude_backward;
        registers.run(plan, &self.prelude_table, 1, &self.bars, param_bars, &mut []);
        self.bars.fill(zero);
    }
}
