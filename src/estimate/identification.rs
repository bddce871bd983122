//! Which directions the data determine.
//!
//! Along a *flat* direction every score vanishes, whatever the data. B, the scores' outer product, is
//! also singular where few individuals inform many parameters. So where it is in doubt, the scores of
//! noisy copies of the data are added, at the same parameters. They only fill the second kind of gap.
//!
//! They also fill it where a binary or censored measurement is *saturated*: where its parameters have
//! grown until each value has the probability 1. There the likelihood itself is flat.

use faer::Mat;

use super::estimator::Estimator;
use super::settings::*;
use crate::error::Result;
use crate::optim::settings::{FLAT, LEAST_DAMPING, TOLERANCE};
use crate::optim::{Metric, Point, Problem, QuasiNewton, Rank, axis, dot};

/// A direction along which the likelihood rises without end.
pub struct Ridge {
    /// The coordinate that is held for it.
    pub coordinate: usize,
    pub direction: Vec<f64>,
    /// Otherwise the direction doubles that coordinate.
    pub is_saturated: bool,
}

/// The score test: the step to the maximum, and its squared length `gᵀB⁺g` in standard errors.
pub struct ScoreTest {
    pub step: Vec<f64>,
    pub statistic: f64,
}

impl ScoreTest {
    pub fn new(point: &Point, base: &crate::optim::Damped) -> Self {
        let step = QuasiNewton::of(base).step(point, &point.gradient);
        Self { statistic: dot(&point.gradient, &step), step }
    }

    pub fn passes(&self) -> bool {
        self.statistic <= TOLERANCE * TOLERANCE
    }
}

pub struct Identification {
    /// B of the data.
    pub own: Metric,
    /// The same with its copies, if they fill a gap, and their number.
    enriched: Option<(Metric, u64)>,
    /// Of the coordinates that are neither at a bound nor held for a ridge.
    pub rank: Rank,
    pub ridges: Vec<Ridge>,
    /// With the ridges' coordinates held.
    pub test: ScoreTest,
    /// For each parameter, whether no measurement depends on it.
    pub is_unused: Vec<bool>,
}

/// Whether the likelihood falls if this coordinate alone goes nearly to zero.
fn matters(problem: &Problem, point: &Point, j: usize) -> Result<bool> {
    let (shrunk, _) = problem.trial(point, &axis(point.z.len(), j, -point.z[j]), 0.999)?;
    Ok(shrunk.height < point.height - MATTERS)
}

/// Adds `weight` times B of each of these copies to `sum`.
fn add_copies(
    estimator: &Estimator, point: &Point, seeds: std::ops::Range<u64>, weight: f64,
    sum: &mut Mat<f64>,
) -> Result<Vec<bool>> {
    let mut is_informed = vec![false; point.z.len()];
    for seed in seeds {
        let copy = estimator.noisy(seed)?;
        let found = Metric::whole(
            &copy,
            &copy.evaluate(&point.chart, point.z.clone(), point.values.clone())?,
        )?;
        faer::zip!(sum.as_mut(), &found.matrices[0])
            .for_each(|faer::unzip!(sum, own)| *sum += weight * own);
        is_informed.iter_mut().zip(found.scales).for_each(|(own, scale)| *own |= scale > 0.0);
    }
    Ok(is_informed)
}

impl Identification {
    pub fn new(estimator: &Estimator, point: &Point) -> Result<Self> {
        let own = Metric::whole(&estimator.problem, point)?;
        let inner: Vec<_> = (0..point.z.len()).filter(|&j| !point.is_at_bound(j)).collect();
        let test = ScoreTest::new(point, &own.damped(LEAST_DAMPING, &[]));
        let rank = Rank::new(own.matrices[0].as_ref(), &own.scales, &inner, FLAT);
        let is_unused = vec![false; estimator.problem.region.n_params()];
        let mut found = Self { own, enriched: None, rank, ridges: vec![], test, is_unused };
        let is_empty = |j: &usize| found.own.scales[*j] == 0.0;
        let is_in_doubt = found.test.statistic > FEW_INDIVIDUALS;
        if found.rank.dropped.is_empty()
            && !(0..point.z.len()).any(|j| is_empty(&j))
            && !is_in_doubt
        {
            return Ok(found);
        }
        let copy = estimator.noisy(0)?;
        found.is_unused = found.unused(&copy, point)?;
        if is_in_doubt || found.has_gap_that_fills(&copy, point)? {
            found.enrich(estimator, point, &inner)?;
        }
        let mut ridges = found.saturated(estimator, point)?;
        if found.enriched.is_some() && ridges.is_empty() {
            found.hold(point, vec![]);
        }
        // Holding one direction can bring out another, as when a whole measurement is constant.
        while !ridges.is_empty() {
            found.hold(point, ridges);
            ridges = found.saturated(estimator, point)?;
        }
        Ok(found)
    }

    /// The matrix by which all is judged.
    pub fn metric(&self) -> &Metric {
        self.enriched.as_ref().map_or(&self.own, |(metric, _)| metric)
    }

    pub fn lacks_individuals(&self) -> bool {
        self.enriched.is_some()
    }

    /// That matrix under other weights, or at another point.
    pub fn metric_at(&self, estimator: &Estimator, point: &Point) -> Result<Metric> {
        let (mut sum, count) = (
            Metric::whole(&estimator.problem, point)?,
            self.enriched.as_ref().map_or(0, |own| own.1),
        );
        let is_informed = add_copies(
            estimator,
            point,
            0..count,
            WEIGHT_OF_COPIES / count as f64,
            &mut sum.matrices[0],
        )?;
        for (j, scale) in sum.scales.iter_mut().enumerate().filter(|(j, _)| is_informed[*j]) {
            *scale = sum.matrices[0][(j, j)].sqrt();
        }
        Ok(sum)
    }

    pub fn held(&self) -> Vec<usize> {
        self.ridges.iter().map(|ridge| ridge.coordinate).collect()
    }

    /// Holds the coordinates of further ridges, and judges the others again.
    pub fn hold(&mut self, point: &Point, ridges: Vec<Ridge>) {
        self.ridges.extend(ridges);
        let (held, metric) = (self.held(), self.metric());
        let inner: Vec<_> =
            (0..point.z.len()).filter(|j| !point.is_at_bound(*j) && !held.contains(j)).collect();
        let test = ScoreTest::new(point, &metric.damped(LEAST_DAMPING, &held));
        (self.rank, self.test) =
            (Rank::new(metric.matrices[0].as_ref(), &metric.scales, &inner, FLAT), test);
    }

    pub fn is_coordinate_unused(&self, point: &Point, j: usize) -> bool {
        self.is_unused.get(point.chart.variables[j]) == Some(&true)
    }

    /// A parameter is unused if its slope is nothing but rounding also for other data, and at other
    /// parameters. Those that have no scores here may have run far out, so they move most.
    fn unused(&self, copy: &Problem, point: &Point) -> Result<Vec<bool>> {
        let (chart, region) = (&point.chart, &copy.region);
        let jitter = |(j, &z): (usize, &f64)| {
            let size = (0.1 / self.own.scales[j]).min(0.01 * (z.abs() + 1.0))
                * (0.75 + 0.25 * (j as f64).sin());
            let is_far = self.own.scales[j] == 0.0
                && chart.upper[j] - chart.lower[j] == f64::INFINITY
                && z.abs() > 1.0;
            if is_far {
                size / z.abs() + z.signum() - z
            } else {
                size.copysign((chart.upper[j] - z) - (z - chart.lower[j]).min(f64::MAX))
            }
        };
        let (other, _) =
            copy.trial(point, &point.z.iter().enumerate().map(jitter).collect::<Vec<_>>(), 1.0)?;
        let by_variable = |own: &Point| {
            let mut sums = vec![0.0; region.n_params()];
            region.variable_of.iter().zip(&own.slopes).for_each(|(&at, slope)| sums[at] += slope);
            sums
        };
        let (slopes, nearby) =
            (by_variable(&other), copy.nudged(&other)?.each_ref().map(by_variable));
        let is_rounding = |&at: &usize| {
            nearby.iter().map(|own| (own[at] - slopes[at]).abs()).sum::<f64>()
                >= 0.01 * slopes[at].abs()
        };
        Ok(region.variable_of.iter().map(is_rounding).collect())
    }

    /// Whether a copy's gradient shows that some direction is not flat, although B has none.
    fn has_gap_that_fills(&self, copy: &Problem, point: &Point) -> Result<bool> {
        let gradient = copy.evaluate(&point.chart, point.z.clone(), point.values.clone())?.gradient;
        let fills = |(k, &j): (usize, &usize)| match self.own.scales[j] {
            0.0 => !self.is_coordinate_unused(point, j),
            _ => dot(&self.rank.direction(k), &gradient).abs() > WEAK,
        };
        Ok(self.rank.dropped.iter().enumerate().any(fills))
    }

    /// Doubles the number of copies as long as that leaves fewer coordinates weak.
    fn enrich(&mut self, estimator: &Estimator, point: &Point, inner: &[usize]) -> Result<()> {
        let n_weak = |matrix: &Mat<f64>, scales: &[f64]| {
            Rank::new(matrix.as_ref(), scales, inner, WEAK).dropped.len()
        };
        let (mut seeds, mut fewest) =
            (0..(2 * inner.len()).div_ceil(estimator.problem.n_counted()).max(1) as u64, None);
        let mut sum = crate::dense::zeros(point.z.len(), point.z.len());
        let mut is_informed: Vec<_> = self.own.scales.iter().map(|scale| *scale > 0.0).collect();
        loop {
            let more = add_copies(estimator, point, seeds.clone(), WEIGHT_OF_COPIES, &mut sum)?;
            is_informed.iter_mut().zip(more).for_each(|(own, more)| *own |= more);
            let matrix = &self.own.matrices[0] + &sum / seeds.end as f64;
            let scales: Vec<_> = (0..point.z.len())
                .map(|j| if is_informed[j] { matrix[(j, j)].sqrt() } else { 0.0 })
                .collect();
            let count = n_weak(&matrix, &scales);
            if count >= *fewest.get_or_insert_with(|| n_weak(&self.own.matrices[0], &scales)) {
                return Ok(());
            }
            self.enriched = Some((
                Metric { blocks: self.own.blocks.clone(), matrices: vec![matrix], scales },
                seeds.end,
            ));
            if count == 0 {
                return Ok(());
            }
            (seeds, fewest) = (seeds.end..2 * seeds.end, Some(count));
        }
    }

    /// Directions that only the copies inform, and in which a step of their standard error changes
    /// nothing. Also coordinates without any scores that once had some.
    fn saturated(&self, estimator: &Estimator, point: &Point) -> Result<Vec<Ridge>> {
        let (problem, metric, size) = (&estimator.problem, self.metric(), point.z.len());
        let inner = || self.rank.kept.iter().chain(&self.rank.dropped).copied();
        let mut ridges = vec![];
        for j in
            inner().filter(|&j| metric.scales[j] == 0.0 && !self.is_coordinate_unused(point, j))
        {
            if matters(problem, point, j)? {
                ridges.push(Ridge {
                    coordinate: j,
                    direction: axis(size, j, point.z[j]),
                    is_saturated: false,
                });
            }
        }
        // The gap between two cutpoints is a slack variable.
        let (region, marks) = (&problem.region, &estimator.structure.is_limited);
        let is_limited = |j: &usize| {
            let at = point.chart.variables[*j];
            match region.slacks.iter().find(|own| own.0 == at) {
                Some(&(_, k)) => {
                    region.equations[k].terms.keys().any(|&at| marks.get(at) == Some(&true))
                }
                None => marks[at],
            }
        };
        // An item that has become a step is flat on a ray: further out, but not back at zero.
        for (k, &j) in self
            .rank
            .dropped
            .iter()
            .enumerate()
            .filter(|(_, j)| is_limited(j) && metric.scales[**j] > 0.0)
        {
            let direction = self.rank.direction(k);
            let is_lower = |length: f64| -> Result<bool> {
                let (moved, _) =
                    problem.trial(point, &direction, length * point.z[j] / direction[j])?;
                Ok(moved.height < point.height - MATTERS)
            };
            if !is_lower(1.0)? && is_lower(-1.0)? {
                ridges.push(Ridge { coordinate: j, direction, is_saturated: true });
            }
        }
        let limited: Vec<_> = inner()
            .filter(|j| {
                self.lacks_individuals()
                    && is_limited(j)
                    && ridges.iter().all(|own| own.coordinate != *j)
            })
            .collect();
        let informed = Rank::new(metric.matrices[0].as_ref(), &metric.scales, &limited, FLAT).kept;
        let weak = Rank::new(self.own.matrices[0].as_ref(), &metric.scales, &informed, WEAK);
        for (&coordinate, direction) in weak.dropped.iter().zip(weak.directions()) {
            let entry = |(&i, &j): (&usize, &usize)| {
                direction[i] * direction[j] * metric.matrices[0][(i.max(j), i.min(j))]
            };
            let square: f64 =
                informed.iter().flat_map(|i| informed.iter().map(move |j| (i, j))).map(entry).sum();
            let (moved, _) = problem.trial(point, &direction, square.sqrt().recip())?;
            if (moved.height - point.height).abs() < MATTERS {
                ridges.push(Ridge { coordinate, direction, is_saturated: true });
            }
        }
        Ok(ridges)
    }
}
