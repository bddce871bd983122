//! All updates of one period, and what their reverse sweep needs.

use std::ops::Range;

use super::Family;
use super::model::{Measurement, Model, Value};
use super::params::{Bars, read};
use super::sweep::Place;
use crate::kalman::likelihood::{Evidence, Likelihood};
use crate::kalman::update::{
    Absorbed, BeliefBar, Direction, Equation, Group, Limited, Progress, Residual, TRAIL_VECTORS,
};
use crate::kalman::{Belief, BeliefMut};
use crate::memory::filled;
use crate::real::{Real, enter, sized};

/// Consecutive measurements that form a [`Group`]. One that loads on several factors, or
/// anchors, is a run of its own.
pub struct Run {
    updates: Range<usize>,
    factor: Option<usize>,
    is_anchoring: bool,
    /// Whether any of them is not Gaussian.
    is_limited: bool,
    /// Where its trail starts. That of a combination is followed by the belief after it.
    trail: usize,
}

/// The runs of each period.
pub struct Schedule {
    measurements: Vec<Measurement>,
    families: Vec<Family>,
    runs: Vec<Run>,
    periods: Vec<Range<usize>>,
    trail_length: usize,
    n: usize,
}

fn sole_factor(measurement: &Measurement) -> Option<usize> {
    if let [(factor, _)] = measurement.loadings[..] { Some(factor) } else { None }
}

impl Schedule {
    /// Unless it is `grouped`, each measurement is a run of its own.
    pub fn new(model: &Model, families: &[Family], grouped: bool) -> Self {
        let n = model.sizes().n_latent;
        let (mut runs, mut periods, mut first, mut trail) = (Vec::new(), Vec::new(), 0, 0);
        let key = |measurement: &Measurement| {
            sole_factor(measurement).filter(|_| grouped && !measurement.is_anchoring)
        };
        for period in &model.periods {
            let start = runs.len();
            for run in period.measurements.chunk_by(|a, b| key(a).is_some() && key(a) == key(b)) {
                let (factor, is_anchoring) = (sole_factor(&run[0]), run[0].is_anchoring);
                let updates = first..first + run.len();
                let is_limited =
                    families[updates.clone()].iter().any(|own| *own != Family::Gaussian);
                runs.push(Run { updates, factor, is_anchoring, is_limited, trail });
                first += run.len();
                trail += TRAIL_VECTORS * n + if factor.is_some() { 0 } else { n * (n + 1) };
            }
            periods.push(start..runs.len());
        }
        Self {
            measurements: model.measurements().cloned().collect(),
            families: families.to_vec(),
            runs,
            periods,
            trail_length: trail,
            n,
        }
    }

    pub fn n_updates(&self) -> usize {
        self.measurements.len()
    }

    #[inline(always)]
    pub fn runs_of(&self, period: usize) -> Range<usize> {
        self.periods[period].clone()
    }

    /// Roughly the number of arithmetic operations for one component.
    pub fn cost(&self) -> usize {
        let n_limited = self.families.iter().filter(|own| **own != Family::Gaussian).count();
        35 * self.measurements.len() + 100 * n_limited + self.runs.len() * self.n * (self.n + 15)
    }
}

/// One individual's data in a period. The first two cover all periods.
#[derive(Clone, Copy)]
pub struct Measured<'a, T: Real> {
    pub measurements: &'a [T],
    pub present: &'a [T::Mask],
    pub controls: &'a [T],
}

/// The measurement equations with their parameters, and what each component went through.
pub struct Updates<T: Real> {
    /// For each measurement: λ, σ, and the controls' coefficients.
    equations: Vec<T::Shared>,
    /// For each measurement of a combination, d.
    directions: Vec<Vec<T::Shared>>,
    /// (n_mixtures, n_updates), like `progress`.
    pub residuals: Vec<Residual<T>>,
    progress: Vec<Progress<T>>,
    /// The same, or empty if all measurements are Gaussian.
    limited: Vec<Limited<T>>,
    groups: Vec<Group<T>>,
    trails: Vec<T>,
    /// Room for d and d̄.
    vectors: [Vec<T>; 2],
}

/// λ of the group's equation. A combination has its loadings in d.
#[inline(always)]
fn loading(measurement: &Measurement) -> Value {
    if let [(_, value)] = measurement.loadings[..] { value } else { Value::Fixed(1.0) }
}

#[inline(always)]
fn equation<T: Real>(any: T, row: &[T::Shared]) -> Equation<T> {
    Equation { loading: any.spread(row[0]), noise: any.spread(row[1] * row[1]) }
}

/// y less the controls' part.
#[inline(always)]
fn target<T: Real>(mut y: T, controls: &[T], row: &[T::Shared]) -> T {
    for (&control, &coefficient) in controls.iter().zip(&row[2..]) {
        y = (-control).mul_add(y.spread(coefficient), y);
    }
    y
}

/// Out of line and by value, so that the Gaussian updates keep their registers.
#[cold]
#[inline(never)]
fn limited<T: Real>(
    mut group: Group<T>, equation: Equation<T>, target: T, side: T, present: T::Mask,
    room: &mut Limited<T>,
) -> (Group<T>, Residual<T>) {
    enter!(side, {
        let residual;
        (residual, *room) = group.absorb_limited(equation, target, side, present);
        (group, residual)
    })
}

#[inline(always)]
fn direction<'a, T: Real>(
    run: &Run, loadings: &[T::Shared], room: &'a mut [T],
) -> Direction<'a, T> {
    for (entry, &loading) in room.iter_mut().zip(loadings) {
        *entry = entry.spread(loading);
    }
    run.factor.map_or(Direction::Combination(room), Direction::Factor)
}

impl<T: Real> Updates<T> {
    pub fn new(zero: T, schedule: &Schedule, n_mixtures: usize) -> Self {
        let (group, count) = (Group::new(zero, zero), n_mixtures * schedule.n_updates());
        Self {
            equations: Vec::new(),
            directions: filled(Vec::new(), schedule.n_updates()),
            residuals: filled(Residual { value: zero, precision: zero }, count),
            progress: filled(group.progress, count),
            limited: filled(
                Limited::new(zero),
                if schedule.runs.iter().any(|run| run.is_limited) { count } else { 0 },
            ),
            groups: filled(group, n_mixtures * schedule.runs.len()),
            trails: filled(zero, n_mixtures * schedule.trail_length),
            vectors: std::array::from_fn(|_| filled(zero, schedule.n)),
        }
    }

    pub fn set_params(&mut self, zero: T, schedule: &Schedule, params: &[T::Shared]) {
        self.equations.clear();
        for (measurement, direction) in schedule.measurements.iter().zip(&mut self.directions) {
            let own = [loading(measurement), measurement.sd];
            let values = own.iter().chain(&measurement.controls);
            self.equations.extend(values.map(|&value| read(zero, params, value)));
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
        let (first, [room, _]) = (m * schedule.n_updates(), &mut self.vectors);
        sized!(any, n, {
            for index in runs {
                any.begin_stretch();
                let run = &schedule.runs[index];
                let (trail, after) = self.trails[m * schedule.trail_length + run.trail..]
                    .split_at_mut(TRAIL_VECTORS * n);
                let direction = direction(run, &self.directions[run.updates.start], room);
                let mut group = Group::project(n, direction, belief.view(), trail);
                for k in run.updates.clone() {
                    let (row, y) = (&self.equations[k * width..][..width], data.measurements[k]);
                    self.progress[first + k] = group.progress;
                    if run.is_limited && schedule.families[k] != Family::Gaussian {
                        let (threshold, side) = schedule.families[k].read(y);
                        let (target, room) =
                            (target(threshold, data.controls, row), &mut self.limited[first + k]);
                        (group, self.residuals[first + k]) =
                            limited(group, equation(any, row), target, side, data.present[k], room);
                        continue;
                    }
                    self.residuals[first + k] = group.absorb(
                        equation(any, row),
                        target(y, data.controls, row),
                        data.present[k],
                    );
                }
                if run.is_anchoring {
                    group = Group::new(group.mean, group.variance);
                }
                self.groups[m * schedule.runs.len() + index] = group;
                group.apply(n, direction, trail, belief.reborrow());
                if run.factor.is_none() {
                    after[..n].copy_from_slice(&belief.state[..n]);
                    after[n..][..n * n].copy_from_slice(&belief.upper_chol[..n * n]);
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
        let (first, [room, d_bar]) = (m * schedule.n_updates(), &mut self.vectors);
        sized!(any, n, {
            for index in schedule.runs_of(period).rev() {
                any.begin_stretch();
                let (run, group) =
                    (&schedule.runs[index], self.groups[m * schedule.runs.len() + index]);
                let (trail, after) = self.trails[m * schedule.trail_length + run.trail..]
                    .split_at(TRAIL_VECTORS * n);
                let direction = direction(run, &self.directions[run.updates.start], room);
                let mut own = group.apply_adjoint(n, direction, trail, bar);
                if run.is_anchoring {
                    (own.belief_mean, own.belief_variance) = (any.constant(0.0), any.constant(0.0));
                }
                for k in run.updates.clone().rev() {
                    let (row, measurement) =
                        (&self.equations[k * width..][..width], &schedule.measurements[k]);
                    let is_limited = run.is_limited && schedule.families[k] != Family::Gaussian;
                    let (before, equation) = (self.progress[first + k], equation(any, row));
                    let (present, density_bar) = (data.present[k], likelihood.density_bar(m, k));
                    let (equation_bar, target_bar) = if is_limited {
                        let limited @ Limited { equivalent: residual, .. } =
                            self.limited[first + k];
                        let absorbed = Absorbed { before, equation, residual, present };
                        group.absorb_limited_adjoint(
                            absorbed,
                            limited,
                            residual.log_density_adjoint(density_bar),
                            &mut own,
                        )
                    } else {
                        let residual = self.residuals[first + k];
                        let absorbed = Absorbed { before, equation, residual, present };
                        group.absorb_adjoint(
                            absorbed,
                            residual.log_density_adjoint(density_bar),
                            &mut own,
                        )
                    };
                    bars.add(loading(measurement), equation_bar.loading);
                    bars.add(measurement.sd, equation_bar.noise * any.spread(row[1] * 2.0));
                    for (&control, &coefficient) in data.controls.iter().zip(&measurement.controls)
                    {
                        bars.add(coefficient, -(target_bar * control).only_if(present));
                    }
                }
                if run.factor.is_none() {
                    group.direction_adjoint(n, trail, Belief::split(n, after), own, bar, d_bar);
                    for &(j, value) in &schedule.measurements[run.updates.start].loadings {
                        bars.add(value, d_bar[j]);
                    }
                }
                group.project_adjoint(n, direction, trail, own, bar);
            }
        })
    }
}
