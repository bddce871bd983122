//! Free coordinates z on a [`Region`].
//!
//! Each equation is solved for one *dependent* variable, which is chosen far from its bounds. The
//! other variables are the coordinates, in a box. Once a dependent one reaches a bound, the search
//! takes a new chart.
//!
//! The likelihood reads a standard deviation through its square, so its slope vanishes near zero
//! and says nothing about a bound there. Such a coordinate is the variance. A general CES function
//! has the coordinates of [`ces`], unless its parameters are restricted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::constraints::{CANCELLED, Equation, Region};
use super::{Structure, ces};
use crate::error::{Result, require};

/// A coordinate, and how fast others move with it. None of those has a shear or a bound.
pub type Shear = (usize, Vec<(usize, f64)>);

#[derive(Clone)]
pub struct Chart {
    /// The variable of each coordinate, in the order of their periods.
    pub variables: Vec<usize>,
    is_squared: Vec<bool>,
    /// The coordinates of each general CES function.
    curves: Vec<Vec<usize>>,
    pub shears: Vec<Shear>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The coordinates of each period.
    pub blocks: Vec<Range<usize>>,
    /// Each is `total − Σ weight · variable`.
    dependent: Vec<(usize, Equation)>,
    /// For each coordinate, the parameters that move with its variable, and how fast.
    columns: Vec<Vec<(usize, f64)>>,
}

/// Subtracts `factor` times `other`.
fn eliminate(equation: &mut Equation, factor: f64, other: &Equation) {
    let less = |own: f64, other: f64| {
        let rest = own - factor * other;
        if rest.abs() <= CANCELLED * own.abs() { 0.0 } else { rest }
    };
    for (&variable, &weight) in &other.terms {
        let own = equation.terms.entry(variable).or_default();
        *own = less(*own, weight);
    }
    equation.terms.retain(|_, weight| *weight != 0.0);
    equation.total = less(equation.total, other.total);
}

/// Gauss-Jordan elimination.
fn solve(region: &Region, values: &[f64]) -> Result<Vec<(usize, Equation)>> {
    let mut solved: BTreeMap<usize, Equation> = BTreeMap::new();
    for equation in &region.equations {
        let mut own = equation.clone();
        for (variable, other) in equation.terms.keys().filter_map(|at| solved.get_key_value(at)) {
            let factor = own.terms.remove(variable).unwrap_or(0.0);
            eliminate(&mut own, factor, other);
        }
        let merit = |(&at, weight): (&usize, &f64)| {
            let room = (values[at] - region.lower[at]).min(region.upper[at] - values[at]);
            (room * weight.abs(), weight.abs())
        };
        let best = own
            .terms
            .iter()
            .max_by(|&a, &b| merit(a).partial_cmp(&merit(b)).expect("neither is NaN"));
        let Some((&pivot, &weight)) = best else {
            let positions: Vec<_> = equation.terms.keys().collect();
            require!(
                own.total == 0.0,
                "constraints",
                "contradict each other at the positions {positions:?}"
            );
            continue;
        };
        own.terms.remove(&pivot);
        own.terms.values_mut().chain([&mut own.total]).for_each(|entry| *entry /= weight);
        for other in solved.values_mut() {
            if let Some(factor) = other.terms.remove(&pivot) {
                eliminate(other, factor, &own);
            }
        }
        solved.insert(pivot, own);
    }
    Ok(solved.into_iter().collect())
}

impl Chart {
    /// One that suits the point with these values of the variables.
    pub fn new(region: &Region, structure: &Structure, values: &[f64]) -> Result<Self> {
        let (dependent, count) = (solve(region, values)?, values.len());
        let mut params_of = vec![vec![]; count];
        region
            .variable_of
            .iter()
            .enumerate()
            .for_each(|(param, &at)| params_of[at].push((param, 1.0)));
        let (mut columns, mut is_coordinate, mut is_tied) =
            (params_of.clone(), vec![true; count], vec![false; count]);
        for (variable, equation) in &dependent {
            is_coordinate[*variable] = false;
            for (&at, weight) in &equation.terms {
                columns[at].extend(params_of[*variable].iter().map(|&(param, _)| (param, -weight)));
                is_tied[at] = true;
            }
        }
        let period =
            |at: &usize| columns[*at].iter().map(|&(param, _)| structure.periods[param]).min();
        let mut variables: Vec<_> =
            (0..count).filter(|&at| is_coordinate[at] && !region.is_fixed(at)).collect();
        variables.sort_by_cached_key(period);
        let mut blocks: Vec<Range<usize>> = Vec::new();
        for block in variables.chunk_by(|a, b| period(a) == period(b)) {
            let start = blocks.last().map_or(0, |last| last.end);
            blocks.push(start..start + block.len());
        }
        let is_sd = |at: usize| params_of[at].iter().all(|&(param, _)| structure.is_sd[param]);
        let is_squared = variables
            .iter()
            .map(|&at| region.lower[at] > 0.0 && !is_tied[at] && is_sd(at))
            .collect();
        let mut curves: Vec<Vec<usize>> = Vec::new();
        for positions in &region.general_ces {
            let coordinate = |(j, &position): (usize, &usize)| {
                let at = region.variable_of[position];
                let least =
                    if j < positions.len() / 2 { ces::LEAST_SHARE } else { f64::NEG_INFINITY };
                let is_plain = region.lower[at] <= least && region.upper[at] == f64::INFINITY;
                let is_usable =
                    is_plain && !is_tied[at] && (j + 1 < positions.len() || values[at] != 0.0);
                variables.iter().position(|&own| own == at).filter(|_| is_usable)
            };
            let mut taken = BTreeSet::from_iter(curves.concat());
            let own = positions.iter().enumerate().map(coordinate);
            curves.extend(own.map(|j| j.filter(|&j| taken.insert(j))).collect::<Option<Vec<_>>>());
        }
        let columns = variables.iter().map(|&at| std::mem::take(&mut columns[at])).collect();
        let mut chart = Self {
            variables,
            is_squared,
            curves,
            shears: vec![],
            lower: vec![],
            upper: vec![],
            blocks,
            dependent,
            columns,
        };
        (chart.lower, chart.upper) =
            (chart.coordinates(&region.lower), chart.coordinates(&region.upper));
        for curve in &chart.curves {
            for (k, &j) in curve.iter().enumerate() {
                let is_part = k + 1 < curve.len() / 2;
                (chart.lower[j], chart.upper[j]) =
                    if is_part { (0.0, 1.0) } else { (f64::NEG_INFINITY, f64::INFINITY) };
            }
        }
        Ok(chart)
    }

    pub fn len(&self) -> usize {
        self.variables.len()
    }

    pub fn coordinates(&self, values: &[f64]) -> Vec<f64> {
        let pairs = self.variables.iter().zip(&self.is_squared);
        let plain = pairs.map(
            |(&at, &is_squared)| if is_squared { values[at] * values[at] } else { values[at] },
        );
        self.sheared(self.along_curves(plain.collect(), ces::coordinates), -1.0)
    }

    fn sheared(&self, mut z: Vec<f64>, sign: f64) -> Vec<f64> {
        for (own, others) in &self.shears {
            others.iter().for_each(|&(i, speed)| z[i] += sign * speed * z[*own]);
        }
        z
    }

    fn along_curves(&self, mut z: Vec<f64>, map: fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
        for curve in &self.curves {
            let mapped = map(&curve.iter().map(|&j| z[j]).collect::<Vec<_>>());
            curve.iter().zip(mapped).for_each(|(&j, value)| z[j] = value);
        }
        z
    }

    /// The values of all variables. The dependent ones may be beyond their bounds.
    pub fn values(&self, region: &Region, z: &[f64]) -> Vec<f64> {
        let mut values = region.lower.clone();
        let z = self.along_curves(self.sheared(z.to_vec(), 1.0), ces::params);
        for ((&at, &is_squared), z) in self.variables.iter().zip(&self.is_squared).zip(z) {
            values[at] = if is_squared { z.sqrt() } else { z };
        }
        for (variable, Equation { terms, total }) in &self.dependent {
            values[*variable] =
                total - terms.iter().map(|(&at, weight)| weight * values[at]).sum::<f64>();
        }
        values
    }

    /// Puts dependent variables that only rounding keeps from a bound on it. Returns whether all are
    /// within their bounds.
    pub fn settle(&self, region: &Region, values: &mut [f64]) -> bool {
        self.dependent.iter().all(|(at, Equation { terms, total })| {
            let size = terms
                .iter()
                .fold(total.abs(), |sum, (&at, weight)| sum + (weight * values[at]).abs());
            for bound in [region.lower[*at], region.upper[*at]] {
                if (values[*at] - bound).abs() <= CANCELLED * size {
                    values[*at] = bound;
                }
            }
            (region.lower[*at]..=region.upper[*at]).contains(&values[*at])
        })
    }

    /// The share of the way between two points that keeps the dependent variables within bounds.
    pub fn reach(&self, region: &Region, from: &[f64], to: &[f64]) -> f64 {
        let share = |&(at, _): &(usize, _)| {
            let within = to[at].clamp(region.lower[at], region.upper[at]);
            if within == to[at] { 1.0 } else { (within - from[at]) / (to[at] - from[at]) }
        };
        self.dependent.iter().map(share).fold(1.0, f64::min)
    }

    /// The parameters' derivatives in the coordinates.
    pub fn jacobian(&self, values: &[f64]) -> Jacobian {
        let plain = self.plain_jacobian(values);
        if self.shears.is_empty() {
            return plain;
        }
        let (mut starts, mut entries) = (vec![0], Vec::new());
        for j in 0..self.len() {
            let others = self.shears.iter().filter(|shear| shear.0 == j).flat_map(|shear| &shear.1);
            for &(i, speed) in others.chain(&[(j, 1.0)]) {
                entries
                    .extend(plain.column(i).iter().map(|&(param, slope)| (param, slope * speed)));
            }
            starts.push(entries.len());
        }
        Jacobian { starts, entries }
    }

    fn plain_jacobian(&self, values: &[f64]) -> Jacobian {
        let (mut starts, mut entries) = (vec![0], Vec::new());
        let mut curved = BTreeMap::new();
        for curve in &self.curves {
            let z = ces::coordinates(
                &curve.iter().map(|&j| values[self.variables[j]]).collect::<Vec<_>>(),
            );
            for (k, &j) in curve.iter().enumerate() {
                let slopes = curve.iter().copied().zip(ces::column(&z, k));
                curved.insert(j, slopes.filter(|(_, slope)| *slope != 0.0).collect::<Vec<_>>());
            }
        }
        for (j, (&at, &is_squared)) in self.variables.iter().zip(&self.is_squared).enumerate() {
            let own = [(j, if is_squared { 0.5 / values[at] } else { 1.0 })];
            for &(i, slope) in curved.get(&j).map_or(&own[..], Vec::as_slice) {
                entries
                    .extend(self.columns[i].iter().map(|&(param, weight)| (param, weight * slope)));
            }
            starts.push(entries.len());
        }
        Jacobian { starts, entries }
    }
}

/// A sparse matrix J, with a row for each parameter and a column for each coordinate.
pub struct Jacobian {
    starts: Vec<usize>,
    entries: Vec<(usize, f64)>,
}

impl Jacobian {
    pub fn n_coordinates(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn column(&self, coordinate: usize) -> &[(usize, f64)] {
        &self.entries[self.starts[coordinate]..self.starts[coordinate + 1]]
    }

    /// `Jᵀ gradient`.
    pub fn pull_back<'a>(&'a self, gradient: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        self.starts.windows(2).map(|ends| match self.entries[ends[0]..ends[1]] {
            [(param, slope)] => slope * gradient[param],
            ref column => column.iter().map(|&(param, slope)| slope * gradient[param]).sum(),
        })
    }

    /// These columns alone.
    pub fn select(&self, coordinates: &[usize]) -> Self {
        let (mut starts, mut entries) = (vec![0], Vec::new());
        for &coordinate in coordinates {
            entries.extend(self.column(coordinate));
            starts.push(entries.len());
        }
        Self { starts, entries }
    }
}
