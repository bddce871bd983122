//! One update over a batch, for factors R of any form and size.
//!
//! Inputs: `states`, `upper_chols`, `log_mixture_weights`, `measurements`, `controls`, then
//! `loadings`, `control_params` and `meas_sd`. Outputs: the first three again, `loglikes`,
//! and each component's residual and its standard deviation, which are 0 and 1 if missing.

use super::{Kernel, Operand, Signature, Sizes};
use crate::kalman::drained;
use crate::kalman::likelihood::{moves_weights, weigh};
use crate::kalman::update::general::{General, GeneralBar};
use crate::memory::filled;
use crate::real::{Real, dot, enter, sized};
use crate::slices::{take, take_mut};

pub struct Update {
    /// `n_observed` is the number of controls.
    pub sizes: Sizes,
    pub adjoint: bool,
}

pub struct Work<T: Real> {
    /// The loadings, the control parameters and the sd.
    params: Vec<T>,
    params_bar: Vec<T>,
    components: Vec<General<T>>,
    /// Each component's log density, and then the change in its log weight.
    terms: Vec<T>,
    bar: GeneralBar<T>,
}

/// One row's inputs.
struct Row<'a, T: Real> {
    beliefs: &'a [T],
    log_weights: &'a [T],
    present: T::Mask,
    controls: &'a [T],
}

impl Update {
    /// Updates each component, and returns the log-likelihood.
    #[inline(never)]
    fn absorb<T: Real>(&self, work: &mut Work<T>, row: &Row<T>, measurement: T) -> T {
        let n = self.sizes.n_latent;
        sized!(measurement, n, {
            let mut target = measurement;
            for (&control, &param) in row.controls.iter().zip(&work.params[n..]) {
                target = control.only_if(row.present).mul_add(-param, target);
            }
            for (m, component) in work.components.iter_mut().enumerate() {
                let belief = self.sizes.mixture(n).component(row.beliefs, m);
                let error = (target - dot(belief.state, &work.params)).only_if(row.present);
                let equation = (&work.params[..], work.params[work.params.len() - 1]);
                component.forward(n, belief.upper_chol, equation, error, row.present);
                work.terms[m] = component
                    .residual
                    .log_density((component.sd(row.present) / component.unit).ln());
            }
        });
        enter!(measurement, weigh(&mut work.terms, row.log_weights))
    }

    #[inline(always)]
    fn write<T: Real>(
        &self, n: usize, work: &Work<T>, row: &Row<T>, loglike: T, mut outputs: &mut [T],
    ) {
        let (mixture, present) = (self.sizes.mixture(n), row.present);
        let [beliefs, log_weights, total, residuals, sds] =
            [mixture.width(), mixture.n_mixtures, 1, mixture.n_mixtures, mixture.n_mixtures]
                .map(|count| take_mut(&mut outputs, count));
        total[0] = loglike.only_if(present);
        for (m, component) in work.components.iter().enumerate() {
            let (old, new) = (mixture.component(row.beliefs, m), mixture.component_mut(beliefs, m));
            for j in 0..n {
                let inverse = component.scales[j].recip();
                new.state[j] = T::select(
                    present,
                    component.step[j].mul_add(inverse, old.state[j]),
                    old.state[j],
                );
                for at in (j..n * n).step_by(n) {
                    new.upper_chol[at] =
                        T::select(present, component.upper_chol[at] * inverse, old.upper_chol[at]);
                }
            }
            log_weights[m] =
                row.log_weights[m] + work.terms[m].only_if(moves_weights(present, loglike));
            residuals[m] = component.residual.value / component.unit;
            sds[m] =
                T::select(present, component.sd(present) / component.unit, loglike.constant(1.0));
        }
    }

    #[inline(always)]
    fn pull_back<T: Real>(
        &self, n: usize, work: &mut Work<T>, row: &Row<T>, loglike: T, mut bars: &[T],
        mut outputs: &mut [T],
    ) {
        let (mixture, present, zero) = (self.sizes.mixture(n), row.present, loglike.constant(0.0));
        let n_mixtures = mixture.n_mixtures;
        let [new_bars, new_weights_bar, total_bar, residuals_bar, sds_bar] =
            [mixture.width(), n_mixtures, 1, n_mixtures, n_mixtures]
                .map(|count| take(&mut bars, count));
        let [old_bars, weights_bar, target_bar] =
            [mixture.width(), n_mixtures, 1].map(|count| take_mut(&mut outputs, count));
        let (moves, sd_at) = (moves_weights(present, loglike), work.params.len() - 1);
        let mut loglike_bar = total_bar[0];
        for &bar in new_weights_bar {
            loglike_bar -= bar;
        }
        target_bar[0] = zero;
        for (m, component) in work.components.iter().enumerate() {
            let (mut term_bar, unit) = (total_bar[0].only_if(present), component.unit);
            weights_bar[m] = new_weights_bar[m];
            if n_mixtures > 1 {
                let weight = (row.log_weights[m] + work.terms[m]).only_if(moves).exp();
                term_bar = weight.mul_add(loglike_bar, new_weights_bar[m]).only_if(moves);
                weights_bar[m] = T::select(moves, term_bar, new_weights_bar[m]);
            }
            let mut residual_bar = component.residual.log_density_adjoint(term_bar);
            residual_bar.value += residuals_bar[m] / unit;
            residual_bar.variance += sds_bar[m] / (unit * component.sd(present) * 2.0);
            let (new_bar, old_bar) =
                (mixture.component(new_bars, m), mixture.component_mut(old_bars, m));
            let (noise_bar, error_bar) =
                component.backward(n, new_bar, residual_bar, present, &mut work.bar);

            let (error_bar, state) =
                ((error_bar * unit).only_if(present), mixture.component(row.beliefs, m).state);
            target_bar[0] += error_bar;
            work.params_bar[sd_at] +=
                (noise_bar * (work.params[sd_at] * unit) * unit * 2.0).only_if(present);
            for j in 0..n {
                let (scale, direction_bar) = (component.scales[j], work.bar.loadings[j]);
                work.params_bar[j] +=
                    (direction_bar * (unit / scale) - error_bar * state[j]).only_if(present);
                old_bar.state[j] = error_bar.mul_add(-work.params[j], new_bar.state[j]);
                for i in 0..n {
                    let bar = work.bar.stack.columns[j * n + i] * scale;
                    old_bar.upper_chol[i * n + j] =
                        T::select(present, bar, new_bar.upper_chol[i * n + j]);
                }
            }
        }
        for (l, &control) in row.controls.iter().enumerate() {
            outputs[l] = -(target_bar[0] * work.params[n + l]);
            work.params_bar[n + l] -= target_bar[0] * control.only_if(present);
        }
    }
}

impl Kernel for Update {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let Sizes { n_mixtures, n_latent: n, n_observed: n_controls } = self.sizes;
        let with_beliefs = |widths: &[usize]| {
            self.sizes
                .beliefs()
                .into_iter()
                .chain(widths.iter().copied().map(Operand::row))
                .collect::<Vec<_>>()
        };
        let mut inputs = with_beliefs(&[n_mixtures, 1, n_controls]);
        inputs.extend([n, n_controls, 1].map(Operand::shared));
        let outputs = with_beliefs(&[n_mixtures, 1, n_mixtures, n_mixtures]);
        Signature { inputs, outputs, cost: n_mixtures * (n * (n * n + 14 * n + 70) + 150) }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        let Sizes { n_mixtures, n_latent: n, .. } = self.sizes;
        Work {
            params: shared.iter().map(|&value| zero.spread(value)).collect(),
            params_bar: filled(zero, shared.len()),
            components: (0..n_mixtures).map(|_| General::new(zero, n)).collect(),
            terms: filled(zero, n_mixtures),
            bar: GeneralBar::new(zero, n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let Sizes { n_mixtures, n_latent: n, n_observed: n_controls } = self.sizes;
        let [beliefs, log_weights, measurement, controls] =
            [self.sizes.mixture(n).width(), n_mixtures, 1, n_controls]
                .map(|count| take(&mut inputs, count));
        let row = Row {
            beliefs,
            log_weights,
            present: enter!(measurement[0], measurement[0].finite()),
            controls,
        };
        let loglike = self.absorb(work, &row, measurement[0]);
        match self.adjoint {
            true => enter!(loglike, self.pull_back(n, work, &row, loglike, inputs, outputs)),
            false => enter!(loglike, self.write(n, work, &row, loglike, outputs)),
        }
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        enter!(
            sums[0],
            for (sum, bar) in sums.iter_mut().zip(&mut work.params_bar) {
                *sum = drained(bar);
            }
        )
    }
}
