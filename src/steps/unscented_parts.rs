//! The unscented predict and its smoother in parts, for a transition that the caller evaluates.
//!
//! Each part takes the [`Params`] of the whole predict, after the rows that are named here.

use serde::Deserialize;

use super::predict::{Observed, Origins, OriginsBar, Predicted, Uncertain};
use crate::batch::{Kernel, Signature};
use crate::kalman::mixture::{Mixture, Summary};
use crate::kalman::moments::Moments;
use crate::kalman::paired::{self, ValuesMut};
use crate::kalman::sigma_points::{Anchored, SigmaPoints};
use crate::kalman::smoother::Smoother;
use crate::kalman::triangularize::{Stack, StackBar};
use crate::kalman::unscented::Params;
use crate::kalman::{BeliefMut, Sizes, Wanted};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// From a [`Mixture`] and the [`Observed`] factors to the [`Points`].
    SigmaPoints,
    /// From the [`Values`] to a [`Mixture`].
    Moments,
    /// From a filtered [`Mixture`], its [`Values`] and the smoothed [`NextMixture`], to this
    /// period's smoothed one. It has no adjoint.
    Smoother,
}

operands! {
    row Points(sizes => Sizes) {
        points: [sizes.n_mixtures, sizes.n_all(), sizes.n_points()],
    }
}

operands! {
    row Values(sizes => Sizes) {
        values: [sizes.n_mixtures, sizes.n_latent, sizes.n_points()],
    }
}

operands! {
    row NextMixture(sizes => Sizes) {
        next_states: [sizes.n_mixtures, sizes.n_latent],
        next_upper_chols: [sizes.n_mixtures, sizes.n_latent, sizes.n_latent],
    }
}

pub struct UnscentedPart {
    pub sizes: Sizes,
    pub uncertain: Uncertain,
    pub part: Part,
    pub adjoint: bool,
}

pub struct Work<T: Real> {
    sigma_points: SigmaPoints<T>,
    /// The points or their cotangents, and the numbers of all factors.
    at: Anchored<T>,
    factors: Vec<usize>,
    moments: Moments<T>,
    /// One component's values by pairs, and their cotangents.
    paired: [Vec<T>; 2],
    stack: Stack<T>,
    stack_bar: StackBar<T>,
    sds: Vec<T>,
    predicted: Predicted<T>,
    smoother: Smoother<T>,
}

/// One component's values at p points, as [`Moments`] reads them.
#[inline(always)]
fn pair<'a, T: Real>(p: usize, values: &[T], paired: &'a mut [T]) -> &'a [T] {
    for (j, y) in values.chunks(p).enumerate() {
        ValuesMut::of(p / 2, paired, j).take(y, false);
    }
    paired
}

impl UnscentedPart {
    #[inline(always)]
    fn place<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], outputs: &mut [T]) {
        let (sizes @ Sizes { n_latent: n, .. }, zero) = (self.sizes, inputs[0].constant(0.0));
        let origins = Origins::take(sizes, &self.uncertain, &mut inputs, &mut work.sds);
        let width = sizes.n_all() * sizes.n_points();
        if !self.adjoint {
            for (m, points) in outputs.chunks_mut(width).enumerate() {
                work.sigma_points.forward(n, origins.component(n, m), &mut work.at);
                work.at.place(n, &self.uncertain.0, &work.factors, points);
            }
            return;
        }
        let mut bars = OriginsBar::zeroed(zero, sizes, outputs);
        for (m, points_bar) in inputs.chunks(width).enumerate() {
            work.at.clear(zero);
            work.at.gather(n, &self.uncertain.0, &work.factors, points_bar);
            work.sigma_points.backward(n, origins.component(n, m), &work.at, bars.component(n, m));
        }
        bars.finish(&origins);
    }

    #[inline(always)]
    fn summarise<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T]) {
        let (sizes, n, p) = (self.sizes, self.sizes.n_latent, self.sizes.n_points());
        let Work { moments, stack, stack_bar, predicted, paired: [paired, paired_bar], .. } = work;
        let all_values = Values::take(sizes, &mut inputs).values.chunks(n * p).enumerate();
        if !self.adjoint {
            let mut outputs = Mixture::take_mut(sizes, &mut outputs);
            for (m, values) in all_values {
                let belief = outputs.component_mut(n, m);
                moments.forward((n, p / 2), pair(p, values, paired), belief.state, stack);
                stack.triangularize(p, n, belief.upper_chol);
            }
            return;
        }
        let given = Mixture::take(sizes, &mut inputs);
        for ((m, values), values_bar) in all_values.zip(outputs.chunks_mut(n * p)) {
            let belief = BeliefMut::split(n, &mut predicted.belief);
            let (shape, values) = ((n, p / 2), pair(p, values, paired));
            moments.forward(shape, values, belief.state, stack);
            stack.triangularize(p, n, belief.upper_chol);
            let (mean, bar) = predicted.complete(n, stack, given.component(n, m));
            stack.adjoint(p, n, bar.upper_chol, stack_bar);
            moments.weights_adjoint(shape, values, (mean, bar.state), stack_bar, paired_bar);
            moments.backward(shape, bar.state, stack_bar, paired_bar);
            moments.anchoring_adjoint(shape, values, paired_bar);
            for (j, y_bar) in values_bar.chunks_mut(p).enumerate() {
                paired::Values::of(p / 2, paired_bar, j).write_to(y_bar);
            }
        }
    }

    #[inline(always)]
    fn smooth<T: Real>(&self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T]) {
        let (sizes, n, p) = (self.sizes, self.sizes.n_latent, self.sizes.n_points());
        let Work { sigma_points, moments, stack, smoother, paired: [paired, _], .. } = work;
        outputs.copy_from_slice(crate::slices::take(&mut inputs, Mixture::width(sizes)));
        let mut beliefs = Mixture::take_mut(sizes, &mut outputs);
        let (Values { values }, next) =
            (Values::take(sizes, &mut inputs), NextMixture::take(sizes, &mut inputs));
        let next = Mixture { states: next.next_states, upper_chols: next.next_upper_chols };
        for (m, values) in values.chunks(n * p).enumerate() {
            moments.forward((n, p / 2), pair(p, values, paired), &mut smoother.mean, stack);
            let sigma = Some((sigma_points.lambda, &*moments));
            smoother.step(n, stack, sigma, next.component(n, m), beliefs.component_mut(n, m));
        }
    }
}

impl Kernel for UnscentedPart {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let sizes @ Sizes { n_mixtures, n_latent: n, .. } = self.sizes;
        let (beliefs, values) = (Mixture::operands(sizes), Values::operands(sizes));
        let (rows, outputs) = match self.part {
            Part::SigmaPoints => {
                (vec![beliefs, Observed::operands(sizes)], Points::operands(sizes))
            }
            Part::Moments => (vec![values], beliefs),
            Part::Smoother => {
                (vec![beliefs.clone(), values, NextMixture::operands(sizes)], beliefs)
            }
        };
        let inputs = [rows.concat(), Params::operands(sizes)].concat();
        Signature { inputs, outputs, cost: n_mixtures * sizes.n_points() * n * (n + 12) }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, mut shared: &[T::Shared]) -> Work<T> {
        let (sizes, n, p) = (self.sizes, self.sizes.n_latent, self.sizes.n_points());
        let params = Params::take(sizes, &mut shared);
        Work {
            sigma_points: SigmaPoints::new(zero, sizes, params, Wanted::All),
            at: Anchored::new(zero, sizes),
            factors: (0..sizes.n_all()).collect(),
            moments: Moments::new(zero, sizes, params, Wanted::All),
            paired: [(); 2].map(|()| filled(zero, n * p)),
            stack: Stack::new(zero, p, 2 * n),
            stack_bar: StackBar::new(zero, p, n),
            sds: filled(zero, sizes.n_uncertain),
            predicted: Predicted::new(zero, n),
            smoother: Smoother::new(zero, n),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, inputs: &[T], outputs: &mut [T]) {
        match self.part {
            Part::SigmaPoints => enter!(inputs[0], self.place(work, inputs, outputs)),
            Part::Moments => enter!(inputs[0], self.summarise(work, inputs, outputs)),
            Part::Smoother => enter!(inputs[0], self.smooth(work, inputs, outputs)),
        }
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, mut sums: &mut [T]) {
        enter!(sums[0], {
            sums.fill(sums[0].constant(0.0));
            let mut bar = Params::take_mut(self.sizes, &mut sums);
            match self.part {
                Part::SigmaPoints => work.sigma_points.drain(&mut bar),
                Part::Moments | Part::Smoother => work.moments.drain(&mut bar),
            }
        })
    }
}

operands! {
    row Weights(sizes => Sizes) {
        log_mixture_weights: [sizes.n_mixtures],
    }
}

/// From a [`Mixture`] and its [`Weights`] to their [`Summary`].
pub struct Summarise(pub Sizes);

impl Kernel for Summarise {
    type Work<T: Real> = ();

    fn signature(&self) -> Signature {
        let inputs = [Mixture::operands(self.0), Weights::operands(self.0)].concat();
        Signature { inputs, outputs: Summary::operands(self.0), cost: Mixture::width(self.0) }
    }

    fn prepare<T: Real>(&self, _: T, _: &[T::Shared]) {}

    fn row<T: Real>(&self, (): &mut (), mut inputs: &[T], mut outputs: &mut [T]) {
        let (beliefs, n) = (Mixture::take(self.0, &mut inputs), self.0.n_latent);
        let summary = Summary::take_mut(self.0, &mut outputs);
        summary
            .probabilities
            .copy_from_slice(Weights::take(self.0, &mut inputs).log_mixture_weights);
        enter!(beliefs.states[0], summary.complete(n, |m| beliefs.component(n, m)))
    }
}
