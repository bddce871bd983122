//! Each individual's log-likelihood from residuals, for a filter that runs step by step.
//!
//! Inputs: the residuals and their standard deviations, each (n_updates, n_mixtures), the
//! measurements, then the mixture weights. Output: the log-likelihood.

use serde::Deserialize;

use super::{Kernel, Operand, Signature};
use crate::kalman::clipping::Clipping;
use crate::kalman::likelihood::{Likelihood, Updates};
use crate::kalman::update::Residual;
use crate::memory::filled;
use crate::real::{Real, enter};
use crate::slices::take;

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contributions {
    pub n_mixtures: usize,
    pub n_updates: usize,
    pub clipping: Clipping,
    #[serde(skip)]
    pub adjoint: bool,
}

pub struct Work<T: Real> {
    likelihood: Likelihood<T>,
    present: Vec<T::Mask>,
    residuals: Vec<Residual<T>>,
}

impl Kernel for Contributions {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let table = Operand::row(self.n_updates * self.n_mixtures);
        let inputs =
            vec![table, table, Operand::row(self.n_updates), Operand::shared(self.n_mixtures)];
        Signature { inputs, outputs: vec![Operand::row(1)], cost: 30 * table.width }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, weights: &[T::Shared]) -> Work<T> {
        Work {
            likelihood: Likelihood::new(zero, self.clipping, self.n_updates, weights),
            present: filled(zero.less(zero), self.n_updates),
            residuals: filled(
                Residual { value: zero, precision: zero },
                self.n_updates * self.n_mixtures,
            ),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let (Self { n_mixtures, n_updates, .. }, Work { likelihood, present, residuals }) =
            (*self, work);
        let width = n_updates * n_mixtures;
        let [values, sds, measurements] =
            [width, width, n_updates].map(|count| take(&mut inputs, count));
        enter!(values[0], {
            for k in 0..n_updates {
                present[k] = measurements[k].finite();
                for m in 0..n_mixtures {
                    let (value, sd) = (values[k * n_mixtures + m], sds[k * n_mixtures + m]);
                    let [value, precision] =
                        [value.only_if(present[k]), (sd * sd).recip().only_if(present[k])];
                    residuals[m * n_updates + k] = Residual { value, precision };
                }
            }
            outputs[0] = likelihood.forward(Updates { present, residuals });
            if !self.adjoint {
                return;
            }
            likelihood.backward(inputs[0]);
            outputs[2 * width..].fill(values[0].constant(0.0));
            for at in 0..width {
                let (k, m) = (at / n_mixtures, at % n_mixtures);
                let bar =
                    residuals[m * n_updates + k].log_density_adjoint(likelihood.density_bar(m, k));
                (outputs[at], outputs[width + at]) = (bar.value, bar.variance * sds[at] * 2.0);
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        enter!(
            sums[0],
            for m in 0..self.n_mixtures {
                sums[m] = work.likelihood.drain_weight(m);
            }
        )
    }
}
