//! What a measurement reports of its response.

use serde::Deserialize;

use crate::error::{Result, require};
use crate::real::Real;

/// What is seen of the response `y*` that a [`Measurement`](super::model::Measurement) describes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Family {
    /// `y*` itself.
    Gaussian,
    /// 1 if `y* > 0`, and otherwise 0. Fix its sd at 1.
    Probit,
    /// `y*` between the bounds, and otherwise the bound that it has passed.
    Tobit {
        /// The floor, if there is one.
        lower: Option<f64>,
        /// The ceiling, if there is one.
        upper: Option<f64>,
    },
}

impl Family {
    fn range(self) -> (f64, f64) {
        match self {
            Self::Gaussian => (f64::NEG_INFINITY, f64::INFINITY),
            Self::Probit => (0.0, 1.0),
            Self::Tobit { lower, upper } => {
                (lower.unwrap_or(f64::NEG_INFINITY), upper.unwrap_or(f64::INFINITY))
            }
        }
    }

    pub(crate) fn check(self) -> Result<()> {
        let (lower, upper) = self.range();
        require!(
            lower < upper,
            "families",
            "need a lower bound below the upper, but have {self:?}"
        );
        Ok(())
    }

    /// Whether it can be reported. A value that is not finite is missing.
    pub(crate) fn allows(self, y: f64) -> bool {
        let (lower, upper) = self.range();
        !y.is_finite()
            || y == lower
            || y == upper
            || (self != Self::Probit && lower < y && y < upper)
    }

    /// The response or its threshold, and the side: 1 above, −1 below, and 0 if it is seen.
    #[inline(always)]
    pub(crate) fn read<T: Real>(self, y: T) -> (T, T) {
        let ((lower, upper), one) = (self.range(), y.constant(1.0));
        let side =
            one.only_if(y.constant(upper).at_most(y)) - one.only_if(y.at_most(y.constant(lower)));
        (if self == Self::Probit { y.constant(0.0) } else { y }, side)
    }

    /// Another value that it can report, as if `noise` of its sds were added. A missing one stays.
    pub(crate) fn disturbed(self, y: f64, noise: f64, sd: f64) -> f64 {
        let (lower, upper) = self.range();
        match self {
            _ if !y.is_finite() => y,
            Self::Probit => (y + noise).round().clamp(lower, upper),
            _ => (y + noise * sd).clamp(lower, upper),
        }
    }
}
