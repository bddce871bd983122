//! A model's measurements, in the runs that update a belief together.

use std::ops::Range;

use super::Family;
use super::model::{Measurement, Model, Value};
use crate::kalman::update::TRAIL_VECTORS;

/// One mixture component in one period.
#[derive(Clone, Copy)]
pub struct Place {
    pub component: usize,
    pub period: usize,
}

/// Consecutive measurements that form a group. One that loads on several factors, or
/// anchors, is a run of its own.
pub struct Run {
    pub updates: Range<usize>,
    pub factor: Option<usize>,
    pub is_anchoring: bool,
    /// Whether any of them is not Gaussian.
    pub is_limited: bool,
    /// Where its trail starts. That of a combination is followed by the belief after it.
    pub trail: usize,
}

/// The runs of each period.
pub struct Schedule {
    pub measurements: Vec<Measurement>,
    pub families: Vec<Family>,
    /// For each measurement, where λ, σ and the controls' coefficients come from. A combination has
    /// its loadings in d, and λ = 1.
    pub equations: Vec<Value>,
    pub runs: Vec<Run>,
    periods: Vec<Range<usize>>,
    ends: Vec<usize>,
    pub trail_length: usize,
    pub n: usize,
}

pub fn sole_factor(measurement: &Measurement) -> Option<usize> {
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
        let equation = |own: &Measurement| {
            let loading =
                if let [(_, value)] = own.loadings[..] { value } else { Value::Fixed(1.0) };
            [&[loading, own.sd], &own.controls[..]].concat()
        };
        Self {
            equations: model.measurements().flat_map(equation).collect(),
            measurements: model.measurements().cloned().collect(),
            families: families.to_vec(),
            runs,
            periods,
            ends: model
                .periods
                .iter()
                .scan(0, |end, own| {
                    *end += own.measurements.len();
                    Some(*end)
                })
                .collect(),
            trail_length: trail,
            n,
        }
    }

    pub fn n_updates(&self) -> usize {
        self.measurements.len()
    }

    pub fn n_updates_through(&self, period: usize) -> usize {
        self.ends[period]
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
