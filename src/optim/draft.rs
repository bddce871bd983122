//! How an objective bends the coordinates of a chart.
//!
//! The same calls are recorded twice: from the coordinates to the variables, and back. A variable is
//! settled once it has been read, so a coordinate can only lean on earlier ones, and the map always
//! has an inverse.

use std::collections::BTreeMap;

use super::region::{Equation, Region};
use crate::real::Real;
use crate::tape::Symbol;

/// What a search is told about the parameters.
pub trait Atlas: Send + Sync {
    /// For each parameter, a number that it shares with those whose scores are most like its own.
    fn blocks(&self) -> &[usize];

    /// A variable that is left alone is its own coordinate.
    fn bend(&self, draft: &mut Draft);
}

/// The linear part of a chart.
pub struct Layout<'r> {
    pub region: &'r Region,
    /// The variables at the point that the chart is to suit.
    pub values: &'r [f64],
    pub dependent: &'r BTreeMap<usize, Equation>,
    /// For each variable.
    pub coordinate_of: Vec<Option<usize>>,
    /// For each variable, whether a dependent one moves with it.
    pub is_tied: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    ToVariables,
    ToCoordinates,
}

pub struct Draft<'a, 'r> {
    layout: &'r Layout<'r>,
    way: Way,
    pub zero: Symbol<'a>,
    /// For each coordinate: itself or its variable, whichever is given.
    inputs: &'r [Symbol<'a>],
    coordinates: Vec<Symbol<'a>>,
    settled: Vec<Option<Symbol<'a>>>,
    bounds: &'r mut [(f64, f64)],
}

impl<'a, 'r> Draft<'a, 'r> {
    /// All variables or all coordinates. The `bounds` become those of the coordinates.
    pub fn record(
        atlas: &dyn Atlas, layout: &'r Layout, way: Way, zero: Symbol<'a>,
        inputs: &'r [Symbol<'a>], bounds: &'r mut [(f64, f64)],
    ) -> Vec<Symbol<'a>> {
        let (coordinates, settled) = (inputs.to_vec(), vec![None; layout.values.len()]);
        let mut draft = Self { layout, way, zero, inputs, coordinates, settled, bounds };
        atlas.bend(&mut draft);
        match way {
            Way::ToVariables => (0..layout.values.len()).map(|at| draft.variable(at)).collect(),
            Way::ToCoordinates => draft.coordinates,
        }
    }

    fn variable(&mut self, at: usize) -> Symbol<'a> {
        if let Some(known) = self.settled[at] {
            return known;
        }
        let layout = self.layout;
        let value = match (layout.coordinate_of[at], layout.dependent.get(&at)) {
            (Some(j), _) => self.inputs[j],
            (None, Some(Equation { terms, total })) => {
                let total = self.zero.constant(*total);
                terms.iter().fold(total, |rest, (&at, &weight)| rest - self.variable(at) * weight)
            }
            (None, None) => self.zero.constant(layout.values[at]),
        };
        *self.settled[at].insert(value)
    }

    /// Settles a parameter.
    pub fn read(&mut self, param: usize) -> Symbol<'a> {
        self.variable(self.variable_of(param))
    }

    pub fn variable_of(&self, param: usize) -> usize {
        self.layout.region.variable_of[param]
    }

    /// Its value at the point that the chart is to suit.
    pub fn value(&self, param: usize) -> f64 {
        self.layout.values[self.variable_of(param)]
    }

    pub fn is_fixed(&self, param: usize) -> bool {
        let at = self.variable_of(param);
        self.layout.coordinate_of[at].is_none() && !self.layout.dependent.contains_key(&at)
    }

    /// The bounds of a parameter that can be bent: one that is free, in no equation and not settled.
    pub fn room(&self, param: usize) -> Option<(f64, f64)> {
        let (Layout { region, coordinate_of, is_tied, .. }, at) =
            (self.layout, self.variable_of(param));
        let is_open = coordinate_of[at].is_some() && !is_tied[at] && self.settled[at].is_none();
        is_open.then(|| (region.lower[at], region.upper[at]))
    }

    pub fn can_shift(&self, param: usize) -> bool {
        self.room(param) == Some((f64::NEG_INFINITY, f64::INFINITY))
    }

    /// Gives distinct parameters that have [room](Draft::room) as many coordinates, with these
    /// `bounds`, and returns them. The two maps must be each other's inverse.
    pub fn bend(
        &mut self, params: &[usize], bounds: &[(f64, f64)],
        to_params: impl FnOnce(&[Symbol<'a>]) -> Vec<Symbol<'a>>,
        to_coordinates: impl FnOnce(&[Symbol<'a>]) -> Vec<Symbol<'a>>,
    ) -> Vec<Symbol<'a>> {
        let place =
            |&param| self.layout.coordinate_of[self.variable_of(param)].expect("it has room");
        let places: Vec<_> = params.iter().map(place).collect();
        let given: Vec<_> = places.iter().map(|&j| self.inputs[j]).collect();
        let (values, coordinates) = match self.way {
            Way::ToVariables => (to_params(&given), given),
            Way::ToCoordinates => (given.clone(), to_coordinates(&given)),
        };
        for (k, &j) in places.iter().enumerate() {
            self.settled[self.layout.region.variable_of[params[k]]] = Some(values[k]);
            (self.coordinates[j], self.bounds[j]) = (coordinates[k], bounds[k]);
        }
        coordinates
    }

    /// Returns `parameter + offset`, and makes that the coordinate if the parameter can shift.
    pub fn shift(&mut self, param: usize, offset: Symbol<'a>) -> Symbol<'a> {
        if !self.can_shift(param) {
            return self.read(param) + offset;
        }
        let anywhere = [(f64::NEG_INFINITY, f64::INFINITY)];
        self.bend(&[param], &anywhere, |z| vec![z[0] - offset], |own| vec![own[0] + offset])[0]
    }
}
