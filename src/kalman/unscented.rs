//! The unscented predict.
//!
//! ```text
//! 1.  the anchored sigma points                      (`sigma_points.rs`)
//! 2.  the transition's values at them: its polynomials (`quadratic.rs`), plus the rest
//! 3.  their mean x', and their weighted deviations A (`moments.rs`)
//! 4.  R' = triangular factor of [diag(shock_sds); A]
//! ```

use super::moments::{Moments, Values, ValuesMut};
use super::quadratic::{self, Quadratic};
use super::sigma_points::{Anchored, SigmaPoints};
use super::triangularize::{Stack, StackBar};
use super::{Origin, OriginBar, Sizes, Wanted};
use crate::error::{Result, require};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};
use crate::transition::{Evaluator, Registers, Transition};

operands! {
    /// The transition's own parameters follow these.
    shared Params(sizes => Sizes) {
        sigma_scaling_factor: [],
        shock_sds: [sizes.n_latent],
        anchoring_scaling_factors: [2, sizes.n_all()],
        anchoring_constants: [2, sizes.n_all()],
        sigma_weights: [sizes.n_points()],
    }
}

operands! {
    shared TransitionParams(transition => &Transition) {
        trans_coeffs: [transition.n_params()],
    }
}

pub fn check_sigma_weights<'a>(weights: impl IntoIterator<Item = &'a f64>) -> Result<()> {
    require!(
        !weights.into_iter().any(|&weight| weight < 0.0),
        "sigma_weights",
        "must not be negative"
    );
    Ok(())
}

pub struct Unscented<T: Real> {
    sizes: Sizes,
    wanted: Wanted,
    pub sigma_points: SigmaPoints<T>,
    /// The transition by each of its recipes. The second serves beyond the first one's clips.
    evaluators: Vec<Evaluator<T>>,
    quadratic: Quadratic<T>,
    pub moments: Moments<T>,
    /// The one output that may be curved, if the stack can be short.
    short: Option<usize>,
}

/// What a predict leaves for its adjoint, besides its stack.
pub struct Trail<T> {
    /// Which evaluator ran.
    recipe: usize,
    pub is_short: bool,
    /// Empty unless the anchoring's cotangents are wanted.
    values: Vec<T>,
    kept: Vec<T>,
    bends: Vec<T>,
}

/// Room for the sigma points of one belief.
pub struct Points<T> {
    at: Anchored<T>,
    at_bar: Anchored<T>,
    /// The transition's values, or their cotangents.
    values: Vec<T>,
    /// The factors that the body reads, and then its values or their cotangents.
    body: Vec<T>,
    body_bar: Vec<T>,
    registers: Vec<Registers<T>>,
    quadratic: quadratic::Room<T>,
}

impl<T: Real> Trail<T> {
    pub fn new(zero: T, sizes: Sizes, transition: &Transition, wanted: Wanted) -> Self {
        let recipes = transition.recipes::<T>(sizes.n_uncertain);
        let n_kept = recipes.map(|recipe| recipe.n_kept::<T>(wanted > Wanted::Nothing)).max();
        let n_values = if wanted >= Wanted::Anchoring { sizes.n_latent } else { 0 };
        let [values, kept] =
            [n_values, n_kept.unwrap_or(0)].map(|own| filled(zero, own * sizes.n_points()));
        Self { recipe: 0, is_short: false, values, kept, bends: filled(zero, sizes.n_latent + 2) }
    }
}

impl<T: Real> Points<T> {
    pub fn new(zero: T, sizes: Sizes, transition: &Transition, wanted: Wanted) -> Self {
        let (n, n_all) = (sizes.n_latent, sizes.n_all());
        let [values, body, body_bar] =
            [n, n_all + n, n_all].map(|own| filled(zero, own * sizes.n_points()));
        let recipes = transition.recipes::<T>(sizes.n_uncertain);
        Self {
            at: Anchored::new(zero, sizes),
            at_bar: Anchored::new(zero, sizes),
            values,
            body,
            body_bar,
            registers: recipes
                .map(|recipe| recipe.registers(zero, wanted > Wanted::Nothing))
                .collect(),
            quadratic: quadratic::Room::new(zero, n),
        }
    }
}

impl<T: Real> Unscented<T> {
    pub fn new(
        zero: T, sizes: Sizes, transition: &Transition, mut params: &[T::Shared], wanted: Wanted,
    ) -> Self {
        let own = Params::take(sizes, &mut params);
        let evaluator = |recipe| Evaluator::new(zero, recipe, params, wanted > Wanted::Nothing);
        let evaluators: Vec<_> =
            transition.recipes::<T>(sizes.n_uncertain).map(evaluator).collect();
        let moments = Moments::new(zero, sizes, own, wanted);
        Self {
            sizes,
            wanted,
            sigma_points: SigmaPoints::new(zero, sizes, own, wanted),
            quadratic: Quadratic::new(zero, sizes.n_latent, &evaluators[0]),
            short: evaluators[0]
                .recipe
                .sole_curve()
                .filter(|_| sizes.n_uncertain == 0 && moments.allow_short()),
            evaluators,
            moments,
        }
    }

    /// Whether a sigma point may meet a clip that the polynomials leave out.
    #[inline(never)]
    fn is_clipped(&self, Anchored { centres, offsets }: &Anchored<T>) -> bool {
        let (n, clips) = (self.sizes.n_latent, &self.evaluators[0].recipe.clips);
        enter!(centres[0], {
            let mut total = centres[0].constant(0.0);
            for &j in &clips.factors {
                let mut size = centres[j].abs();
                for offset in offsets.get(j * n..(j + 1) * n).unwrap_or_default() {
                    size += offset.abs();
                }
                total += size;
            }
            T::any(!total.less(total.constant(clips.limit)))
        })
    }

    /// Steps 1 to 3. With `may_be_short`, the trail says whether the stack is.
    #[inline(always)]
    pub fn stack<const TRIANGULAR: bool>(
        &self, n: usize, origin: Origin<T>, (points, trail): (&mut Points<T>, &mut Trail<T>),
        may_be_short: bool, mean: &mut [T], stack: &mut Stack<T>,
    ) {
        let (half, p) = (origin.n_pairs(n), 2 * origin.n_pairs(n) + 1);
        let values = if trail.values.is_empty() { &mut points.values } else { &mut trail.values };
        self.sigma_points.forward(n, origin, &mut points.at);
        trail.recipe = usize::from(self.evaluators.len() > 1 && self.is_clipped(&points.at));
        let evaluator = &self.evaluators[trail.recipe];
        let (polynomials, body) = (&evaluator.recipe.polynomials, &evaluator.recipe.body);
        if !polynomials.is_empty() {
            self.quadratic.forward::<TRIANGULAR>(
                n,
                evaluator,
                &points.at,
                &mut points.quadratic,
                values,
            );
        }
        if !body.outputs.is_empty() {
            let (factors, rest) = points.body.split_at_mut(body.factors.len() * p);
            let (own, registers) =
                (&mut rest[..body.outputs.len() * p], &mut points.registers[trail.recipe]);
            points.at.place(n, origin.uncertain, &body.factors, factors);
            evaluator.forward(registers, p, factors, own, &mut trail.kept);
            for (&j, y) in body.outputs.iter().zip(own.chunks_exact(p)) {
                ValuesMut::of(half, values, j)
                    .take(y, polynomials.iter().any(|own| own.output == j));
            }
        }
        trail.is_short = match self.short {
            Some(curved) if may_be_short && trail.recipe == 0 => {
                self.moments.forward_short(n, curved, values, mean, stack, &mut trail.bends)
            }
            _ => false,
        };
        if !trail.is_short {
            self.moments.forward((n, half), values, mean, stack);
        }
    }

    /// Steps 3 to 1 in reverse, from the predicted mean and its cotangent. The mean is only read if
    /// all cotangents are wanted. The points are placed again, which is cheaper than keeping them.
    #[inline(always)]
    pub fn stack_adjoint<const TRIANGULAR: bool>(
        &mut self, n: usize, origin: Origin<T>, (points, trail): (&mut Points<T>, &Trail<T>),
        (mean, mean_bar): (&[T], &[T]), stack_bar: &StackBar<T>, bar: OriginBar<T>,
    ) {
        let (half, p, zero) =
            (origin.n_pairs(n), 2 * origin.n_pairs(n) + 1, mean_bar[0].constant(0.0));
        let Points { at, at_bar, values: values_bar, quadratic: room, .. } = points;
        if self.wanted == Wanted::All {
            self.moments.weights_adjoint(
                (n, half),
                &trail.values,
                (mean, mean_bar),
                stack_bar,
                values_bar,
            );
        }
        match self.short.filter(|_| trail.is_short) {
            Some(curved) => self.moments.backward_short(
                n,
                curved,
                &trail.bends,
                mean_bar,
                stack_bar,
                values_bar,
            ),
            None => self.moments.backward((n, half), mean_bar, stack_bar, values_bar),
        }
        if self.wanted >= Wanted::Anchoring {
            self.moments.anchoring_adjoint((n, half), &trail.values, values_bar);
        }

        self.sigma_points.forward(n, origin, at);
        let evaluator = &mut self.evaluators[trail.recipe];
        if evaluator.recipe.polynomials.is_empty() {
            at_bar.clear(zero);
        } else {
            at_bar.centres[n..].fill(zero);
            self.quadratic.backward::<TRIANGULAR>(n, evaluator, at, values_bar, room, at_bar);
            Quadratic::accumulate::<TRIANGULAR>(
                n,
                evaluator,
                at,
                values_bar,
                room,
                &mut at_bar.centres,
            );
        }
        let body = &evaluator.recipe.body;
        if !body.outputs.is_empty() {
            let inputs = &mut points.body[..(body.factors.len() + body.outputs.len()) * p];
            let (factors, own) = inputs.split_at_mut(body.factors.len() * p);
            at.place(n, origin.uncertain, &body.factors, factors);
            for (&j, y_bar) in body.outputs.iter().zip(own.chunks_exact_mut(p)) {
                Values::of(half, values_bar, j).spread(y_bar);
            }
            evaluator.backward(
                &mut points.registers[trail.recipe],
                p,
                inputs,
                &trail.kept,
                &mut points.body_bar,
            );
            at_bar.gather(n, origin.uncertain, &evaluator.recipe.body.factors, &points.body_bar);
        }
        self.sigma_points.backward(n, origin, at_bar, bar);
    }

    #[inline(always)]
    pub fn drain(&mut self, mut params_bar: &mut [T]) {
        let zero = params_bar[0].constant(0.0);
        params_bar[..Params::width(self.sizes)].fill(zero);
        let mut own = Params::take_mut(self.sizes, &mut params_bar);
        self.sigma_points.drain(&mut own);
        self.moments.drain(&mut own);
        self.evaluators[0].drain(params_bar);
        if let Some(beyond_clips) = self.evaluators.get_mut(1) {
            beyond_clips.drain_onto(params_bar);
        }
    }
}
