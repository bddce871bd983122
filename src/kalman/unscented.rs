//! The unscented predict.
//!
//! ```text
//! 1.  the anchored sigma points                      (`sigma_points.rs`)
//! 2.  the transition's values at them
//! 3.  their mean x', and their weighted deviations A (`moments.rs`)
//! 4.  R' = triangular factor of [diag(shock_sds); A]
//! ```

use super::moments::Moments;
use super::sigma_points::SigmaPoints;
use super::triangularize::{Stack, StackBar};
use super::{Origin, OriginBar, Sizes};
use crate::error::{Result, require};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::Real;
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
    pub sigma_points: SigmaPoints<T>,
    transition: Evaluator<T>,
    pub moments: Moments<T>,
}

/// Room for the sigma points of one belief, factor by factor.
pub struct Points<T> {
    /// The points, then the cotangents of the transition's values.
    inputs: Vec<T>,
    bars: Vec<T>,
    registers: Registers<T>,
}

impl<T: Real> Points<T> {
    pub fn new(zero: T, sizes: Sizes, transition: &Transition, adjoint: bool) -> Self {
        Self {
            inputs: filled(zero, (sizes.n_all() + sizes.n_latent) * sizes.n_points()),
            bars: filled(zero, sizes.n_all() * sizes.n_points()),
            registers: transition.registers(zero, adjoint),
        }
    }
}

impl<T: Real> Unscented<T> {
    pub fn new(
        zero: T, sizes: Sizes, transition: &Transition, mut params: &[T::Shared], adjoint: bool,
    ) -> Self {
        let own = Params::take(sizes, &mut params);
        Self {
            sizes,
            sigma_points: SigmaPoints::new(zero, sizes, own),
            transition: transition.at(zero, params, adjoint),
            moments: Moments::new(zero, sizes, own),
        }
    }

    /// Steps 1 and 2.
    #[inline(always)]
    pub fn transform(&self, n: usize, origin: Origin<T>, points: &mut Points<T>, values: &mut [T]) {
        self.sigma_points.forward(n, origin, &mut points.inputs);
        self.transition.forward(&mut points.registers, origin.n_points(n), &points.inputs, values);
    }

    /// Step 3 in reverse, which leaves its result in `points`. With the predicted `mean`, the
    /// sigma weights get their cotangents too.
    #[inline(always)]
    pub fn moments_adjoint(
        &mut self, (n, p): (usize, usize), values: &[T], mean: Option<&[T]>, mean_bar: &[T],
        stack_bar: &StackBar<T>, points: &mut Points<T>,
    ) {
        let values_bar = &mut points.inputs[points.bars.len()..];
        self.moments.backward((n, p), values, mean, mean_bar, stack_bar, values_bar);
    }

    /// Steps 2 and 1 in reverse. The points are placed again, which is cheaper than keeping them.
    #[inline(always)]
    pub fn transform_adjoint(
        &mut self, n: usize, origin: Origin<T>, points: &mut Points<T>, bar: OriginBar<T>,
    ) {
        let Points { inputs, bars, registers } = points;
        self.sigma_points.forward(n, origin, inputs);
        self.transition.backward(registers, origin.n_points(n), inputs, bars);
        self.sigma_points.backward(n, origin, bars, bar);
    }

    /// Steps 1 to 3.
    #[inline(always)]
    pub fn stack(
        &self, n: usize, origin: Origin<T>, points: &mut Points<T>, values: &mut [T],
        mean: &mut [T], stack: &mut Stack<T>,
    ) {
        self.transform(n, origin, points, values);
        self.moments.forward((n, origin.n_points(n)), values, mean, stack);
    }

    #[inline(always)]
    pub fn drain(&mut self, mut params_bar: &mut [T]) {
        params_bar.fill(params_bar[0].constant(0.0));
        let mut own = Params::take_mut(self.sizes, &mut params_bar);
        self.sigma_points.drain(&mut own);
        self.moments.drain(&mut own);
        self.transition.drain(params_bar);
    }
}
