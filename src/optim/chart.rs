//! Free coordinates z on a [`Region`].
//!
//! Each equation is solved for one *dependent* variable, which is chosen far from its bounds. The
//! other variables give the coordinates, in a box, as the objective's [`Atlas`] bends them. Once a
//! dependent one reaches a bound, the search takes a new chart.

use std::collections::BTreeMap;
use std::ops::Range;

use super::draft::{Atlas, Draft, Layout, Way};
use super::jacobian::Jacobian;
use super::region::{Equation, Region};
use crate::error::Result;
use crate::real::Real;
use crate::tape::Tape;

#[derive(PartialEq)]
pub struct Chart {
    /// The variable of each coordinate, in the order of their blocks.
    pub variables: Vec<usize>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// The coordinates of each block.
    pub blocks: Vec<Range<usize>>,
    dependent: BTreeMap<usize, Equation>,
    /// From the coordinates to all variables.
    tape: Tape,
    /// From the coordinates' own variables to the coordinates.
    inverse: Tape,
}

impl Chart {
    /// One that suits the point with these values of the variables. Those that are `held` keep them.
    pub fn new(region: &Region, atlas: &dyn Atlas, values: &[f64], held: &[usize]) -> Result<Self> {
        let (dependent, count) = (region.solve(values)?, values.len());
        let (mut block_of, mut is_tied) = (vec![usize::MAX; count], vec![false; count]);
        for (&at, &block) in region.variable_of.iter().zip(atlas.blocks()) {
            block_of[at] = block_of[at].min(block);
        }
        for (&variable, equation) in &dependent {
            for &at in equation.terms.keys() {
                (block_of[at], is_tied[at]) = (block_of[at].min(block_of[variable]), true);
            }
        }
        let is_free = |at: &usize| {
            !region.is_fixed(*at) && !dependent.contains_key(at) && held.binary_search(at).is_err()
        };
        let mut variables: Vec<_> = (0..count).filter(is_free).collect();
        variables.sort_by_key(|&at| block_of[at]);
        let mut blocks: Vec<Range<usize>> = Vec::new();
        for block in variables.chunk_by(|&a, &b| block_of[a] == block_of[b]) {
            let start = blocks.last().map_or(0, |last| last.end);
            blocks.push(start..start + block.len());
        }

        let mut coordinate_of = vec![None; count];
        variables.iter().enumerate().for_each(|(j, &at)| coordinate_of[at] = Some(j));
        let layout = Layout { region, values, dependent: &dependent, coordinate_of, is_tied };
        let mut bounds: Vec<_> =
            variables.iter().map(|&at| (region.lower[at], region.upper[at])).collect();
        let [tape, inverse] = [Way::ToVariables, Way::ToCoordinates].map(|way| {
            Tape::record(variables.len(), |zero, inputs| {
                Draft::record(atlas, &layout, way, zero, inputs, &mut bounds)
            })
        });
        let (lower, upper) = bounds.into_iter().unzip();
        Ok(Self { variables, lower, upper, blocks, dependent, tape, inverse })
    }

    pub fn len(&self) -> usize {
        self.variables.len()
    }

    pub fn coordinates(&self, values: &[f64]) -> Vec<f64> {
        let own: Vec<_> = self.variables.iter().map(|&at| values[at]).collect();
        self.inverse.outputs_among(&self.inverse.values(0.0, &own))
    }

    /// The values of all variables. The dependent ones may be beyond their bounds.
    pub fn values<T: Real>(&self, zero: T, z: &[T]) -> Vec<T> {
        self.tape.outputs_among(&self.tape.values(zero, z))
    }

    /// From a gradient in the parameters to that in the coordinates.
    pub fn pull_back<T: Real>(&self, region: &Region, zero: T, z: &[T], gradient: &[T]) -> Vec<T> {
        let mut bars = vec![None; self.tape.outputs.len()];
        for (&at, &slope) in region.variable_of.iter().zip(gradient) {
            bars[at] = Some(bars[at].map_or(slope, |sum| sum + slope));
        }
        self.tape.pull_back(zero, &self.tape.values(zero, z), &bars, |_| true)
    }

    /// The parameters' derivatives in the coordinates.
    pub fn jacobian(&self, region: &Region, z: &[f64]) -> Jacobian {
        let rows = self.tape.jacobian(z);
        Jacobian::from_rows(self.len(), region.variable_of.iter().map(|&at| &rows[at][..]))
    }

    /// Makes the dependent variables meet their equations, unless they do so up to rounding, and puts
    /// those that only rounding keeps from a bound on it. Returns whether all are within their bounds.
    pub fn settle(&self, region: &Region, values: &mut [f64]) -> bool {
        let mut is_within = true;
        for (&at, equation) in &self.dependent {
            let (sum, size) = equation.sum(values);
            if (equation.total - sum - values[at]).abs() > 1e-14 * size {
                values[at] = equation.total - sum;
            }
            values[at] = region.snapped(at, values[at], size);
            is_within &= (region.lower[at]..=region.upper[at]).contains(&values[at]);
        }
        is_within
    }

    /// The share of the way between two points that keeps the dependent variables within bounds.
    pub fn reach(&self, region: &Region, from: &[f64], to: &[f64]) -> f64 {
        let share = |&at: &usize| {
            let within = to[at].clamp(region.lower[at], region.upper[at]);
            if within == to[at] { 1.0 } else { (within - from[at]) / (to[at] - from[at]) }
        };
        self.dependent.keys().map(share).fold(1.0, f64::min)
    }
}
