//! The sizes of an individual's beliefs, and their limits.

use serde::Deserialize;

use crate::error::{Result, require};

/// The most latent factors that a model may have.
pub const MAX_LATENT_FACTORS: usize = 64;

/// The most entries that one row or one shared operand may have. Scratch memory is a
/// multiple of this, so it keeps a bad size from exhausting the machine.
pub const MAX_WIDTH: usize = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizes {
    pub n_mixtures: usize,
    pub n_latent: usize,
    /// The number of observed factors in a predict, and of controls in an update.
    pub n_observed: usize,
    /// How many of the observed factors are [uncertain](super::Origin::uncertain).
    #[serde(skip)]
    pub n_uncertain: usize,
}

impl Sizes {
    pub fn new(n_mixtures: usize, n_latent: usize, n_observed: usize) -> Self {
        Self { n_mixtures, n_latent, n_observed, n_uncertain: 0 }
    }

    pub fn check(self) -> Result<()> {
        let Self { n_mixtures, n_latent: n, n_observed, .. } = self;
        require!(
            (1..=MAX_LATENT_FACTORS).contains(&n),
            "states",
            "has {n} latent factors, but must have from 1 to {MAX_LATENT_FACTORS}"
        );
        let points = n_observed.saturating_add(n).saturating_mul(self.n_points());
        require!(
            n_mixtures > 0 && n_mixtures.saturating_mul(points) <= MAX_WIDTH,
            "states",
            "has {n_mixtures} mixture components, but must have from 1 to {} at this size",
            MAX_WIDTH / points
        );
        Ok(())
    }

    /// The number of latent and observed factors.
    #[inline(always)]
    pub fn n_all(self) -> usize {
        self.n_latent + self.n_observed
    }

    /// The number of sigma points.
    #[inline(always)]
    pub fn n_points(self) -> usize {
        2 * (self.n_latent + self.n_uncertain) + 1
    }
}
