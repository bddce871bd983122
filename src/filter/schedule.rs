//! A model's measurements, in the runs that update a belief together.

use std::ops::Range;

use super::Family;
use super::model::{Measurement, Model, Value};
use crate::kalman::update::{TRAIL_VECTORS, limited};

/// One mixture component in one period.
#[derive(Clone, Copy)]
pub struct Place {
    pub component: usize,
    pub period: usize,
}

/// Measurements that form a group. One that loads on several factors, or anchors, is a run of its own.
///
/// A period has its Gaussian values first. Then come the limited values of each factor, those that
/// load on several, and the anchoring outcomes. A Tobit is in a run of either kind.
pub struct Run {
    /// Those of a limited run only name its first measurement.
    pub updates: Range<usize>,
    /// The measurements of a limited run. Empty for a Gaussian one.
    pub items: Vec<usize>,
    pub factor: Option<usize>,
    pub is_anchoring: bool,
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
    /// Unless it is `grouped`, each Gaussian measurement is a run of its own.
    pub fn new(model: &Model, families: &[Family], grouped: bool) -> Self {
        let n = model.sizes().n_latent;
        let (mut runs, mut periods, mut ends, mut trail) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let all: Vec<_> = model.measurements().collect();
        let key = |k: usize| sole_factor(all[k]).filter(|_| !all[k].is_anchoring);
        let are_joined = |a: usize, b: usize| key(a).is_some() && key(a) == key(b);
        for period in &model.periods {
            let (start, first) = (runs.len(), ends.last().copied().unwrap_or(0));
            let own = first..first + period.measurements.len();
            let gaussian: Vec<_> = own.clone().filter(|&k| !families[k].is_discrete()).collect();
            let mut limited: Vec<_> =
                own.clone().filter(|&k| families[k] != Family::Gaussian).collect();
            limited.sort_by_key(|&k| key(k).unwrap_or(n));
            let gaussian = gaussian.chunk_by(|&a, &b| grouped && a + 1 == b && are_joined(a, b));
            let limited = limited.chunk_by(|&a, &b| are_joined(a, b));
            let mut found: Vec<_> = gaussian
                .map(|run| (run[0]..run[0] + run.len(), vec![]))
                .chain(limited.map(|run| (run[0]..run[0] + 1, run.to_vec())))
                .collect();
            // Among Gaussian measurements alone, an outcome keeps its place.
            if found.iter().any(|run| !run.1.is_empty()) {
                found.sort_by_key(|run| all[run.0.start].is_anchoring);
            }
            for (updates, items) in found {
                let (factor, is_anchoring) =
                    (sole_factor(all[updates.start]), all[updates.start].is_anchoring);
                runs.push(Run { updates, items, factor, is_anchoring, trail });
                trail += TRAIL_VECTORS * n + if factor.is_some() { 0 } else { n * (n + 1) };
            }
            periods.push(start..runs.len());
            ends.push(own.end);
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
            ends,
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
        let limited: usize = self.runs.iter().map(|run| limited::cost(run.items.len())).sum();
        35 * self.measurements.len() + limited + self.runs.len() * self.n * (self.n + 15)
    }

    pub fn is_limited(&self) -> bool {
        self.families.iter().any(|own| *own != Family::Gaussian)
    }
}
