//! The search on functions whose maxima are known.

use std::sync::Arc;

use super::escape::{self, Surroundings};
use super::settings::{AIM, FLAT, LEAST_DAMPING, TOLERANCE};
use super::*;
use crate::error::Result;
use crate::real::Real;
use crate::tape::{Dual, Symbol, Tape};

/// A row for each output of a tape.
struct Analytic {
    tape: Tape,
    blocks: Vec<usize>,
    bend: fn(&mut Draft),
}

impl Analytic {
    fn slopes<T: Real>(&self, zero: T, params: &[T], weights: &[f64]) -> (Vec<T>, Vec<T>) {
        let values = self.tape.values(zero, params);
        let bars: Vec<_> = weights.iter().map(|&own| Some(zero.constant(own))).collect();
        (self.tape.outputs_among(&values), self.tape.pull_back(zero, &values, &bars, |_| true))
    }
}

impl Objective for Analytic {
    fn is_parallel(&self) -> bool {
        true
    }

    fn gradient(&self, params: &[f64], weights: &[f64]) -> Result<(f64, Vec<f64>)> {
        let (rows, gradient) = self.slopes(0.0, params, weights);
        Ok((dot(&rows, weights), gradient))
    }

    fn curvature(&self, params: &[f64], weights: &[f64], direction: &[f64]) -> Result<Vec<f64>> {
        let duals: Vec<_> = params
            .iter()
            .zip(direction)
            .map(|(&value, &tangent)| Dual { value, tangent })
            .collect();
        Ok(self
            .slopes(duals[0].constant(0.0), &duals, weights)
            .1
            .iter()
            .map(|own| own.tangent)
            .collect())
    }

    fn scores(&self, params: &[f64], visit: Visitor) -> Result<()> {
        let count = self.tape.outputs.len();
        (0..count).for_each(|row| {
            visit(row..row + 1, &self.slopes(0.0, params, &axis(count, row, 1.0)).1)
        });
        Ok(())
    }
}

impl Atlas for Analytic {
    fn blocks(&self) -> &[usize] {
        &self.blocks
    }

    fn bend(&self, draft: &mut Draft) {
        (self.bend)(draft)
    }
}

type Terms = for<'a> fn(&[Symbol<'a>]) -> Vec<Symbol<'a>>;

/// Each residual r gives the rows `−(r − e)² / 2` for 24 errors e of the mean 0 and the variance 1.
fn problem(
    n: usize, residuals: Terms, penalties: Terms, linear: &[Restriction], bend: fn(&mut Draft),
) -> Problem {
    let tape = Tape::record(n, |_, params| {
        let rows = residuals(params).into_iter().flat_map(|own| [own - 1.0, own + 1.0].repeat(12));
        rows.map(|own| own * own * -0.5).chain(penalties(params)).collect()
    });
    let (weights, region) =
        (vec![1.0; tape.outputs.len()].into(), Region::new(n, &[], &[], linear).unwrap());
    let own = Arc::new(Analytic { tape, blocks: vec![0; n], bend });
    Problem {
        objective: own.clone(),
        atlas: own,
        region: region.into(),
        held: Arc::default(),
        weights,
        passes: Arc::default(),
    }
}

fn least_squares(n: usize, residuals: Terms, linear: &[Restriction]) -> Problem {
    problem(n, residuals, |_| vec![], linear, |_| {})
}

fn climbed(problem: &Problem, start: &[f64]) -> (Search, Stop) {
    let mut search = Search::new(problem.clone(), problem.start(start).unwrap(), None).unwrap();
    let stop =
        (0..).map(|_| search.climb(AIM, 1000).unwrap()).find(|stop| *stop != Stop::Slow).unwrap();
    (search, stop)
}

fn distance(problem: &Problem, point: &Point) -> f64 {
    let base = Metric::whole(problem, point).unwrap().damped(LEAST_DAMPING, &[]);
    dot(&point.gradient, &QuasiNewton::of(&base).step(point, &point.gradient)).sqrt()
}

#[track_caller]
fn assert_ends_at(problem: &Problem, start: &[f64], expected: &[f64]) -> Search {
    let (search, stop) = climbed(problem, start);
    let found = problem.params(&search.point);
    assert!(
        stop == Stop::Close && distance(problem, &search.point) < TOLERANCE,
        "{stop:?} at {found:?}"
    );
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3 * b.abs().max(1.0)),
        "{found:?}"
    );
    search
}

fn sum_of(positions: &[usize], lower: f64, upper: f64) -> Restriction {
    Restriction { terms: positions.iter().map(|&at| (at, 1.0)).collect(), lower, upper }
}

#[test]
fn it_follows_rosenbrocks_valley_and_keeps_a_trace() {
    let problem = least_squares(2, |p| vec![(p[1] - p[0] * p[0]) * 10.0, p[0] - 1.0], &[]);
    let trace = assert_ends_at(&problem, &[-1.2, 1.0], &[1.0, 1.0]).trace;
    assert!(trace[0].params == [-1.2, 1.0] && trace.len() > 5);
    assert!(trace.is_sorted_by(|a, b| a.height <= b.height + 1e-10));
}

#[test]
fn units_change_no_step() {
    let plain = least_squares(2, |p| vec![p[0].exp() - 2.0, p[0] * p[1] - 1.0], &[]);
    let scaled = least_squares(2, |p| vec![(p[0] * 1e6).exp() - 2.0, p[0] * p[1] * 1e3 - 1.0], &[]);
    let (one, other) =
        (climbed(&plain, &[0.3, 2.0]).0.trace, climbed(&scaled, &[0.3e-6, 2e3]).0.trace);
    assert!(
        one.len() == other.len()
            && one.iter().zip(other).all(|(a, b)| (a.height - b.height).abs() < 1e-8)
    );
}

#[test]
fn the_nearest_point_of_a_simplex_is_on_its_edge() {
    let simplex = [
        sum_of(&[0, 1, 2], 1.0, 1.0),
        sum_of(&[0], 0.0, 1.0),
        sum_of(&[1], 0.0, 1.0),
        sum_of(&[2], 0.0, 1.0),
    ];
    let problem = least_squares(3, |p| vec![p[0] + 0.5, p[1] - 0.9, p[2] - 0.5], &simplex);
    // The first share starts as the largest, so it is the dependent one until it reaches its bound.
    let search = assert_ends_at(&problem, &[0.8, 0.1, 0.1], &[0.0, 0.7, 0.3]);
    assert_eq!(search.point.values[0], 0.0);
}

#[test]
fn an_inequality_binds_only_where_it_must() {
    for (upper, expected) in [(1.0, [0.0, 1.0]), (5.0, [1.0, 2.0])] {
        let problem = least_squares(
            2,
            |p| vec![p[0] - 1.0, p[1] - 2.0],
            &[sum_of(&[0, 1], f64::NEG_INFINITY, upper)],
        );
        assert_ends_at(&problem, &[4.0, 4.0], &expected);
    }
}

#[test]
fn a_contradiction_names_its_parameters() {
    let both = [sum_of(&[1, 2], 1.0, 1.0), sum_of(&[1, 2], 2.0, 2.0)];
    assert_eq!(Region::new(4, &[[2, 3]], &[], &both).unwrap_err().0, [1, 2, 3]);
    assert!(Region::new(2, &[[0, 1]], &[(0, -1.0)], &[sum_of(&[1], 0.0, 1.0)]).is_ok());
}

#[test]
fn a_bent_chart_straightens_a_ridge_and_has_its_own_hessian() {
    let bend = |draft: &mut Draft| {
        let slope = draft.read(1);
        draft.shift(0, slope * slope * 1e6);
    };
    let problem = problem(2, |p| vec![p[0] + p[1] * p[1] * 1e6, p[1] - 2.0], |_| vec![], &[], bend);
    assert!(assert_ends_at(&problem, &[0.0, 0.0], &[-4e6, 2.0]).trace.len() < 8);
    // In its coordinates the function is −12 (z₀² + (z₁ − 2)²), also far from the maximum.
    let product = problem.curvature(&problem.start(&[3.0, 0.001]).unwrap(), &[1.0, 0.5]).unwrap();
    assert!((product[0] + 24.0).abs() < 1e-6 && (product[1] + 12.0).abs() < 1e-5, "{product:?}");
}

#[test]
fn a_flat_direction_is_found_and_is_no_saddle() {
    let problem = least_squares(3, |p| vec![p[0] + p[1] * 2.0 - 1.0, p[2]], &[]);
    let point = climbed(&problem, &[1.0, 1.0, 1.0]).0.point;
    let metric = Metric::whole(&problem, &point).unwrap();
    let flat =
        Rank::new(metric.matrices[0].as_ref(), &metric.scales, &[0, 1, 2], FLAT).directions();
    assert!(
        flat.len() == 1 && (flat[0][0] / flat[0][1] + 2.0).abs() < 1e-9 && flat[0][2].abs() < 1e-12
    );
    assert!(escape::from_saddle(&problem, &point, &flat).unwrap().is_none());
}

#[test]
fn a_saddle_has_a_way_up_that_no_axis_shows() {
    let problem = least_squares(2, |p| vec![p[0] * p[1] - 1.0], &[]);
    let point = problem.start(&[0.0, 0.0]).unwrap();
    let higher =
        escape::from_saddle(&problem, &point, &[vec![0.2, 0.0], vec![0.0, 0.2]]).unwrap().unwrap();
    assert!(higher.height > point.height + 0.1);
}

#[test]
fn nothing_around_a_kink_is_higher() {
    let problem = problem(
        2,
        |p| vec![p[0] - 1.0, p[1] - 0.5],
        |p| vec![(p[0] - p[1]).abs() * -10.0],
        &[],
        |_| {},
    );
    let around = |params: &[f64]| {
        let point = problem.start(params).unwrap();
        escape::from_stall(&problem, &point, &Metric::whole(&problem, &point).unwrap(), &[], false)
            .unwrap()
    };
    assert!(distance(&problem, &problem.start(&[0.75, 0.75]).unwrap()) > 10.0 * TOLERANCE);
    assert!(matches!(around(&[0.75, 0.75]), Surroundings::Lower));
    assert!(matches!(around(&[0.2, 0.2]), Surroundings::Higher(_)));
}

#[test]
fn a_function_that_ends_where_it_still_rises_has_an_edge() {
    let problem = problem(1, |p| vec![p[0] + 1.0], |p| vec![p[0].sqrt() * 0.0], &[], |_| {});
    let (search, _) = climbed(&problem, &[1.0]);
    let metric = Metric::whole(&problem, &search.point).unwrap();
    assert!(problem.params(&search.point)[0] < 1e-3);
    assert!(matches!(
        escape::from_stall(&problem, &search.point, &metric, &[], true).unwrap(),
        Surroundings::Edge
    ));
}
