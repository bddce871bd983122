//! The passes that report what the filter believes: states for each period, and debug tables.
//!
//! Unlike the likelihood, they predict a leaver's factors on to the last period.

use std::sync::Arc;

use serde::Deserialize;

use super::schedule::{Place, Schedule};
use super::sweep::{Direction, Sweep};
use super::watch::Watch;
use super::{Data, Prepared};
use crate::batch::{Kernel, Signature};
use crate::kalman::mixture::Summary;
use crate::kalman::smoother::Smoother;
use crate::kalman::{Belief, BeliefMut, Sizes};
use crate::matrix::matrix_mut;
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The [`States`], given the measurements so far. As in skillmodels, a period's anchoring
    /// outcomes only count from the next period on.
    Filtered,
    /// The [`States`], given all measurements.
    Smoothed,
    /// The [`Tables`].
    Tables,
}

operands! {
    row States(Prepared { model, sizes, .. } => &Prepared) {
        means: [model.periods.len(), sizes.n_latent],
        sds: [model.periods.len(), sizes.n_latent],
        probabilities: [model.periods.len(), sizes.n_mixtures],
    }
}

operands! {
    row Tables(Prepared { model, sizes, n_updates, .. } => &Prepared) {
        states: [*n_updates, sizes.n_mixtures, sizes.n_latent],
        log_mixture_weights: [*n_updates, sizes.n_mixtures],
        /// Before they are clipped.
        loglikes: [*n_updates],
        /// 0 for a missing measurement, with the sd 1.
        residuals: [*n_updates, sizes.n_mixtures],
        residual_sds: [*n_updates, sizes.n_mixtures],
        /// After each period's updates.
        upper_chols: [model.periods.len(), sizes.n_mixtures, sizes.n_latent, sizes.n_latent],
    }
}

pub struct History {
    prepared: Arc<Prepared>,
    report: Report,
    /// The tables need the state after each measurement, so theirs has no groups.
    schedule: Schedule,
}

pub struct Work<T: Real> {
    sweep: Sweep<T>,
    smoother: Smoother<T>,
    filtered: Vec<T>,
}

impl History {
    pub fn new(prepared: Arc<Prepared>, report: Report) -> Self {
        Self {
            schedule: Schedule::new(&prepared.model, &prepared.families, report != Report::Tables),
            prepared,
            report,
        }
    }

    /// Where x and R are among a sweep's beliefs.
    #[inline(always)]
    fn entries(&self, Place { component, period }: Place) -> std::ops::Range<usize> {
        let (n, index) =
            (self.prepared.sizes.n_latent, component * self.prepared.model.periods.len() + period);
        index * n * (n + 1)..(index + 1) * n * (n + 1)
    }

    /// `states` is empty, or gets the state after each measurement's run.
    #[inline(always)]
    fn filter<T: Real>(&self, sweep: &mut Sweep<T>, data: Data<&[T]>, states: &mut [T]) {
        let (prepared, Sizes { n_mixtures, n_latent: n, .. }) =
            (&*self.prepared, self.prepared.sizes);
        let has_states = !states.is_empty();
        sweep.scan(prepared, data, None);
        for component in 0..n_mixtures {
            let mut watch = Watch::new(prepared, &sweep.likelihood, component);
            for period in 0..prepared.model.periods.len() {
                let (earlier, rest) =
                    sweep.beliefs.split_at_mut(self.entries(Place { component, period }).start);
                let belief = &mut rest[..n * (n + 1)];
                if let Some(period) = period.checked_sub(1) {
                    let at = Place { component, period };
                    let origin = data.origin(prepared, period, &earlier[self.entries(at)]);
                    sweep.predicts.forward(at, origin, BeliefMut::split(n, belief));
                    watch.catch(&self.schedule, period, &sweep.updates, belief);
                } else {
                    belief.copy_from_slice(&sweep.starts[component].belief);
                }
                for run in self.schedule.runs_of(period) {
                    let (measured, moved) = (
                        data.measured(prepared, &sweep.present, &sweep.is_seen, period),
                        BeliefMut::split(n, belief),
                    );
                    sweep.updates.forward(&self.schedule, component, run..run + 1, measured, moved);
                    let own = &self.schedule.runs[run];
                    for k in
                        own.updates.clone().chain(own.items.iter().copied()).filter(|_| has_states)
                    {
                        states[(k * n_mixtures + component) * n..][..n]
                            .copy_from_slice(&belief[..n]);
                    }
                }
            }
        }
        sweep.likelihood.staged(sweep.updates.evidence(&sweep.present));
    }

    /// Turns the sweep's beliefs into the smoothed ones.
    #[inline(always)]
    fn smooth<T: Real>(&self, Work { sweep, smoother, filtered }: &mut Work<T>, data: Data<&[T]>) {
        let Sizes { n_mixtures, n_latent: n, .. } = self.prepared.sizes;
        for component in 0..n_mixtures {
            for period in (0..self.prepared.model.steps.len()).rev() {
                let at = Place { component, period };
                let (belief, next) =
                    sweep.beliefs[self.entries(at).start..].split_at_mut(filtered.len());
                filtered.copy_from_slice(belief);
                let (origin, next) =
                    (data.origin(&self.prepared, period, filtered), Belief::split(n, next));
                sweep.predicts.smooth(at, origin, next, smoother, BeliefMut::split(n, belief));
                // Nothing is learnt after the last measurement, and the predictions may be NaN.
                for (smoothed, &filtered) in belief.iter_mut().zip(&*filtered) {
                    *smoothed = T::select(sweep.is_active[period + 1], *smoothed, filtered);
                }
            }
        }
    }

    #[inline(always)]
    fn write_states<T: Real>(&self, sweep: &Sweep<T>, states: States<&mut [T]>) {
        let (Sizes { n_mixtures, n_latent: n, .. }, mut end) = (self.prepared.sizes, 0);
        for (period, own) in self.prepared.model.periods.iter().enumerate() {
            end += own.measurements.len();
            let outcomes = own.measurements.iter().rev().take_while(|y| y.is_anchoring).count();
            let n_seen = match self.report {
                Report::Smoothed => self.prepared.n_updates,
                _ if outcomes == own.measurements.len() => end,
                _ => end - outcomes,
            };
            let summary = Summary {
                means: &mut states.means[period * n..][..n],
                sds: &mut states.sds[period * n..][..n],
                probabilities: &mut states.probabilities[period * n_mixtures..][..n_mixtures],
            };
            for m in 0..n_mixtures {
                summary.probabilities[m] = sweep.likelihood.log_weight(m, n_seen);
            }
            summary.complete(n, |component| {
                Belief::split(n, &sweep.beliefs[self.entries(Place { component, period })])
            });
        }
    }

    #[inline(always)]
    fn write_tables<T: Real>(&self, sweep: &Sweep<T>, tables: Tables<&mut [T]>) {
        let (Sizes { n_mixtures, n_latent: n, .. }, n_updates) =
            (self.prepared.sizes, self.prepared.n_updates);
        let mut log_weights = matrix_mut(n_updates, n_mixtures, tables.log_mixture_weights);
        let mut residuals = matrix_mut(n_updates, n_mixtures, tables.residuals);
        let mut sds = matrix_mut(n_updates, n_mixtures, tables.residual_sds);
        for k in 0..n_updates {
            tables.loglikes[k] = sweep.likelihood.contribution(k);
            for m in 0..n_mixtures {
                let residual = sweep.updates.residuals[m * n_updates + k];
                log_weights[(k, m)] = sweep.likelihood.log_weight(m, k + 1);
                (residuals[(k, m)], sds[(k, m)]) = (residual.value, residual.sd(sweep.present[k]));
            }
        }
        for (index, upper_chol) in tables.upper_chols.chunks_mut(n * n).enumerate() {
            let at = Place { component: index % n_mixtures, period: index / n_mixtures };
            upper_chol.copy_from_slice(&sweep.beliefs[self.entries(at)][n..]);
        }
    }
}

impl Kernel for History {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let prepared = &*self.prepared;
        let outputs = match self.report {
            Report::Tables => Tables::operands(prepared),
            Report::Filtered | Report::Smoothed => States::operands(prepared),
        };
        Signature { inputs: prepared.inputs(), outputs, cost: 3 * prepared.cost() }
    }

    fn prepare<T: Real>(&self, zero: T, params: &[T::Shared]) -> Work<T> {
        let n = self.prepared.sizes.n_latent;
        Work {
            sweep: Sweep::new(zero, &self.prepared, &self.schedule, params, Direction::Forward),
            smoother: Smoother::new(zero, n),
            filtered: filled(zero, n * (n + 1)),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T]) {
        let data = Data::take(&self.prepared, &mut inputs);
        enter!(data.measurements[0], {
            if self.report == Report::Tables {
                let tables = Tables::take_mut(&self.prepared, &mut outputs);
                self.filter(&mut work.sweep, data, tables.states);
                return self.write_tables(&work.sweep, tables);
            }
            self.filter(&mut work.sweep, data, &mut []);
            if self.report == Report::Smoothed {
                self.smooth(work, data);
            }
            self.write_states(&work.sweep, States::take_mut(&self.prepared, &mut outputs));
        })
    }
}
