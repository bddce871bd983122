//! The whole filter: each tile goes through all periods, and back, while it is in cache.
//!
//! Inputs: `measurements` (n_updates), `controls` (n_periods, n_controls) and
//! `observed_factors` (n_periods − 1, n_observed) for each row, then the parameters.
//!
//! The components only meet in the likelihood, so each is filtered on its own.

pub mod model;
mod params;
mod predicts;
mod sweep;
mod updates;

use std::sync::Arc;

use serde::Deserialize;

use crate::error::{Result, check_shape, require};
use crate::kernel::{Kernel, Operand, Signature};
use crate::real::{Real, enter};
use crate::slices::take;
use model::{Dynamics, Model, Value};
use sweep::Sweep;
use updates::Schedule;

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

impl Kernel for FilterPass {
    type Work<T: Real> = Sweep<T>;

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

    fn prepare<T: Real>(&self, zero: T, params: &[T::Shared]) -> Sweep<T> {
        Sweep::new(zero, &self.prepared, params, self.pass != Pass::Values)
    }

    fn row<T: Real>(&self, sweep: &mut Sweep<T>, mut inputs: &[T], outputs: &mut [T]) {
        let prepared = &*self.prepared;
        let data = prepared.widths().map(|width| take(&mut inputs, width));
        enter!(data[0][0], {
            let row = sweep.scan(&prepared.model, data);
            let value = sweep.forward(prepared, &row);
            if self.pass != Pass::Values {
                let bar = if self.pass == Pass::Adjoint { inputs[0] } else { value.constant(1.0) };
                sweep.backward(prepared, &row, bar);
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
}
