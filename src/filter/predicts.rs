//! The predicts between periods, and what their reverse sweep needs.

use super::model::{Dynamics, Model, Value};
use super::params::{Bars, read_all};
use crate::kalman::cholesky::covariance_adjoint;
use crate::kalman::linear::Linear;
use crate::kalman::triangularize::Stack;
use crate::kalman::unscented::{Points, Unscented};
use crate::kalman::{Belief, BeliefMut, MomentsBar};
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
    Unscented {
        steps: Vec<Unscented<T>>,
        points: Points<T>,
        /// The transition's values, for each component and step.
        values: Vec<T>,
    },
}

pub struct Predicts<T: Real> {
    n: usize,
    steps: Steps<T>,
    stack: Stack<T>,
    /// Room for the predicted mean, its cotangent, and R̄.
    mean: Vec<T>,
    mean_bar: Vec<T>,
    upper_bar: Vec<T>,
    /// Room for the cotangents of one step's parameters.
    drained: Vec<T>,
}

impl<T: Real> Predicts<T> {
    pub fn new(
        zero: T, model: &Model, layouts: &[Vec<Value>], params: &[T::Shared], adjoint: bool,
    ) -> Self {
        let (n, n_mixtures) = (model.sizes().n_latent, model.components.len());
        let params = layouts.iter().map(|layout| {
            zero.begin_step();
            read_all(zero, params, layout)
        });
        let (steps, p) = match &model.dynamics {
            Dynamics::Linear { is_constant } => (
                Steps::Linear(
                    params
                        .map(|own| Linear::new(zero, is_constant, model.n_observed, &own))
                        .collect(),
                ),
                n,
            ),
            Dynamics::Unscented { transition, .. } => {
                let steps =
                    params.map(|own| Unscented::new(zero, transition, &own, adjoint)).collect();
                let values = vec![zero; n_mixtures * layouts.len() * n * (2 * n + 1)];
                (
                    Steps::Unscented { steps, points: Points::new(zero, transition), values },
                    2 * n + 1,
                )
            }
        };
        let [mean, mean_bar, upper_bar, drained] =
            [n, n, n * n, layouts.first().map_or(0, Vec::len)].map(|length| vec![zero; length]);
        Self { n, steps, stack: Stack::new(zero, p, n), mean, mean_bar, upper_bar, drained }
    }

    /// Moves component `m` on from a period.
    #[inline(never)]
    pub fn forward(
        &mut self, (m, period): (usize, usize), belief: Belief<T>, observed: &[T],
        predicted: BeliefMut<T>,
    ) {
        let (n, any, stack) = (self.n, belief.state[0], &mut self.stack);
        any.begin_step();
        match &mut self.steps {
            Steps::Linear(steps) => sized!(any, n, {
                steps[period].mean(n, belief.state, observed, predicted.state);
                steps[period].stack(n, belief.upper_chol, true, stack);
                stack.triangularize(n, n, predicted.upper_chol, false);
            }),
            Steps::Unscented { steps, points, values } => sized!(any, n, {
                let values = &mut values[(m * steps.len() + period) * n * (2 * n + 1)..];
                steps[period].place(n, belief, observed, points);
                steps[period].transform(n, points, values);
                steps[period].moments.forward(n, values, predicted.state, stack);
                stack.triangularize(2 * n + 1, n, predicted.upper_chol, false);
            }),
        }
    }

    /// [`Predicts::forward`] in reverse.
    #[inline(never)]
    pub fn backward(
        &mut self, (m, period): (usize, usize), belief: Belief<T>, observed: &[T],
        bar: &mut MomentsBar<T>,
    ) {
        let Self { n, stack, mean, mean_bar, upper_bar, .. } = self;
        let (n, any) = (*n, belief.state[0]);
        any.begin_step();
        std::mem::swap(mean_bar, &mut bar.state);
        std::mem::swap(&mut stack.covariance_bar, &mut bar.covariance);
        match &mut self.steps {
            Steps::Linear(steps) => sized!(any, n, {
                let step = &mut steps[period];
                step.stack(n, belief.upper_chol, true, stack);
                stack.adjoint_from_covariance(n, n);
                step.accumulate(n, belief, true, observed, mean_bar, stack);
                step.pull_back_moments(n, mean_bar, stack, bar);
            }),
            Steps::Unscented { steps, points, values } => sized!(any, n, {
                let values = &values[(m * steps.len() + period) * n * (2 * n + 1)..];
                let step = &mut steps[period];
                step.moments.forward(n, values, mean, stack);
                stack.adjoint_from_covariance(2 * n + 1, n);
                step.moments.backward(
                    n,
                    values,
                    [mean, mean_bar],
                    stack,
                    points.values_bar(),
                    false,
                );
                step.place(n, belief, observed, points);
                step.pull_back(
                    n,
                    belief,
                    points,
                    BeliefMut { state: &mut bar.state, upper_chol: upper_bar },
                );
                covariance_adjoint(n, belief.upper_chol, upper_bar, &mut bar.covariance);
            }),
        }
    }

    #[inline(never)]
    pub fn drain(&mut self, zero: T, layouts: &[Vec<Value>], bars: &mut Bars<T>) {
        enter!(
            zero,
            for (period, layout) in layouts.iter().enumerate() {
                zero.begin_step();
                match &mut self.steps {
                    Steps::Linear(steps) => steps[period].drain(zero, &mut self.drained),
                    Steps::Unscented { steps, points, .. } => {
                        steps[period].drain(zero, points, &mut self.drained)
                    }
                }
                for (&value, &bar) in layout.iter().zip(&self.drained) {
                    bars.add(value, bar);
                }
            }
        )
    }
}
