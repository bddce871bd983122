//! Each individual's log-likelihood from residuals, for a filter that runs step by step.

use serde::Deserialize;

use crate::batch::{Kernel, Signature};
use crate::kalman::clipping::Clipping;
use crate::kalman::drained;
use crate::kalman::likelihood::{Evidence, Likelihood};
use crate::kalman::update::Residual;
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contributions {
    pub n_mixtures: usize,
    pub n_updates: usize,
    pub clipping: Clipping,
    #[serde(skip)]
    pub adjoint: bool,
}

operands! {
    row Rows(kernel => &Contributions) {
        residuals: [kernel.n_updates, kernel.n_mixtures],
        residual_sds: [kernel.n_updates, kernel.n_mixtures],
        measurements: [kernel.n_updates],
    }
}

operands! {
    shared Params(kernel => &Contributions) {
        mixture_weights: [kernel.n_mixtures],
    }
}

operands! {
    row Outputs(() => ()) {
        loglikes: [],
    }
}

pub struct Work<T: Real> {
    likelihood: Likelihood<T>,
    present: Vec<T::Mask>,
    residuals: Vec<Residual<T>>,
}

impl Kernel for Contributions {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let inputs = [Rows::operands(self), Params::operands(self)].concat();
        Signature { inputs, outputs: Outputs::operands(()), cost: 15 * Rows::width(self) }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, weights: &[T::Shared]) -> Work<T> {
        let mut likelihood = Likelihood::new(zero, self.clipping, self.n_updates, self.n_mixtures);
        likelihood.set_weights(weights);
        Work {
            likelihood,
            present: filled(zero.less(zero), self.n_updates),
            residuals: filled(
                Residual { value: zero, precision: zero },
                self.n_updates * self.n_mixtures,
            ),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T]) {
        let (Self { n_mixtures, n_updates, .. }, Work { likelihood, present, residuals }) =
            (*self, work);
        let Rows { residuals: values, residual_sds: sds, measurements } =
            Rows::take(self, &mut inputs);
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
            outputs[0] = likelihood.forward(Evidence { present, residuals });
            if !self.adjoint {
                return;
            }
            likelihood.backward(inputs[0]);
            let bars = Rows::take_mut(self, &mut outputs);
            bars.measurements.fill(values[0].constant(0.0));
            for at in 0..n_updates * n_mixtures {
                let (k, m) = (at / n_mixtures, at % n_mixtures);
                let bar =
                    residuals[m * n_updates + k].log_density_adjoint(likelihood.density_bar(m, k));
                (bars.residuals[at], bars.residual_sds[at]) =
                    (bar.value, bar.variance * sds[at] * 2.0);
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        enter!(
            sums[0],
            for m in 0..self.n_mixtures {
                sums[m] = drained(&mut work.likelihood.weights_bar[m]);
            }
        )
    }
}
