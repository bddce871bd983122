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
use super::drained;
use super::update::{Residual, ResidualBar};
use crate::memory::filled;
use crate::real::normal::HALF_LN_2_PI;
use crate::real::{Real, enter};

/// `exp(−NEGLIGIBLE)` is below the rounding error of 1.
const NEGLIGIBLE: f64 = 40.0;
/// This many precisions between 1 / `PRECISION_RANGE` and it have a finite product.
const PRODUCT_LENGTH: usize = 12;
const PRECISION_RANGE: f64 = 1e25;
/// The derivative in a weight of zero can exceed any float. It is cut at this exponent.
const LARGEST_LOG_RATIO: f64 = 600.0;

impl<T: Real> Residual<T> {
    /// `e² / S`.
    #[inline(always)]
    fn square(self) -> T {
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

/// Bayes' rule in logs: returns c, and turns each l into `l − c`, the change in `ln π`.
///
/// All is measured from the likeliest component, since a huge l would round `ln π` away.
#[inline(always)]
pub fn weigh<T: Real>(log_densities: &mut [T], log_weights: &[T]) -> T {
    if let [density] = log_densities {
        return drained(density);
    }
    let (mut top_density, mut top_weight) = (log_densities[0], log_weights[0]);
    let zero = top_density.constant(0.0);
    for (&density, &weight) in log_densities.iter().zip(log_weights).skip(1) {
        let leads = zero.less((density - top_density) + (weight - top_weight));
        top_density = T::select(leads, density, top_density);
        top_weight = T::select(leads, weight, top_weight);
    }
    top_density = top_density.only_if(top_density.finite());
    top_weight = top_weight.only_if(top_weight.finite());
    let mut sum = zero;
    for (&density, &weight) in log_densities.iter().zip(log_weights) {
        sum += ((density - top_density) + (weight - top_weight)).exp();
    }
    let rest = sum.ln() + top_weight;
    for density in log_densities {
        *density = (*density - top_density) - rest;
    }
    top_density + rest
}

/// Whether an update with the contribution c moves the weights. A measurement that no
/// component can explain says nothing about them.
#[inline(always)]
pub fn moves_weights<T: Real>(present: T::Mask, contribution: T) -> T::Mask {
    present & !contribution.equals(contribution.constant(f64::NEG_INFINITY))
}

/// The first updates of one individual; all later ones are missing.
#[derive(Clone, Copy)]
pub struct Evidence<'a, T: Real> {
    pub present: &'a [T::Mask],
    /// (n_mixtures, n_updates).
    pub residuals: &'a [Residual<T>],
}

#[derive(Clone, Copy)]
struct Stage<T: Real> {
    /// c, before it is clipped.
    contribution: T,
    /// `clip′(c)`.
    slope: T,
    moves_weights: T::Mask,
}

pub struct Likelihood<T: Real> {
    clipping: Clipping,
    n_updates: usize,
    log_weights: Vec<T::Shared>,
    /// What a missing update contributes.
    clipped_zero: f64,
    /// Clipping changes nothing while a component's `Σ e² / S` stays below this.
    safe_squares: T::Shared,
    /// The number of stages: 1 if the sum telescoped, otherwise the number of updates.
    n_stages: usize,
    /// `ln(π / w)` after each stage, (n_stages, n_mixtures). In reverse, l̄.
    log_ratios: Vec<T>,
    stages: Vec<Stage<T>>,
    terms: Vec<T>,
    weights: Vec<T>,
    /// In reverse, for each component: the part of l̄ that passes through later weights.
    carried: Vec<T>,
    weights_bar: Vec<T>,
}

impl<T: Real> Likelihood<T> {
    pub fn new(zero: T, clipping: Clipping, n_updates: usize, n_mixtures: usize) -> Self {
        let stage = Stage { contribution: zero, slope: zero, moves_weights: zero.less(zero) };
        Self {
            clipping,
            n_updates,
            clipped_zero: clipping.apply(0.0).0,
            safe_squares: zero.shared(0.0),
            log_weights: filled(zero.shared(0.0), n_mixtures),
            n_stages: 0,
            log_ratios: filled(zero, n_updates.max(1) * n_mixtures),
            stages: filled(stage, n_updates.max(1)),
            terms: filled(zero, n_mixtures),
            weights: filled(zero, n_mixtures),
            carried: filled(zero, n_mixtures),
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
            Clipping { upper: Some(_), .. } => f64::NEG_INFINITY,
            Clipping { lower: Some(bound), .. } => {
                -bound.at - NEGLIGIBLE / bound.hardness - NEGLIGIBLE
            }
            _ => f64::MAX / 4.0,
        };
        self.safe_squares = (-total_weight.ln().abs() + room) * 2.0;
    }

    #[inline(never)]
    pub fn forward(&mut self, updates: Evidence<T>) -> T {
        enter!(self.terms[0], self.telescoped(updates)).unwrap_or_else(|| self.staged(updates))
    }

    /// Takes the log densities in the stage's `log_ratios` to `ln(π / w)`, and returns c.
    #[inline(always)]
    fn reweigh(&mut self, stage: usize, present: T::Mask) -> T {
        let (n_mixtures, zero) = (self.terms.len(), self.terms[0].constant(0.0));
        let (earlier, ratios) = self.log_ratios.split_at_mut(stage * n_mixtures);
        let before =
            |m: usize| if stage == 0 { zero } else { earlier[(stage - 1) * n_mixtures + m] };
        for m in 0..n_mixtures {
            self.terms[m] = before(m) + zero.spread(self.log_weights[m]);
        }
        let contribution = weigh(&mut ratios[..n_mixtures], &self.terms).only_if(present);
        let moves = moves_weights(present, contribution);
        for m in 0..n_mixtures {
            ratios[m] = before(m) + ratios[m].only_if(moves);
        }
        self.stages[stage] =
            Stage { contribution, slope: zero.constant(1.0), moves_weights: moves };
        contribution
    }

    /// The sum as one stage, unless some individual may come near a bound.
    #[inline(always)]
    fn telescoped(&mut self, Evidence { present, residuals }: Evidence<T>) -> Option<T> {
        let (zero, one) = (self.terms[0].constant(0.0), self.terms[0].constant(1.0));
        let mut count = zero;
        for &present in present {
            count += one.only_if(present);
        }
        for m in 0..self.terms.len() {
            let (mut squares, mut logs, mut smallest, mut largest) = (zero, zero, one, one);
            let residuals = &residuals[m * self.n_updates..][..present.len()];
            for (residuals, present) in
                residuals.chunks(PRODUCT_LENGTH).zip(present.chunks(PRODUCT_LENGTH))
            {
                let mut product = one;
                for (&residual, &present) in residuals.iter().zip(present) {
                    let precision = T::select(present, residual.precision, one);
                    squares += residual.square();
                    product = product * precision;
                    (smallest, largest) = (smallest.smaller(precision), largest.larger(precision));
                }
                logs += product.ln();
            }
            let in_range = (one * PRECISION_RANGE.recip()).less(smallest)
                & largest.less(one * PRECISION_RANGE);
            if T::any(!(in_range & squares.less(zero.spread(self.safe_squares)))) {
                return None;
            }
            self.log_ratios[m] = (logs - squares) * 0.5 - count * HALF_LN_2_PI;
        }
        self.n_stages = 1;
        Some(self.reweigh(0, zero.less(count)))
    }

    /// The sum with a stage for each update.
    #[inline(never)]
    pub fn staged(&mut self, Evidence { present, residuals }: Evidence<T>) -> T {
        let (n_mixtures, any) = (self.terms.len(), self.terms[0]);
        self.n_stages = present.len();
        enter!(any, {
            let mut total =
                any.constant(self.clipped_zero * (self.n_updates - present.len()) as f64);
            for (k, &present) in present.iter().enumerate() {
                any.begin_stretch();
                for m in 0..n_mixtures {
                    let residual = residuals[m * self.n_updates + k];
                    let ln_sd =
                        T::select(present, residual.precision, any.constant(1.0)).ln() * -0.5;
                    self.log_ratios[k * n_mixtures + m] = residual.log_density(ln_sd);
                }
                let (value, slope) = self.clipping.apply(self.reweigh(k, present));
                self.stages[k].slope = slope;
                total += value;
            }
            total
        })
    }

    /// After [`Likelihood::staged`]: cₖ, before it is clipped.
    #[inline(always)]
    pub fn contribution(&self, k: usize) -> T {
        self.stages[k].contribution
    }

    /// After [`Likelihood::staged`]: `ln πₘ` after the first `n_updates` updates.
    #[inline(always)]
    pub fn log_weight(&self, m: usize, n_updates: usize) -> T {
        let first = self.terms[0].spread(self.log_weights[m]);
        match n_updates.checked_sub(1) {
            Some(k) => first + self.log_ratios[k * self.terms.len() + m],
            None => first,
        }
    }

    /// Prepares [`Likelihood::density_bar`]. With the slopes κ and the weights πₖ after
    /// update k, `l̄ₖ = κₖ πₖ + Σ_{j>k} κⱼ (πⱼ − πⱼ₋₁)`.
    #[inline(never)]
    pub fn backward(&mut self, bar: T) {
        let (n_mixtures, zero) = (self.terms.len(), bar.constant(0.0));
        enter!(bar, {
            // `terms` holds π of the next stage that moved the weights, and this its κ.
            let mut next_slope = zero;
            self.carried.fill(zero);
            self.terms.fill(zero);
            for stage in (0..self.n_stages).rev() {
                bar.begin_stretch();
                let (slope, moves) =
                    (self.stages[stage].slope * bar, self.stages[stage].moves_weights);
                let ratios = &mut self.log_ratios[stage * n_mixtures..][..n_mixtures];
                if n_mixtures == 1 {
                    ratios[0] = slope.only_if(moves);
                    continue;
                }
                let mut total = zero;
                for m in 0..n_mixtures {
                    self.weights[m] = (ratios[m] + bar.spread(self.log_weights[m])).exp();
                    total += self.weights[m];
                }
                for m in 0..n_mixtures {
                    // A sole weight must be exactly 1, as its changes can multiply a huge e².
                    let weight = self.weights[m] / total;
                    let ratio = ratios[m].smaller(bar.constant(LARGEST_LOG_RATIO)).exp();
                    self.weights_bar[m] += ((slope - next_slope) * ratio).only_if(moves);
                    self.carried[m] += (next_slope * (self.terms[m] - weight)).only_if(moves);
                    self.terms[m] = T::select(moves, weight, self.terms[m]);
                    ratios[m] = slope.mul_add(weight, self.carried[m]).only_if(moves);
                }
                next_slope = T::select(moves, slope, next_slope);
            }
        })
    }

    /// l̄ for component `m` and update `k`.
    #[inline(always)]
    pub fn density_bar(&self, m: usize, k: usize) -> T {
        self.log_ratios[k.min(self.n_stages - 1) * self.terms.len() + m]
    }

    #[inline(always)]
    pub fn drain_weight(&mut self, m: usize) -> T {
        drained(&mut self.weights_bar[m])
    }
}
