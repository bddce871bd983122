//! One tile's way through all periods, and back.

use super::equations::Measured;
use super::model::Component;
use super::params::{Bars, read, read_all};
use super::predicts::Predicts;
use super::schedule::{Place, Schedule};
use super::updates::Updates;
use super::watch::Watch;
use super::{Data, Prepared};
use crate::batch::Visit;
use crate::kalman::likelihood::Likelihood;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::update::BeliefBar;
use crate::kalman::{Belief, BeliefMut, Origin, Sizes, drained};
use crate::matrix::matrix;
use crate::memory::filled;
use crate::real::{Real, enter, sized};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Both,
}

/// How far a tile goes: to the last period in which any of its individuals is measured.
#[derive(Clone, Copy)]
pub struct Reach {
    n_periods: usize,
    n_updates: usize,
}

/// A component in the first period.
pub struct Start<T> {
    /// x, then R as a triangle.
    pub belief: Vec<T>,
    /// The running sums of their cotangents.
    bar: Vec<T>,
    stack: Stack<T>,
}

impl<T: Real> Start<T> {
    fn new(zero: T, component: &Component, params: &[T::Shared]) -> Self {
        let (n, values) =
            (component.state.len(), [&component.state[..], &component.upper_chol].concat());
        let mut belief: Vec<T> =
            read_all(zero, params, &values).into_iter().map(|value| zero.spread(value)).collect();
        let mut stack = Stack::new(zero, n, n);
        enter!(zero, stack.triangularize_in_place(n, &mut belief[n..]));
        Self { bar: filled(zero, belief.len()), belief, stack }
    }
}

impl<'a, T: Real> Data<&'a [T]> {
    #[inline(always)]
    pub(super) fn measured(
        self, prepared: &Prepared, present: &'a [T::Mask], is_seen: &'a [T::Mask], period: usize,
    ) -> Measured<'a, T> {
        let count = prepared.model.n_controls;
        let controls = &self.controls[period * count..][..count];
        let is_seen = if is_seen.is_empty() { present } else { is_seen };
        Measured { measurements: self.measurements, present, is_seen, controls }
    }

    /// What the predict after a period starts from. `belief` is x followed by R.
    #[inline(always)]
    pub(super) fn origin(
        self, prepared: &Prepared, period: usize, belief: &'a [T],
    ) -> Origin<'a, T> {
        let Sizes { n_latent: n, n_observed, .. } = prepared.sizes;
        let observed = &self.observed_factors[period * n_observed..][..n_observed];
        Origin::certain(Belief::split(n, belief), observed)
    }
}

pub struct Sweep<T: Real> {
    pub(super) starts: Vec<Start<T>>,
    pub(super) updates: Updates<T>,
    pub(super) predicts: Predicts<T>,
    pub(super) likelihood: Likelihood<T>,
    /// x and R after the updates, for each component and period.
    pub(super) beliefs: Vec<T>,
    pub(super) present: Vec<T::Mask>,
    /// Whether a value is the response itself. Empty if all are Gaussian.
    pub(super) is_seen: Vec<T::Mask>,
    /// For each period, whether the individual is measured in it or later.
    pub(super) is_active: Vec<T::Mask>,
    /// For each component and period, whether its belief there is the prediction from the one before.
    is_predicted: Vec<T::Mask>,
    pub(super) bar: BeliefBar<T>,
    start_bar: StackBar<T>,
    pub(super) bars: Bars<T>,
}

impl<T: Real> Sweep<T> {
    pub(super) fn new(
        zero: T, prepared: &Prepared, schedule: &Schedule, params: &[T::Shared],
        direction: Direction,
    ) -> Self {
        let Prepared { ref model, sizes: Sizes { n_mixtures, n_latent: n, .. }, n_updates, .. } =
            *prepared;
        let adjoint = direction == Direction::Both;
        let mut sweep = Self {
            starts: Vec::new(),
            updates: Updates::new(zero, schedule, n_mixtures),
            predicts: Predicts::new(zero, prepared, adjoint),
            likelihood: Likelihood::new(zero, model.clipping, n_updates, n_mixtures),
            beliefs: filled(zero, n_mixtures * model.periods.len() * n * (n + 1)),
            present: filled(zero.less(zero), n_updates),
            is_seen: filled(zero.less(zero), if schedule.is_limited() { n_updates } else { 0 }),
            is_active: filled(zero.less(zero), model.periods.len()),
            is_predicted: filled(zero.less(zero), n_mixtures * model.periods.len()),
            bar: BeliefBar::new(zero, n),
            start_bar: StackBar::new(zero, n, n),
            bars: Bars(filled(zero, if adjoint { model.n_params } else { 0 })),
        };
        sweep.set_params(zero, prepared, params);
        sweep
    }

    pub fn set_params(&mut self, zero: T, prepared: &Prepared, params: &[T::Shared]) {
        let components = prepared.model.components.iter();
        self.starts = components.clone().map(|own| Start::new(zero, own, params)).collect();
        let weights: Vec<_> = components.map(|own| read(zero, params, own.weight)).collect();
        self.likelihood.set_weights(&weights);
        self.updates.set_params(zero, &prepared.schedule, params);
        self.predicts.set_params(zero, prepared, params);
    }

    /// Finds the measurements that are there. Individuals who are `left_out` have none.
    #[inline(always)]
    pub fn scan(
        &mut self, Prepared { model, families, .. }: &Prepared, data: Data<&[T]>,
        left_out: Option<T::Mask>,
    ) -> Reach {
        let mut reach = Reach { n_periods: 1, n_updates: model.periods[0].measurements.len() };
        let (zero, mut end) = (data.measurements[0].constant(0.0), data.measurements.len());
        let mut is_active = zero.less(zero);
        for (index, period) in model.periods.iter().enumerate().rev() {
            zero.begin_stretch();
            for k in end - period.measurements.len()..end {
                let is_finite = data.measurements[k].finite();
                self.present[k] =
                    if let Some(out) = left_out { is_finite & !out } else { is_finite };
                is_active = is_active | self.present[k];
            }
            self.is_active[index] = is_active;
            if index >= reach.n_periods && T::any(is_active) {
                reach = Reach { n_periods: index + 1, n_updates: end };
            }
            end -= period.measurements.len();
        }
        for (k, is_seen) in self.is_seen.iter_mut().enumerate() {
            *is_seen = self.present[k] & families[k].shows(data.measurements[k]);
        }
        reach
    }

    /// The log-likelihood.
    #[inline(always)]
    pub fn forward(&mut self, prepared: &Prepared, data: Data<&[T]>, reach: Reach) -> T {
        let (n, schedule) = (prepared.sizes.n_latent, &prepared.schedule);
        let all = self.beliefs.chunks_mut(prepared.model.periods.len() * n * (n + 1));
        for (component, beliefs) in all.enumerate() {
            let mut beliefs = beliefs.chunks_mut(n * (n + 1)).take(reach.n_periods);
            let mut current = beliefs.next().expect("there is a first period");
            current.copy_from_slice(&self.starts[component].belief);
            let mut watch = Watch::new(prepared, &self.likelihood, component);
            for period in 0.. {
                let (runs, measured) = (
                    schedule.runs_of(period),
                    data.measured(prepared, &self.present, &self.is_seen, period),
                );
                self.updates.forward(
                    schedule,
                    component,
                    runs,
                    measured,
                    BeliefMut::split(n, current),
                );
                let Some(next) = beliefs.next() else { break };
                let origin = data.origin(prepared, period, current);
                self.predicts.forward(
                    Place { component, period },
                    origin,
                    BeliefMut::split(n, next),
                );
                let has_escaped = watch.catch(schedule, period, &self.updates, next);
                self.is_predicted[component * prepared.model.periods.len() + period + 1] =
                    self.is_active[period + 1] & !has_escaped;
                // Left to run on, a belief that is never measured again could become NaN.
                if T::any(!self.is_active[period + 1]) {
                    for (new, &old) in next.iter_mut().zip(&*current) {
                        *new = T::select(self.is_active[period + 1], *new, old);
                    }
                }
                current = next;
            }
        }
        self.likelihood.forward(self.updates.evidence(&self.present[..reach.n_updates]))
    }

    /// Adds the gradient, times `weight`, to the running sums.
    #[inline(always)]
    pub fn backward(&mut self, prepared: &Prepared, data: Data<&[T]>, reach: Reach, weight: T) {
        let (n, zero) = (prepared.sizes.n_latent, weight.constant(0.0));
        let Self {
            starts, updates, predicts, likelihood, beliefs, is_predicted, bar, bars, ..
        } = self;
        likelihood.backward(weight);
        for (component, beliefs) in
            beliefs.chunks(prepared.model.periods.len() * n * (n + 1)).enumerate()
        {
            bar.state.fill(zero);
            bar.upper_chol.fill(zero);
            for period in (0..reach.n_periods).rev() {
                let (at, belief) = (Place { component, period }, &beliefs[period * n * (n + 1)..]);
                if period + 1 < reach.n_periods {
                    let (origin, is_active) = (
                        data.origin(prepared, period, belief),
                        is_predicted[component * prepared.model.periods.len() + period + 1],
                    );
                    predicts.backward(prepared, at, origin, is_active, bar, bars);
                }
                zero.begin_stretch();
                sized!(zero, n, bar.whiten(n, &belief[n..]));
                let measured = data.measured(prepared, &self.present, &self.is_seen, period);
                updates.backward(&prepared.schedule, at, measured, likelihood, bar, bars);
            }
            zero.begin_stretch();
            let totals = starts[component].bar.iter_mut();
            for (total, &bar) in totals.zip(bar.state.iter().chain(&bar.upper_chol)) {
                *total += bar;
            }
        }
    }

    /// All that [`Sweep::drain`] reads.
    pub fn running_sums(&mut self, prepared: &Prepared, visit: Visit<T>) {
        self.predicts.running_sums(prepared, &mut self.bars, visit);
        self.starts.iter_mut().for_each(|start| visit(&mut start.bar));
        visit(&mut self.likelihood.weights_bar);
        visit(&mut self.bars.0);
    }

    /// Writes the running sums, and starts them again.
    #[inline(never)]
    pub fn drain(&mut self, prepared: &Prepared, sums: &mut [T]) {
        let (n, any, bars) = (prepared.sizes.n_latent, self.bar.state[0], &mut self.bars);
        enter!(any, {
            let zero = any.constant(0.0);
            for period in 0..prepared.layouts.len() {
                self.predicts.drain(prepared, period, zero.equals(zero), bars);
            }
            for (m, component) in prepared.model.components.iter().enumerate() {
                any.begin_stretch();
                let start = &mut self.starts[m];
                start.stack.adjoint(n, n, &start.bar[n..], &mut self.start_bar);
                let (r, r_bar) = (matrix(n, n, &component.upper_chol), self.start_bar.a(n, n));
                for j in 0..n {
                    bars.add(component.state[j], start.bar[j]);
                    for i in 0..n {
                        bars.add(r[(i, j)], r_bar[(i, j)]);
                    }
                }
                start.bar.fill(zero);
                bars.add(component.weight, drained(&mut self.likelihood.weights_bar[m]));
            }
            for (sum, bar) in sums.iter_mut().zip(&mut bars.0) {
                *sum = drained(bar);
            }
        })
    }
}
