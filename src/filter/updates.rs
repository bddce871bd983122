//! All updates of one period, and what their reverse sweep needs.

use std::ops::Range;

use super::equations::{Measured, add, equation, target};
use super::items::{Context, Items};
use super::params::{Bars, read, read_all};
use super::schedule::{Place, Run, Schedule, sole_factor};
use crate::kalman::likelihood::{Evidence, Likelihood};
use crate::kalman::update::{
    Absorbed, BeliefBar, Direction, Group, GroupBar, Progress, Residual, TRAIL_VECTORS,
};
use crate::kalman::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::{Real, enter, sized, unroll};
use crate::slices::take;

/// The measurement equations with their parameters, and what each component went through.
pub struct Updates<T: Real> {
    /// For each measurement: λ, σ, and the controls' coefficients.
    equations: Vec<T::Shared>,
    /// For each measurement, 1 / σ².
    precisions: Vec<T::Shared>,
    /// For each measurement of a combination, d.
    directions: Vec<Vec<T::Shared>>,
    /// (n_mixtures, n_updates).
    pub residuals: Vec<Residual<T>>,
    progress: Vec<Progress<T>>,
    items: Items<T>,
    groups: Vec<Group<T>>,
    trails: Vec<T>,
    /// Room for d and d̄.
    vectors: [Vec<T>; 2],
}

#[inline(always)]
fn direction<'a, T: Real>(
    run: &Run, directions: &[Vec<T::Shared>], room: &'a mut [T],
) -> Direction<'a, T> {
    if let Some(factor) = run.factor {
        return Direction::Factor(factor);
    }
    for (entry, &loading) in room.iter_mut().zip(&directions[run.updates.start]) {
        *entry = entry.spread(loading);
    }
    Direction::Combination(room)
}

impl<T: Real> Updates<T> {
    pub fn new(zero: T, schedule: &Schedule, n_mixtures: usize) -> Self {
        let (group, count) = (Group::new(zero, zero), n_mixtures * schedule.n_updates());
        Self {
            equations: Vec::new(),
            precisions: Vec::new(),
            directions: filled(Vec::new(), schedule.n_updates()),
            residuals: filled(Residual { value: zero, precision: zero }, count),
            progress: filled(group.progress, schedule.n_updates()),
            items: Items::new(zero, schedule, n_mixtures),
            groups: filled(group, n_mixtures * schedule.runs.len()),
            trails: filled(zero, n_mixtures * schedule.trail_length),
            vectors: std::array::from_fn(|_| filled(zero, schedule.n)),
        }
    }

    pub fn set_params(&mut self, zero: T, schedule: &Schedule, params: &[T::Shared]) {
        self.equations = read_all(zero, params, &schedule.equations);
        self.items.set_params(params);
        let rows = self
            .equations
            .chunks(self.equations.len().checked_div(schedule.n_updates()).unwrap_or(1));
        self.precisions = rows.map(|row| (row[1] * row[1]).recip()).collect();
        for (measurement, direction) in schedule.measurements.iter().zip(&mut self.directions) {
            if sole_factor(measurement).is_none() {
                direction.resize(schedule.n, zero.shared(0.0));
                for &(j, value) in &measurement.loadings {
                    direction[j] = read(zero, params, value);
                }
            }
        }
    }

    /// What the first updates have found.
    #[inline(always)]
    pub fn evidence<'a>(&'a self, present: &'a [T::Mask]) -> Evidence<'a, T> {
        Evidence { present, residuals: &self.residuals }
    }

    /// Updates component `m` with some of the runs of one period.
    #[inline(never)]
    pub fn forward(
        &mut self, schedule: &Schedule, m: usize, runs: Range<usize>, data: Measured<T>,
        mut belief: BeliefMut<T>,
    ) {
        let (n, any, width) = (schedule.n, belief.state[0], 2 + data.controls.len());
        let first = m * schedule.n_updates();
        sized!(any, n, {
            let groups = &mut self.groups[m * schedule.runs.len()..][runs.clone()];
            let (trails, [room, spare]) =
                (&mut self.trails[m * schedule.trail_length..], &mut self.vectors);
            let residuals = &mut self.residuals[first..];
            for ((index, run), kept) in runs.clone().zip(&schedule.runs[runs]).zip(groups) {
                any.begin_stretch();
                let (trail, after) = trails[run.trail..].split_at_mut(TRAIL_VECTORS * n);
                let direction = direction(run, &self.directions, room);
                let mut group = Group::project(n, direction, belief.view(), trail);
                if run.items.is_empty() {
                    let (updates, mut rows) =
                        (run.updates.clone(), &self.equations[run.updates.start * width..]);
                    let own = data.measurements[updates.clone()]
                        .iter()
                        .zip(&data.is_seen[updates.clone()]);
                    for ((&y, &is_seen), residual) in own.zip(&mut residuals[updates]) {
                        let row = take(&mut rows, width);
                        *residual = group.absorb(
                            equation(any, row),
                            target(y, data.controls, row),
                            is_seen,
                        );
                    }
                } else {
                    let at =
                        Context { schedule, component: m, index, equations: &self.equations, data };
                    group = self.items.absorb(at, group, residuals);
                }
                if run.is_anchoring {
                    group = Group::new(group.mean, group.variance);
                }
                *kept = group;
                group.apply(n, direction, trail, belief.reborrow(), spare);
                if run.factor.is_none() {
                    let (after, upper) = (&mut after[..n + n * n], &belief.upper_chol[..n * n]);
                    unroll!(any, i in n, {
                        after[i] = belief.state[i];
                        for l in i..n {
                            after[n + i * n + l] = upper[i * n + l];
                        }
                    });
                }
            }
        })
    }

    /// [`Updates::forward`] in reverse, for a whole period. `bar` has been whitened.
    #[inline(never)]
    pub fn backward(
        &mut self, schedule: &Schedule, Place { component: m, period }: Place, data: Measured<T>,
        likelihood: &Likelihood<T>, bar: &mut BeliefBar<T>, bars: &mut Bars<T>,
    ) {
        let (n, any, width) = (schedule.n, bar.state[0], 2 + data.controls.len());
        let (runs, [mut room, mut d_bar]) =
            (schedule.runs_of(period), std::mem::take(&mut self.vectors));
        sized!(any, n, {
            let common = likelihood.common_density_bar(m);
            for index in runs.rev() {
                any.begin_stretch();
                let (run, group) = (&schedule.runs[index], m * schedule.runs.len() + index);
                let trail = m * schedule.trail_length + run.trail;
                let direction = direction(run, &self.directions, &mut room);
                let mut own =
                    self.groups[group].apply_adjoint(n, direction, &self.trails[trail..], bar);
                let pooled = match common {
                    Some(&common) if run.items.is_empty() && !run.is_anchoring => {
                        self.groups[group].pool(common, &mut own)
                    }
                    _ => None,
                };
                if let Some(pooled) = pooled {
                    let (updates, first) = (run.updates.clone(), run.updates.start * width);
                    let (mut rows, mut sources) =
                        (&self.equations[first..], &schedule.equations[first..]);
                    let given = data.measurements[updates.clone()]
                        .iter()
                        .zip(&data.is_seen[updates.clone()]);
                    for ((&y, &present), &precision) in given.zip(&self.precisions[updates]) {
                        let row = take(&mut rows, width);
                        let (loading, target) = (any.spread(row[0]), target(y, data.controls, row));
                        let found = pooled.adjoint(loading, any.spread(precision), target, present);
                        add(bars, take(&mut sources, width), row, data.controls, present, found);
                    }
                } else {
                    own = self.one_by_one(schedule, (m, index), data, likelihood, own, bars);
                }
                let (group, (trail, after)) =
                    (&self.groups[group], self.trails[trail..].split_at(TRAIL_VECTORS * n));
                if run.factor.is_none() {
                    group.direction_adjoint(
                        n,
                        trail,
                        Belief::split(n, after),
                        own,
                        bar,
                        &mut d_bar,
                    );
                    for &(j, value) in &schedule.measurements[run.updates.start].loadings {
                        bars.add(value, d_bar[j]);
                    }
                }
                group.project_adjoint(n, direction, trail, own, bar);
            }
        });
        self.vectors = [room, d_bar];
    }

    /// Step 2 in reverse for any run, from its last measurement to its first.
    #[inline(never)]
    fn one_by_one(
        &mut self, schedule: &Schedule, (m, index): (usize, usize), data: Measured<T>,
        likelihood: &Likelihood<T>, mut own: GroupBar<T>, bars: &mut Bars<T>,
    ) -> GroupBar<T> {
        let (any, width, first) =
            (own.belief_mean, 2 + data.controls.len(), m * schedule.n_updates());
        let (run, group) = (&schedule.runs[index], &self.groups[m * schedule.runs.len() + index]);
        enter!(any, {
            if run.is_anchoring {
                (own.belief_mean, own.belief_variance) = (any.constant(0.0), any.constant(0.0));
            }
            if !run.items.is_empty() {
                let at =
                    Context { schedule, component: m, index, equations: &self.equations, data };
                return self.items.absorb_adjoint(at, *group, likelihood, own, bars);
            }
            // The progress is seldom needed, so it was not kept.
            let mut again = Group::new(group.mean, group.variance);
            for k in run.updates.clone() {
                self.progress[k] = again.progress;
                let residual = self.residuals[first + k].only_if(data.is_seen[k]);
                again.follow(
                    equation(any, &self.equations[k * width..]),
                    residual,
                    data.is_seen[k],
                );
            }
            for k in run.updates.clone().rev() {
                let (row, present) = (&self.equations[k * width..][..width], data.is_seen[k]);
                let residual = self.residuals[first + k].only_if(present);
                let absorbed = Absorbed {
                    before: self.progress[k],
                    equation: equation(any, row),
                    residual,
                    present,
                };
                let residual_bar = residual.log_density_adjoint(likelihood.density_bar(m, k));
                let found = group.absorb_adjoint(absorbed, residual_bar, &mut own);
                add(
                    bars,
                    &schedule.equations[k * width..][..width],
                    row,
                    data.controls,
                    present,
                    found,
                );
            }
            own
        })
    }
}
