//! What a search does when its steps fail although the scores are not yet small.
//!
//! At a kink each side has a gradient of its own, and neither vanishes. The point is a maximum if
//! some mean of the gradients around it does. At a jump the gradient says nothing at all.

use super::quadratic::{Pairs, Quadratic};
use super::search::{Outcome, Search, TOLERANCE};
use super::{dot, shifted};
use crate::error::Result;

/// How far away gradients are sampled, in standard errors.
const RADIUS: f64 = 1e-4;
const MOST_SAMPLES: usize = 60;
/// What a step of [`TOLERANCE`] gains. A smaller gain is no improvement.
const LEAST_GAIN: f64 = TOLERANCE * TOLERANCE / 2.0;

impl Search<'_> {
    /// Moves to a point that is higher, or says how the search ends.
    pub fn get_unstuck(&mut self) -> Result<Option<Outcome>> {
        let base = self.metric.damped(1e-8);
        let model = Quadratic { base: &base, pairs: &Pairs::default() };
        let (mut mean, mut is_at_edge) = (self.point.gradient.clone(), false);
        for sample in 0..MOST_SAMPLES {
            let step = model.step(&self.chart, &self.point.z, &mean);
            let distance = dot(&mean, &step).sqrt();
            if distance <= TOLERANCE {
                return Ok(Some(Outcome::NoStepImproves));
            }
            let (nearby, _) = self.trial(&step, RADIUS / distance)?;
            let is_rising = self.gain(&nearby) > 0.1 * RADIUS * distance;
            if (sample == 0 || is_rising) && self.scan(&step, 4.0, RADIUS / distance)? {
                return Ok(None);
            }
            is_at_edge = !nearby.is_finite();
            // The point between the mean and the new gradient that is closest to zero.
            let change = shifted(&nearby.gradient, -1.0, &mean);
            let mut solved = change.clone();
            base.solve(&mut solved);
            let share = (-dot(&change, &step) / dot(&change, &solved)).min(1.0);
            if is_at_edge || share.is_nan() || share < 1e-6 {
                break;
            }
            mean = shifted(&mean, share, &change);
        }
        let mut has_risen = false;
        for (j, scale) in
            self.metric.scales.clone().into_iter().enumerate().filter(|(_, scale)| *scale > 0.0)
        {
            for sign in [1.0, -1.0] {
                let step: Vec<_> = (0..self.chart.len())
                    .map(|i| if i == j { sign / scale } else { 0.0 })
                    .collect();
                has_risen |= self.scan(&step, 0.5, TOLERANCE)?;
            }
        }
        Ok((!has_risen).then_some(if is_at_edge {
            Outcome::AtEdge
        } else {
            Outcome::NoStepImproves
        }))
    }

    /// Tries ever shorter multiples of a step, and takes the first that improves the fit.
    fn scan(&mut self, step: &[f64], longest: f64, shortest: f64) -> Result<bool> {
        let mut length = longest;
        while length >= shortest {
            let (trial, _) = self.trial(step, length)?;
            if self.gain(&trial) > LEAST_GAIN {
                self.point = trial;
                return Ok(true);
            }
            length /= 4.0;
        }
        Ok(false)
    }
}
