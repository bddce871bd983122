//! Soft bounds on an update's contribution to the log-likelihood.

use serde::Deserialize;

use crate::error::{Result, require};
use crate::real::Real;

/// A soft bound on each update's contribution c.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bound {
    /// A lower bound turns c into `ln(exp(hardness · c) + exp(hardness · at)) / hardness`.
    pub at: f64,
    /// Positive. The larger it is, the closer the result is to a maximum or minimum.
    pub hardness: f64,
}

/// The soft clipping of each update's contribution. The lower bound applies first.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Clipping {
    pub lower: Option<Bound>,
    pub upper: Option<Bound>,
}

impl Clipping {
    pub(crate) fn check(self) -> Result<()> {
        for Bound { at, hardness } in [self.lower, self.upper].into_iter().flatten() {
            let is_valid = at.is_finite() && hardness.is_finite() && hardness > 0.0;
            require!(is_valid, "clipping", "needs finite bounds and a positive hardness");
        }
        Ok(())
    }

    /// The clipped value and its slope.
    #[inline(always)]
    pub(crate) fn apply<T: Real>(self, mut value: T) -> (T, T) {
        let mut slope = value.constant(1.0);
        for (bound, sign) in [(self.lower, 1.0), (self.upper, -1.0)] {
            let Some(Bound { at, hardness }) = bound else { continue };
            let gap = (value - at) * (sign * hardness);
            let (odds, is_outside) = ((-gap.abs()).exp(), gap.less(value.constant(0.0)));
            value =
                T::select(is_outside, value.constant(at), value) + odds.ln_1p() * (sign / hardness);
            slope = slope * T::select(is_outside, odds, value.constant(1.0)) / (odds + 1.0);
        }
        (value, slope)
    }

    /// Whether it lies so far down that only an absurd contribution can meet it.
    pub(crate) fn is_distant(self) -> bool {
        const LOWEST: f64 = -1e20;
        let is_far = |Bound { at, hardness }| at <= LOWEST && at * hardness <= LOWEST;
        self.upper.is_none() && self.lower.is_none_or(is_far)
    }
}
