//! The whole filter: each tile goes through all periods, and back, while it is in cache.
//!
//! Every pass reads an individual's [`Data`] and the [`Params`]. The components only meet in the
//! likelihood, so each is filtered on its own.

mod equations;
mod family;
pub mod history;
mod items;
pub mod link;
pub mod model;
mod params;
mod predicts;
mod schedule;
mod sweep;
mod updates;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;

use crate::batch::{Kernel, Signature, Visit};
use crate::error::{Result, check_shape};
use crate::kalman::Sizes;
use crate::kalman::predict::Form;
use crate::operands::{Operand, operands};
use crate::real::{Real, enter};
pub use family::Family;
use model::{Model, Value};
use schedule::Schedule;
use sweep::{Direction, Sweep};

/// A model that has been checked and laid out.
pub struct Prepared {
    pub model: Model,
    /// One for each measurement.
    pub families: Vec<Family>,
    pub sizes: Sizes,
    n_updates: usize,
    schedule: Schedule,
    form: Form,
    /// For each predict, where its parameters come from.
    layouts: Vec<Vec<Value>>,
}

impl Prepared {
    /// Without `families`, all measurements are Gaussian.
    pub fn new(model: Model, families: Option<Vec<Family>>) -> Result<Arc<Self>> {
        model.check()?;
        let n_updates = model.measurements().count();
        let families = families.unwrap_or_else(|| vec![Family::Gaussian; n_updates]);
        check_shape("families", &[families.len()], &[n_updates])?;
        families.iter().try_for_each(|family| family.check(model.n_params))?;
        Ok(Self::of_valid(model, families))
    }

    fn of_valid(model: Model, families: Vec<Family>) -> Arc<Self> {
        let n_updates = families.len();
        let (sizes, form) = (model.sizes(), predicts::form(&model));
        let layouts =
            (0..model.steps.len()).map(|period| predicts::layout(&model, period)).collect();
        let schedule = Schedule::new(&model, &families, true);
        Arc::new(Self { model, families, sizes, n_updates, schedule, form, layouts })
    }

    /// The positions of a period's measurements.
    pub fn updates_of(&self, period: usize) -> Range<usize> {
        let end = self.schedule.n_updates_through(period);
        end - self.model.periods[period].measurements.len()..end
    }

    fn inputs(&self) -> Vec<Operand> {
        [Data::operands(self), Params::operands(self)].concat()
    }

    /// Roughly the number of arithmetic operations on the way forward.
    pub fn cost(&self) -> usize {
        self.sizes.n_mixtures * self.schedule.cost() + self.layouts.len() * self.form.cost()
    }
}

/// The number of operands in [`Data`].
pub const N_DATA: usize = 3;

operands! {
    row Data(Prepared { model, n_updates, .. } => &Prepared) {
        measurements: [*n_updates],
        controls: [model.periods.len(), model.n_controls],
        observed_factors: [model.steps.len(), model.n_observed],
    }
}

operands! {
    shared Params(prepared => &Prepared) {
        params: [prepared.model.n_params],
    }
}

operands! {
    row Weights(() => ()) {
        weights: [],
    }
}

operands! {
    row Loglikes(() => ()) {
        loglikes: [],
    }
}

operands! {
    row Scores(prepared => &Prepared) {
        scores: [prepared.model.n_params],
    }
}

/// What a pass over the data returns.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Each row's log-likelihood.
    Values,
    /// Also takes [`Weights`]. Each row's log-likelihood, and the gradient of their weighted sum.
    /// A row of weight zero counts as never measured, so that not even a NaN comes from it.
    Gradient,
    /// The adjoint of `Values`: that gradient alone, and linear in the weights also at zero.
    #[serde(skip)]
    Adjoint,
    /// Each row's gradient.
    Scores,
}

pub struct FilterPass {
    pub prepared: Arc<Prepared>,
    pub pass: Pass,
}

impl Kernel for FilterPass {
    type Work<T: Real> = Sweep<T>;

    fn signature(&self) -> Signature {
        let (prepared, loglikes) = (&*self.prepared, Loglikes::operands(()));
        let (weights, outputs) = match self.pass {
            Pass::Values => (vec![], loglikes),
            Pass::Gradient => {
                (Weights::operands(()), [loglikes, Params::operands(prepared)].concat())
            }
            Pass::Adjoint => (Weights::operands(()), Params::operands(prepared)),
            Pass::Scores => (vec![], Scores::operands(prepared)),
        };
        let cost = prepared.cost() * if self.pass == Pass::Values { 1 } else { 3 };
        Signature { inputs: [prepared.inputs(), weights].concat(), outputs, cost }
    }

    fn prepare<T: Real>(&self, zero: T, params: &[T::Shared]) -> Sweep<T> {
        let direction =
            if self.pass == Pass::Values { Direction::Forward } else { Direction::Both };
        Sweep::new(zero, &self.prepared, &self.prepared.schedule, params, direction)
    }

    fn reuse<T: Real>(&self, sweep: &mut Sweep<T>, zero: T, params: &[T::Shared]) {
        sweep.set_params(zero, &self.prepared, params);
    }

    fn row<T: Real>(&self, sweep: &mut Sweep<T>, mut inputs: &[T], outputs: &mut [T]) {
        let prepared = &*self.prepared;
        let data = Data::take(prepared, &mut inputs);
        enter!(data.measurements[0], {
            let one = data.measurements[0].constant(1.0);
            let weight = if let [weight] = *inputs { weight } else { one };
            let has_no_weight = weight.equals(one.constant(0.0));
            let left_out = (self.pass == Pass::Gradient).then_some(has_no_weight);
            let reach = sweep.scan(prepared, data, left_out);
            let value = sweep.forward(prepared, data, reach);
            if self.pass != Pass::Values {
                sweep.backward(prepared, data, reach, weight);
            }
            match self.pass {
                Pass::Values | Pass::Gradient => outputs[0] = value,
                Pass::Scores => sweep.drain(prepared, outputs),
                Pass::Adjoint => {}
            }
        })
    }

    fn drain<T: Real>(&self, sweep: &mut Sweep<T>, sums: &mut [T]) {
        sweep.drain(&self.prepared, sums);
    }

    fn collect<T: Real>(&self, sweep: &mut Sweep<T>, _: &mut [T], visit: Visit<T>) {
        sweep.running_sums(&self.prepared, visit);
    }

    fn finish<T: Real>(&self, sweep: &mut Sweep<T>, sums: &mut [T], set: Visit<T>) {
        sweep.running_sums(&self.prepared, set);
        sweep.drain(&self.prepared, sums);
    }
}
