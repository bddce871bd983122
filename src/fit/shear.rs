//! Directions that the data determine, although rounding hides them in B.
//!
//! A year and its square have scores that are collinear to 1e-7, and B squares that. So a coordinate
//! whose scores are nearly a combination of others' is moved together with them, in a way that
//! cancels the combination. The scores along that direction are then summed anew.

use faer::Mat;

use super::chart::{Chart, Shear};
use super::identification::Rank;
use super::metric::Metric;
use super::problem::{Point, Problem};
use crate::dense;
use crate::error::Result;

/// A coordinate is looked at if less than this share of its information is its own.
pub const COLLINEAR: f64 = 1e-7;
/// Below this share, nothing but the rounding of the scores is its own.
const ROUNDING: f64 = 1e-22;
/// Smaller parts of a direction are left out, to keep it sparse.
const NEGLIGIBLE: f64 = 1e-10;

/// For a chart without shears, and its whole metric. Coordinates with bounds take no part.
pub fn find(
    problem: &Problem, chart: &Chart, point: &Point, metric: &Metric,
) -> Result<Vec<Shear>> {
    let is_open = |&j: &usize| {
        metric.scales[j] > 0.0 && chart.lower[j].is_infinite() && chart.upper[j].is_infinite()
    };
    let open: Vec<_> = (0..chart.len()).filter(is_open).collect();
    let scales: Vec<_> = open.iter().map(|&j| metric.scales[j]).collect();
    let rank =
        Rank::above(COLLINEAR, dense::select(metric.matrices[0].as_ref(), &open).as_ref(), &scales);
    if rank.dropped.is_empty() {
        return Ok(vec![]);
    }
    let (combinations, count) = (rank.combinations(), rank.dropped.len());
    let mut directions = dense::zeros(count, open.len());
    for (k, &own) in rank.dropped.iter().enumerate() {
        directions[(k, own)] = scales[own].recip();
        rank.kept
            .iter()
            .zip(combinations.col(k).iter())
            .for_each(|(&i, part)| directions[(k, i)] = -part / scales[i]);
    }

    let (mut squares, mut cross) = (vec![0.0; count], Mat::zeros(open.len(), count));
    let jacobian = chart.jacobian(&point.values).select(&open);
    problem.scores(&jacobian, &point.values, f64::sqrt, |_, scores| {
        let along = dense::product(directions.as_ref(), scores.as_ref());
        cross += dense::product(scores.as_ref(), along.transpose());
        squares
            .iter_mut()
            .zip(along.row_iter())
            .for_each(|(sum, row)| *sum += row.squared_norm_l2());
    })?;
    // The combinations were only as exact as B, so the others may explain yet more.
    let explained = rank.explained(cross.as_ref());
    let is_real = |&k: &usize| squares[k] - explained[k] > ROUNDING + 1e-6 * squares[k];
    let shear = |k: usize| {
        let (own, parts) = (rank.dropped[k], rank.kept.iter().zip(combinations.col(k).iter()));
        let parts = parts.filter(|(_, part)| part.abs() > NEGLIGIBLE);
        (open[own], parts.map(|(&i, part)| (open[i], -part * scales[own] / scales[i])).collect())
    };
    Ok((0..count).filter(is_real).map(shear).collect())
}
