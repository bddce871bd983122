//! A transition function, prepared to run over all the sigma points of a tile.
//!
//! Its tape is cut in three. The *prelude* turns the parameters into coefficients, once per call.
//! [Closed forms](parts) take most of those. The *body* has all other terms. It runs at
//! each sigma point, and is compiled to a [`Plan`].

mod body;
mod compiler;
mod evaluator;
mod interpreter;
mod parts;
mod plan;
mod reversal;
mod simplify;
mod terms;

use std::sync::Arc;

use once_cell::race::OnceBox;
use serde::Deserialize;

use crate::error::{Error, Result, guarded, require};
use crate::real::Real;
use crate::tape::{MAX_TAPE_LENGTH, Symbol, Tape};
pub(crate) use evaluator::{Evaluator, Recipe};
pub(crate) use interpreter::Registers;
use parts::Parts;
pub(crate) use parts::{LogSum, Polynomial};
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
    tape: Tape,
    /// With closed forms, and with a body alone. Each is built when it is first needed.
    recipes: [OnceBox<Arc<Recipe>>; 2],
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
        let tape = Tape::record(tape.n_inputs, |zero, inputs| {
            tape.outputs_among(&tape.values(zero, inputs))
        });
        Ok(Self(Arc::new(Compiled { n_factors, tape, recipes: Default::default() })))
    }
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
        self.0.tape.outputs.len()
    }

    /// The number of parameters that it reads.
    pub fn n_params(&self) -> usize {
        self.0.tape.n_inputs - self.0.n_factors
    }

    pub(crate) fn tape(&self) -> &Tape {
        &self.0.tape
    }

    /// Whether it has no kink or jump. Its closed forms have none, however they were written.
    pub(crate) fn is_smooth(&self) -> bool {
        Parts::new(self.tape(), self.n_factors()).tape.is_smooth()
    }

    /// Roughly the number of arithmetic operations at one point.
    pub(crate) fn cost(&self) -> usize {
        self.recipe(false).cost()
    }

    fn recipe(&self, is_whole: bool) -> &Arc<Recipe> {
        let Compiled { n_factors, ref tape, ref recipes } = *self.0;
        recipes[usize::from(is_whole)].get_or_init(|| {
            let parts = if is_whole { Parts::whole(tape) } else { Parts::new(tape, n_factors) };
            Box::new(Recipe::new(parts, n_factors))
        })
    }

    /// The recipe to use, and any for the beliefs beyond its limits. A recording cannot choose
    /// between them, and closed forms know no uncertain observed factors.
    pub(crate) fn recipes<T: Real>(
        &self, n_uncertain: usize,
    ) -> (&Arc<Recipe>, Option<&Arc<Recipe>>) {
        let has_limits = self.recipe(false).closed.have_limits();
        let is_whole = n_uncertain > 0 || has_limits && T::RECORDS;
        (self.recipe(is_whole), (has_limits && !is_whole).then(|| self.recipe(true)))
    }
}
