//! The unscented predict in two parts, for a transition that the caller evaluates.

use serde::Deserialize;

use super::unscented::Summary;
use super::{Kernel, Operand, Signature, Sizes};
use crate::kalman::moments::Moments;
use crate::kalman::sigma_points::SigmaPoints;
use crate::real::{Real, enter};
use crate::slices::take;

/// The work before and after the transition.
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
