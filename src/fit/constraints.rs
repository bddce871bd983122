//! Restrictions on the parameters, and the polyhedron that they leave.

use std::collections::BTreeMap;

use super::ces::LEAST_SHARE;
use crate::error::{Result, require};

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
    linear: Vec<Restriction>,
    general_ces: Vec<Vec<usize>>,
}

/// `lower ≤ Σ weight · parameter ≤ upper`.
#[derive(Clone, Debug, PartialEq)]
struct Restriction {
    terms: Vec<(usize, f64)>,
    lower: f64,
    upper: f64,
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
}

/// `Σ weight · variable = total`.
#[derive(Clone, Debug, Default)]
pub struct Equation {
    pub terms: BTreeMap<usize, f64>,
    pub total: f64,
}

/// Variables in a box, tied by equations. Equal parameters share one variable. Each inequality has
/// a *slack* variable of its own, which holds its sum.
#[derive(Clone, Debug)]
pub struct Region {
    pub variable_of: Vec<usize>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// They have no variable that is fixed.
    pub equations: Vec<Equation>,
    /// Each slack variable, with its equation.
    pub slacks: Vec<(usize, usize)>,
    /// The parameters of each such function.
    pub general_ces: Vec<Vec<usize>>,
}

/// What is left of a sum counts as zero below this share of its terms.
pub const CANCELLED: f64 = 1e-11;

/// The first parameter of each one's class.
pub fn classes(n_params: usize, pairs: &[[usize; 2]]) -> Vec<usize> {
    let mut first: Vec<_> = (0..n_params).collect();
    let root = |first: &[usize], mut position: usize| {
        while first[position] != position {
            position = first[position];
        }
        position
    };
    for pair in pairs {
        let [a, b] = pair.map(|position| root(&first, position));
        first[a.max(b)] = a.min(b);
    }
    (0..n_params).map(|position| root(&first, position)).collect()
}

impl Region {
    pub fn new(constraints: &Constraints, n_params: usize) -> Result<Self> {
        let terms = constraints.linear.iter().flat_map(|restriction| &restriction.terms);
        let mut positions = constraints
            .equal
            .iter()
            .flatten()
            .chain(constraints.general_ces.iter().flatten())
            .chain(terms.clone().map(|term| &term.0));
        require!(
            positions.all(|&at| at < n_params),
            "constraints",
            "name a position beyond the {n_params} parameters"
        );
        let are_numbers = terms.clone().all(|term| term.1.is_finite())
            && constraints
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
            constraints.general_ces.iter().all(is_whole),
            "constraints",
            "need 2n + 1 positions for a general CES function"
        );

        // A variable is named after its first parameter. The other names stay fixed and unused.
        let variable_of = classes(n_params, &constraints.equal);
        let side = |infinity| {
            (0..n_params).map(|at| if variable_of[at] == at { infinity } else { 0.0 }).collect()
        };
        let (lower, upper) = (side(f64::NEG_INFINITY), side(f64::INFINITY));
        let mut region = Self {
            variable_of,
            lower,
            upper,
            equations: vec![],
            slacks: vec![],
            general_ces: constraints.general_ces.clone(),
        };
        let (bounds, others): (Vec<_>, Vec<_>) =
            constraints.linear.iter().partition(|own| own.terms.len() == 1);
        bounds
            .into_iter()
            .chain(others)
            .try_for_each(|restriction| region.restrict(restriction))?;
        // A later restriction may have fixed a variable of an earlier one.
        for index in 0..region.equations.len() {
            let Equation { terms, total } = std::mem::take(&mut region.equations[index]);
            let (terms, fixed) = region.without_fixed(terms.into_iter());
            region.equations[index] = Equation { terms, total: total - fixed };
        }
        for &gamma in constraints.general_ces.iter().flat_map(|own| &own[..own.len() / 2]) {
            let at = region.variable_of[gamma];
            region.lower[at] = region.lower[at].max(LEAST_SHARE).min(region.upper[at]);
        }
        Ok(region)
    }

    pub fn is_fixed(&self, variable: usize) -> bool {
        self.lower[variable] == self.upper[variable]
    }

    /// The terms of variables that can move, and the sum of the others.
    fn without_fixed(
        &self, terms: impl Iterator<Item = (usize, f64)>,
    ) -> (BTreeMap<usize, f64>, f64) {
        let (mut free, mut fixed) = (BTreeMap::new(), 0.0);
        for (variable, weight) in terms {
            match self.is_fixed(variable) {
                true => fixed += weight * self.lower[variable],
                false => *free.entry(variable).or_default() += weight,
            }
        }
        free.retain(|_, weight| *weight != 0.0);
        (free, fixed)
    }

    fn restrict(&mut self, Restriction { terms: given, lower, upper }: &Restriction) -> Result<()> {
        let (mut terms, fixed) =
            self.without_fixed(given.iter().map(|&(at, weight)| (self.variable_of[at], weight)));
        let (lower, upper, slack) = (lower - fixed, upper - fixed, CANCELLED * fixed.abs());
        let is_possible = match terms.first_key_value() {
            None => lower <= slack && upper >= -slack,
            Some((&variable, &weight)) if terms.len() == 1 => {
                let (a, b) = (lower / weight, upper / weight);
                let (own_lower, own_upper) =
                    (self.lower[variable].max(a.min(b)), self.upper[variable].min(a.max(b)));
                (self.lower[variable], self.upper[variable]) =
                    (own_lower, own_upper.max(own_lower));
                lower <= upper && own_lower <= own_upper + slack / weight.abs()
            }
            Some(_) => {
                if lower < upper {
                    self.slacks.push((self.lower.len(), self.equations.len()));
                    terms.insert(self.lower.len(), -1.0);
                    self.lower.push(lower);
                    self.upper.push(upper);
                }
                self.equations
                    .push(Equation { terms, total: if lower < upper { 0.0 } else { lower } });
                lower <= upper
            }
        };
        let positions: Vec<_> = given.iter().map(|term| term.0).collect();
        require!(
            is_possible,
            "constraints",
            "contradict each other at the positions {positions:?}"
        );
        Ok(())
    }

    pub fn params(&self, variables: &[f64]) -> Vec<f64> {
        self.variable_of.iter().map(|&variable| variables[variable]).collect()
    }

    /// Variables in the box that are close to `params`, and that nearly meet the equations.
    pub fn near(&self, params: &[f64]) -> Vec<f64> {
        const MOST_SWEEPS: usize = 2000;
        let (mut values, mut counts) = (vec![0.0; self.lower.len()], vec![0.0; self.lower.len()]);
        for (&variable, &param) in self.variable_of.iter().zip(params) {
            counts[variable] += 1.0;
            values[variable] += (param - values[variable]) / counts[variable];
        }
        for &(slack, equation) in &self.slacks {
            values[slack] = self.equations[equation]
                .terms
                .iter()
                .map(|(&at, weight)| weight * values[at])
                .sum();
        }
        let clamp = |values: &mut [f64], at: usize| {
            values[at] = values[at].clamp(self.lower[at], self.upper[at])
        };
        (0..values.len()).for_each(|at| clamp(&mut values, at));
        // Projections on each equation and on the box, in turn, approach their intersection.
        for _ in 0..MOST_SWEEPS {
            let mut has_moved = false;
            for Equation { terms, total } in &self.equations {
                let products = terms.iter().map(|(&at, weight)| weight * values[at]);
                let (gap, size) =
                    (total - products.clone().sum::<f64>(), products.map(f64::abs).sum::<f64>());
                if gap.abs() <= 1e-14 * size {
                    continue;
                }
                let share = gap / terms.values().map(|weight| weight * weight).sum::<f64>();
                for (&at, weight) in terms {
                    values[at] += share * weight;
                    clamp(&mut values, at);
                }
                has_moved = true;
            }
            if !has_moved {
                break;
            }
        }
        values
    }
}
