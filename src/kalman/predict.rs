//! Either predict, from a belief to the next one and back.

use std::sync::Arc;

use super::linear::{self, Linear};
use super::smoother::Sigma;
use super::triangularize::{Stack, StackBar};
use super::unscented::{self, Points, TransitionParams, Unscented};
use super::{Belief, BeliefMut, Origin, OriginBar, Sizes};
use crate::memory::filled;
use crate::operands::Operand;
use crate::real::{Real, enter, sized};
use crate::transition::Transition;

/// Which predict it is, whatever the values of its parameters.
#[derive(Clone)]
pub enum Form {
    Linear(Arc<linear::Form>),
    Unscented(Sizes, Transition),
}

impl Form {
    pub fn sizes(&self) -> Sizes {
        match self {
            Self::Linear(form) => form.sizes,
            Self::Unscented(sizes, _) => *sizes,
        }
    }

    /// The last one is `trans_coeffs`.
    pub fn params(&self) -> Vec<Operand> {
        match self {
            Self::Linear(form) => linear::Params::operands(form),
            Self::Unscented(sizes, transition) => {
                [unscented::Params::operands(*sizes), TransitionParams::operands(transition)]
                    .concat()
            }
        }
    }

    /// The number of rows of A.
    pub fn height(&self) -> usize {
        match self {
            Self::Linear(form) => form.sizes.n_latent + form.sizes.n_uncertain,
            Self::Unscented(sizes, _) => sizes.n_points(),
        }
    }

    /// Roughly the number of arithmetic operations for all components.
    pub fn cost(&self) -> usize {
        let Sizes { n_mixtures, n_latent: n, .. } = self.sizes();
        let per_row = match self {
            Self::Linear(_) => 2 * n * n + 8 * n + 30,
            Self::Unscented(_, transition) => transition.cost() + n * (n + 12),
        };
        n_mixtures * self.height() * per_row
    }
}

/// A predict with its parameters.
#[allow(clippy::large_enum_variant, reason = "the predictors of one model are all of one kind")]
pub enum Predictor<T: Real> {
    Linear(Linear<T>),
    Unscented(Unscented<T>),
}

/// What a predict leaves for its adjoint.
pub struct Tracks<T> {
    pub stack: Stack<T>,
    /// The transition's values at the sigma points.
    values: Vec<T>,
}

/// Scratch memory, which any number of predicts of one form can share.
pub struct Room<T> {
    points: Option<Points<T>>,
    stack_bar: StackBar<T>,
}

impl<T: Real> Tracks<T> {
    /// The stack has `width` columns, of which the predict fills the first n.
    pub fn new(zero: T, form: &Form, width: usize) -> Self {
        let n_values = match form {
            Form::Linear(_) => 0,
            Form::Unscented(sizes, _) => sizes.n_latent * sizes.n_points(),
        };
        Self { stack: Stack::new(zero, form.height(), width), values: filled(zero, n_values) }
    }
}

impl<T: Real> Room<T> {
    pub fn new(zero: T, form: &Form, adjoint: bool) -> Self {
        let points = match form {
            Form::Linear(_) => None,
            Form::Unscented(sizes, transition) => {
                Some(Points::new(zero, *sizes, transition, adjoint))
            }
        };
        Self { points, stack_bar: StackBar::new(zero, form.height(), form.sizes().n_latent) }
    }
}

const HAS_POINTS: &str = "the room is of the predict's form";

/// Unrolls `$body` for small n, in the usual case that no observed factor is uncertain.
macro_rules! unrolled {
    ($alone:ident, $n:ident, $origin:ident, $body:expr) => {
        if const { $alone } && !$origin.uncertain.is_empty() {
            enter!($origin.belief.state[0], $body)
        } else {
            sized!($origin.belief.state[0], $n, {
                let $origin = Origin::certain($origin.belief, $origin.observed);
                $body
            })
        }
    };
}

/// A predict that is called `ALONE` takes any R, and differentiates everything. Within the filter
/// R is triangular, no observed factor is uncertain, and the sigma weights are fixed.
impl<T: Real> Predictor<T> {
    pub fn new(zero: T, form: &Form, params: &[T::Shared], adjoint: bool) -> Self {
        match form {
            Form::Linear(form) => Self::Linear(Linear::new(zero, form, params, adjoint)),
            Form::Unscented(sizes, transition) => {
                Self::Unscented(Unscented::new(zero, *sizes, transition, params, adjoint))
            }
        }
    }

    /// The predicted mean and the stack, and what else a smoother needs to know.
    #[inline(always)]
    pub fn stack(
        &self, n: usize, origin: Origin<T>, mean: &mut [T], tracks: &mut Tracks<T>,
        room: &mut Room<T>,
    ) -> Option<Sigma<'_, T>> {
        let Tracks { stack, values } = tracks;
        match self {
            Self::Linear(linear) => {
                linear.stack(n, origin, true, mean, stack);
                None
            }
            Self::Unscented(unscented) => {
                let points = room.points.as_mut().expect(HAS_POINTS);
                unscented.stack(n, origin, points, values, mean, stack);
                Some((unscented.sigma_points.lambda, &unscented.moments))
            }
        }
    }

    #[inline(never)]
    pub fn forward<const ALONE: bool>(
        &self, n: usize, origin: Origin<T>, predicted: BeliefMut<T>, tracks: &mut Tracks<T>,
        room: &mut Room<T>,
    ) {
        let (Tracks { stack, values }, BeliefMut { state, upper_chol }) = (tracks, predicted);
        match self {
            Self::Linear(linear) => unrolled!(ALONE, n, origin, {
                linear.stack(n, origin, !ALONE, state, stack);
                stack.triangularize(n + origin.uncertain.len(), n, upper_chol);
            }),
            Self::Unscented(unscented) => unrolled!(ALONE, n, origin, {
                let points = room.points.as_mut().expect(HAS_POINTS);
                unscented.stack(n, origin, points, values, state, stack);
                stack.triangularize(origin.n_points(n), n, upper_chol);
            }),
        }
    }

    /// [`Predictor::forward`] in reverse. The R̄ of `predicted_bar` must be
    /// [complete](super::cholesky). `mean` is the predicted one, and is only read `ALONE`.
    #[inline(never)]
    pub fn backward<const ALONE: bool>(
        &mut self, n: usize, origin: Origin<T>, (mean, predicted_bar): (&[T], Belief<T>),
        tracks: &Tracks<T>, room: &mut Room<T>, bar: OriginBar<T>,
    ) {
        let (Tracks { stack, values }, Room { points, stack_bar }) = (tracks, room);
        let Belief { state: mean_bar, upper_chol: r_bar } = predicted_bar;
        match self {
            Self::Linear(linear) => unrolled!(ALONE, n, origin, {
                stack.adjoint(n + origin.uncertain.len(), n, r_bar, stack_bar);
                linear.stack_adjoint(n, origin, !ALONE, mean_bar, stack_bar, bar);
            }),
            Self::Unscented(unscented) => unrolled!(ALONE, n, origin, {
                let (p, points) = (origin.n_points(n), points.as_mut().expect(HAS_POINTS));
                stack.adjoint(p, n, r_bar, stack_bar);
                let mean = ALONE.then_some(mean);
                unscented.moments_adjoint((n, p), values, mean, mean_bar, stack_bar, points);
                unscented.transform_adjoint(n, origin, points, bar);
            }),
        }
    }

    /// Writes the cotangents of [`Form::params`] since the last call.
    #[inline(never)]
    pub fn drain(&mut self, params_bar: &mut [T]) {
        enter!(
            params_bar[0],
            match self {
                Self::Linear(linear) => linear.drain(params_bar),
                Self::Unscented(unscented) => unscented.drain(params_bar),
            }
        )
    }
}
