//! One period of the filter on its own: its updates, and the predict that follows them.
//!
//! Periods meet only through a [`State`]. For each component that has x and the upper triangle of R.
//! In a mixture it also has the logarithm of the component's weight times its densities so far.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::model::{Component, Model, Period, Value, position};
use super::schedule::Place;
use super::sweep::{Direction, Sweep};
use super::{Data, Family, Params, Prepared};
use crate::batch::{Kernel, Signature};
use crate::kalman::cholesky::complete;
use crate::kalman::{BeliefMut, Sizes};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter, sized};

operands! {
    row State(sizes => Sizes) {
        state: [sizes.n_mixtures, per_component(sizes)],
    }
}

operands! {
    row Sequel(() => ()) {
        /// 1 if the individual is measured later, and otherwise 0.
        goes_on: [],
        /// The cotangent of a single component's log densities.
        weight: [],
    }
}

pub fn per_component(Sizes { n_mixtures, n_latent: n, .. }: Sizes) -> usize {
    n + n * (n + 1) / 2 + usize::from(n_mixtures > 1)
}

/// Takes the period's [`Data`], a [`Sequel`], the state before it, the cotangent of the one after it,
/// and its own parameters. Returns the state after it, and the other two cotangents.
#[derive(Clone)]
pub struct Link {
    /// The period, followed by one without measurements unless it is the last.
    pub prepared: Arc<Prepared>,
    /// For each of its own parameters, the position among the model's.
    pub positions: Vec<usize>,
}

fn values_of(model: &mut Model) -> impl Iterator<Item = &mut Value> {
    let periods = model.periods.iter_mut().flat_map(|period| {
        let measurements = period.measurements.iter_mut().flat_map(|own| {
            own.loadings
                .iter_mut()
                .map(|own| &mut own.1)
                .chain(&mut own.controls)
                .chain([&mut own.sd])
        });
        measurements
            .chain(&mut period.anchoring_scaling_factors)
            .chain(&mut period.anchoring_constants)
    });
    periods.chain(
        model
            .steps
            .iter_mut()
            .flat_map(|step| step.shock_sds.iter_mut().chain(&mut step.coefficients)),
    )
}

impl Link {
    pub fn new(whole: &Prepared, period: usize) -> Self {
        let (Prepared { model, sizes: Sizes { n_mixtures, n_latent: n, .. }, .. }, zero) =
            (whole, Value::Fixed(0.0));
        let next =
            model.periods.get(period + 1).map(|own| Period { measurements: vec![], ..own.clone() });
        let mut own = Model {
            components: vec![
                Component {
                    weight: zero,
                    state: vec![zero; *n],
                    upper_chol: vec![zero; n * n]
                };
                *n_mixtures
            ],
            periods: [model.periods[period].clone()].into_iter().chain(next).collect(),
            steps: model.steps.get(period).cloned().into_iter().collect(),
            dynamics: model.dynamics.clone(),
            ..*model
        };
        let mut families = whole.families[whole.updates_of(period)].to_vec();
        let read = values_of(&mut own).filter_map(|value| position(value));
        let positions = Vec::from_iter(
            read.chain(families.iter().flat_map(|own| own.cutpoints())).collect::<BTreeSet<_>>(),
        );
        let place = |at: usize| positions.partition_point(|&own| own < at);
        values_of(&mut own).for_each(|value| {
            *value = position(value).map_or(*value, |at| Value::Param(place(at)))
        });
        for family in &mut families {
            if let Family::Ordered { first_cutpoint, .. } = family {
                *first_cutpoint = place(*first_cutpoint);
            }
        }
        Self {
            prepared: Prepared::of_valid(Model { n_params: positions.len(), ..own }, families),
            positions,
        }
    }
}

pub struct Work<T: Real> {
    sweep: Sweep<T>,
    /// x and R after the updates, and after the predict.
    beliefs: [Vec<T>; 2],
    room: Vec<T>,
}

/// The positions in R of its entries in a state.
#[inline(always)]
fn triangle(n: usize) -> impl Iterator<Item = usize> {
    (0..n).flat_map(move |i| i * n + i..(i + 1) * n)
}

#[inline(always)]
fn unpack<T: Real>(n: usize, state: &[T], belief: BeliefMut<T>) {
    belief.state.copy_from_slice(&state[..n]);
    belief.upper_chol.fill(state[0].constant(0.0));
    for (at, &entry) in triangle(n).zip(&state[n..]) {
        belief.upper_chol[at] = entry;
    }
}

#[inline(always)]
fn pack<T: Real>(n: usize, belief: BeliefMut<T>, state: &mut [T]) {
    state[..n].copy_from_slice(belief.state);
    for (at, entry) in triangle(n).zip(&mut state[n..]) {
        *entry = belief.upper_chol[at];
    }
}

impl Kernel for Link {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let (prepared, state) = (&*self.prepared, State::operands(self.prepared.sizes));
        let (params, both) = (Params::operands(prepared), [state.clone(), state].concat());
        let inputs =
            [Data::operands(prepared), Sequel::operands(()), both.clone(), params.clone()].concat();
        Signature { inputs, outputs: [both, params].concat(), cost: 3 * prepared.cost() }
    }

    fn prepare<T: Real>(&self, zero: T, params: &[T::Shared]) -> Work<T> {
        let (prepared, n) = (&*self.prepared, self.prepared.sizes.n_latent);
        let sweep = Sweep::new(zero, prepared, &prepared.schedule, params, Direction::Both);
        Work {
            sweep,
            beliefs: [(); 2].map(|()| filled(zero, n * (n + 1))),
            room: filled(zero, n * n),
        }
    }

    fn reuse<T: Real>(&self, work: &mut Work<T>, zero: T, params: &[T::Shared]) {
        work.sweep.set_params(zero, &self.prepared, params);
    }

    fn row<T: Real>(
        &self, Work { sweep, beliefs: [updated, next], room }: &mut Work<T>, mut inputs: &[T],
        outputs: &mut [T],
    ) {
        let (prepared, sizes @ Sizes { n_mixtures, n_latent: n, .. }) =
            (&*self.prepared, self.prepared.sizes);
        let (data, sequel) = (Data::take(prepared, &mut inputs), Sequel::take((), &mut inputs));
        let goes_on = sequel.goes_on[0];
        let (schedule, width) = (&prepared.schedule, per_component(sizes));
        let (states, bars) =
            (inputs.split_at(n_mixtures * width), outputs.split_at_mut(n_mixtures * width));
        let all = states
            .0
            .chunks(width)
            .zip(states.1.chunks(width))
            .zip(bars.0.chunks_mut(width).zip(bars.1.chunks_mut(width)));
        enter!(goes_on, {
            let (zero, has_sequel) = (goes_on.constant(0.0), goes_on.equals(goes_on.constant(1.0)));
            if prepared.n_updates > 0 {
                sweep.scan(prepared, data, None);
            }
            let Sweep { updates, predicts, likelihood, present, is_seen, bar, bars, .. } = sweep;
            let measured = data.measured(prepared, present, is_seen, 0);
            for (component, ((before, after_bar), (after, before_bar))) in all.enumerate() {
                let at = Place { component, period: 0 };
                unpack(n, before, BeliefMut::split(n, updated));
                updates.forward(
                    schedule,
                    component,
                    schedule.runs_of(0),
                    measured,
                    BeliefMut::split(n, updated),
                );
                unpack(n, after_bar, bar.view_mut());
                if !prepared.layouts.is_empty() {
                    let origin = data.origin(prepared, 0, updated);
                    predicts.forward(at, origin, BeliefMut::split(n, next));
                    sized!(zero, n, complete(n, &next[n..], &mut bar.upper_chol, room));
                    predicts.backward(prepared, at, origin, has_sequel, bar, bars);
                }
                for (new, &old) in next.iter_mut().zip(&*updated) {
                    *new = T::select(has_sequel, *new, old);
                }
                pack(n, BeliefMut::split(n, next), after);

                let log_bar = if n_mixtures > 1 { after_bar[width - 1] } else { sequel.weight[0] };
                if n_mixtures > 1 {
                    after[width - 1] = before[width - 1];
                    for (residual, &present) in
                        updates.residuals[component * present.len()..].iter().zip(&*present)
                    {
                        after[width - 1] +=
                            residual.log_density(residual.sd(present).ln()).only_if(present);
                    }
                    before_bar[width - 1] = log_bar;
                }
                likelihood.set_density_bar(component, log_bar);
                bar.whiten(n, &updated[n..]);
                updates.backward(schedule, at, measured, likelihood, bar, bars);
                pack(n, bar.view_mut(), before_bar);
            }
        })
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        work.sweep.drain(&self.prepared, sums);
    }
}
