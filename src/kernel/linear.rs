//! The linear predict over a batch.
//!
//! Inputs: `states`, `upper_chols`, `observed_factors`, then the parameters of [`Linear`].
//! Outputs: `states`, `upper_chols`.

use super::{Kernel, Signature, Sizes};
use crate::kalman::linear::Linear;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::memory::filled;
use crate::real::{Real, enter, sized};
use crate::slices::take;

pub struct LinearPredict {
    pub sizes: Sizes,
    pub is_constant: Vec<bool>,
    pub adjoint: bool,
}

pub struct Work<T: Real> {
    linear: Linear<T>,
    stack: Stack<T>,
    stack_bar: StackBar<T>,
    predicted_chol: Vec<T>,
}

impl Kernel for LinearPredict {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let Sizes { n_latent: n, n_observed, .. } = self.sizes;
        let coefficients =
            self.is_constant.iter().filter(|constant| !**constant).map(|_| n + n_observed + 1);
        Signature {
            inputs: self.sizes.predict_inputs([n, 2 * n, 2 * n].into_iter().chain(coefficients)),
            outputs: self.sizes.beliefs(),
            cost: self.sizes.linear_cost(),
        }
        .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        let n = self.sizes.n_latent;
        Work {
            linear: Linear::new(zero, &self.is_constant, self.sizes.n_observed, shared),
            stack: Stack::new(zero, n, n),
            stack_bar: StackBar::new(zero, n, n),
            predicted_chol: filled(zero, n * n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let Work { linear, stack, stack_bar, predicted_chol } = work;
        let n = self.sizes.n_latent;
        let beliefs = take(&mut inputs, self.sizes.mixture(n).width());
        let observed = take(&mut inputs, self.sizes.n_observed);
        if !self.adjoint {
            return sized!(beliefs[0], n, {
                let mixture = self.sizes.mixture(n);
                for m in 0..mixture.n_mixtures {
                    let (belief, predicted) =
                        (mixture.component(beliefs, m), mixture.component_mut(outputs, m));
                    linear.mean(n, belief.state, observed, predicted.state);
                    linear.stack(n, belief.upper_chol, false, stack);
                    stack.triangularize(n, n, predicted.upper_chol);
                }
            });
        }
        let (bars, observed_bar) = outputs.split_at_mut(beliefs.len());
        sized!(beliefs[0], n, {
            observed_bar.fill(beliefs[0].constant(0.0));
            let mixture = self.sizes.mixture(n);
            for m in 0..mixture.n_mixtures {
                let (belief, predicted_bar) =
                    (mixture.component(beliefs, m), mixture.component(inputs, m));
                linear.stack(n, belief.upper_chol, false, stack);
                stack.triangularize(n, n, predicted_chol);
                stack.general_adjoint(n, n, [predicted_chol, predicted_bar.upper_chol], stack_bar);
                linear.accumulate(n, belief, false, observed, predicted_bar.state, stack_bar);
                linear.pull_back(
                    n,
                    predicted_bar.state,
                    stack_bar,
                    mixture.component_mut(bars, m),
                    observed_bar,
                );
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        enter!(sums[0], work.linear.drain(sums[0].constant(0.0), sums))
    }
}
