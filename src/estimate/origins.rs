//! Coordinates in which no variable's origin matters.
//!
//! With data far from zero, an intercept must undo each slope times a large mean. The parameters
//! then lie on a narrow, curved ridge. Here the coordinate of an intercept is the measurement's mean,
//! the controls are made orthogonal, and a polynomial transition is written about the factors' means.
//!
//! Those means m only have to be right to a few sds. Where an intercept is pinned, they follow from
//! the data. Elsewhere they follow from the transition.

use faer::{Col, Mat};

use super::terms::{self, Polynomial};
use crate::filter::model::{Measurement, Value, position};
use crate::optim::Draft;
use crate::real::Real;
use crate::tape::Symbol;

/// A control is a combination of others if less than this share of it is its own.
const COLLINEAR: f64 = 1e-14;

pub fn read<'a>(draft: &mut Draft<'a, '_>, value: &Value) -> Symbol<'a> {
    match *value {
        Value::Param(at) => draft.read(at),
        Value::Fixed(number) => draft.zero.constant(number),
    }
}

pub fn can_shift(draft: &Draft, value: &Value) -> bool {
    position(value).is_some_and(|at| draft.can_shift(at))
}

/// `value + offset`, which becomes its coordinate if it is free.
pub fn shift<'a>(draft: &mut Draft<'a, '_>, value: &Value, offset: Symbol<'a>) -> Symbol<'a> {
    match position(value) {
        Some(at) => draft.shift(at, offset),
        None => read(draft, value) + offset,
    }
}

/// `Σ weight · value`, without reading those whose weight is zero.
fn combination<'a, 'v>(
    draft: &mut Draft<'a, '_>, terms: impl Iterator<Item = (&'v Value, f64)>,
) -> Symbol<'a> {
    let zero = draft.zero;
    terms
        .filter(|term| term.1 != 0.0)
        .fold(zero, |sum, (value, weight)| sum + read(draft, value) * weight)
}

/// One period's controls, by the [root](super::summary::Summary::roots) of their second moments.
#[derive(Clone, Copy)]
pub struct Controls<'r>(pub &'r Mat<f64>);

impl Controls<'_> {
    fn is_intercept(self, control: usize) -> bool {
        self.0[(0, 1 + control)] != 0.0 && self.0.col(1 + control).get(1..).norm_max() == 0.0
    }

    pub fn has_free_intercept(self, draft: &Draft, measurement: &Measurement) -> bool {
        measurement
            .controls
            .iter()
            .enumerate()
            .any(|(j, own)| self.is_intercept(j) && can_shift(draft, own))
    }

    /// The mean of the controls' part of a measurement.
    pub fn mean<'a>(self, draft: &mut Draft<'a, '_>, measurement: &Measurement) -> Symbol<'a> {
        combination(draft, measurement.controls.iter().zip(self.0.row(0).iter().skip(1).copied()))
    }

    /// The coordinates become the projections of the measurement's expected value on its free controls,
    /// made orthogonal by Gram and Schmidt. `level` is the mean of the factors' part. Without one, the
    /// factors will undo the controls' means, so only their deviations count.
    pub fn project<'a>(
        self, draft: &mut Draft<'a, '_>, measurement: &Measurement, level: Option<Symbol<'a>>,
    ) {
        let values = &measurement.controls;
        let mut columns: Vec<Col<f64>> = self.0.col_iter().map(|own| own.to_owned()).collect();
        if level.is_none() {
            columns.iter_mut().for_each(|column| column[0] = 0.0);
        }
        let mut open: Vec<_> =
            (0..values.len()).filter(|&j| can_shift(draft, &values[j])).collect();
        open.sort_by_key(|&j| !self.is_intercept(j));
        let (mut is_later, mut rows) = (vec![true; columns.len()], Vec::<(_, Vec<_>)>::new());
        for j in open {
            let (own, size) = (columns[1 + j].clone(), columns[1 + j].norm_l2());
            if size <= COLLINEAR * self.0.col(1 + j).norm_l2() {
                // Nothing but rounding would be left of it, and a search would fit that.
                rows.iter_mut().for_each(|(_, shares)| shares[1 + j] = 0.0);
                is_later[1 + j] = false;
                continue;
            }
            is_later[1 + j] = false;
            let mut shares = vec![0.0; columns.len()];
            for i in (0..columns.len()).filter(|&i| is_later[i]) {
                let part = own.transpose() * &columns[i] / size;
                if part.abs() > COLLINEAR / 10.0 * self.0.col(i).norm_l2() {
                    shares[i] = part / size;
                    columns[i] -= &own * shares[i];
                }
            }
            rows.push((j, shares));
        }
        for (j, shares) in rows.iter().rev() {
            let offset = combination(draft, values.iter().zip(shares[1..].iter().copied()));
            shift(draft, &values[*j], level.map_or(offset, |level| offset + level * shares[0]));
        }
    }
}

/// Writes a polynomial about the `means` of its inputs. The coordinates become its slopes there, and
/// its value less `level`, which is returned.
pub fn centre<'a>(
    draft: &mut Draft<'a, '_>, Polynomial(all): &Polynomial, coefficients: &[Value],
    means: &[Symbol<'a>], level: Symbol<'a>,
) -> Symbol<'a> {
    let zero = draft.zero;
    let of_degree = |degree| all.iter().filter(move |term| term.1.len() == degree);
    let read_all = |draft: &mut Draft<'a, '_>, degree| -> Vec<_> {
        let own =
            of_degree(degree).map(|(k, factors)| (read(draft, &coefficients[*k]), &factors[..]));
        own.filter(|term| term.0.constant_value() != Some(0.0)).collect()
    };
    let squares = read_all(draft, 2);
    for (k, factor) in of_degree(1) {
        let sides = squares
            .iter()
            .flat_map(|&(own, pair)| [(own, pair[0], pair[1]), (own, pair[1], pair[0])]);
        let slope = sides.filter(|side| side.1 == factor[0]).map(|(own, _, other)| (own, [other]));
        shift(draft, &coefficients[*k], terms::sum(zero, slope, means));
    }
    let rest = terms::sum(zero, squares.into_iter().chain(read_all(draft, 1)), means) - level;
    of_degree(0).fold(rest, |rest, (k, _)| shift(draft, &coefficients[*k], rest))
}
