//! Restrictions on the parameters.

use super::ces::LEAST_SHARE;
use crate::error::{Result, require};
use crate::optim::{Contradiction, Region, Restriction};

/// Bounds and linear restrictions on a vector of parameters. They may overlap in any way.
///
/// ```
/// let constraints = skillmodels_rs::Constraints::default()
///     .fix(0, 1.0)
///     .bound(1, 0.001, f64::INFINITY)
///     .equal(&[1, 2])
///     .probability(&[3, 4, 5]);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Constraints {
    equal: Vec<[usize; 2]>,
    held: Vec<(usize, f64)>,
    linear: Vec<Restriction>,
    pub(super) general_ces: Vec<Vec<usize>>,
}

impl Constraints {
    /// `lower ≤ Σ weight · parameter ≤ upper`, for pairs of a position and a weight. Either side may
    /// be infinite, and equal sides make it an equation.
    pub fn linear(mut self, terms: &[(usize, f64)], lower: f64, upper: f64) -> Self {
        self.linear.push(Restriction { terms: terms.to_vec(), lower, upper });
        self
    }

    /// Keeps a parameter between two values, which may be infinite.
    pub fn bound(self, position: usize, lower: f64, upper: f64) -> Self {
        self.linear(&[(position, 1.0)], lower, upper)
    }

    /// Holds a parameter at a value.
    pub fn fix(self, position: usize, value: f64) -> Self {
        self.bound(position, value, value)
    }

    /// Makes parameters equal.
    pub fn equal(mut self, positions: &[usize]) -> Self {
        self.equal.extend(positions.windows(2).map(|pair| [pair[0], pair[1]]));
        self
    }

    /// Keeps each parameter at least as large as the one before.
    pub fn increasing(self, positions: &[usize]) -> Self {
        let add = |all: Self, pair: &[usize]| {
            all.linear(&[(pair[0], -1.0), (pair[1], 1.0)], 0.0, f64::INFINITY)
        };
        positions.windows(2).fold(self, add)
    }

    /// Keeps the γ of `tfp · ln Σ γᵢ exp(σᵢ xᵢ)` positive, and lets the search change the sign of
    /// its curvature. The positions are those of each γ, of each σ, and of tfp.
    pub fn general_ces(mut self, positions: &[usize]) -> Self {
        self.general_ces.push(positions.to_vec());
        let add = |all: Self, &at: &usize| all.bound(at, 0.0, f64::INFINITY);
        positions[..positions.len() / 2].iter().fold(self, add)
    }

    /// Keeps parameters from being negative, and their sum at 1.
    pub fn probability(self, positions: &[usize]) -> Self {
        let terms: Vec<_> = positions.iter().map(|&position| (position, 1.0)).collect();
        let add = |all: Self, &position: &usize| all.bound(position, 0.0, f64::INFINITY);
        positions.iter().fold(self.linear(&terms, 1.0, 1.0), add)
    }

    /// Like [`Constraints::fix`], but the value overrides the bounds, also those of equal parameters.
    pub(crate) fn hold(mut self, position: usize, value: f64) -> Self {
        self.held.push((position, value));
        self
    }

    pub(crate) fn check(&self, n_params: usize) -> Result<()> {
        let terms = self.linear.iter().flat_map(|own| &own.terms).chain(&self.held);
        let lists = self.equal.iter().flatten().chain(self.general_ces.iter().flatten());
        let mut positions = lists.chain(terms.clone().map(|term| &term.0));
        require!(
            positions.all(|&at| at < n_params),
            "constraints",
            "name a position beyond the {n_params} parameters"
        );
        let are_numbers = terms.clone().all(|term| term.1.is_finite())
            && self
                .linear
                .iter()
                .all(|own| own.lower < f64::INFINITY && own.upper > f64::NEG_INFINITY);
        require!(
            are_numbers,
            "constraints",
            "need finite weights, and sides that a number can meet"
        );
        let is_whole = |positions: &Vec<usize>| positions.len() % 2 == 1 && positions.len() > 1;
        require!(
            self.general_ces.iter().all(is_whole),
            "constraints",
            "need 2n + 1 positions for a general CES function"
        );
        Ok(())
    }

    /// For constraints that have passed their check.
    pub(crate) fn region(&self, n_params: usize) -> std::result::Result<Region, Contradiction> {
        let mut region = Region::new(n_params, &self.equal, &self.held, &self.linear)?;
        for &gamma in self.general_ces.iter().flat_map(|own| &own[..own.len() / 2]) {
            let at = region.variable_of[gamma];
            region.lower[at] = region.lower[at].max(LEAST_SHARE).min(region.upper[at]);
        }
        Ok(region)
    }
}
