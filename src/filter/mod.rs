//! The whole filter: each tile goes through all periods, and back, while it is in cache.
//!
//! Inputs: `measurements` (n_updates), `controls` (n_periods, n_controls) and
//! `observed_factors` (n_periods − 1, n_observed) for each row, then the parameters.
//!
//! The components only meet in the [`Likelihood`], so each is filtered on its own. The
//! reverse sweep carries x̄ and P̄.

pub mod model;
mod params;
mod predicts;
mod updates;

use std::sync::Arc;

use serde::Deserialize;

use crate::error::{Result, check_shape, require};
use crate::kalman::likelihood::{self, Likelihood};
use crate::kalman::triangularize::Stack;
use crate::kalman::{Belief, BeliefMut, MomentsBar, drained, take};
use crate::kernel::{Kernel, Operand, Signature};
use crate::real::{Real, enter};
use model::{Dynamics, Model, Value};
use params::{Bars, read, read_all};
use predicts::Predicts;
use updates::{Data, Schedule, Updates};

pub fn check_sigma_weights(weights: &[f64], n: usize) -> Result<()> {
    check_shape("sigma_weights", &[weights.len()], &[2 * n + 1])?;
    require!(!weights.iter().any(|&weight| weight < 0.0), "sigma_weights", "must not be negative");
    Ok(())
}

/// What a pass over the data returns.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Each row's log-likelihood.
    Values,
    /// The same, and the gradient of their sum.
    Gradient,
    /// Each row's gradient.
    Scores,
    /// Takes a cotangent for each row's log-likelihood, and returns the parameters'.
    #[serde(skip)]
    Adjoint,
}

/// A model that has been checked and laid out.
pub struct Prepared {
    pub model: Model,
    schedule: Schedule,
    layouts: Vec<Vec<Value>>,
}

impl Prepared {
    pub fn new(model: Model) -> Result<Arc<Self>> {
        model.check()?;
        let layouts =
            (0..model.steps.len()).map(|period| predicts::layout(&model, period)).collect();
        Ok(Arc::new(Self { schedule: Schedule::new(&model), layouts, model }))
    }

    /// The widths of the three data operands.
    fn widths(&self) -> [usize; 3] {
        let Model { n_controls, n_observed, periods, steps, .. } = &self.model;
        [self.schedule.n_updates(), periods.len() * n_controls, steps.len() * n_observed]
    }
}

pub struct FilterPass {
    pub prepared: Arc<Prepared>,
    pub pass: Pass,
}

/// A component in the first period, and the running sums of its cotangents.
struct Start<T: Real> {
    /// R as the parameters give it.
    given: Vec<T::Shared>,
    /// x, then R as a triangle.
    belief: Vec<T::Shared>,
    bar: MomentsBar<T>,
}

pub struct Work<T: Real> {
    starts: Vec<Start<T>>,
    updates: Updates<T>,
    predicts: Predicts<T>,
    likelihood: Likelihood<T>,
    /// x and R after the updates, for each component and period.
    beliefs: Vec<T>,
    present: Vec<T::Mask>,
    /// For each period, whether the individual is measured in it or later.
    is_active: Vec<T::Mask>,
    bar: MomentsBar<T>,
    bars: Bars<T>,
    stack: Stack<T>,
}

/// One individual's data, cut off after the last period in which its tile is measured.
struct Row<'a, T> {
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

impl<T: Real> Work<T> {
    #[inline(always)]
    fn scan<'a>(&mut self, model: &Model, data: [&'a [T]; 3]) -> Row<'a, T> {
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

    #[inline(always)]
    fn forward(&mut self, Prepared { model, schedule, .. }: &Prepared, m: usize, row: &Row<T>) {
        let (n, any) = (self.bar.state.len(), row.data[0][0]);
        let mut beliefs =
            self.beliefs[m * model.periods.len() * n * (n + 1)..].chunks_mut(n * (n + 1));
        let mut current = beliefs.next().expect("there is a first period");
        for (entry, &value) in current.iter_mut().zip(&self.starts[m].belief) {
            *entry = any.spread(value);
        }
        for period in 0..row.n_periods {
            let data = row.data(model, &self.present, period);
            self.updates.forward(schedule, (m, period), data, BeliefMut::split(n, current));
            let Some(next) = beliefs.next().filter(|_| period + 1 < row.n_periods) else { break };
            let (belief, observed) = (Belief::split(n, current), row.observed(model, period));
            self.predicts.forward((m, period), belief, observed, BeliefMut::split(n, next));
            // Left to run on, a belief that is never measured again could overflow.
            if T::any(!self.is_active[period + 1]) {
                for (new, &old) in next.iter_mut().zip(&*current) {
                    *new = T::select(self.is_active[period + 1], *new, old);
                }
            }
            current = next;
        }
    }

    #[inline(always)]
    fn backward(&mut self, Prepared { model, schedule, .. }: &Prepared, m: usize, row: &Row<T>) {
        let (n, zero) = (self.bar.state.len(), row.data[0][0].constant(0.0));
        self.bar.state.fill(zero);
        self.bar.covariance.fill(zero);
        for period in (0..row.n_periods).rev() {
            if period + 1 < row.n_periods {
                let belief = Belief::split(
                    n,
                    &self.beliefs[(m * model.periods.len() + period) * n * (n + 1)..],
                );
                self.predicts.backward(
                    (m, period),
                    belief,
                    row.observed(model, period),
                    &mut self.bar,
                );
            }
            let data = row.data(model, &self.present, period);
            self.updates.backward(
                schedule,
                (m, period),
                data,
                &self.likelihood,
                (&mut self.bar, &mut self.bars),
            );
        }
        zero.begin_step();
        let total = &mut self.starts[m].bar;
        for (totals, bars) in
            [(&mut total.state, &self.bar.state), (&mut total.covariance, &self.bar.covariance)]
        {
            for (total, &bar) in totals.iter_mut().zip(bars) {
                *total += bar;
            }
        }
    }

    #[inline(never)]
    fn drain(&mut self, Prepared { model, layouts, .. }: &Prepared, sums: &mut [T]) {
        let (n, any) = (self.bar.state.len(), self.bar.state[0]);
        enter!(any, {
            self.predicts.drain(any.constant(0.0), layouts, &mut self.bars);
            for (m, (start, component)) in self.starts.iter_mut().zip(&model.components).enumerate()
            {
                any.begin_step();
                for at in 0..n * n {
                    self.stack.columns[at] = any.spread(start.given[at % n * n + at / n]);
                    self.stack.covariance_bar[at] = drained(&mut start.bar.covariance[at]);
                }
                self.stack.adjoint_from_covariance(n, n);
                for at in 0..n * n {
                    self.bars
                        .add(component.upper_chol[at % n * n + at / n], self.stack.columns[at]);
                }
                for (&value, bar) in component.state.iter().zip(&mut start.bar.state) {
                    self.bars.add(value, drained(bar));
                }
                self.bars.add(component.weight, self.likelihood.drain_weight(m));
            }
            for (sum, bar) in sums.iter_mut().zip(&mut self.bars.0) {
                *sum = drained(bar);
            }
        })
    }
}

impl Kernel for FilterPass {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let Prepared { model, schedule, .. } = &*self.prepared;
        let (value, params) = (Operand::row(1), Operand::shared(model.n_params));
        let mut inputs = self.prepared.widths().map(Operand::row).to_vec();
        inputs.push(params);
        inputs.extend((self.pass == Pass::Adjoint).then_some(value));
        let outputs = match self.pass {
            Pass::Values => vec![value],
            Pass::Gradient => vec![value, params],
            Pass::Scores => vec![Operand::row(model.n_params)],
            Pass::Adjoint => vec![params],
        };
        let predict = match &model.dynamics {
            Dynamics::Linear { .. } => model.sizes().linear_cost(),
            Dynamics::Unscented { transition, .. } => {
                model.sizes().unscented_cost(transition.cost())
            }
        };
        let cost = model.components.len() * schedule.cost() + model.steps.len() * predict;
        Signature { inputs, outputs, cost: if self.pass == Pass::Values { cost } else { 3 * cost } }
    }

    fn prepare<T: Real>(&self, zero: T, params: &[T::Shared]) -> Work<T> {
        let Prepared { model, schedule, layouts } = &*self.prepared;
        let (n, n_mixtures, adjoint) =
            (model.sizes().n_latent, model.components.len(), self.pass != Pass::Values);
        let mut stack = Stack::new(zero.shared(0.0), n, n);
        let starts = model.components.iter().map(|component| {
            let given = read_all(zero, params, &component.upper_chol);
            let mut belief = [read_all(zero, params, &component.state), given.clone()].concat();
            stack.load(n, &given);
            stack.triangularize(n, n, &mut belief[n..], false);
            Start { given, belief, bar: MomentsBar::new(zero, n) }
        });
        let weights: Vec<_> =
            model.components.iter().map(|component| read(zero, params, component.weight)).collect();
        Work {
            starts: starts.collect(),
            updates: Updates::new(zero, schedule, n_mixtures, params),
            predicts: Predicts::new(zero, model, layouts, params, adjoint),
            likelihood: Likelihood::new(zero, model.clipping, schedule.n_updates(), &weights),
            beliefs: vec![zero; n_mixtures * model.periods.len() * n * (n + 1)],
            present: vec![zero.less(zero); schedule.n_updates()],
            is_active: vec![zero.less(zero); model.periods.len()],
            bar: MomentsBar::new(zero, n),
            bars: Bars(vec![zero; if adjoint { model.n_params } else { 0 }]),
            stack: Stack::new(zero, n, n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let prepared = &*self.prepared;
        let data = prepared.widths().map(|width| take(&mut inputs, width));
        let (any, n_mixtures) = (data[0][0], work.starts.len());
        enter!(any, {
            let row = work.scan(&prepared.model, data);
            for m in 0..n_mixtures {
                work.forward(prepared, m, &row);
            }
            let (present, residuals) =
                (&work.present[..row.n_updates], &work.updates.residuals[..]);
            let value = work.likelihood.forward(likelihood::Updates { present, residuals });
            if let Pass::Values | Pass::Gradient = self.pass {
                outputs[0] = value;
            }
            if self.pass == Pass::Values {
                return;
            }
            work.likelihood.backward(if self.pass == Pass::Adjoint {
                inputs[0]
            } else {
                any.constant(1.0)
            });
            for m in 0..n_mixtures {
                work.backward(prepared, m, &row);
            }
            if self.pass == Pass::Scores {
                work.drain(prepared, outputs);
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        work.drain(&self.prepared, sums);
    }
}
