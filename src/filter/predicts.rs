//! The predicts between periods, and what their reverse sweep needs.

use super::Prepared;
use super::model::{Dynamics, Model, Period, Value};
use super::params::{Bars, read_all};
use super::schedule::Place;
use crate::batch::Visit;
use crate::kalman::cholesky::complete;
use crate::kalman::predict::{Form, Predictor, Room, Tracks};
use crate::kalman::smoother::Smoother;
use crate::kalman::update::BeliefBar;
use crate::kalman::{Belief, BeliefMut, Origin, OriginBar, Wanted, linear, unscented};
use crate::memory::filled;
use crate::real::{Real, enter, sized};

pub fn form(model: &Model) -> Form {
    match &model.dynamics {
        Dynamics::Linear { is_constant } => {
            Form::Linear(linear::Form::new(model.sizes(), is_constant.clone()))
        }
        Dynamics::Unscented { transition, .. } => {
            Form::Unscented(model.sizes(), transition.clone())
        }
    }
}

/// Where each of the [`Form::params`] of the predict after a period comes from.
pub fn layout(model: &Model, period: usize) -> Vec<Value> {
    let (step, both) = (&model.steps[period], &model.periods[period..period + 2]);
    // Observed factors are not anchored.
    let anchoring = |latent: fn(&Period) -> &Vec<Value>, n_observed, neutral| -> Vec<Value> {
        let observed = vec![Value::Fixed(neutral); n_observed];
        both.iter().flat_map(|period| latent(period).iter().chain(&observed)).copied().collect()
    };
    let scales =
        |n_observed| anchoring(|period| &period.anchoring_scaling_factors, n_observed, 1.0);
    let constants = |n_observed| anchoring(|period| &period.anchoring_constants, n_observed, 0.0);
    let (shock_sds, trans_coeffs) = (step.shock_sds.clone(), step.coefficients.clone());
    match &model.dynamics {
        Dynamics::Linear { .. } => {
            let (anchoring_scaling_factors, anchoring_constants) = (scales(0), constants(0));
            linear::Params {
                shock_sds,
                anchoring_scaling_factors,
                anchoring_constants,
                trans_coeffs,
            }
            .list()
            .concat()
        }
        Dynamics::Unscented { sigma_scaling_factor, sigma_weights, .. } => {
            let own = unscented::Params {
                sigma_scaling_factor: vec![Value::Fixed(*sigma_scaling_factor)],
                shock_sds,
                anchoring_scaling_factors: scales(model.n_observed),
                anchoring_constants: constants(model.n_observed),
                sigma_weights: sigma_weights.iter().copied().map(Value::Fixed).collect(),
            };
            [own.list().concat(), trans_coeffs].concat()
        }
    }
}

fn wanted(model: &Model) -> Wanted {
    let own = |period: &Period| {
        let mut values = period.anchoring_scaling_factors.iter().chain(&period.anchoring_constants);
        values.any(|value| matches!(value, Value::Param(_)))
    };
    if model.periods.iter().any(own) { Wanted::Anchoring } else { Wanted::Dynamics }
}

pub struct Predicts<T: Real> {
    n: usize,
    wanted: Wanted,
    /// One for each period but the last.
    predictors: Vec<Predictor<T>>,
    /// One for each component and predictor, or just one if nothing runs backward.
    tracks: Vec<Tracks<T>>,
    room: Room<T>,
    /// Room for the cotangent of the predicted belief, for P̄, and for one predict's parameters.
    predicted_bar: BeliefBar<T>,
    covariance_bar: Vec<T>,
    params_bar: Vec<T>,
}

impl<T: Real> Predicts<T> {
    pub fn new(
        zero: T, Prepared { model, sizes, form, layouts, .. }: &Prepared, adjoint: bool,
    ) -> Self {
        let (n, wanted) = (sizes.n_latent, if adjoint { wanted(model) } else { Wanted::Nothing });
        let (count, width) =
            if adjoint { (sizes.n_mixtures * layouts.len(), n) } else { (1, 2 * n) };
        Self {
            n,
            wanted,
            predictors: Vec::new(),
            tracks: (0..count).map(|_| Tracks::new(zero, form, width, wanted)).collect(),
            room: Room::new(zero, form, wanted),
            predicted_bar: BeliefBar::new(zero, n),
            covariance_bar: filled(zero, n * n),
            params_bar: filled(zero, layouts.first().map_or(0, Vec::len)),
        }
    }

    pub fn set_params(&mut self, zero: T, prepared: &Prepared, params: &[T::Shared]) {
        self.predictors.clear();
        for layout in &prepared.layouts {
            let own = read_all(zero, params, layout);
            self.predictors.push(Predictor::new(zero, &prepared.form, &own, self.wanted));
        }
    }

    #[inline(always)]
    fn tracks_of(&self, at: Place) -> usize {
        if self.wanted > Wanted::Nothing {
            at.component * self.predictors.len() + at.period
        } else {
            0
        }
    }

    /// Moves a component on from a period.
    #[inline(always)]
    pub fn forward(&mut self, at: Place, origin: Origin<T>, predicted: BeliefMut<T>) {
        origin.belief.state[0].begin_stretch();
        let (index, predictor) = (self.tracks_of(at), &self.predictors[at.period]);
        predictor.forward::<true>(
            self.n,
            origin,
            predicted,
            &mut self.tracks[index],
            &mut self.room,
        );
    }

    /// Turns the filtered belief of `origin`, of which `smoothed` is a copy, into the smoothed one.
    #[inline(never)]
    pub fn smooth(
        &mut self, at: Place, origin: Origin<T>, next: Belief<T>, smoother: &mut Smoother<T>,
        smoothed: BeliefMut<T>,
    ) {
        let (predictor, tracks) = (&self.predictors[at.period], &mut self.tracks[0]);
        enter!(next.state[0], {
            let sigma = predictor.stack(self.n, origin, &mut smoother.mean, tracks, &mut self.room);
            smoother.step(self.n, &mut tracks.stack, sigma, next, smoothed);
        })
    }

    /// [`Predicts::forward`] in reverse, for the individuals who are measured later.
    #[inline(always)]
    pub fn backward(
        &mut self, prepared: &Prepared, at: Place, origin: Origin<T>, is_active: T::Mask,
        bar: &mut BeliefBar<T>, bars: &mut Bars<T>,
    ) {
        // The others' cotangents are zero, but may meet a NaN. So this tile's sums stay apart.
        let (has_leavers, zero) = (T::any(!is_active), origin.belief.state[0].constant(0.0));
        if has_leavers {
            self.drain(prepared, at.period, zero.equals(zero), bars);
        }
        self.pull_back(at, origin, bar);
        if has_leavers {
            for entry in bar.state.iter_mut().chain(&mut bar.upper_chol) {
                *entry = entry.only_if(is_active);
            }
            self.drain(prepared, at.period, is_active, bars);
        }
    }

    #[inline(never)]
    fn pull_back(&mut self, at: Place, origin: Origin<T>, bar: &mut BeliefBar<T>) {
        let (n, any, tracks) = (self.n, origin.belief.state[0], &self.tracks[self.tracks_of(at)]);
        any.begin_stretch();
        std::mem::swap(&mut self.predicted_bar, bar);
        let (predictor, given) = (&mut self.predictors[at.period], self.predicted_bar.view());
        let origin_bar = OriginBar { belief: bar.view_mut(), observed: &mut [], sds: &mut [] };
        predictor.backward::<true>(n, origin, (&[], given), tracks, &mut self.room, origin_bar);
        // Sigma points read the rows of R, and not only RᵀR.
        if let Predictor::Unscented(_) = predictor {
            let r = origin.belief.upper_chol;
            sized!(any, n, complete(n, r, &mut bar.upper_chol, &mut self.covariance_bar));
        }
    }

    /// Only some tiles have the sums of a spare evaluator, so those go to `bars` at once.
    pub fn running_sums(&mut self, prepared: &Prepared, bars: &mut Bars<T>, visit: Visit<T>) {
        for period in 0..self.predictors.len() {
            if matches!(&self.predictors[period], Predictor::Unscented(own) if own.has_spare_sums())
            {
                let zero = self.params_bar[0].constant(0.0);
                self.drain(prepared, period, zero.equals(zero), bars);
            }
            match &mut self.predictors[period] {
                Predictor::Linear(linear) => visit(&mut linear.folded_bar),
                Predictor::Unscented(unscented) => unscented.running_sums().for_each(&mut *visit),
            }
        }
    }

    /// Empties the running sums of one predict, and adds those that `counts` selects to `bars`.
    #[inline(never)]
    pub fn drain(
        &mut self, prepared: &Prepared, period: usize, counts: T::Mask, bars: &mut Bars<T>,
    ) {
        self.params_bar[0].begin_stretch();
        self.predictors[period].drain(&mut self.params_bar);
        enter!(
            self.params_bar[0],
            for (&value, &bar) in prepared.layouts[period].iter().zip(&self.params_bar) {
                bars.add(value, bar.only_if(counts));
            }
        )
    }
}
