//! Either predict over a batch.
//!
//! Inputs: a [`Mixture`], the [`Observed`] factors, then the parameters of the predict's [`Form`].
//! Output: a [`Mixture`].

use crate::batch::{Kernel, Signature};
use crate::error::{Result, require};
use crate::kalman::mixture::Mixture;
use crate::kalman::predict::{Form, Predictor, Room, Tracks};
use crate::kalman::triangularize::Stack;
use crate::kalman::{Belief, BeliefMut, Origin, OriginBar, Sizes, Wanted};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, enter, sized};

operands! {
    row Observed(sizes => Sizes) {
        observed_factors: [sizes.n_observed],
        /// Of the uncertain ones.
        observed_factor_vars: [sizes.n_uncertain],
    }
}

/// Which observed factors are [uncertain](Origin::uncertain).
#[derive(Clone, Default, PartialEq, serde::Deserialize)]
pub struct Uncertain(pub Vec<usize>);

impl Uncertain {
    /// Completes and checks the sizes of a predict.
    pub fn sizes(&self, sizes: Sizes) -> Result<Sizes> {
        let (Self(indices), sizes) = (self, Sizes { n_uncertain: self.0.len(), ..sizes });
        sizes.check()?;
        let mut sorted = indices.clone();
        sorted.sort_unstable();
        require!(
            sorted.is_sorted_by(|a, b| a < b) && sorted.last() < Some(&sizes.n_observed),
            "missing_observed_indices",
            "must be distinct positions among the {} observed factors, but is {indices:?}",
            sizes.n_observed
        );
        Ok(sizes)
    }
}

/// One row's inputs to a predict.
pub struct Origins<'a, T> {
    beliefs: Mixture<&'a [T]>,
    observed: &'a [T],
    uncertain: &'a [usize],
    sds: &'a [T],
}

/// Their cotangents. Until [`OriginsBar::finish`], those of the sds stand in for the variances'.
pub struct OriginsBar<'a, T>(Mixture<&'a mut [T]>, Observed<&'a mut [T]>);

impl<'a, T: Real> Origins<'a, T> {
    /// `sds` is room for them.
    #[inline(always)]
    pub fn take<'b: 'a>(
        sizes: Sizes, uncertain: &'a Uncertain, inputs: &mut &'b [T], sds: &'a mut [T],
    ) -> Self {
        let (beliefs, observed) = (Mixture::take(sizes, inputs), Observed::take(sizes, inputs));
        for (sd, &variance) in sds.iter_mut().zip(observed.observed_factor_vars) {
            // A variance of zero marks a factor that was seen, and has no derivative.
            let is_seen = variance.equals(variance.constant(0.0));
            *sd = T::select(is_seen, variance.constant(1.0), variance).sqrt().only_if(!is_seen);
        }
        Self { beliefs, observed: observed.observed_factors, uncertain: &uncertain.0, sds }
    }

    #[inline(always)]
    pub fn component(&self, n: usize, m: usize) -> Origin<'a, T> {
        let Self { beliefs, observed, uncertain, sds } = *self;
        Origin { belief: beliefs.component(n, m), observed, uncertain, sds }
    }
}

impl<'a, T: Real> OriginsBar<'a, T> {
    #[inline(always)]
    pub fn zeroed(zero: T, sizes: Sizes, mut outputs: &'a mut [T]) -> Self {
        let beliefs = Mixture::take_mut(sizes, &mut outputs);
        outputs.fill(zero);
        Self(beliefs, Observed::take_mut(sizes, &mut outputs))
    }

    #[inline(always)]
    pub fn component(&mut self, n: usize, m: usize) -> OriginBar<'_, T> {
        let Observed { observed_factors: observed, observed_factor_vars: sds } = &mut self.1;
        OriginBar { belief: self.0.component_mut(n, m), observed, sds }
    }

    #[inline(always)]
    pub fn finish(self, origins: &Origins<T>) {
        for (bar, &sd) in self.1.observed_factor_vars.iter_mut().zip(origins.sds) {
            let is_seen = sd.equals(sd.constant(0.0));
            *bar = (*bar / T::select(is_seen, sd.constant(1.0), sd * 2.0)).only_if(!is_seen);
        }
    }
}

/// The predicted belief, which an adjoint computes again, and its completed cotangent.
pub struct Predicted<T> {
    pub belief: Vec<T>,
    upper_bar: Vec<T>,
    room: Vec<T>,
}

impl<T: Real> Predicted<T> {
    pub fn new(zero: T, n: usize) -> Self {
        let [belief, upper_bar, room] = [n + n * n, n * n, 2 * n * n].map(|len| filled(zero, len));
        Self { belief, upper_bar, room }
    }

    /// The predicted mean, and `bar` with a complete R̄.
    #[inline(never)]
    pub fn complete<'a>(
        &'a mut self, n: usize, stack: &Stack<T>, bar: Belief<'a, T>,
    ) -> (&'a [T], Belief<'a, T>) {
        let Belief { state: mean, upper_chol } = Belief::split(n, &self.belief);
        sized!(mean[0], n, {
            self.upper_bar[..n * n].copy_from_slice(&bar.upper_chol[..n * n]);
            stack.complete(n, upper_chol, &mut self.upper_bar, &mut self.room);
        });
        (mean, Belief { state: bar.state, upper_chol: &self.upper_bar })
    }
}

pub struct Predict {
    pub form: Form,
    pub uncertain: Uncertain,
    /// The shapes of the arrays that make up `trans_coeffs`, if it comes in pieces.
    pub pieces: Option<Vec<Vec<usize>>>,
    pub adjoint: bool,
}

pub struct Work<T: Real> {
    predictor: Predictor<T>,
    tracks: Tracks<T>,
    room: Room<T>,
    sds: Vec<T>,
    predicted: Predicted<T>,
}

fn are_triangular<T: Real>(n: usize, upper_chols: &[T]) -> bool {
    sized!(upper_chols[0], n, {
        let zero = upper_chols[0].constant(0.0);
        let mut all = zero.equals(zero);
        for r in upper_chols.chunks_exact(n * n) {
            for i in 1..n {
                for j in 0..i {
                    all = all & r[i * n + j].equals(zero);
                }
            }
        }
        !T::any(!all)
    })
}

impl Predict {
    fn predict<T: Real, const TRIANGULAR: bool>(
        &self, work: &mut Work<T>, mut inputs: &[T], mut outputs: &mut [T],
    ) {
        let Work { predictor, tracks, room, sds, predicted } = work;
        let (sizes @ Sizes { n_mixtures, n_latent: n, .. }, any) = (self.form.sizes(), inputs[0]);
        enter!(any, {
            let origins = Origins::take(sizes, &self.uncertain, &mut inputs, sds);
            if !self.adjoint {
                let mut outputs = Mixture::take_mut(sizes, &mut outputs);
                for m in 0..n_mixtures {
                    let (origin, predicted) =
                        (origins.component(n, m), outputs.component_mut(n, m));
                    predictor.forward::<TRIANGULAR>(n, origin, predicted, tracks, room);
                }
                return;
            }
            let given = Mixture::take(sizes, &mut inputs);
            let mut bars = OriginsBar::zeroed(any.constant(0.0), sizes, outputs);
            for m in 0..n_mixtures {
                let (origin, again) =
                    (origins.component(n, m), BeliefMut::split(n, &mut predicted.belief));
                predictor.forward::<TRIANGULAR>(n, origin, again, tracks, room);
                let completed = predicted.complete(n, &tracks.stack, given.component(n, m));
                let bar = bars.component(n, m);
                predictor.backward::<TRIANGULAR>(n, origin, completed, tracks, room, bar);
            }
            bars.finish(&origins);
        })
    }
}

impl Kernel for Predict {
    type Work<T: Real> = Work<T>;

    fn signature(&self) -> Signature {
        let sizes = self.form.sizes();
        let mut inputs =
            [Mixture::operands(sizes), Observed::operands(sizes), self.form.params()].concat();
        if let Some(shapes) = &self.pieces {
            let whole = inputs.pop().expect("the last one is `trans_coeffs`");
            inputs.extend(whole.pieces(shapes));
        }
        Signature { inputs, outputs: Mixture::operands(sizes), cost: self.form.cost() }
            .adjoint_if(self.adjoint)
    }

    fn prepare<T: Real>(&self, zero: T, shared: &[T::Shared]) -> Work<T> {
        let Sizes { n_latent: n, n_uncertain, .. } = self.form.sizes();
        let wanted = if self.adjoint { Wanted::All } else { Wanted::Nothing };
        Work {
            predictor: Predictor::new(zero, &self.form, shared, wanted),
            tracks: Tracks::new(zero, &self.form, n, wanted),
            room: Room::new(zero, &self.form, wanted),
            sds: filled(zero, n_uncertain),
            predicted: Predicted::new(zero, if self.adjoint { n } else { 0 }),
        }
    }

    fn row<T: Real>(&self, work: &mut Work<T>, inputs: &[T], outputs: &mut [T]) {
        let sizes @ Sizes { n_latent: n, .. } = self.form.sizes();
        let upper_chols = Mixture::take(sizes, &mut &*inputs).upper_chols;
        // The entries below the diagonal may be zero and yet have a derivative.
        if const { !T::HAS_DERIVATIVE } && sizes.n_uncertain == 0 && are_triangular(n, upper_chols)
        {
            self.predict::<T, true>(work, inputs, outputs)
        } else {
            self.predict::<T, false>(work, inputs, outputs)
        }
    }

    fn drain<T: Real>(&self, work: &mut Work<T>, sums: &mut [T]) {
        work.predictor.drain(sums);
    }
}
