//! One tile's way through all periods, and back.

use super::Prepared;
use super::model::{Component, Model};
use super::params::{Bars, read, read_all};
use super::predicts::Predicts;
use super::updates::{Data, Updates};
use crate::kalman::likelihood::{self, Likelihood};
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::update::BeliefBar;
use crate::kalman::{Belief, BeliefMut, drained};
use crate::memory::filled;
use crate::real::{Real, enter};

/// A component in the first period.
struct Start<T> {
    /// x, then R as a triangle.
    belief: Vec<T>,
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

/// One individual's data, cut off after the last period in which its tile is measured.
pub struct Row<'a, T> {
    data: [&'a [T]; 3],
    n_periods: usize,
    n_updates: usize,
}

impl<T: Real> Row<'_, T> {
    fn data<'a>(&'a self, model: &Model, present: &'a [T::Mask], period: usize) -> Data<'a, T> {
        let controls = &self.data[1][period * model.n_controls..][..model.n_controls];
        Data { measurements: self.data[0], present, controls }
    }

    fn observed(&self, model: &Model, period: usize) -> &[T] {
        &self.data[2][period * model.n_observed..][..model.n_observed]
    }
}

pub struct Sweep<T: Real> {
    starts: Vec<Start<T>>,
    updates: Updates<T>,
    predicts: Predicts<T>,
    likelihood: Likelihood<T>,
    /// x and R after the updates, for each component and period.
    beliefs: Vec<T>,
    present: Vec<T::Mask>,
    /// For each period, whether the individual is measured in it or later.
    is_active: Vec<T::Mask>,
    bar: BeliefBar<T>,
    start_bar: StackBar<T>,
    bars: Bars<T>,
}

impl<T: Real> Sweep<T> {
    /// Only with `adjoint` can it run backward.
    pub fn new(zero: T, prepared: &Prepared, params: &[T::Shared], adjoint: bool) -> Self {
        let Prepared { model, schedule, layouts } = prepared;
        let (n, n_mixtures) = (model.sizes().n_latent, model.components.len());
        let weights: Vec<_> =
            model.components.iter().map(|component| read(zero, params, component.weight)).collect();
        Self {
            starts: model
                .components
                .iter()
                .map(|component| Start::new(zero, component, params))
                .collect(),
            updates: Updates::new(zero, schedule, n_mixtures, params),
            predicts: Predicts::new(zero, model, layouts, params, adjoint),
            likelihood: Likelihood::new(zero, model.clipping, schedule.n_updates(), &weights),
            beliefs: filled(zero, n_mixtures * model.periods.len() * n * (n + 1)),
            present: filled(zero.less(zero), schedule.n_updates()),
            is_active: filled(zero.less(zero), model.periods.len()),
            bar: BeliefBar::new(zero, n),
            start_bar: StackBar::new(zero, n, n),
            bars: Bars(filled(zero, if adjoint { model.n_params } else { 0 })),
        }
    }

    /// Finds the measurements that are there.
    #[inline(always)]
    pub fn scan<'a>(&mut self, model: &Model, data: [&'a [T]; 3]) -> Row<'a, T> {
        let mut row = Row { data, n_periods: 1, n_updates: model.periods[0].measurements.len() };
        let (zero, mut end) = (data[0][0].constant(0.0), data[0].len());
        let mut is_active = zero.less(zero);
        for (index, period) in model.periods.iter().enumerate().rev() {
            zero.begin_step();
            for k in end - period.measurements.len()..end {
                self.present[k] = data[0][k].finite();
                is_active = is_active | self.present[k];
            }
            self.is_active[index] = is_active;
            if index >= row.n_periods && T::any(is_active) {
                (row.n_periods, row.n_updates) = (index + 1, end);
            }
            end -= period.measurements.len();
        }
        row
    }

    /// The log-likelihood.
    #[inline(always)]
    pub fn forward(&mut self, Prepared { model, schedule, .. }: &Prepared, row: &Row<T>) -> T {
        let n = self.bar.state.len();
        for (m, beliefs) in self.beliefs.chunks_mut(model.periods.len() * n * (n + 1)).enumerate() {
            let mut beliefs = beliefs.chunks_mut(n * (n + 1)).take(row.n_periods);
            let mut current = beliefs.next().expect("there is a first period");
            current.copy_from_slice(&self.starts[m].belief);
            for period in 0.. {
                let data = row.data(model, &self.present, period);
                self.updates.forward(schedule, (m, period), data, BeliefMut::split(n, current));
                let Some(next) = beliefs.next() else { break };
                let (belief, observed) = (Belief::split(n, current), row.observed(model, period));
                self.predicts.forward((m, period), belief, observed, BeliefMut::split(n, next));
                // Left to run on, a belief that is never measured again could become NaN.
                if T::any(!self.is_active[period + 1]) {
                    for (new, &old) in next.iter_mut().zip(&*current) {
                        *new = T::select(self.is_active[period + 1], *new, old);
                    }
                }
                current = next;
            }
        }
        let (present, residuals) = (&self.present[..row.n_updates], &self.updates.residuals[..]);
        self.likelihood.forward(likelihood::Updates { present, residuals })
    }

    /// Adds the gradient, times `value_bar`, to the running sums.
    #[inline(always)]
    pub fn backward(
        &mut self, Prepared { model, schedule, layouts }: &Prepared, row: &Row<T>, value_bar: T,
    ) {
        let (n, zero) = (self.bar.state.len(), value_bar.constant(0.0));
        self.likelihood.backward(value_bar);
        for (m, beliefs) in self.beliefs.chunks(model.periods.len() * n * (n + 1)).enumerate() {
            self.bar.state.fill(zero);
            self.bar.upper_chol.fill(zero);
            for period in (0..row.n_periods).rev() {
                let belief = Belief::split(n, &beliefs[period * n * (n + 1)..]);
                if period + 1 < row.n_periods {
                    let inputs = (belief, row.observed(model, period), self.is_active[period + 1]);
                    self.predicts.backward(
                        (m, period),
                        inputs,
                        &layouts[period],
                        (&mut self.bar, &mut self.bars),
                    );
                }
                let (data, bars) =
                    (row.data(model, &self.present, period), (&mut self.bar, &mut self.bars));
                self.updates.backward(
                    schedule,
                    (m, period),
                    (belief, data),
                    &self.likelihood,
                    bars,
                );
            }
            zero.begin_step();
            let (state_bar, upper_bar) = self.starts[m].bar.split_at_mut(n);
            for (totals, bars) in [(state_bar, &self.bar.state), (upper_bar, &self.bar.upper_chol)]
            {
                for (total, &bar) in totals.iter_mut().zip(bars) {
                    *total += bar;
                }
            }
        }
    }

    /// Writes the running sums, and starts them again.
    #[inline(never)]
    pub fn drain(&mut self, Prepared { model, layouts, .. }: &Prepared, sums: &mut [T]) {
        let (n, any) = (self.bar.state.len(), self.bar.state[0]);
        enter!(any, {
            let zero = any.constant(0.0);
            for (period, layout) in layouts.iter().enumerate() {
                self.predicts.drain(period, layout, zero.equals(zero), &mut self.bars);
            }
            for (m, (start, component)) in self.starts.iter_mut().zip(&model.components).enumerate()
            {
                any.begin_step();
                start.stack.adjoint(n, n, &start.bar[n..], &mut self.start_bar);
                for j in 0..n {
                    self.bars.add(component.state[j], start.bar[j]);
                    for i in 0..n {
                        self.bars.add(
                            component.upper_chol[i * n + j],
                            self.start_bar.columns[j * n + i],
                        );
                    }
                }
                start.bar.fill(zero);
                self.bars.add(component.weight, self.likelihood.drain_weight(m));
            }
            for (sum, bar) in sums.iter_mut().zip(&mut self.bars.0) {
                *sum = drained(bar);
            }
        })
    }
}
