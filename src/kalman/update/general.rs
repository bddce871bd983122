//! One measurement's update of a factor R that may have any form and size.
//!
//! Each latent factor and the measurement get a unit in which they are near 1, and R is
//! made triangular. Then it is a [`Group`] of one.

use super::{
    Absorbed, BeliefBar, Direction, Equation, Group, Residual, ResidualBar, TRAIL_VECTORS,
};
use crate::kalman::cholesky::complete;
use crate::kalman::triangularize::{Stack, StackBar, unit_scale};
use crate::kalman::{Belief, BeliefMut, column_size};
use crate::memory::filled;
use crate::real::Real;

/// The update of one mixture component, in the new units.
pub struct General<T> {
    /// What each factor, and the measurement, were multiplied by.
    pub scales: Vec<T>,
    pub unit: T,
    /// The change in the state, and the new R.
    pub change: Vec<T>,
    pub upper_chol: Vec<T>,
    pub residual: Residual<T>,
    stack: Stack<T>,
    direction: Vec<T>,
    equation: Equation<T>,
    group: Group<T>,
    trail: Vec<T>,
}

/// The cotangents of the loadings and of R, column by column, in the new units.
pub struct GeneralBar<T> {
    pub loadings: Vec<T>,
    pub stack: StackBar<T>,
    belief: BeliefBar<T>,
    room: Vec<T>,
}

impl<T: Real> GeneralBar<T> {
    pub fn new(zero: T, n: usize) -> Self {
        let (stack, belief) = (StackBar::new(zero, n, n), BeliefBar::new(zero, n));
        Self { loadings: filled(zero, n), stack, belief, room: filled(zero, n * n) }
    }
}

impl<T: Real> General<T> {
    pub fn new(zero: T, n: usize) -> Self {
        Self {
            scales: filled(zero, n),
            unit: zero,
            change: filled(zero, n),
            upper_chol: filled(zero, n * n),
            residual: Residual { value: zero, precision: zero },
            stack: Stack::new(zero, n, n),
            direction: filled(zero, n),
            equation: Equation { loading: zero.constant(1.0), noise: zero },
            group: Group::new(zero, zero),
            trail: filled(zero, TRAIL_VECTORS * n),
        }
    }

    /// `error` is the measurement less its expected value.
    #[inline(always)]
    pub fn forward(
        &mut self, n: usize, upper: &[T], loadings: &[T], sd: T, error: T, present: T::Mask,
    ) {
        let mut size = sd.abs();
        for j in 0..n {
            let column = column_size(n, upper, j, n);
            size = size.larger(column * loadings[j].abs());
            self.scales[j] = unit_scale(column);
            for i in 0..n {
                self.upper_chol[i * n + j] = upper[i * n + j] * self.scales[j];
            }
        }
        self.unit = unit_scale(size);
        for j in 0..n {
            self.direction[j] = loadings[j] * self.unit / self.scales[j];
            self.change[j] = sd.constant(0.0);
        }
        self.stack.triangularize_in_place(n, &mut self.upper_chol);

        let belief = BeliefMut { state: &mut self.change, upper_chol: &mut self.upper_chol };
        let direction = Direction::Combination(&self.direction);
        self.equation.noise = (sd * self.unit) * (sd * self.unit);
        self.group = Group::project(n, direction, belief.view(), &mut self.trail);
        self.residual = self.group.absorb(self.equation, error * self.unit, present);
        self.group.apply(n, direction, &mut self.trail, belief, &mut self.stack.sizes);
    }

    /// `new_bar` is in the old units. Returns the cotangents of σ² and of the error.
    #[inline(always)]
    pub fn backward(
        &self, n: usize, new_bar: Belief<T>, residual_bar: ResidualBar<T>, present: T::Mask,
        bar: &mut GeneralBar<T>,
    ) -> (T, T) {
        let (GeneralBar { loadings, stack, belief, room }, group) = (bar, &self.group);
        for j in 0..n {
            let inverse = self.scales[j].recip();
            belief.state[j] = new_bar.state[j] * inverse;
            for i in 0..n {
                belief.upper_chol[i * n + j] = new_bar.upper_chol[i * n + j] * inverse;
            }
        }
        complete(n, &self.upper_chol, &mut belief.upper_chol, room);
        belief.whiten(n, &self.upper_chol);

        let direction = Direction::Combination(&self.direction);
        let mut own = group.apply_adjoint(n, direction, &self.trail, belief);
        let (before, equation) = (Group::new(self.unit, self.unit).progress, self.equation);
        let absorbed = Absorbed { before, equation, residual: self.residual, present };
        let (equation_bar, error_bar) = group.absorb_adjoint(absorbed, residual_bar, &mut own);
        let after = Belief { state: &self.change, upper_chol: &self.upper_chol };
        group.direction_adjoint(n, &self.trail, after, own, belief, loadings);
        group.project_adjoint(n, direction, &self.trail, own, belief);
        self.stack.adjoint(n, n, &belief.upper_chol, stack);
        (equation_bar.noise, error_bar)
    }
}
