//! One update over a batch, for factors R of any form and size.
//!
//! Inputs: a [`Mixture`], the [`Rows`] and the [`Params`].
//! Outputs: a [`Mixture`] and the [`Outputs`].

use crate::batch::{Kernel, Signature};
use crate::kalman::mixture::Mixture;
use crate::kalman::update::general::{General, GeneralBar};
use crate::kalman::weights::{moves_weights, weigh};
use crate::kalman::{Sizes, drained};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, dot, enter, sized};

pub struct Update {
    /// `n_observed` is the number of controls.
    pub sizes: Sizes,
    pub adjoint: bool,
}

operands! {
    row Rows(sizes => Sizes) {
        log_mixture_weights: [sizes.n_mixtures],
        measurements: [],
        controls: [sizes.n_observed],
    }
}

operands! {
    shared Params(sizes => Sizes) {
        loadings: [sizes.n_latent],
        control_params: [sizes.n_observed],
        meas_sd: [],
    }
}

operands! {
    row Outputs(sizes => Sizes) {
        log_mixture_weights: [sizes.n_mixtures],
        loglikes: [],
        /// 0 for a missing measurement, with the sd 1.
        residuals: [sizes.n_mixtures],
        residual_sds: [sizes.n_mixtures],
    }
}

pub struct Work<T: Real> {
    params: Vec<T>,
    params_bar: Vec<T>,
    components: Vec<General<T>>,
    /// Each component's log density, and then the change in its log weight.
    terms: Vec<T>,
    bar: GeneralBar<T>,
}

/// One row's inputs.
struct Row<'a, T: Real> {
    beliefs: Mixture<&'a [T]>,
    log_weights: &'a [T],
    present: T::Mask,
    controls: &'a [T],
}

impl Update {
    /// Updates each component, and returns the log-likelihood.
    #[inline(never)]
    fn absorb<T: Real>(&self, work: &mut Work<T>, row: &Row<T>, measurement: T) -> T {
        let n = self.sizes.n_latent;
        let params = Params::take(self.sizes, &mut &work.params[..]);
        sized!(measurement, n, {
            let mut target = measurement;
            for (&control, &param) in row.controls.iter().zip(params.control_params) {
                target = control.only_if(row.present).mul_add(-param, target);
            }
            for (m, component) in work.components.iter_mut().enumerate() {
                let belief = row.beliefs.component(n, m);
                let error = (target - dot(belief.state, params.loadings)).only_if(row.present);
                component.forward(
                    n,
                    belief.upper_chol,
                    params.loadings,
                    params.meas_sd[0],
                    error,
                    row.present,
                );
                work.terms[m] = component
                    .residual
                    .log_density((component.residual.sd(row.present) / component.unit).ln());
            }
        });
        enter!(measurement, weigh(&mut work.terms, row.log_weights))
    }

    #[inline(always)]
    fn write<T: Real>(
        &self, n: usize, work: &Work<T>, row: &Row<T>, loglike: T, mut outputs: &mut [T],
    ) {
        let (mut beliefs, present) = (Mixture::take_mut(self.sizes, &mut outputs), row.present);
        let Outputs {
            log_mixture_weights: log_weights,
            loglikes: total,
            residuals,
            residual_sds: sds,
        } = Outputs::take_mut(self.sizes, &mut outputs);
        total[0] = loglike.only_if(present);
        for (m, component) in work.components.iter().enumerate() {
            let (old, new) = (row.beliefs.component(n, m), beliefs.component_mut(n, m));
            for j in 0..n {
                let inverse = component.scales[j].recip();
                new.state[j] = T::select(
                    present,
                    component.change[j].mul_add(inverse, old.state[j]),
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
            sds[m] = T::select(
                present,
                component.residual.sd(present) / component.unit,
                loglike.constant(1.0),
            );
        }
    }

    #[inline(always)]
    fn pull_back<T: Real>(
        &self, n: usize, work: &mut Work<T>, row: &Row<T>, loglike: T, mut bars: &[T],
        mut outputs: &mut [T],
    ) {
        let (sizes, present, zero) = (self.sizes, row.present, loglike.constant(0.0));
        let (n_mixtures, moves) = (sizes.n_mixtures, moves_weights(present, loglike));
        let new_bars = Mixture::take(sizes, &mut bars);
        let Outputs {
            log_mixture_weights: new_weights_bar,
            loglikes: total_bar,
            residuals: residuals_bar,
            residual_sds: sds_bar,
        } = Outputs::take(sizes, &mut bars);
        let mut old_bars = Mixture::take_mut(sizes, &mut outputs);
        let Rows {
            log_mixture_weights: weights_bar,
            measurements: target_bar,
            controls: controls_bar,
        } = Rows::take_mut(sizes, &mut outputs);
        let params = Params::take(sizes, &mut &work.params[..]);
        let params_bar = Params::take_mut(sizes, &mut &mut work.params_bar[..]);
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
            residual_bar.variance += sds_bar[m] / (unit * component.residual.sd(present) * 2.0);
            let (new_bar, old_bar) = (new_bars.component(n, m), old_bars.component_mut(n, m));
            let (noise_bar, error_bar) =
                component.backward(n, new_bar, residual_bar, present, &mut work.bar);

            let (error_bar, state) =
                ((error_bar * unit).only_if(present), row.beliefs.component(n, m).state);
            target_bar[0] += error_bar;
            params_bar.meas_sd[0] +=
                (noise_bar * (params.meas_sd[0] * unit) * unit * 2.0).only_if(present);
            for j in 0..n {
                let (scale, direction_bar) = (component.scales[j], work.bar.loadings[j]);
                params_bar.loadings[j] +=
                    (direction_bar * (unit / scale) - error_bar * state[j]).only_if(present);
                old_bar.state[j] = error_bar.mul_add(-params.loadings[j], new_bar.state[j]);
                for i in 0..n {
                    let bar = work.bar.stack.a(n, n)[(i, j)] * scale;
                    old_bar.upper_chol[i * n + j] =
                        T::select(present, bar, new_bar.upper_chol[i * n + j]);
                }
            }
        }
        for (l, &control) in row.controls.iter().enumerate() {
            controls_bar[l] = -(target_bar[0] * params.control_params[l]);
            params_bar.control_params[l] -= target_bar[0] * control.only_if(present);
        }
    }
}

impl Kernel for Update {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let sizes @ Sizes { n_mixtures, n_latent: n, .. } = self.sizes;
        let inputs =
            [Mixture::operands(sizes), Rows::operands(sizes), Params::operands(sizes)].concat();
        let outputs = [Mixture::operands(sizes), Outputs::operands(sizes)].concat();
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
        let (n, beliefs) = (self.sizes.n_latent, Mixture::take(self.sizes, &mut inputs));
        let Rows { log_mixture_weights: log_weights, measurements: measurement, controls } =
            Rows::take(self.sizes, &mut inputs);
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
