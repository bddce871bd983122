//! Every number that steers a fit, beyond those of [its search](crate::optim::settings).

/// Heights that differ by less belong to one maximum.
pub const SAME: f64 = 0.01;
/// The gradients that one search may take.
pub const MOST_PASSES: usize = 3000;
/// A search has stalled after this many pauses in a row without a gain.
pub const MOST_IDLE_PAUSES: usize = 5;

// Identification.

/// A direction that too few individuals inform adds at least 1 to the score statistic. So from this
/// value on, copies of the data have a say.
pub const FEW_INDIVIDUALS: f64 = 0.5;
/// The noise in a copy, in the sds of the measurements.
pub const NOISE: f64 = 0.5;
/// What the copies count for, beside the data.
pub const WEIGHT_OF_COPIES: f64 = 0.05;
/// A coordinate is weak if less than this share of its information is its own.
pub const WEAK: f64 = 1e-4;
/// A parameter moves along a flat direction if it has at least this share in it.
pub const MOVES: f64 = 1e-6;

// Parameters that diverge.

/// A coordinate is as good as infinite once its reciprocal is this many standard errors from zero.
pub const NEAR_INFINITY: f64 = 0.1;
/// A coordinate matters if setting it to nearly zero loses this much.
pub const MATTERS: f64 = 0.05;

// Mixtures.

/// A component has collapsed if the log-likelihood rises this fast in the logarithm of the bounds.
/// Each individual on a single point adds 1.
pub const COLLAPSE_PULL: f64 = 0.5;
/// In the direction of a split, this share of the variance lies between the components.
pub const BETWEEN: f64 = 0.6;
/// So many measurements are tried as the carrier of a split, with this share of their sd.
pub const MOST_CARRIERS: usize = 4;
pub const CARRIED_NOISE: f64 = 0.2;
/// This many splits for each component are screened on the first periods of some individuals.
pub const SPLITS_PER_COMPONENT: usize = 3;
pub const MOST_SCREENED: usize = 4000;
pub const SCREENING_PASSES: usize = 40;
/// Screening sees a part of the data, so a split this far behind may still lead in the end.
pub const CLOSE: f64 = 6.0;
/// Splits whose means are further apart, in the factors' sds, can lead to different maxima.
pub const DISTINCT: f64 = 0.1;

// The race.

/// Starts run side by side in heats of this many. By default there is one, or [`MOST_HEATS`] if it
/// finds several maxima.
pub const HEAT: usize = 4;
pub const MOST_HEATS: usize = 3;
/// Only a maximum this far below the best counts as another one there.
pub const DISTINCT_HEIGHT: f64 = 0.5;
/// The sds of the logarithms of the factors by which further starts scatter sds and curved terms.
pub const SD_SCATTER: f64 = 0.3;
pub const CURVE_SCATTER: f64 = 1.2;
/// Starts at the best maximum so far scatter by this share of that.
pub const NEARBY: f64 = 0.3;
/// The passes of a heat's first round. Each later one adds a quarter of those so far.
pub const ROUND: usize = 8;
/// A start has joined a known maximum if it is at most this far below, and heads straight for it.
pub const JOINING: f64 = 3.0;
/// A start is dropped if this many rounds like its last would leave it behind.
pub const PATIENCE: f64 = 4.0;
/// The distance at which a start has arrived, and in screening, in standard errors.
pub const ROUGH_AIM: f64 = 0.02;
pub const SCREENING_AIM: f64 = 0.3;

/// A draw aims for this distance. It must pass the same test as a fit, but needs no further digits.
pub const AIM_OF_DRAWS: f64 = 4e-3;
