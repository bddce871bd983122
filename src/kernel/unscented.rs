//! The unscented predict over a batch.
//!
//! Inputs: `states`, `upper_chols`, `observed_factors`, then the parameters of
//! [`Unscented`]. Outputs: `states`, `upper_chols`.

use super::{Kernel, Signature, Sizes};
use crate::kalman::moments::Moments;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::unscented::{Points, Unscented};
use crate::kalman::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::{Real, enter, sized};
use crate::slices::take;
use crate::transition::Transition;

pub struct UnscentedPredict {
    pub sizes: Sizes,
    pub transition: Transition,
    /// The widths of the operands that make up the transition's parameters.
    pub param_widths: Vec<usize>,
    pub adjoint: bool,
}

/// The step from the transition's values to the predicted belief.
pub struct Summary<T> {
    stack: Stack<T>,
    stack_bar: StackBar<T>,
    state: Vec<T>,
    upper_chol: Vec<T>,
}

impl<T: Real> Summary<T> {
    pub fn new(zero: T, n: usize) -> Self {
        Self {
            stack: Stack::new(zero, 2 * n + 1, n),
            stack_bar: StackBar::new(zero, 2 * n + 1, n),
            state: filled(zero, n),
            upper_chol: filled(zero, n * n),
        }
    }

    #[inline(always)]
    pub fn forward(
        &mut self, n: usize, moments: &Moments<T>, values: &[T], predicted: BeliefMut<T>,
    ) {
        moments.forward(n, values, predicted.state, &mut self.stack);
        self.stack.triangularize(2 * n + 1, n, predicted.upper_chol);
    }

    #[inline(always)]
    pub fn backward(
        &mut self, n: usize, moments: &mut Moments<T>, values: &[T], bar: Belief<T>,
        values_bar: &mut [T],
    ) {
        moments.forward(n, values, &mut self.state, &mut self.stack);
        self.stack.triangularize(2 * n + 1, n, &mut self.upper_chol);
        self.stack.general_adjoint(
            2 * n + 1,
            n,
            [&self.upper_chol, bar.upper_chol],
            &mut self.stack_bar,
        );
        moments.backward(n, values, [&self.state, bar.state], &self.stack_bar, values_bar, true);
    }
}

impl Sizes {
    /// The widths of the shock sds, the anchoring scales and the anchoring constants.
    pub fn anchored_widths(self) -> [usize; 3] {
        let n_all = self.n_latent + self.n_observed;
        [self.n_latent, 2 * n_all, 2 * n_all]
    }
}

pub struct Work<T: Real> {
    unscented: Unscented<T>,
    points: Points<T>,
    values: Vec<T>,
    summary: Summary<T>,
}

impl Kernel for UnscentedPredict {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let (sizes, n_points) = (self.sizes, 2 * self.sizes.n_latent + 1);
        Signature {
            inputs: sizes.predict_inputs(
                [&[1], &sizes.anchored_widths()[..], &[n_points], &self.param_widths].concat(),
            ),
            outputs: sizes.beliefs(),
            cost: sizes.unscented_cost(self.transition.cost()),
        }
        .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        let n = self.sizes.n_latent;
        Work {
            unscented: Unscented::new(zero, &self.transition, shared, self.adjoint),
            points: Points::new(zero, &self.transition),
            values: filled(zero, n * (2 * n + 1)),
            summary: Summary::new(zero, n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let Work { unscented, points, values, summary } = work;
        let n = self.sizes.n_latent;
        let beliefs = take(&mut inputs, self.sizes.mixture(n).width());
        let observed = take(&mut inputs, self.sizes.n_observed);
        if !self.adjoint {
            return sized!(beliefs[0], n, {
                let mixture = self.sizes.mixture(n);
                for m in 0..mixture.n_mixtures {
                    unscented.place(n, mixture.component(beliefs, m), observed, points);
                    unscented.transform(n, points, values);
                    summary.forward(
                        n,
                        &unscented.moments,
                        values,
                        mixture.component_mut(outputs, m),
                    );
                }
            });
        }
        let (bars, observed_bar) = outputs.split_at_mut(beliefs.len());
        sized!(beliefs[0], n, {
            observed_bar.fill(beliefs[0].constant(0.0));
            let mixture = self.sizes.mixture(n);
            for m in 0..mixture.n_mixtures {
                let belief = mixture.component(beliefs, m);
                unscented.place(n, belief, observed, points);
                unscented.transform(n, points, values);
                summary.backward(
                    n,
                    &mut unscented.moments,
                    values,
                    mixture.component(inputs, m),
                    points.values_bar(),
                );
                unscented.pull_back(n, belief, points, mixture.component_mut(bars, m));
                unscented.sigma_points.backward_observed(n, observed, &points.bars, observed_bar);
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        enter!(sums[0], work.unscented.drain(sums[0].constant(0.0), &mut work.points, sums))
    }
}
