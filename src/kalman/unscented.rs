//! The unscented predict.
//!
//! ```text
//! 1.  the anchored sigma points                      (`sigma_points.rs`)
//! 2.  the transition's values at them: closed forms (`quadratic.rs`, `log_sum.rs`), plus the rest
//! 3.  their mean x', and their weighted deviations A (`moments.rs`)
//! 4.  R' = triangular factor of [diag(shock_sds); A]
//! ```

use std::cell::OnceCell;
use std::sync::Arc;

use super::moments::Moments;
use super::paired::{Values, ValuesMut};
use super::quadratic::{self, Quadratic};
pub use super::sigma_points::Params;
use super::sigma_points::{Anchored, SigmaPoints};
use super::triangularize::{Stack, StackBar};
use super::{Origin, OriginBar, Sizes, Wanted, log_sum};
use crate::error::{Result, require};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};
use crate::transition::{Evaluator, Recipe, Registers, Transition};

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

const HAS_SPARE: &str = "closed forms with limits have a spare, which has been built";

pub struct Unscented<T: Real> {
    sizes: Sizes,
    wanted: Wanted,
    pub sigma_points: SigmaPoints<T>,
    evaluator: Evaluator<T>,
    spare: Option<Spare<T>>,
    quadratic: Quadratic<T>,
    pub moments: Moments<T>,
    /// The one output that may be curved, if the stack can be short.
    short: Option<usize>,
}

/// The transition without closed forms, for a tile that is beyond their limits.
struct Spare<T: Real> {
    recipe: Arc<Recipe>,
    params: Vec<T::Shared>,
    evaluator: OnceCell<Evaluator<T>>,
    /// Whether it has run backward since the last drain.
    has_sums: bool,
}

/// What a predict leaves for its adjoint, besides its stack.
pub struct Trail<T> {
    is_spare: bool,
    pub is_short: bool,
    /// Empty unless the anchoring's cotangents are wanted.
    values: Vec<T>,
    /// What the body keeps, and what the logarithms of sums do.
    kept: [Vec<T>; 2],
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
    registers: Registers<T>,
    quadratic: quadratic::Room<T>,
}

impl<T: Real> Trail<T> {
    pub fn new(zero: T, sizes: Sizes, transition: &Transition, wanted: Wanted) -> Self {
        let (n, p, (recipe, spare)) =
            (sizes.n_latent, sizes.n_points(), transition.recipes::<T>(sizes.n_uncertain));
        let n_kept = |recipe: &Arc<Recipe>| recipe.n_kept::<T>(wanted > Wanted::Nothing);
        let of_sums = recipe.closed.log_sums.iter().map(|own| log_sum::n_kept(n, own)).sum();
        let kept = [p * n_kept(recipe).max(spare.map_or(0, n_kept)), of_sums]
            .map(|length| filled(zero, length));
        let values = filled(zero, if wanted >= Wanted::Anchoring { n * p } else { 0 });
        Self { is_spare: false, is_short: false, values, kept, bends: filled(zero, n + 2) }
    }
}

impl<T: Real> Points<T> {
    pub fn new(zero: T, sizes: Sizes, transition: &Transition, wanted: Wanted) -> Self {
        let (n, n_all) = (sizes.n_latent, sizes.n_all());
        let [values, body, body_bar] =
            [n, n_all + n, n_all].map(|own| filled(zero, own * sizes.n_points()));
        let (recipe, spare) = transition.recipes::<T>(sizes.n_uncertain);
        let recipes = [recipe].into_iter().chain(spare);
        let plans: Vec<_> =
            recipes.flat_map(|own| own.plans::<T>(wanted > Wanted::Nothing)).collect();
        Self {
            at: Anchored::new(zero, sizes),
            at_bar: Anchored::new(zero, sizes),
            values,
            body,
            body_bar,
            registers: Registers::new(zero, &plans),
            quadratic: quadratic::Room::new(zero, n),
        }
    }
}

impl<T: Real> Unscented<T> {
    pub fn new(
        zero: T, sizes: Sizes, transition: &Transition, mut params: &[T::Shared], wanted: Wanted,
    ) -> Self {
        let own = Params::take(sizes, &mut params);
        let (recipe, spare) = transition.recipes::<T>(sizes.n_uncertain);
        let evaluator = Evaluator::new(zero, recipe, params, wanted > Wanted::Nothing);
        let moments = Moments::new(zero, sizes, own, wanted);
        let unbuilt = |recipe: &Arc<Recipe>| Spare {
            recipe: recipe.clone(),
            params: params.to_vec(),
            evaluator: OnceCell::new(),
            has_sums: false,
        };
        Self {
            sizes,
            wanted,
            sigma_points: SigmaPoints::new(zero, sizes, own, wanted),
            quadratic: Quadratic::new(zero, sizes.n_latent, &evaluator),
            short: recipe.sole_curve().filter(|_| sizes.n_uncertain == 0 && moments.allow_short()),
            spare: spare.map(unbuilt),
            evaluator,
            moments,
        }
    }

    #[cold]
    #[inline(never)]
    fn spare_evaluator(&self, any: T) -> &Evaluator<T> {
        let Spare { recipe, params, evaluator, .. } = self.spare.as_ref().expect(HAS_SPARE);
        let zero = any.constant(0.0);
        evaluator
            .get_or_init(|| Evaluator::new(zero, recipe, params, self.wanted > Wanted::Nothing))
    }

    /// Whether a sigma point may meet a clip that the polynomials leave out.
    #[inline(never)]
    fn is_clipped(&self, Anchored { centres, offsets }: &Anchored<T>) -> bool {
        let (n, clips) = (self.sizes.n_latent, &self.evaluator.recipe.closed.clips);
        enter!(centres[0], {
            let mut total = centres[0].constant(0.0);
            for &j in &clips.factors {
                let mut size = centres[j].abs();
                for offset in offsets.get(j * n..(j + 1) * n).unwrap_or_default() {
                    size += offset.abs();
                }
                total += size;
            }
            T::any(total.constant(clips.limit).at_most(total))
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
        let (closed, at, [kept, of_sums]) =
            (&self.evaluator.recipe.closed, &points.at, &mut trail.kept);
        if !closed.polynomials.is_empty() {
            self.quadratic.forward::<TRIANGULAR>(
                n,
                &self.evaluator,
                at,
                &mut points.quadratic,
                values,
            );
        }
        trail.is_spare = !self.evaluator.is_in_range
            || !closed.clips.factors.is_empty() && self.is_clipped(at)
            || !closed.log_sums.is_empty()
                && !log_sum::forward(n, TRIANGULAR, &self.evaluator, at, of_sums, values);
        let evaluator =
            if trail.is_spare { self.spare_evaluator(values[0]) } else { &self.evaluator };
        let Recipe { closed, body, .. } = &*evaluator.recipe;
        if !body.outputs.is_empty() {
            let (factors, rest) = points.body.split_at_mut(body.factors.len() * p);
            let own = &mut rest[..body.outputs.len() * p];
            at.place(n, origin.uncertain, &body.factors, factors);
            evaluator.forward(&mut points.registers, p, factors, own, kept);
            for (&j, y) in body.outputs.iter().zip(own.chunks_exact(p)) {
                ValuesMut::of(half, values, j).take(y, closed.write(j));
            }
        }
        trail.is_short = match self.short {
            Some(curved) if may_be_short && !trail.is_spare => {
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
        let evaluator = match self.spare.as_mut().filter(|_| trail.is_spare) {
            Some(spare) => {
                spare.has_sums = true;
                spare.evaluator.get_mut().expect(HAS_SPARE)
            }
            None => &mut self.evaluator,
        };
        if evaluator.recipe.closed.polynomials.is_empty() {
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
        let [kept, of_sums] = &trail.kept;
        if !evaluator.recipe.closed.log_sums.is_empty() {
            log_sum::backward(
                n,
                TRIANGULAR,
                evaluator,
                (at, of_sums),
                values_bar,
                &mut points.body,
                at_bar,
            );
        }
        let body = &evaluator.recipe.body;
        if !body.outputs.is_empty() {
            let inputs = &mut points.body[..(body.factors.len() + body.outputs.len()) * p];
            let (factors, own) = inputs.split_at_mut(body.factors.len() * p);
            at.place(n, origin.uncertain, &body.factors, factors);
            for (&j, y_bar) in body.outputs.iter().zip(own.chunks_exact_mut(p)) {
                Values::of(half, values_bar, j).write_to(y_bar);
            }
            evaluator.backward(&mut points.registers, p, inputs, kept, &mut points.body_bar);
            at_bar.gather(n, origin.uncertain, &evaluator.recipe.body.factors, &points.body_bar);
        }
        self.sigma_points.backward(n, origin, at_bar, bar);
    }

    pub fn has_spare_sums(&self) -> bool {
        self.spare.as_ref().is_some_and(|own| own.has_sums)
    }

    /// Apart from the spare evaluator's.
    pub fn running_sums(&mut self) -> impl Iterator<Item = &mut [T]> {
        let own = self.sigma_points.running_sums().into_iter().chain(self.moments.running_sums());
        own.chain([&mut self.evaluator.coefficients_bar[..]]).filter(|sums| !sums.is_empty())
    }

    #[inline(always)]
    pub fn drain(&mut self, mut params_bar: &mut [T]) {
        let zero = params_bar[0].constant(0.0);
        params_bar[..Params::width(self.sizes)].fill(zero);
        let mut own = Params::take_mut(self.sizes, &mut params_bar);
        self.sigma_points.drain(&mut own);
        self.moments.drain(&mut own);
        self.evaluator.drain(params_bar);
        if let Some(spare) = self.spare.as_mut().filter(|own| own.has_sums) {
            spare.has_sums = false;
            let mut own = params_bar.to_vec();
            spare.evaluator.get_mut().expect(HAS_SPARE).drain(&mut own);
            for (total, bar) in params_bar.iter_mut().zip(own) {
                *total += bar;
            }
        }
    }
}
