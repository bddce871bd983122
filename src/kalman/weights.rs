//! The weights of the mixture components, as one stage of evidence after another moves them.

use super::drained;
use crate::memory::filled;
use crate::real::Real;

/// The derivative in a weight of zero can exceed any float. It is cut at this exponent.
const LARGEST_LOG_RATIO: f64 = 600.0;
/// Recorded stages are mostly branched past, which takes less time in groups.
pub const STAGES_PER_STRETCH: usize = 4;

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

#[derive(Clone, Copy)]
pub struct Stage<T: Real> {
    /// c, before it is clipped.
    pub contribution: T,
    /// `κ = clip′(c)`.
    pub slope: T,
    moves_weights: T::Mask,
}

pub struct Stages<T: Real> {
    pub stages: Vec<Stage<T>>,
    /// `ln(π / w)` after each stage, (n_stages, n_mixtures). Before that l, and in reverse l̄.
    pub log_ratios: Vec<T>,
    /// w̄, for the individuals of the last reverse sweep.
    pub weights_bar: Vec<T>,
    terms: Vec<T>,
    weights: Vec<T>,
    /// In reverse, for each component: the part of l̄ that passes through later weights.
    carried: Vec<T>,
}

impl<T: Real> Stages<T> {
    pub fn new(zero: T, n_stages: usize, n_mixtures: usize) -> Self {
        let stage = Stage { contribution: zero, slope: zero, moves_weights: zero.less(zero) };
        let [weights_bar, terms, weights, carried] = [(); 4].map(|()| filled(zero, n_mixtures));
        let (stages, log_ratios) = (filled(stage, n_stages), filled(zero, n_stages * n_mixtures));
        Self { stages, log_ratios, weights_bar, terms, weights, carried }
    }

    /// Takes the log densities in the stage's `log_ratios` to `ln(π / w)`, and returns c.
    #[inline(always)]
    pub fn reweigh(&mut self, stage: usize, log_weights: &[T::Shared], present: T::Mask) -> T {
        let (n_mixtures, zero) = (self.terms.len(), self.terms[0].constant(0.0));
        let (earlier, ratios) = self.log_ratios.split_at_mut(stage * n_mixtures);
        let before =
            |m: usize| if stage == 0 { zero } else { earlier[(stage - 1) * n_mixtures + m] };
        for m in 0..n_mixtures {
            self.terms[m] = before(m) + zero.spread(log_weights[m]);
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

    /// The first `count` stages in reverse. With the weights πₖ after stage k,
    /// `l̄ₖ = κₖ πₖ + Σ_{j>k} κⱼ (πⱼ − πⱼ₋₁)`.
    #[inline(never)]
    pub fn backward(&mut self, count: usize, log_weights: &[T::Shared], bar: T) {
        crate::real::enter!(bar, {
            let (n_mixtures, zero) = (self.terms.len(), bar.constant(0.0));
            // `terms` holds π of the next stage that moved the weights, and this its κ.
            let mut next_slope = zero;
            for m in 0..n_mixtures {
                (self.carried[m], self.terms[m], self.weights_bar[m]) = (zero, zero, zero);
            }
            for stage in (0..count).rev() {
                if (count - 1 - stage).is_multiple_of(STAGES_PER_STRETCH) {
                    bar.begin_stretch();
                }
                let (slope, moves) =
                    (self.stages[stage].slope * bar, self.stages[stage].moves_weights);
                let ratios = &mut self.log_ratios[stage * n_mixtures..][..n_mixtures];
                if n_mixtures == 1 {
                    ratios[0] = slope.only_if(moves);
                    continue;
                }
                let mut total = zero;
                for m in 0..n_mixtures {
                    self.weights[m] = (ratios[m] + bar.spread(log_weights[m])).exp();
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
}
