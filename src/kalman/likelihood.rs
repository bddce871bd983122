//! An individual's log-likelihood, from the residuals of all updates.
//!
//! Component m gives update k the log density `lₖₘ = −(ln 2π + ln S + e² / S) / 2`. With
//! the weights π before the update, it contributes `clip(cₖ)`, where
//!
//! ```text
//! cₖ = ln Σₘ πₘ exp(lₖₘ)        πₘ ·= exp(lₖₘ − cₖ)
//! ```
//!
//! A missing update has cₖ = 0, and a single component has the weight 1. Where no cₖ is near
//! a bound, the sum telescopes to `ln Σₘ wₘ exp(Σₖ lₖₘ)`, which needs far fewer logarithms.

use super::clipping::Clipping;
use super::update::{Residual, ResidualBar};
use super::weights::{STAGES_PER_STRETCH, Stages};
use crate::memory::filled;
use crate::real::normal::HALF_LN_2_PI;
use crate::real::{Real, enter};

/// `exp(−NEGLIGIBLE)` is below the rounding error of 1.
const NEGLIGIBLE: f64 = 40.0;
/// This many precisions between 1 / `PRECISION_RANGE` and it have a finite product.
const PRODUCT_LENGTH: usize = 12;
const PRECISION_RANGE: f64 = 1e25;

impl<T: Real> Residual<T> {
    /// `e² / S`.
    #[inline(always)]
    pub fn square(self) -> T {
        self.value * self.precision * self.value
    }

    /// l, given `ln √S`.
    #[inline(always)]
    pub fn log_density(self, ln_sd: T) -> T {
        self.square() * -0.5 - ln_sd - HALF_LN_2_PI
    }

    /// A cotangent of zero gives zero, even where e² overflows.
    #[inline(always)]
    pub fn log_density_adjoint(self, bar: T) -> ResidualBar<T> {
        let scaled = self.value * self.precision;
        let value = -(bar * scaled);
        ResidualBar { value, variance: value.mul_add(scaled, bar * self.precision) * -0.5 }
    }
}

/// The first updates of one individual; all later ones are missing.
#[derive(Clone, Copy)]
pub struct Evidence<'a, T: Real> {
    pub present: &'a [T::Mask],
    /// (n_mixtures, n_updates).
    pub residuals: &'a [Residual<T>],
}

/// How the individuals' sums were taken.
#[derive(Clone, Copy)]
enum Way<M> {
    Telescoped,
    Staged,
    /// Staged where the mask holds, and telescoped elsewhere.
    Either(M),
}

impl<M: Copy> Way<M> {
    #[inline(always)]
    fn choose<T: Real<Mask = M>>(&self, staged: &T, telescoped: &T) -> T {
        match *self {
            Self::Telescoped => *telescoped,
            Self::Staged => *staged,
            Self::Either(is_staged) => T::select(is_staged, *staged, *telescoped),
        }
    }
}

pub struct Likelihood<T: Real> {
    clipping: Clipping,
    n_updates: usize,
    log_weights: Vec<T::Shared>,
    /// What a missing update contributes.
    clipped_zero: f64,
    /// Clipping changes nothing while a component's `Σ e² / S` stays below this.
    safe_squares: T::Shared,
    way: Way<T::Mask>,
    /// One stage for all updates.
    whole: Stages<T>,
    /// A stage for each of the first `n_staged` updates.
    each: Stages<T>,
    n_staged: usize,
    /// The running sums of w̄.
    pub weights_bar: Vec<T>,
}

impl<T: Real> Likelihood<T> {
    pub fn new(zero: T, clipping: Clipping, n_updates: usize, n_mixtures: usize) -> Self {
        Self {
            clipping,
            n_updates,
            clipped_zero: clipping.apply(0.0).0,
            safe_squares: zero.shared(0.0),
            log_weights: filled(zero.shared(0.0), n_mixtures),
            way: Way::Staged,
            whole: Stages::new(zero, 1, n_mixtures),
            each: Stages::new(zero, n_updates, n_mixtures),
            n_staged: 0,
            weights_bar: filled(zero, n_mixtures),
        }
    }

    /// Sets the first period's weights w.
    pub fn set_weights(&mut self, weights: &[T::Shared]) {
        if weights.len() > 1 {
            self.log_weights = weights.iter().map(|weight| weight.ln()).collect();
        }
        let zero = self.safe_squares.constant(0.0);
        let total_weight = self.log_weights.iter().fold(zero, |sum, log| sum + log.exp());
        let room = match self.clipping {
            Clipping { lower: Some(bound), .. } => {
                -bound.at - NEGLIGIBLE / bound.hardness - NEGLIGIBLE
            }
            _ => f64::MAX / 4.0,
        };
        self.safe_squares = (-total_weight.ln().abs() + room) * 2.0;
    }

    #[inline(never)]
    pub fn forward(&mut self, updates: Evidence<T>) -> T {
        if self.clipping.upper.is_some() {
            return self.staged(updates);
        }
        enter!(self.weights_bar[0], {
            let (mut total, is_near_bound) = self.telescoped(updates);
            self.way = Way::Telescoped;
            if T::any(is_near_bound) {
                total = T::select(is_near_bound, self.staged(updates), total);
                self.way = Way::Either(is_near_bound);
            }
            total
        })
    }

    /// The sum as one stage, and the individuals for whom it may be wrong.
    #[inline(always)]
    fn telescoped(&mut self, Evidence { present, residuals }: Evidence<T>) -> (T, T::Mask) {
        let (zero, one) = (self.weights_bar[0].constant(0.0), self.weights_bar[0].constant(1.0));
        let (mut count, mut is_safe) = (zero, zero.less(one));
        for m in 0..self.weights_bar.len() {
            let (mut squares, mut logs, mut smallest, mut largest) = (zero, zero, one, one);
            let residuals = &residuals[m * self.n_updates..][..present.len()];
            for (residuals, present) in
                residuals.chunks(PRODUCT_LENGTH).zip(present.chunks(PRODUCT_LENGTH))
            {
                zero.begin_stretch();
                let mut product = one;
                for (&residual, &present) in residuals.iter().zip(present) {
                    let precision = T::select(present, residual.precision, one);
                    squares += residual.square();
                    product = product * precision;
                    (smallest, largest) = (smallest.smaller(precision), largest.larger(precision));
                    if m == 0 {
                        count += one.only_if(present);
                    }
                }
                logs += product.ln();
            }
            zero.begin_stretch();
            is_safe = is_safe
                & (one * PRECISION_RANGE.recip()).less(smallest)
                & largest.less(one * PRECISION_RANGE)
                & squares.less(zero.spread(self.safe_squares));
            self.whole.log_ratios[m] = (logs - squares) * 0.5 - count * HALF_LN_2_PI;
        }
        (self.whole.reweigh(0, &self.log_weights, zero.less(count)), !is_safe)
    }

    /// The sum with a stage for each update.
    #[inline(never)]
    pub fn staged(&mut self, Evidence { present, residuals }: Evidence<T>) -> T {
        let (n_mixtures, any) = (self.weights_bar.len(), self.weights_bar[0]);
        (self.way, self.n_staged) = (Way::Staged, present.len());
        enter!(any, {
            let mut total =
                any.constant(self.clipped_zero * (self.n_updates - present.len()) as f64);
            for (k, &present) in present.iter().enumerate() {
                if k % STAGES_PER_STRETCH == 0 {
                    any.begin_stretch();
                }
                for m in 0..n_mixtures {
                    let residual = residuals[m * self.n_updates + k];
                    let ln_sd =
                        T::select(present, residual.precision, any.constant(1.0)).ln() * -0.5;
                    self.each.log_ratios[k * n_mixtures + m] = residual.log_density(ln_sd);
                }
                let contribution = self.each.reweigh(k, &self.log_weights, present);
                let (value, slope) = self.clipping.apply(contribution);
                self.each.stages[k].slope = slope;
                total += value;
            }
            any.begin_stretch();
            total
        })
    }

    /// After [`Likelihood::staged`]: cₖ, before it is clipped.
    #[inline(always)]
    pub fn contribution(&self, k: usize) -> T {
        self.each.stages[k].contribution
    }

    /// After [`Likelihood::staged`]: `ln πₘ` after the first `n_updates` updates.
    #[inline(always)]
    pub fn log_weight(&self, m: usize, n_updates: usize) -> T {
        let first = self.weights_bar[0].spread(self.log_weights[m]);
        match n_updates.checked_sub(1) {
            Some(k) => first + self.each.log_ratios[k * self.weights_bar.len() + m],
            None => first,
        }
    }

    /// Prepares [`Likelihood::density_bar`].
    #[inline(never)]
    pub fn backward(&mut self, bar: T) {
        if !matches!(self.way, Way::Telescoped) {
            self.each.backward(self.n_staged, &self.log_weights, bar);
        }
        if !matches!(self.way, Way::Staged) {
            self.whole.backward(1, &self.log_weights, bar);
        }
        enter!(
            bar,
            for m in 0..self.weights_bar.len() {
                let own = self.way.choose(&self.each.weights_bar[m], &self.whole.weights_bar[m]);
                self.weights_bar[m] += own;
            }
        )
    }

    /// In place of both passes: gives all of a component's updates this l̄.
    #[inline(always)]
    pub fn set_density_bar(&mut self, m: usize, bar: T) {
        (self.way, self.whole.log_ratios[m]) = (Way::Telescoped, bar);
    }

    /// l̄ for component `m`, if it is the same for all updates.
    #[inline(always)]
    pub fn common_density_bar(&self, m: usize) -> Option<&T> {
        matches!(self.way, Way::Telescoped).then(|| &self.whole.log_ratios[m])
    }

    /// l̄ for component `m` and update `k`.
    #[inline(always)]
    pub fn density_bar(&self, m: usize, k: usize) -> T {
        let staged = &self.each.log_ratios[k * self.weights_bar.len() + m];
        self.way.choose(staged, &self.whole.log_ratios[m])
    }
}
