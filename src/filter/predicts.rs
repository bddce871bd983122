//! The predicts between periods, and what their reverse sweep needs.

use super::model::{Dynamics, Model, Value};
use super::params::{Bars, read_all};
use crate::kalman::cholesky::complete;
use crate::kalman::linear::Linear;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::unscented::{Points, Unscented};
use crate::kalman::update::BeliefBar;
use crate::kalman::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::{Real, enter, sized};

/// The parameters of the predict after a period, as [`Linear`] or [`Unscented`] lays them out.
pub fn layout(model: &Model, period: usize) -> Vec<Value> {
    let (step, both) = (&model.steps[period], &model.periods[period..period + 2]);
    let fixed = |numbers: &[f64]| numbers.iter().copied().map(Value::Fixed).collect::<Vec<_>>();
    let (mut values, n_observed, weights) = match &model.dynamics {
        Dynamics::Linear { .. } => (vec![], 0, vec![]),
        Dynamics::Unscented { sigma_scaling_factor, sigma_weights, .. } => {
            (fixed(&[*sigma_scaling_factor]), model.n_observed, fixed(sigma_weights))
        }
    };
    values.extend(&step.shock_sds);
    for period in both {
        values.extend(
            period.anchoring_scaling_factors.iter().chain(&vec![Value::Fixed(1.0); n_observed]),
        );
    }
    for period in both {
        values
            .extend(period.anchoring_constants.iter().chain(&vec![Value::Fixed(0.0); n_observed]));
    }
    [&values[..], &weights, &step.coefficients].concat()
}

enum Steps<T: Real> {
    Linear(Vec<Linear<T>>),
    Unscented(Vec<Unscented<T>>, Points<T>),
}

/// What one predict leaves for its adjoint.
struct Trail<T> {
    stack: Stack<T>,
    /// The transition's values at the sigma points.
    values: Vec<T>,
}

pub struct Predicts<T: Real> {
    n: usize,
    steps: Steps<T>,
    /// One for each component and step, or just one if nothing runs backward.
    trails: Vec<Trail<T>>,
    n_steps: usize,
    stack_bar: StackBar<T>,
    /// Room for the predicted mean's cotangent, for P̄, and for one step's parameters.
    mean_bar: Vec<T>,
    room: Vec<T>,
    drained: Vec<T>,
}

impl<T: Real> Predicts<T> {
    pub fn new(
        zero: T, model: &Model, layouts: &[Vec<Value>], params: &[T::Shared], adjoint: bool,
    ) -> Self {
        let (n, n_steps) = (model.sizes().n_latent, layouts.len());
        let params = layouts.iter().map(|layout| read_all(zero, params, layout));
        let (steps, p, n_values) = match &model.dynamics {
            Dynamics::Linear { is_constant } => {
                let step = |own: Vec<_>| Linear::new(zero, is_constant, model.n_observed, &own);
                (Steps::Linear(params.map(step).collect()), n, 0)
            }
            Dynamics::Unscented { transition, .. } => {
                let steps =
                    params.map(|own| Unscented::new(zero, transition, &own, adjoint)).collect();
                (Steps::Unscented(steps, Points::new(zero, transition)), 2 * n + 1, n * (2 * n + 1))
            }
        };
        let trail = |_| Trail { stack: Stack::new(zero, p, n), values: filled(zero, n_values) };
        let trails =
            (0..if adjoint { model.components.len() * n_steps } else { 1 }).map(trail).collect();
        let [mean_bar, room, drained] =
            [n, n * n, layouts.first().map_or(0, Vec::len)].map(|length| filled(zero, length));
        Self {
            n,
            steps,
            trails,
            n_steps,
            stack_bar: StackBar::new(zero, p, n),
            mean_bar,
            room,
            drained,
        }
    }

    /// Moves component `m` on from a period.
    #[inline(never)]
    pub fn forward(
        &mut self, (m, period): (usize, usize), belief: Belief<T>, observed: &[T],
        predicted: BeliefMut<T>,
    ) {
        let (n, any, index) =
            (self.n, belief.state[0], (m * self.n_steps + period).min(self.trails.len() - 1));
        let Trail { stack, values } = &mut self.trails[index];
        any.begin_step();
        match &mut self.steps {
            Steps::Linear(steps) => sized!(any, n, {
                steps[period].mean(n, belief.state, observed, predicted.state);
                steps[period].stack(n, belief.upper_chol, true, stack);
                stack.triangularize(n, n, predicted.upper_chol);
            }),
            Steps::Unscented(steps, points) => sized!(any, n, {
                steps[period].place(n, belief, observed, points);
                steps[period].transform(n, points, values);
                steps[period].moments.forward(n, values, predicted.state, stack);
                stack.triangularize(2 * n + 1, n, predicted.upper_chol);
            }),
        }
    }

    /// [`Predicts::forward`] in reverse, for the individuals who are measured later.
    #[inline(always)]
    pub fn backward(
        &mut self, (m, period): (usize, usize),
        (belief, observed, is_active): (Belief<T>, &[T], T::Mask), layout: &[Value],
        (bar, bars): (&mut BeliefBar<T>, &mut Bars<T>),
    ) {
        // The others' cotangents are zero, but may meet a NaN. So this tile's sums stay apart.
        let (has_leavers, zero) = (T::any(!is_active), belief.state[0].constant(0.0));
        if has_leavers {
            self.drain(period, layout, zero.equals(zero), bars);
        }
        self.pull_back((m, period), belief, observed, bar);
        if has_leavers {
            for entry in bar.state.iter_mut().chain(&mut bar.upper_chol) {
                *entry = entry.only_if(is_active);
            }
            self.drain(period, layout, is_active, bars);
        }
    }

    #[inline(never)]
    fn pull_back(
        &mut self, (m, period): (usize, usize), belief: Belief<T>, observed: &[T],
        bar: &mut BeliefBar<T>,
    ) {
        let Self { n, stack_bar, mean_bar, room, .. } = self;
        let (n, any, Trail { stack, values }) =
            (*n, belief.state[0], &self.trails[m * self.n_steps + period]);
        any.begin_step();
        std::mem::swap(mean_bar, &mut bar.state);
        let bar = BeliefMut { state: &mut bar.state, upper_chol: &mut bar.upper_chol };
        match &mut self.steps {
            Steps::Linear(steps) => sized!(any, n, {
                stack.adjoint(n, n, bar.upper_chol, stack_bar);
                steps[period].accumulate(n, belief, true, observed, mean_bar, stack_bar);
                steps[period].pull_back(n, mean_bar, stack_bar, bar, &mut []);
            }),
            Steps::Unscented(steps, points) => sized!(any, n, {
                let step = &mut steps[period];
                stack.adjoint(2 * n + 1, n, bar.upper_chol, stack_bar);
                step.moments.backward(
                    n,
                    values,
                    [&[], mean_bar],
                    stack_bar,
                    points.values_bar(),
                    false,
                );
                step.place(n, belief, observed, points);
                step.pull_back(
                    n,
                    belief,
                    points,
                    BeliefMut { state: bar.state, upper_chol: bar.upper_chol },
                );
                complete(n, belief.upper_chol, bar.upper_chol, room);
            }),
        }
    }

    /// Empties the running sums of one step, and adds those that `counts` selects to `bars`.
    #[inline(never)]
    pub fn drain(&mut self, period: usize, layout: &[Value], counts: T::Mask, bars: &mut Bars<T>) {
        enter!(self.room[0], {
            let zero = self.room[0].constant(0.0);
            zero.begin_step();
            match &mut self.steps {
                Steps::Linear(steps) => steps[period].drain(zero, &mut self.drained),
                Steps::Unscented(steps, points) => {
                    steps[period].drain(zero, points, &mut self.drained)
                }
            }
            for (&value, &bar) in layout.iter().zip(&self.drained) {
                bars.add(value, bar.only_if(counts));
            }
        })
    }
}
