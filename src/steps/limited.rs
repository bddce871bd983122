//! One [group of limited values](crate::kalman::update::limited) over a batch, for a filter that runs
//! step by step. R must be upper triangular.
//!
//! Inputs: a [`Mixture`], the [`Intervals`] and the [`Params`]. Outputs: a [`Mixture`] and the [`Deviances`].

use std::f64::consts::TAU;

use crate::batch::{Kernel, Signature};
use crate::kalman::cholesky::complete;
use crate::kalman::mixture::Mixture;
use crate::kalman::update::limited::{self, Item, Limited};
use crate::kalman::update::{BeliefBar, Direction, Group, TRAIL_VECTORS};
use crate::kalman::{Belief, BeliefMut, Sizes, drained};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};

pub struct LimitedUpdate {
    /// `n_observed` is the number of items.
    pub sizes: Sizes,
    pub adjoint: bool,
}

operands! {
    /// Like the loadings, they are in units of each item's sd.
    row Intervals(sizes => Sizes) {
        lowers: [sizes.n_observed],
        uppers: [sizes.n_observed],
    }
}

operands! {
    shared Params(sizes => Sizes) {
        direction: [sizes.n_latent],
        loadings: [sizes.n_observed],
    }
}

operands! {
    row Deviances(sizes => Sizes) {
        deviances: [sizes.n_mixtures],
    }
}

pub struct Work<T: Real> {
    params: Vec<T>,
    params_bar: Vec<T>,
    limited: Limited<T>,
    /// x and R.
    belief: Vec<T>,
    trail: Vec<T>,
    room: Vec<T>,
    bar: BeliefBar<T>,
}

impl LimitedUpdate {
    /// Leaves the new belief in `work`.
    #[inline(always)]
    fn absorb<T: Real>(
        &self, work: &mut Work<T>, old: Belief<T>, intervals: Intervals<&[T]>,
    ) -> (Group<T>, T) {
        let (n, params) = (self.sizes.n_latent, Params::take(self.sizes, &mut &work.params[..]));
        for (k, item) in work.limited.items.iter_mut().enumerate() {
            *item = Item {
                lower: intervals.lowers[k],
                upper: intervals.uppers[k],
                loading: params.loadings[k],
            };
        }
        work.belief[..n].copy_from_slice(old.state);
        work.belief[n..].copy_from_slice(old.upper_chol);
        let direction = Direction::Combination(params.direction);
        let (group, residual) =
            work.limited.absorb(Group::project(n, direction, old, &mut work.trail));
        group.apply(
            n,
            direction,
            &mut work.trail,
            BeliefMut::split(n, &mut work.belief),
            &mut work.room,
        );
        (group, residual.value)
    }

    /// From `work.bar` of the new belief to that of the old one, and to those of the items.
    #[inline(always)]
    fn pull_back<T: Real>(&self, work: &mut Work<T>, group: Group<T>, log_bar: T) {
        let Work { params, params_bar, limited, belief, trail, room, bar } = work;
        let (n, params_bar) =
            (self.sizes.n_latent, Params::take_mut(self.sizes, &mut &mut params_bar[..]));
        let direction =
            Direction::Combination(Params::take(self.sizes, &mut &params[..]).direction);
        complete(n, &belief[n..], &mut bar.upper_chol, room);
        bar.whiten(n, &belief[n..]);
        let own =
            limited.absorb_adjoint(group, log_bar, group.apply_adjoint(n, direction, trail, bar));
        group.direction_adjoint(n, trail, Belief::split(n, belief), own, bar, room);
        group.project_adjoint(n, direction, trail, own, bar);
        for j in 0..n {
            params_bar.direction[j] += room[j];
        }
        for (sum, item) in params_bar.loadings.iter_mut().zip(&limited.items) {
            *sum += item.loading;
        }
    }
}

impl Kernel for LimitedUpdate {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let sizes @ Sizes { n_mixtures, n_latent: n, n_observed, .. } = self.sizes;
        let inputs =
            [Mixture::operands(sizes), Intervals::operands(sizes), Params::operands(sizes)]
                .concat();
        let outputs = [Mixture::operands(sizes), Deviances::operands(sizes)].concat();
        Signature { inputs, outputs, cost: n_mixtures * (n * (n + 15) + limited::cost(n_observed)) }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        let n = self.sizes.n_latent;
        Work {
            params: shared.iter().map(|&value| zero.spread(value)).collect(),
            params_bar: filled(zero, shared.len()),
            limited: Limited::new(zero, vec![true; self.sizes.n_observed]),
            belief: filled(zero, n * (n + 1)),
            trail: filled(zero, TRAIL_VECTORS * n),
            room: filled(zero, n * n),
            bar: BeliefBar::new(zero, n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T]) {
        let (sizes, n) = (self.sizes, self.sizes.n_latent);
        let (beliefs, intervals) =
            (Mixture::take(sizes, &mut inputs), Intervals::take(sizes, &mut inputs));
        let (mut results, any) = (Mixture::take_mut(sizes, &mut outputs), beliefs.states[0]);
        enter!(any, {
            let bars = self
                .adjoint
                .then(|| (Mixture::take(sizes, &mut inputs), Deviances::take(sizes, &mut inputs)));
            outputs.fill(any.constant(0.0));
            for m in 0..sizes.n_mixtures {
                let (group, deviance) = self.absorb(work, beliefs.component(n, m), intervals);
                let mut result = Belief::split(n, &work.belief);
                if let Some((new_bar, Deviances { deviances: deviances_bar })) = bars {
                    work.bar.state.copy_from_slice(new_bar.component(n, m).state);
                    work.bar.upper_chol.copy_from_slice(new_bar.component(n, m).upper_chol);
                    // A deviance residual D moves only with l = −π D².
                    self.pull_back(work, group, -(deviances_bar[m] / (deviance * TAU)));
                    let sums = Intervals::take_mut(sizes, &mut &mut *outputs);
                    for (k, item) in work.limited.items.iter().enumerate() {
                        (sums.lowers[k], sums.uppers[k]) =
                            (sums.lowers[k] + item.lower, sums.uppers[k] + item.upper);
                    }
                    result = work.bar.view();
                } else {
                    outputs[m] = deviance;
                }
                results.component_mut(n, m).state.copy_from_slice(result.state);
                results.component_mut(n, m).upper_chol.copy_from_slice(result.upper_chol);
            }
        })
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
