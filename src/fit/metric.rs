//! The outer product B of the scores at one point, which measures distances in standard errors.

use std::ops::Range;

use faer::linalg::solvers::{Llt, Solve};
use faer::{Mat, MatMut, Side};

use super::chart::Chart;
use super::problem::{Point, Problem};
use crate::dense;
use crate::error::Result;

/// A diagonal entry below this might be nothing but rounding, and is looked at more closely.
const SUSPECT: f64 = 1e-8;
/// Scores that have shrunk by the root of this are no longer told from rounding.
const FADED: f64 = 1e-20;

#[derive(Clone)]
pub struct Metric {
    /// Only these diagonal blocks are kept, as lower triangles.
    pub blocks: Vec<Range<usize>>,
    pub matrices: Vec<Mat<f64>>,
    /// The root of the diagonal, or 0 for a coordinate that the objective does not depend on.
    pub scales: Vec<f64>,
    /// The largest diagonal so far.
    peaks: Vec<f64>,
}

/// `(B + λ diag(scales²))⁻¹`.
pub struct Damped {
    pub damping: f64,
    blocks: Vec<(Range<usize>, Llt<f64>)>,
    inverse_scales: Vec<f64>,
}

impl Metric {
    /// The `whole` matrix, or its blocks for each period.
    pub fn new(
        problem: &Problem, chart: &Chart, point: &Point, whole: bool, earlier: Option<&Self>,
    ) -> Result<Self> {
        let blocks =
            if whole { std::iter::once(0..chart.len()).collect() } else { chart.blocks.clone() };
        let matrices = problem.outer_products(
            &chart.jacobian(&point.values),
            &point.values,
            f64::sqrt,
            &blocks,
        )?;
        let diagonal: Vec<f64> = matrices
            .iter()
            .flat_map(|matrix| matrix.diagonal().column_vector().iter().copied())
            .collect();
        let peak = |(j, entry): (usize, &f64)| {
            earlier.map_or(*entry, |earlier| entry.max(earlier.peaks[j]))
        };
        let peaks: Vec<_> = diagonal.iter().enumerate().map(peak).collect();
        // After a poor start, sound scores can have shrunk as much. But they still make a difference.
        let scale = |((&entry, peak), z): ((&f64, &f64), &f64)| {
            let has_faded = entry <= FADED * peak && entry * (z * z).max(1.0) < SUSPECT;
            if has_faded || entry.is_nan() { 0.0 } else { entry.sqrt() }
        };
        let scales = diagonal.iter().zip(&peaks).zip(&point.z).map(scale).collect();
        let mut metric = Self { blocks, matrices, scales, peaks };
        if metric.scales.iter().any(|&scale| scale > 0.0 && scale * scale < SUSPECT) {
            metric.drop_noise(problem, chart, point)?;
        }
        Ok(metric)
    }

    /// Small scores may be in large units, or may be what is left of terms that cancel. The second
    /// kind changes altogether when the parameters change in their last digits.
    fn drop_noise(&mut self, problem: &Problem, chart: &Chart, point: &Point) -> Result<()> {
        let mut change = vec![0.0; chart.len()];
        for phase in [1.0, 2.0] {
            let nudge =
                |(j, value): (usize, &f64)| value * (1.0 + 1e-13 * (phase * (j + 1) as f64).sin());
            let nearby =
                problem.evaluate(chart, point.values.iter().enumerate().map(nudge).collect())?;
            for (j, change) in change.iter_mut().enumerate() {
                *change += (nearby.gradient[j] - point.gradient[j]).abs();
            }
        }
        for (scale, change) in self.scales.iter_mut().zip(change) {
            if *scale * *scale < SUSPECT && change > 0.01 * *scale {
                *scale = 0.0;
            }
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.blocks.len() <= 1
    }

    /// With at least this damping, and more if that is needed for a positive definite matrix.
    pub fn damped(&self, mut damping: f64) -> Damped {
        let inverse = |&scale: &f64| if scale > 0.0 { scale.recip() } else { 0.0 };
        let inverse_scales: Vec<_> = self.scales.iter().map(inverse).collect();
        let mut blocks = Vec::new();
        for (block, matrix) in self.blocks.iter().zip(&self.matrices) {
            let mut scaled = dense::scaled_lower(matrix.as_ref(), &inverse_scales[block.clone()]);
            let diagonal = scaled.diagonal().column_vector().to_owned();
            let factor = loop {
                (0..block.len()).for_each(|j| scaled[(j, j)] = diagonal[j] + damping);
                crate::memory::expect(8 * block.len().pow(2));
                crate::interrupt::check();
                match scaled.llt(Side::Lower) {
                    Ok(factor) => break factor,
                    Err(_) => damping *= 10.0,
                }
            };
            blocks.push((block.clone(), factor));
        }
        Damped { damping, blocks, inverse_scales }
    }
}

impl Damped {
    pub fn can_move(&self, coordinate: usize) -> bool {
        self.inverse_scales[coordinate] > 0.0
    }

    /// The least share of a coordinate's information that the earlier ones leave to it.
    pub fn least_share(&self) -> f64 {
        let pivots = self.blocks.iter().flat_map(|(block, factor)| {
            block.clone().zip(factor.L().diagonal().column_vector().iter())
        });
        pivots
            .filter(|&(j, _)| self.can_move(j))
            .map(|(_, pivot)| pivot * pivot)
            .fold(1.0, f64::min)
    }

    pub fn solve(&self, vector: &mut [f64]) {
        let scale = |vector: &mut [f64]| {
            vector.iter_mut().zip(&self.inverse_scales).for_each(|(x, by)| *x *= by)
        };
        scale(vector);
        for (block, factor) in &self.blocks {
            factor.solve_in_place(MatMut::from_column_major_slice_mut(
                &mut vector[block.clone()],
                block.len(),
                1,
            ));
        }
        scale(vector);
    }
}
