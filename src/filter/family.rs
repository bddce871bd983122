//! What a measurement reports of its response.

use std::ops::Range;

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
    /// The number of cutpoints below `y*`. Fix its sd at 1, and keep the cutpoints increasing.
    Ordered {
        /// The position of the first cutpoint among the parameters. The others follow it.
        first_cutpoint: usize,
        /// At least 2, which is one more than the cutpoints.
        n_categories: usize,
    },
}

impl Family {
    fn range(self) -> (f64, f64) {
        match self {
            Self::Gaussian => (f64::NEG_INFINITY, f64::INFINITY),
            Self::Probit => (0.0, 1.0),
            Self::Ordered { n_categories, .. } => (0.0, n_categories as f64 - 1.0),
            Self::Tobit { lower, upper } => {
                (lower.unwrap_or(f64::NEG_INFINITY), upper.unwrap_or(f64::INFINITY))
            }
        }
    }

    /// The positions of its cutpoints.
    pub(crate) fn cutpoints(self) -> Range<usize> {
        let Self::Ordered { first_cutpoint, n_categories } = self else { return 0..0 };
        first_cutpoint..first_cutpoint.saturating_add(n_categories.saturating_sub(1))
    }

    /// Whether it never reports the response itself.
    pub(crate) fn is_discrete(self) -> bool {
        matches!(self, Self::Probit | Self::Ordered { .. })
    }

    pub(crate) fn check(self, n_params: usize) -> Result<()> {
        require!(
            self.cutpoints().end <= n_params,
            "families",
            "read beyond the {n_params} parameters"
        );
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
            || ((lower..=upper).contains(&y) && (!self.is_discrete() || y.fract() == 0.0))
    }

    /// Whether a value is the response itself.
    #[inline(always)]
    pub(crate) fn shows<T: Real>(self, y: T) -> T::Mask {
        let (lower, upper) = if self.is_discrete() { (0.0, 0.0) } else { self.range() };
        y.constant(lower).less(y) & y.less(y.constant(upper))
    }

    /// The thresholds below and above the response, each with whether there is one.
    #[inline(always)]
    pub(crate) fn interval<T: Real>(self, y: T, cutpoints: &[T::Shared]) -> [(T, T::Mask); 2] {
        let (floor, ceiling) = (y.constant(self.range().0), y.constant(self.range().1));
        if !self.is_discrete() {
            return [(y, ceiling.at_most(y)), (y, y.at_most(floor))];
        }
        let (mut lower, mut upper) = (y.constant(0.0), y.constant(0.0));
        for (k, &cutpoint) in cutpoints.iter().enumerate() {
            upper = T::select(y.equals(y.constant(k as f64)), y.spread(cutpoint), upper);
            lower = T::select(y.equals(y.constant(k as f64 + 1.0)), y.spread(cutpoint), lower);
        }
        [(lower, floor.less(y)), (upper, y.less(ceiling))]
    }

    /// Another value that it can report, as if `noise` of its sds were added. A missing one stays.
    /// A category may have no width, so an ordered one can only become some `other` individual's.
    pub(crate) fn disturbed(self, y: f64, noise: f64, sd: f64, other: f64) -> f64 {
        let (lower, upper) = self.range();
        match self {
            _ if !y.is_finite() => y,
            Self::Ordered { .. } if noise.abs() > 0.5 => [other, lower, upper]
                [if other.is_finite() && other != y { 0 } else { 1 + usize::from(noise > 0.0) }],
            _ if self.is_discrete() => (y + noise).round().clamp(lower, upper),
            _ => (y + noise * sd).clamp(lower, upper),
        }
    }
}
