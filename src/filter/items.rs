//! A run of limited values, from the data to [items](Item) and back.
//!
//! Their joint probability counts for the first one that an individual has. The others contribute 0.

use std::f64::consts::TAU;

use super::equations::{Measured, add, target};
use super::model::Value;
use super::params::Bars;
use super::schedule::{Run, Schedule};
use crate::kalman::likelihood::Likelihood;
use crate::kalman::update::limited::{Item, Limited};
use crate::kalman::update::{Equation, Group, GroupBar, Residual};
use crate::real::{Real, enter};

/// The parameters, and what each component's limited runs went through.
pub struct Items<T: Real> {
    /// (n_mixtures, n_runs), or none at all in a Gaussian model.
    runs: Vec<Limited<T>>,
    params: Vec<T::Shared>,
}

/// A run of one component, with the measurements' rows of parameters.
pub struct Context<'a, T: Real> {
    pub schedule: &'a Schedule,
    pub component: usize,
    pub index: usize,
    pub equations: &'a [T::Shared],
    pub data: Measured<'a, T>,
}

impl<T: Real> Context<'_, T> {
    #[inline(always)]
    fn run(&self) -> (&Run, usize) {
        (&self.schedule.runs[self.index], self.component * self.schedule.runs.len() + self.index)
    }

    #[inline(always)]
    fn row(&self, k: usize) -> std::ops::Range<usize> {
        let width = 2 + self.data.controls.len();
        k * width..(k + 1) * width
    }

    #[inline(always)]
    fn is_limited(&self, k: usize) -> T::Mask {
        self.data.present[k] & !self.data.is_seen[k]
    }

    /// Measurement k as an item, with zeros for the sides that it lacks, and which it has.
    #[inline(always)]
    fn item(&self, k: usize, params: &[T::Shared]) -> (Item<T>, [T::Mask; 2]) {
        let (family, y, row) =
            (self.schedule.families[k], self.data.measurements[k], &self.equations[self.row(k)]);
        let [(lower, has_lower), (upper, has_upper)] =
            family.interval(y, &params[family.cutpoints()]);
        let has = [has_lower & self.is_limited(k), has_upper & self.is_limited(k)];
        let (offset, inverse) =
            (target(y.constant(0.0), self.data.controls, row), y.spread(row[1].abs().recip()));
        let (lower, upper) = (
            ((lower + offset) * inverse).only_if(has[0]),
            ((upper + offset) * inverse).only_if(has[1]),
        );
        (Item { lower, upper, loading: y.spread(row[0]) * inverse }, has)
    }
}

impl<T: Real> Items<T> {
    pub fn new(zero: T, schedule: &Schedule, n_mixtures: usize) -> Self {
        let limited = |run: &Run| {
            Limited::new(
                zero,
                run.items.iter().map(|&k| schedule.families[k].cutpoints().len() > 1).collect(),
            )
        };
        let count = if schedule.is_limited() { n_mixtures * schedule.runs.len() } else { 0 };
        Self {
            runs: schedule.runs.iter().cycle().take(count).map(limited).collect(),
            params: vec![],
        }
    }

    pub fn set_params(&mut self, params: &[T::Shared]) {
        self.params = if self.runs.is_empty() { vec![] } else { params.to_vec() };
    }

    /// Out of line and by value, so that the Gaussian updates keep their registers.
    #[cold]
    #[inline(never)]
    pub fn absorb(
        &mut self, at: Context<T>, prior: Group<T>, residuals: &mut [Residual<T>],
    ) -> Group<T> {
        let (run, index) = at.run();
        enter!(prior.mean, {
            let (zero, infinity) = (prior.mean.constant(0.0), prior.mean.constant(f64::INFINITY));
            for (&k, item) in run.items.iter().zip(&mut self.runs[index].items) {
                let (own, has) = at.item(k, &self.params);
                *item = Item {
                    lower: T::select(has[0], own.lower, -infinity),
                    upper: T::select(has[1], own.upper, infinity),
                    ..own
                };
            }
            let (group, Residual { value: mut deviance, .. }) = self.runs[index].absorb(prior);
            for &k in &run.items {
                let (is_limited, Residual { value, precision }) =
                    (at.is_limited(k), residuals[k].only_if(at.data.is_seen[k]));
                residuals[k] = Residual {
                    value: T::select(is_limited, deviance, value),
                    precision: T::select(is_limited, zero + TAU, precision),
                };
                deviance = deviance.only_if(!is_limited);
            }
            group
        })
    }

    #[cold]
    #[inline(never)]
    pub fn absorb_adjoint(
        &mut self, at: Context<T>, group: Group<T>, likelihood: &Likelihood<T>, own: GroupBar<T>,
        bars: &mut Bars<T>,
    ) -> GroupBar<T> {
        let (run, index) = at.run();
        enter!(group.mean, {
            let mut log_bar = group.mean.constant(0.0);
            for &k in run.items.iter().rev() {
                log_bar =
                    T::select(at.is_limited(k), likelihood.density_bar(at.component, k), log_bar);
            }
            let own = self.runs[index].absorb_adjoint(group, log_bar, own);
            for (&k, bar) in run.items.iter().zip(&self.runs[index].items) {
                let ((item, _), y, row) =
                    (at.item(k, &self.params), at.data.measurements[k], &at.equations[at.row(k)]);
                // All three numbers of an item are in units of σ.
                let inverse = y.spread(row[1].abs().recip());
                let on_unit = item
                    .lower
                    .mul_add(bar.lower, item.upper.mul_add(bar.upper, item.loading * bar.loading));
                let equation = Equation {
                    loading: bar.loading * inverse,
                    noise: on_unit * inverse * inverse * -0.5,
                };
                let found = (equation, (bar.lower + bar.upper) * inverse);
                add(
                    bars,
                    &at.schedule.equations[at.row(k)],
                    row,
                    at.data.controls,
                    at.is_limited(k),
                    found,
                );
                for (category, position) in at.schedule.families[k].cutpoints().enumerate() {
                    let below = bar.upper.only_if(y.equals(y.constant(category as f64)));
                    let above = bar.lower.only_if(y.equals(y.constant(category as f64 + 1.0)));
                    bars.add(Value::Param(position), (below + above) * inverse);
                }
            }
            own
        })
    }
}
