//! From what is known of the coordinates to what can be said of each parameter.

use super::identification::Identification;
use super::settings::{MOVES, WEAK};
use crate::optim::{Jacobian, Point, Problem, Rank, classes};

/// Why a parameter has a standard error, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It has one.
    Estimated,
    /// The constraints leave it no choice.
    Fixed,
    /// No measurement depends on it.
    Unused,
    /// It is at a bound, or part of an inequality that binds.
    AtBound,
    /// The data cannot tell it from a change in the other parameters of its group.
    Unidentified {
        /// The position of one of them, which is the same for all.
        group: usize,
    },
    /// The likelihood rises without end as it grows.
    Diverges,
}

/// The parameters that have more than the `least` share in a direction, given each coordinate's unit.
pub fn movers(jacobian: &Jacobian, units: &[f64], direction: &[f64], least: f64) -> Vec<usize> {
    let length = direction
        .iter()
        .zip(units)
        .filter(|own| *own.1 > 0.0)
        .map(|(own, unit)| own.abs() / unit)
        .fold(0.0, f64::max);
    let (moves, sizes) = (jacobian.times(direction), jacobian.sizes(units));
    (0..moves.len()).filter(|&param| moves[param].abs() > least * length * sizes[param]).collect()
}

/// For each parameter, whether it moves along a direction that a matrix does not determine.
pub fn is_lost(jacobian: &Jacobian, rank: &Rank) -> Vec<bool> {
    let mut is_lost = vec![false; jacobian.n_params];
    // A few irregular mixtures of the directions move all that any of them moves.
    for phase in [1.0, 2.0, 3.0].into_iter().filter(|_| !rank.dropped.is_empty()) {
        let amounts: Vec<_> =
            (1..=rank.dropped.len()).map(|k| 1.5 + (phase * k as f64).sin()).collect();
        let own = movers(jacobian, &rank.units, &rank.mixture(&amounts), MOVES);
        own.into_iter().for_each(|param| is_lost[param] = true);
    }
    is_lost
}

pub fn of_each(problem: &Problem, point: &Point, known: &Identification) -> Vec<Standing> {
    let (region, jacobian, rank) = (&*problem.region, problem.jacobian(point), &known.rank);
    let mut standings = vec![Standing::Fixed; region.n_params()];
    for (is_at_bound, standing) in [(true, Standing::AtBound), (false, Standing::Estimated)] {
        for j in (0..point.z.len()).filter(|&j| point.is_at_bound(j) == is_at_bound) {
            jacobian.column(j).iter().for_each(|&(param, _)| standings[param] = standing);
        }
    }
    let binding =
        region.slacks.iter().filter(|(slack, _)| region.is_on_bound(*slack, &point.values));
    let binding: Vec<_> = binding.map(|&(_, equation)| &region.equations[equation].terms).collect();
    for (param, at) in region.variable_of.iter().enumerate() {
        let is_bound = region.is_on_bound(*at, &point.values)
            || binding.iter().any(|terms| terms.contains_key(at));
        match standings[param] {
            Standing::Fixed => {}
            _ if known.is_unused[param] && !is_informed(known, point, *at) => {
                standings[param] = Standing::Unused
            }
            _ if is_bound => standings[param] = Standing::AtBound,
            _ => {}
        }
    }

    // Each list has parameters that can move together.
    let units: Vec<_> = (0..point.z.len())
        .map(|j| if point.is_at_bound(j) { 0.0 } else { rank.units[j] })
        .collect();
    let mut lists: Vec<_> =
        rank.directions().iter().map(|own| movers(&jacobian, &units, own, MOVES)).collect();
    let mut errors = None;
    for ridge in &known.ridges {
        let (moves, params) = (jacobian.times(&ridge.direction), problem.params(point));
        let own = if ridge.is_saturated {
            movers(&jacobian, &units, &ridge.direction, WEAK.sqrt())
        } else {
            let errors: &Vec<_> = errors.get_or_insert_with(|| errors_of(&jacobian, rank));
            (0..moves.len()).filter(|&param| moves[param].abs() > 0.5 * errors[param]).collect()
        };
        let grows = |param: &usize| {
            ridge.is_saturated
                || moves[*param] / params[*param] > 0.1
                || region.variable_of[*param] == point.chart.variables[ridge.coordinate]
                    && moves[*param] / params[*param] > 0.0
        };
        let (growing, others): (Vec<_>, _) = own.into_iter().partition(grows);
        for param in growing {
            if standings[param] == Standing::Estimated {
                standings[param] = Standing::Diverges;
            }
        }
        lists.push(others);
    }
    lists.iter_mut().for_each(|own| own.retain(|&param| standings[param] == Standing::Estimated));
    let pairs: Vec<_> =
        lists.iter().flat_map(|own| own.iter().map(|&param| [own[0], param])).collect();
    let groups = classes(standings.len(), &pairs);
    pairs
        .iter()
        .for_each(|&[_, param]| standings[param] = Standing::Unidentified { group: groups[param] });
    standings
}

/// Whether the variable is a coordinate that has information of its own.
fn is_informed(known: &Identification, point: &Point, variable: usize) -> bool {
    known.rank.kept.iter().any(|&j| point.chart.variables[j] == variable)
}

/// The parameters' standard errors by the matrix of this rank.
fn errors_of(jacobian: &Jacobian, rank: &Rank) -> Vec<f64> {
    let kept = jacobian.select(&rank.kept);
    let (half, mut variances) = (kept.product(rank.inverse().as_ref()), vec![0.0; kept.n_params]);
    for j in 0..kept.n_coordinates() {
        kept.column(j)
            .iter()
            .for_each(|&(param, slope)| variances[param] += slope * half[(param, j)]);
    }
    variances.into_iter().map(f64::sqrt).collect()
}
