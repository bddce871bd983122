//! The unscented predict over a batch, whole or in two parts.
//!
//! Inputs: `states`, `upper_chols`, `observed_factors`, then the parameters of
//! [`Unscented`]. Outputs: `states`, `upper_chols`.

use serde::Deserialize;

use super::{Kernel, Operand, Signature, Sizes};
use crate::kalman::moments::Moments;
use crate::kalman::sigma_points::SigmaPoints;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::unscented::{Points, Unscented};
use crate::kalman::{Belief, BeliefMut};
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
struct Summary<T> {
    stack: Stack<T>,
    stack_bar: StackBar<T>,
    state: Vec<T>,
    upper_chol: Vec<T>,
}

impl<T: Real> Summary<T> {
    fn new(zero: T, n: usize) -> Self {
        Self {
            stack: Stack::new(zero, 2 * n + 1, n),
            stack_bar: StackBar::new(zero, 2 * n + 1, n),
            state: vec![zero; n],
            upper_chol: vec![zero; n * n],
        }
    }

    #[inline(always)]
    fn forward(&mut self, n: usize, moments: &Moments<T>, values: &[T], predicted: BeliefMut<T>) {
        moments.forward(n, values, predicted.state, &mut self.stack);
        self.stack.triangularize(2 * n + 1, n, predicted.upper_chol);
    }

    #[inline(always)]
    fn backward(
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
    fn anchored_widths(self) -> [usize; 3] {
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
            values: vec![zero; n * (2 * n + 1)],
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

/// The work before and after a transition that the caller evaluates.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// From the beliefs, the observed factors and the parameters of [`SigmaPoints`] to
    /// the points, (n_mixtures, n_all, 2n + 1) in each row.
    SigmaPoints,
    /// From the values, (n_mixtures, n, 2n + 1) in each row, and the parameters of
    /// [`Moments`] to the beliefs.
    Moments,
}

pub struct UnscentedPart {
    pub sizes: Sizes,
    pub part: Part,
    pub adjoint: bool,
}

pub struct PartWork<T: Real>(Half<T>);

enum Half<T: Real> {
    SigmaPoints(SigmaPoints<T>),
    Moments(Box<(Moments<T>, Summary<T>)>),
}

impl Kernel for UnscentedPart {
    type Work<T: Real> = PartWork<T>;

    fn signature(&self) -> Signature {
        let sizes @ Sizes { n_mixtures, n_latent: n, n_observed } = self.sizes;
        let points = |columns| Operand::row(n_mixtures * columns * (2 * n + 1));
        let (inputs, outputs) = match self.part {
            Part::SigmaPoints => (
                sizes.predict_inputs([&[1], &sizes.anchored_widths()[..]].concat()),
                vec![points(n + n_observed)],
            ),
            Part::Moments => {
                let shared =
                    sizes.anchored_widths().into_iter().chain([2 * n + 1]).map(Operand::shared);
                ([points(n)].into_iter().chain(shared).collect(), sizes.beliefs())
            }
        };
        Signature { inputs, outputs, cost: sizes.unscented_cost(0) }.adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> PartWork<T> {
        let (n, n_all) = (self.sizes.n_latent, self.sizes.n_latent + self.sizes.n_observed);
        PartWork(match self.part {
            Part::SigmaPoints => Half::SigmaPoints(SigmaPoints::new(zero, n, n_all, shared)),
            Part::Moments => Half::Moments(Box::new((
                Moments::new(zero, n, n_all, shared),
                Summary::new(zero, n),
            ))),
        })
    }

    fn row<T: Real>(&self, work: &mut PartWork<T>, mut inputs: &[T], outputs: &mut [T]) {
        let Sizes { n_mixtures, n_latent: n, n_observed } = self.sizes;
        let (mixture, any) = (self.sizes.mixture(n), inputs[0]);
        enter!(
            any,
            match &mut work.0 {
                Half::SigmaPoints(sigma_points) => {
                    let (beliefs, observed) =
                        (take(&mut inputs, mixture.width()), take(&mut inputs, n_observed));
                    let width = (n + n_observed) * (2 * n + 1);
                    if self.adjoint {
                        let (bars, observed_bar) = outputs.split_at_mut(beliefs.len());
                        observed_bar.fill(any.constant(0.0));
                        for (m, points_bar) in inputs.chunks(width).enumerate() {
                            sigma_points.backward(
                                n,
                                mixture.component(beliefs, m),
                                points_bar,
                                mixture.component_mut(bars, m),
                            );
                            sigma_points.backward_observed(n, observed, points_bar, observed_bar);
                        }
                    } else {
                        for (m, points) in outputs.chunks_mut(width).enumerate() {
                            sigma_points.forward(
                                n,
                                mixture.component(beliefs, m),
                                observed,
                                points,
                            );
                        }
                    }
                }
                Half::Moments(half) => {
                    let (moments, summary) = &mut **half;
                    let width = n * (2 * n + 1);
                    for (m, values) in
                        take(&mut inputs, n_mixtures * width).chunks(width).enumerate()
                    {
                        if self.adjoint {
                            summary.backward(
                                n,
                                moments,
                                values,
                                mixture.component(inputs, m),
                                &mut outputs[m * width..],
                            );
                        } else {
                            summary.forward(n, moments, values, mixture.component_mut(outputs, m));
                        }
                    }
                }
            }
        )
    }

    fn drain<T: Real>(&self, work: &mut PartWork<T>, sums: &mut [T]) {
        enter!(sums[0], {
            sums.fill(sums[0].constant(0.0));
            match &mut work.0 {
                Half::SigmaPoints(sigma_points) => sigma_points.drain(self.sizes.n_latent, sums),
                Half::Moments(half) => half.0.drain(sums),
            }
        })
    }
}
