//! The outer product B of the scores at one point, which measures distances in standard errors.

use std::ops::Range;

use faer::linalg::solvers::{Llt, Solve};
use faer::{Mat, MatMut, Side};

use super::problem::{Point, Problem};
use super::settings::{FADED, SUSPECT};
use crate::dense;
use crate::error::Result;

#[derive(Clone)]
pub struct Metric {
    /// Only these diagonal blocks are kept, as lower triangles.
    pub blocks: Vec<Range<usize>>,
    pub matrices: Vec<Mat<f64>>,
    /// The root of the diagonal, or 0 for a coordinate that the objective does not depend on.
    pub scales: Vec<f64>,
}

/// `(B + λ diag(scales²))⁻¹`.
pub struct Damped {
    pub damping: f64,
    blocks: Vec<(Range<usize>, Llt<f64>)>,
    inverse_scales: Vec<f64>,
}

impl Metric {
    /// The whole matrix.
    pub fn whole(problem: &Problem, point: &Point) -> Result<Self> {
        Self::new(problem, point, std::slice::from_ref(&(0..point.z.len())))
    }

    pub fn new(problem: &Problem, point: &Point, blocks: &[Range<usize>]) -> Result<Self> {
        let matrices =
            problem.outer_products(point, &problem.jacobian(point), f64::sqrt, blocks)?;
        let diagonal = matrices.iter().flat_map(|matrix| matrix.diagonal().column_vector().iter());
        let scale = |(&entry, z): (&f64, &f64)| {
            if entry * (z * z).max(1.0) > FADED { entry.sqrt() } else { 0.0 }
        };
        let mut scales: Vec<_> = diagonal.zip(&point.z).map(scale).collect();
        // Small scores may be in large units, or may be what is left of terms that cancel. The
        // second kind changes altogether with the parameters' last digits.
        let is_suspect = |scale: f64| scale > 0.0 && scale * scale < SUSPECT;
        if scales.iter().copied().any(is_suspect) {
            let nearby = problem.nudged(point)?;
            for (j, scale) in scales.iter_mut().enumerate().filter(|(_, own)| is_suspect(**own)) {
                let changes = nearby.iter().map(|own| (own.gradient[j] - point.gradient[j]).abs());
                if changes.sum::<f64>() > 0.01 * *scale {
                    *scale = 0.0;
                }
            }
        }
        Ok(Self { blocks: blocks.to_vec(), matrices, scales })
    }

    /// Whether a coordinate is clearly not zero, so that it moves by factors more than by sums.
    pub fn keeps_sign(&self, point: &Point, j: usize) -> bool {
        point.z[j] != 0.0
            && (point.chart.lower[j] == 0.0 || point.z[j].abs() * self.scales[j] > 1.0)
    }

    /// With at least this damping, and more if that is needed for a positive definite matrix. The
    /// `held` coordinates cannot move.
    pub fn damped(&self, mut damping: f64, held: &[usize]) -> Damped {
        let inverse = |&scale: &f64| if scale > 0.0 { scale.recip() } else { 0.0 };
        let mut inverse_scales: Vec<_> = self.scales.iter().map(inverse).collect();
        held.iter().for_each(|&j| inverse_scales[j] = 0.0);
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

    pub fn solve(&self, vector: &mut [f64]) {
        let scale = |vector: &mut [f64]| {
            vector.iter_mut().zip(&self.inverse_scales).for_each(|(x, by)| *x *= by)
        };
        scale(vector);
        for (block, factor) in &self.blocks {
            let own = &mut vector[block.clone()];
            factor.solve_in_place(MatMut::from_column_major_slice_mut(own, block.len(), 1));
        }
        scale(vector);
    }
}
