//! Either predict, from a belief to the next one and back.

use std::sync::Arc;

use super::linear::{self, Linear};
use super::smoother::Sigma;
use super::triangularize::{Stack, StackBar};
use super::unscented::{self, Points, Trail, TransitionParams, Unscented};
use super::{Belief, BeliefMut, Origin, OriginBar, Sizes, Wanted};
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
    trail: Option<Trail<T>>,
}

/// Scratch memory, which any number of predicts of one form can share.
pub struct Room<T> {
    points: Option<Points<T>>,
    stack_bar: StackBar<T>,
}

impl<T: Real> Tracks<T> {
    /// The stack has `width` columns, of which the predict fills the first n.
    pub fn new(zero: T, form: &Form, width: usize, wanted: Wanted) -> Self {
        let trail = match form {
            Form::Linear(_) => None,
            Form::Unscented(sizes, transition) => {
                Some(Trail::new(zero, *sizes, transition, wanted))
            }
        };
        Self { stack: Stack::new(zero, form.height(), width), trail }
    }

    /// The number of rows that the last predict gave A.
    #[inline(always)]
    fn height(&self, n: usize, origin: Origin<T>) -> usize {
        match self.trail {
            Some(Trail { is_short: false, .. }) => 2 * origin.n_pairs(n) + 1,
            _ => origin.n_pairs(n),
        }
    }
}

impl<T: Real> Room<T> {
    pub fn new(zero: T, form: &Form, wanted: Wanted) -> Self {
        let points = match form {
            Form::Linear(_) => None,
            Form::Unscented(sizes, transition) => {
                Some(Points::new(zero, *sizes, transition, wanted))
            }
        };
        Self { points, stack_bar: StackBar::new(zero, form.height(), form.sizes().n_latent) }
    }
}

const IS_UNSCENTED: &str = "the room and the tracks are of the predict's form";

/// Unrolls `$body` for small n, in the usual case that no observed factor is uncertain.
macro_rules! unrolled {
    ($triangular:ident, $n:ident, $origin:ident, $body:expr) => {
        if const { !$triangular } && !$origin.uncertain.is_empty() {
            enter!($origin.belief.state[0], $body)
        } else {
            sized!($origin.belief.state[0], $n, {
                let $origin = Origin::certain($origin.belief, $origin.observed);
                $body
            })
        }
    };
}

/// With `TRIANGULAR`, as in the filter, R is zero below its diagonal and no observed factor is
/// uncertain. R̄ is full in either case.
impl<T: Real> Predictor<T> {
    pub fn new(zero: T, form: &Form, params: &[T::Shared], wanted: Wanted) -> Self {
        match form {
            Form::Linear(form) => {
                Self::Linear(Linear::new(zero, form, params, wanted > Wanted::Nothing))
            }
            Form::Unscented(sizes, transition) => {
                Self::Unscented(Unscented::new(zero, *sizes, transition, params, wanted))
            }
        }
    }

    /// The predicted mean and the full stack, and what else a smoother needs to know.
    #[inline(always)]
    pub fn stack(
        &self, n: usize, origin: Origin<T>, mean: &mut [T], tracks: &mut Tracks<T>,
        room: &mut Room<T>,
    ) -> Option<Sigma<'_, T>> {
        let Tracks { stack, trail } = tracks;
        match self {
            Self::Linear(linear) => {
                linear.stack(n, origin, true, mean, stack);
                None
            }
            Self::Unscented(unscented) => {
                let own = room.points.as_mut().zip(trail.as_mut()).expect(IS_UNSCENTED);
                unscented.stack::<true>(n, origin, own, false, mean, stack);
                Some((unscented.sigma_points.lambda, &unscented.moments))
            }
        }
    }

    #[inline(never)]
    pub fn forward<const TRIANGULAR: bool>(
        &self, n: usize, origin: Origin<T>, predicted: BeliefMut<T>, tracks: &mut Tracks<T>,
        room: &mut Room<T>,
    ) {
        let (Tracks { stack, trail }, BeliefMut { state, upper_chol }) = (&mut *tracks, predicted);
        match self {
            Self::Linear(linear) => {
                unrolled!(TRIANGULAR, n, origin, linear.stack(n, origin, TRIANGULAR, state, stack))
            }
            Self::Unscented(unscented) => unrolled!(TRIANGULAR, n, origin, {
                let own = room.points.as_mut().zip(trail.as_mut()).expect(IS_UNSCENTED);
                unscented.stack::<TRIANGULAR>(n, origin, own, true, state, stack);
            }),
        }
        tracks.stack.factor(tracks.height(n, origin), n, upper_chol);
    }

    /// [`Predictor::forward`] in reverse. The R̄ of `predicted_bar` must be
    /// [complete](super::cholesky). `mean` is the predicted one, or empty unless all is wanted.
    #[inline(never)]
    pub fn backward<const TRIANGULAR: bool>(
        &mut self, n: usize, origin: Origin<T>, (mean, predicted_bar): (&[T], Belief<T>),
        tracks: &Tracks<T>, room: &mut Room<T>, bar: OriginBar<T>,
    ) {
        let Room { points, stack_bar } = room;
        let Belief { state: mean_bar, upper_chol: r_bar } = predicted_bar;
        tracks.stack.factor_adjoint(tracks.height(n, origin), n, r_bar, stack_bar);
        match self {
            Self::Linear(linear) => unrolled!(TRIANGULAR, n, origin, {
                linear.stack_adjoint(n, origin, TRIANGULAR, mean_bar, stack_bar, bar);
            }),
            Self::Unscented(unscented) => unrolled!(TRIANGULAR, n, origin, {
                let own = points.as_mut().zip(tracks.trail.as_ref()).expect(IS_UNSCENTED);
                unscented.stack_adjoint::<TRIANGULAR>(
                    n,
                    origin,
                    own,
                    (mean, mean_bar),
                    stack_bar,
                    bar,
                );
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
