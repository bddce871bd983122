//! A transition function, prepared to run over all the sigma points of a tile.
//!
//! Its tape is cut in two. The *prelude* turns the parameters into coefficients, once per
//! call. The *body* turns factors and coefficients into the next latent factors, once per
//! sigma point, and is compiled to a [`Plan`].

mod compiler;
mod interpreter;
mod plan;
mod reversal;
mod simplify;

use std::sync::Arc;

use once_cell::race::OnceBox;
use serde::Deserialize;

use crate::error::{Error, Result, guarded, require};
use crate::memory::filled;
use crate::real::Real;
use crate::tape::{MAX_TAPE_LENGTH, Symbol, Tape};
pub(crate) use interpreter::Registers;
pub(crate) use plan::Plan;
pub(crate) use reversal::{Reversal, Reverser};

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
    body: Tape,
    /// Each of the rest is compiled when it is first needed. The second plan of a pair keeps
    /// the proxies of derivatives, for numbers that have one.
    forward: [OnceBox<Plan>; 2],
    /// Maps the factors and the outputs' cotangents to the factors' cotangents, and sums
    /// the coefficients' cotangents.
    backward: [OnceBox<Plan>; 2],
    prelude_backward: OnceBox<Reversal>,
}

impl Compiled {
    fn forward<T: Real>(&self) -> &Plan {
        plan::<T>(&self.forward, || (self.body.clone(), self.n_factors, self.n_latent))
    }

    fn backward<T: Real>(&self) -> &Plan {
        let Self { n_factors, n_latent, ref body, .. } = *self;
        plan::<T>(&self.backward, || {
            (adjoint_tape(body, n_factors), n_factors + n_latent, n_factors)
        })
    }
}

/// `source` gives the arguments of [`Plan::new`].
fn plan<T: Real>(pair: &[OnceBox<Plan>; 2], source: impl Fn() -> (Tape, usize, usize)) -> &Plan {
    pair[usize::from(T::HAS_DERIVATIVE)].get_or_init(|| {
        let (tape, n_varying, n_stored) = source();
        let tape = if T::HAS_DERIVATIVE { tape } else { tape.without_proxies() };
        Box::new(Plan::new(tape, n_varying, n_stored))
    })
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
        let (forward, backward, prelude_backward) = Default::default();
        let compiled =
            Compiled { n_factors, n_latent, prelude, body, forward, backward, prelude_backward };
        Ok(Self(Arc::new(compiled)))
    }
}

/// From the first `n_varying` inputs, the outputs' cotangents and the other inputs, to the
/// cotangents of all inputs.
fn adjoint_tape(tape: &Tape, n_varying: usize) -> Tape {
    let n_bars = tape.outputs.len();
    Tape::record(n_bars + tape.n_inputs, |zero, inputs| {
        let (varying, rest) = inputs.split_at(n_varying);
        let (bars, shared) = rest.split_at(n_bars);
        let values = tape.values(zero, &[varying, shared].concat());
        let bars: Vec<_> = bars.iter().copied().map(Some).collect();
        tape.pull_back(zero, &values, &bars, |_| true)
    })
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
        self.0.forward::<f64>().cost()
    }

    pub(crate) fn registers<T: Real>(&self, zero: T, adjoint: bool) -> Registers<T> {
        let forward = self.0.forward::<T>();
        Registers::new(zero, &[forward, if adjoint { self.0.backward::<T>() } else { forward }])
    }

    /// Fixes the parameters. Only with `adjoint` can the result run backward.
    pub(crate) fn at<T: Real>(&self, zero: T, params: &[T::Shared], adjoint: bool) -> Evaluator<T> {
        let (Compiled { prelude, prelude_backward, .. }, shared_zero) =
            (&*self.0, zero.shared(0.0));
        let coefficients = prelude.outputs_among(&prelude.values(shared_zero, params));
        let backward = adjoint.then(|| Backward {
            table: self.0.backward::<T>().table(shared_zero, &coefficients),
            coefficients_bar: filled(zero, coefficients.len()),
            prelude: prelude_backward
                .get_or_init(|| Reversal::new(prelude).into())
                .at(zero, params),
        });
        let table = self.0.forward::<T>().table(shared_zero, &coefficients);
        Evaluator { compiled: self.0.clone(), table, backward }
    }
}

/// A transition with its parameters.
pub(crate) struct Evaluator<T: Real> {
    compiled: Arc<Compiled>,
    table: Vec<T::Shared>,
    backward: Option<Backward<T>>,
}

struct Backward<T: Real> {
    table: Vec<T::Shared>,
    coefficients_bar: Vec<T>,
    prelude: Reverser<T>,
}

const RUNS_BACKWARD: &str = "it was built to run backward";

impl<T: Real> Evaluator<T> {
    /// `factors` is (n_factors, n_points) and `latent` is (n_latent, n_points).
    #[inline(always)]
    pub fn forward(
        &self, registers: &mut Registers<T>, n_points: usize, factors: &[T], latent: &mut [T],
    ) {
        registers.run(
            self.compiled.forward::<T>(),
            &self.table,
            n_points,
            factors,
            latent,
            &mut [],
        );
    }

    /// `inputs` holds the factors, followed by the cotangents of the latent factors.
    #[inline(always)]
    pub fn backward(
        &mut self, registers: &mut Registers<T>, n_points: usize, inputs: &[T],
        factors_bar: &mut [T],
    ) {
        let Backward { table, coefficients_bar, .. } = self.backward.as_mut().expect(RUNS_BACKWARD);
        let plan = self.compiled.backward::<T>();
        registers.run(plan, table, n_points, inputs, factors_bar, coefficients_bar);
    }

    /// Writes the parameters' cotangents since the last call.
    #[inline(always)]
    pub fn drain(&mut self, params_bar: &mut [T]) {
        let backward = self.backward.as_mut().expect(RUNS_BACKWARD);
        backward.prelude.drain(&mut backward.coefficients_bar, params_bar);
    }
}
