//! Every number that steers a search. Distances are in standard errors, and gains in the objective.

/// A maximum is at most this far away.
pub const TOLERANCE: f64 = 0.01;
/// What a step of [`TOLERANCE`] gains. A smaller gain is no improvement.
pub const LEAST_GAIN: f64 = TOLERANCE * TOLERANCE / 2.0;
/// A search aims for this distance, so that more digits are right where that comes cheaply.
pub const AIM: f64 = 5e-4;

// The damping, which is added to the unit diagonal of B.

pub const FIRST_DAMPING: f64 = 1e-2;
/// The first one where B is known to fit, or the start is near a ridge.
pub const NEAR_DAMPING: f64 = 1e-4;
/// Below this, rounding in B would decide the step.
pub const LEAST_DAMPING: f64 = 1e-11;
/// It rises tenfold if B alone would have overshot by the first factor, and falls below the second.
pub const OVERSHOOT: [f64; 2] = [2.0, 1.3];

// The metric.

/// With fewer rows for each coordinate, the whole B is too noisy to steer by, and its blocks serve.
pub const ROWS_FOR_WHOLE: usize = 6;
/// After this gain, B and the quasi-Newton pairs describe another place.
pub const STALE_GAIN: f64 = 20.0;
/// A stale B is renewed once the passes since have cost twice as much, and any B after ten times.
pub const RENEWAL: [usize; 2] = [2, 10];
pub const MOST_PAIRS: usize = 100;
/// A diagonal entry of B below this might be nothing but rounding, and is looked at more closely.
pub const SUSPECT: f64 = 1e-8;
/// One below this, also relative to its coordinate, is zero in any sensible unit.
pub const FADED: f64 = 1e-30;
/// A direction is flat if less than this share of a coordinate's information is its own.
pub const FLAT: f64 = 1e-11;

// The line search, with Wolfe's conditions.

/// A step must gain this share of what its first slope promises.
pub const SUFFICIENT_GAIN: f64 = 1e-4;
/// It is long enough once its slope has fallen to this share.
pub const FALLEN_SLOPE: f64 = 0.9;
pub const MOST_TRIALS: usize = 14;

// When a climb pauses.

/// It is stuck after this many failed steps in a row.
pub const MOST_FAILURES: usize = 3;
/// After this many passes, and a sixteenth of those so far, it leaps. It is slow if they have gained
/// less than [`SLOW_GAIN`] even then.
pub const WINDOW: usize = 20;
pub const SLOW_GAIN: f64 = 0.5;
/// A leap multiplies no coordinate by more, so that a ridge is recognised before it is flat.
pub const LONGEST_LEAP: f64 = 3.0;
/// The passes in which a leap must get back onto its ridge.
pub const LEAP_PASSES: usize = 4;

// The ways out of a point that steps cannot leave.

/// At a kink, gradients are sampled this far away.
pub const KINK_RADIUS: f64 = 1e-4;
pub const MOST_SAMPLES: usize = 60;
/// At a saddle, this many products with the Hessian look for a way up.
pub const MOST_PRODUCTS: usize = 8;
/// A curvature below this, in the units of B, counts as none.
pub const NO_CURVATURE: f64 = 0.01;

/// A quick Hessian must match an exact product this closely, in the units of its diagonal.
pub const AGREEMENT: f64 = 1e-9;
