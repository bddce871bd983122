//! A weighted objective on a region, and its points.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::chart::Chart;
use super::draft::Atlas;
use super::jacobian::Jacobian;
use super::objective::{Objective, Times, hessian};
use super::region::Region;
use super::shifted;
use crate::error::{Result, require};
use crate::interrupt;
use crate::tape::Dual;

#[derive(Clone)]
pub struct Problem {
    pub objective: Arc<dyn Objective>,
    pub atlas: Arc<dyn Atlas>,
    pub region: Arc<Region>,
    /// Variables that stay at their start values, in ascending order.
    pub held: Arc<[usize]>,
    /// Of the objective's rows. Standard errors take them to have the mean 1.
    pub weights: Arc<[f64]>,
    /// The gradients so far. Clones share the count.
    pub passes: Arc<AtomicUsize>,
}

/// A feasible point, with the objective's value and gradient.
#[derive(Clone)]
pub struct Point {
    pub chart: Arc<Chart>,
    pub z: Vec<f64>,
    /// Of the variables.
    pub values: Vec<f64>,
    pub height: f64,
    /// In the coordinates.
    pub gradient: Vec<f64>,
    /// In the parameters.
    pub slopes: Vec<f64>,
}

impl Point {
    pub fn is_finite(&self) -> bool {
        self.height.is_finite() && self.gradient.iter().all(|slope| slope.is_finite())
    }

    pub fn is_at_bound(&self, coordinate: usize) -> bool {
        [self.chart.lower[coordinate], self.chart.upper[coordinate]].contains(&self.z[coordinate])
    }
}

impl Problem {
    /// The number of rows that have weight.
    pub fn n_counted(&self) -> usize {
        self.weights.iter().filter(|weight| **weight > 0.0).count()
    }

    pub fn n_passes(&self) -> usize {
        self.passes.load(Ordering::Relaxed)
    }

    pub fn params(&self, point: &Point) -> Vec<f64> {
        self.region.params(&point.values)
    }

    pub fn jacobian(&self, point: &Point) -> Jacobian {
        point.chart.jacobian(&self.region, &point.z)
    }

    /// A point close to `params`, in a chart that suits it. Feasible ones keep all their bits.
    pub fn start(&self, params: &[f64]) -> Result<Point> {
        let (region, n_params) = (&*self.region, self.region.n_params());
        let is_valid = params.len() == n_params && params.iter().all(|value| value.is_finite());
        require!(is_valid, "start", "must be {n_params} finite numbers");
        let mut values = region.near(params);
        let chart = Arc::new(Chart::new(region, &*self.atlas, &values, &self.held)?);
        require!(
            chart.settle(region, &mut values),
            "constraints",
            "leave no point near the start values"
        );
        self.evaluate(&chart, chart.coordinates(&values), values)
    }

    pub fn evaluate(&self, chart: &Arc<Chart>, z: Vec<f64>, values: Vec<f64>) -> Result<Point> {
        interrupt::check();
        let (height, slopes) =
            self.objective.gradient(&self.region.params(&values), &self.weights)?;
        self.passes.fetch_add(1, Ordering::Relaxed);
        interrupt::advance();
        let gradient = chart.pull_back(&self.region, 0.0, &z, &slopes);
        Ok(Point { chart: chart.clone(), z, values, height, gradient, slopes })
    }

    /// The point `length` steps away, or as near to it as the region allows. Also whether a
    /// dependent variable stood in the way.
    pub fn trial(&self, from: &Point, step: &[f64], length: f64) -> Result<(Point, bool)> {
        let (chart, region) = (&from.chart, &*self.region);
        let mut z = shifted(&from.z, length, step);
        for j in 0..z.len() {
            // A step that was meant to end on a bound must not miss it by rounding.
            let hits = |bound: f64| length * step[j] == bound - from.z[j];
            let bound = [chart.lower[j], chart.upper[j]].into_iter().find(|&bound| hits(bound));
            z[j] = bound.unwrap_or(z[j].clamp(chart.lower[j], chart.upper[j]));
        }
        let settled = |z: &[f64]| {
            let mut values = chart.values(0.0, z);
            chart.settle(region, &mut values);
            values
        };
        let mut values = settled(&z);
        let reach = chart.reach(region, &from.values, &values);
        if reach < 1.0 {
            z = shifted(&from.z, reach, &shifted(&z, -1.0, &from.z));
            values = settled(&z);
        }
        Ok((self.evaluate(chart, z, values)?, reach < 1.0))
    }

    /// Two points that differ from this one in their last digits. They show what is rounding.
    pub fn nudged(&self, point: &Point) -> Result<[Point; 2]> {
        let at = |phase: f64| {
            let nudge =
                |(j, value): (usize, &f64)| value * (1.0 + 2e-15 * (phase * (j + 1) as f64).sin());
            self.evaluate(
                &point.chart,
                point.z.clone(),
                point.values.iter().enumerate().map(nudge).collect(),
            )
        };
        Ok([at(1.0)?, at(2.0)?])
    }

    /// The exact Hessian in the coordinates, times `direction`.
    pub fn curvature(&self, point: &Point, direction: &[f64]) -> Result<Vec<f64>> {
        self.curvature_by(point, direction, &|moves| {
            self.objective.curvature(&self.params(point), &self.weights, moves)
        })
    }

    /// The Hessian in these coordinates.
    pub fn hessian(&self, point: &Point, among: &[usize]) -> Result<faer::Mat<f64>> {
        let whole = |direction: &[f64]| {
            let mut all = vec![0.0; point.z.len()];
            among.iter().zip(direction).for_each(|(&j, &entry)| all[j] = entry);
            all
        };
        let moves = self.jacobian(point).sizes(&whole(&vec![1.0; among.len()]));
        let wanted: Vec<_> = moves.iter().map(|own| *own != 0.0).collect();
        hessian(
            &*self.objective,
            (&self.params(point), &self.weights),
            &wanted,
            among.len(),
            |direction, times| {
                let column = self.curvature_by(point, &whole(direction), times)?;
                Ok(among.iter().map(|&j| column[j]).collect())
            },
        )
    }

    fn curvature_by(&self, point: &Point, direction: &[f64], times: Times) -> Result<Vec<f64>> {
        let duals = |values: &[f64], tangents: &[f64]| -> Vec<_> {
            values.iter().zip(tangents).map(|(&value, &tangent)| Dual { value, tangent }).collect()
        };
        let tangents =
            |duals: Vec<Dual<f64>>| duals.iter().map(|own| own.tangent).collect::<Vec<_>>();
        let (z, zero) = (duals(&point.z, direction), Dual { value: 0.0, tangent: 0.0 });
        let moves = self.region.params(&tangents(point.chart.values(zero, &z)));
        let product = times(&moves)?;
        Ok(tangents(point.chart.pull_back(&self.region, zero, &z, &duals(&point.slopes, &product))))
    }

    /// The lower triangles of the diagonal `blocks` of `Σ factor(weight)² · Jᵀ score scoreᵀ J`.
    pub fn outer_products(
        &self, point: &Point, jacobian: &Jacobian, factor: fn(f64) -> f64, blocks: &[Range<usize>],
    ) -> Result<Vec<faer::Mat<f64>>> {
        let factors: Vec<_> = self.weights.iter().copied().map(factor).collect();
        jacobian.outer_products(&*self.objective, &self.params(point), &factors, blocks)
    }
}
