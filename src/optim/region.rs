//! The polyhedron that bounds and linear restrictions leave.

use std::collections::BTreeMap;

use crate::error::Error;

/// `lower ≤ Σ weight · parameter ≤ upper`.
#[derive(Clone, Debug, PartialEq)]
pub struct Restriction {
    pub terms: Vec<(usize, f64)>,
    pub lower: f64,
    pub upper: f64,
}

/// The positions of parameters to which the restrictions leave no value.
#[derive(Debug)]
pub struct Contradiction(pub Vec<usize>);

impl From<Contradiction> for Error {
    fn from(Contradiction(positions): Contradiction) -> Self {
        Self::invalid(
            "constraints",
            format!("contradict each other at the positions {positions:?}"),
        )
    }
}

/// `Σ weight · variable = total`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Equation {
    pub terms: BTreeMap<usize, f64>,
    pub total: f64,
}

impl Equation {
    /// `Σ weight · variable`, and the size of its terms.
    pub fn sum(&self, values: &[f64]) -> (f64, f64) {
        let products = self.terms.iter().map(|(&at, weight)| weight * values[at]);
        (products.clone().sum(), products.map(f64::abs).sum::<f64>() + self.total.abs())
    }

    /// Substitutes a variable for which `other` has been solved.
    fn eliminate(&mut self, variable: usize, other: &Self) {
        let Some(factor) = self.terms.remove(&variable) else { return };
        let less = |own: f64, other: f64| {
            let rest = own - factor * other;
            if rest.abs() <= CANCELLED * own.abs() { 0.0 } else { rest }
        };
        for (&variable, &weight) in &other.terms {
            let own = self.terms.entry(variable).or_default();
            *own = less(*own, weight);
        }
        self.terms.retain(|_, weight| *weight != 0.0);
        self.total = less(self.total, other.total);
    }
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
}

/// What is left of a sum counts as zero below this share of its terms.
const CANCELLED: f64 = 1e-11;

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
    /// A `held` value also holds for the parameters that equal it, and beyond their bounds.
    pub fn new(
        n_params: usize, equal: &[[usize; 2]], held: &[(usize, f64)], linear: &[Restriction],
    ) -> Result<Self, Contradiction> {
        // A variable is named after its first parameter. The other names stay fixed and unused.
        let variable_of = classes(n_params, equal);
        let side = |infinity| {
            (0..n_params).map(|at| if variable_of[at] == at { infinity } else { 0.0 }).collect()
        };
        let (lower, upper) = (side(f64::NEG_INFINITY), side(f64::INFINITY));
        let mut region = Self { variable_of, lower, upper, equations: vec![], slacks: vec![] };
        let mut is_held = vec![false; n_params];
        for &(at, value) in held {
            region.restrict(&Restriction { terms: vec![(at, 1.0)], lower: value, upper: value })?;
            is_held[region.variable_of[at]] = true;
        }
        let (mut bounds, others): (Vec<_>, Vec<_>) =
            linear.iter().partition(|own| own.terms.len() == 1);
        bounds.retain(|own| !is_held[region.variable_of[own.terms[0].0]]);
        bounds.into_iter().chain(others).try_for_each(|own| region.restrict(own))?;
        // A later restriction may have fixed a variable of an earlier one.
        for index in 0..region.equations.len() {
            let Equation { terms, total } = std::mem::take(&mut region.equations[index]);
            let (terms, fixed) = region.without_fixed(terms.into_iter());
            region.equations[index] = Equation { terms, total: total - fixed };
        }
        region.solve(&region.near(&vec![0.0; n_params]))?;
        Ok(region)
    }

    pub fn n_params(&self) -> usize {
        self.variable_of.len()
    }

    /// The parameters that share one of these variables.
    fn contradiction(&self, variables: impl Iterator<Item = usize>) -> Contradiction {
        let variables: Vec<_> = variables.collect();
        let is_named = |param: &usize| variables.contains(&self.variable_of[*param]);
        Contradiction((0..self.n_params()).filter(is_named).collect())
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

    fn restrict(
        &mut self, Restriction { terms: given, lower, upper }: &Restriction,
    ) -> Result<(), Contradiction> {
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
        let variables = given.iter().map(|term| self.variable_of[term.0]);
        if is_possible { Ok(()) } else { Err(self.contradiction(variables)) }
    }

    /// Solves each equation for a variable that is far from its bounds, by Gauss-Jordan elimination.
    /// That variable is then `total − Σ weight · variable`.
    pub fn solve(&self, values: &[f64]) -> Result<BTreeMap<usize, Equation>, Contradiction> {
        let mut solved: BTreeMap<usize, Equation> = BTreeMap::new();
        for equation in &self.equations {
            let mut own = equation.clone();
            for (variable, other) in equation.terms.keys().filter_map(|at| solved.get_key_value(at))
            {
                own.eliminate(*variable, other);
            }
            let merit = |(&at, weight): (&usize, &f64)| {
                let room = (values[at] - self.lower[at]).min(self.upper[at] - values[at]);
                (room * weight.abs(), weight.abs())
            };
            let best = own
                .terms
                .iter()
                .max_by(|&a, &b| merit(a).partial_cmp(&merit(b)).expect("neither is NaN"));
            let Some((&pivot, &weight)) = best else {
                if own.total == 0.0 {
                    continue;
                }
                return Err(self.contradiction(equation.terms.keys().copied()));
            };
            own.terms.remove(&pivot);
            own.terms.values_mut().chain([&mut own.total]).for_each(|entry| *entry /= weight);
            solved.values_mut().for_each(|other| other.eliminate(pivot, &own));
            solved.insert(pivot, own);
        }
        Ok(solved)
    }

    /// A sum of terms of this size, or the bound that only rounding keeps it from.
    pub fn snapped(&self, variable: usize, value: f64, size: f64) -> f64 {
        let is_near = |bound: &f64| (value - bound).abs() <= CANCELLED * size;
        [self.lower[variable], self.upper[variable]].into_iter().find(is_near).unwrap_or(value)
    }

    pub fn is_on_bound(&self, variable: usize, values: &[f64]) -> bool {
        [self.lower[variable], self.upper[variable]].contains(&values[variable])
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
            let (sum, size) = self.equations[equation].sum(&values);
            values[slack] = self.snapped(slack, sum, size);
        }
        let clamp = |values: &mut [f64], at: usize| {
            values[at] = values[at].clamp(self.lower[at], self.upper[at])
        };
        (0..values.len()).for_each(|at| clamp(&mut values, at));
        // Projections on each equation and on the box, in turn, approach their intersection.
        for _ in 0..MOST_SWEEPS {
            let mut has_moved = false;
            for equation @ Equation { terms, total } in &self.equations {
                let (sum, size) = equation.sum(&values);
                let gap = total - sum;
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
