//! The unscented predict: sigma points, the transition, and their moments.
//!
//! The parameters are the scaling factor, an [`Anchored`](super::Anchored) block with
//! `n_all` columns, the 2n + 1 weights, and the transition's own.

use super::moments::Moments;
use super::sigma_points::SigmaPoints;
use super::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::Real;
use crate::transition::{Bound, Registers, Transition};

pub struct Unscented<T: Real> {
    pub sigma_points: SigmaPoints<T>,
    pub moments: Moments<T>,
    transition: Bound<T>,
    n: usize,
    /// Where the transition's parameters start.
    n_own_params: usize,
}

/// Room for the sigma points of one belief.
pub struct Points<T> {
    /// The points, then the cotangents of the transition's values.
    inputs: Vec<T>,
    n_entries: usize,
    pub bars: Vec<T>,
    registers: Registers<T>,
}

impl<T: Real> Points<T> {
    pub fn new(zero: T, transition: &Transition) -> Self {
        let n = transition.n_latent();
        let n_entries = transition.n_factors() * (2 * n + 1);
        Self {
            inputs: filled(zero, n_entries + n * (2 * n + 1)),
            n_entries,
            bars: filled(zero, n_entries),
            registers: transition.registers(zero),
        }
    }

    #[inline(always)]
    pub fn values_bar(&mut self) -> &mut [T] {
        &mut self.inputs[self.n_entries..]
    }
}

impl<T: Real> Unscented<T> {
    pub fn new(zero: T, transition: &Transition, params: &[T::Shared], adjoint: bool) -> Self {
        let (n, n_all) = (transition.n_latent(), transition.n_factors());
        let n_own_params = params.len() - transition.n_params();
        Self {
            sigma_points: SigmaPoints::new(zero, n, n_all, params),
            moments: Moments::new(zero, n, n_all, &params[1..]),
            transition: transition.bind(zero, &params[n_own_params..], adjoint),
            n,
            n_own_params,
        }
    }

    /// Sets the sigma points of a belief.
    #[inline(always)]
    pub fn place(&self, n: usize, belief: Belief<T>, observed: &[T], points: &mut Points<T>) {
        self.sigma_points.forward(n, belief, observed, &mut points.inputs);
    }

    /// The transition's values at the sigma points, for [`Moments::forward`].
    #[inline(always)]
    pub fn transform(&self, n: usize, points: &mut Points<T>, values: &mut [T]) {
        self.transition.forward(&mut points.registers, 2 * n + 1, &points.inputs, values);
    }

    /// [`place`](Self::place) and [`transform`](Self::transform) in reverse, from
    /// [`Points::values_bar`].
    #[inline(always)]
    pub fn pull_back(
        &mut self, n: usize, belief: Belief<T>, points: &mut Points<T>, bar: BeliefMut<T>,
    ) {
        self.transition.backward(
            &mut points.registers,
            2 * n + 1,
            &points.inputs,
            &mut points.bars,
        );
        self.sigma_points.backward(n, belief, &points.bars, bar);
    }

    #[inline(always)]
    pub fn drain(&mut self, zero: T, points: &mut Points<T>, bars: &mut [T]) {
        let (own, rest) = bars.split_at_mut(self.n_own_params);
        own.fill(zero);
        self.sigma_points.drain(self.n, own);
        self.moments.drain(&mut own[1..]);
        self.transition.drain(zero, &mut points.registers, rest);
    }
}
