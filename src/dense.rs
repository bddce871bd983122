//! Dense matrix products on our own threads.
//!
//! faer does each panel of columns on one thread. The panels depend on the shape alone, so the
//! bits do not depend on the number of threads.

use std::sync::Mutex;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::{memory, threads};

pub fn zeros(rows: usize, columns: usize) -> Mat<f64> {
    memory::expect(rows.saturating_mul(columns).saturating_mul(8));
    Mat::zeros(rows, columns)
}

/// Calls `task(first column, panel)` for panels that cover the matrix.
pub fn for_panels(mut matrix: MatMut<f64>, task: impl Fn(usize, MatMut<f64>) + Sync) {
    let width = (matrix.ncols() / 8).clamp(48, 192).next_multiple_of(24);
    let mut panels = Vec::new();
    while matrix.ncols() > 0 {
        let count = width.min(matrix.ncols());
        let (panel, rest) = matrix.split_at_col_mut(count);
        panels.push(Mutex::new(Some(panel)));
        matrix = rest;
    }
    let run = |index: usize| {
        let panel = panels[index].lock().expect("only this task locks it").take();
        task(index * width, panel.expect("each panel is taken once"));
        Ok(())
    };
    threads::distribute(panels.len(), run).expect("no task fails");
}

pub fn product(a: MatRef<f64>, b: MatRef<f64>) -> Mat<f64> {
    let mut result = zeros(a.nrows(), b.ncols());
    add_product(result.as_mut(), a, b);
    result
}

pub fn add_product(sum: MatMut<f64>, a: MatRef<f64>, b: MatRef<f64>) {
    for_panels(sum, |first, panel| {
        let b = b.subcols(first, panel.ncols());
        matmul(panel, Accum::Add, a, b, 1.0, Par::Seq);
    });
}

pub fn from_columns<'a>(
    rows: usize, count: usize, column: impl Fn(usize) -> &'a [f64],
) -> Mat<f64> {
    let mut matrix = zeros(rows, count);
    (0..count).for_each(|j| matrix.col_as_slice_mut(j).copy_from_slice(column(j)));
    matrix
}

/// Adds `A Aᵀ` to the lower triangle of `sum`. What is above it is left undefined.
pub fn add_gram(sum: MatMut<f64>, a: MatRef<f64>) {
    for_panels(sum, |first, panel| {
        let own = a.subrows(first, panel.ncols()).transpose();
        matmul(panel.get_mut(first.., ..), Accum::Add, a.get(first.., ..), own, 1.0, Par::Seq);
    });
}

/// Copies the lower triangle to the upper one.
pub fn mirror(mut matrix: MatMut<f64>) {
    const BLOCK: usize = 32;
    for start in (0..matrix.nrows()).step_by(BLOCK) {
        for j in start..matrix.ncols() {
            for i in start..j.min(start + BLOCK) {
                matrix[(i, j)] = matrix[(j, i)];
            }
        }
    }
}

/// Replaces a square matrix by the mean of itself and its transpose.
pub fn symmetrize(mut matrix: MatMut<f64>) {
    for j in 0..matrix.ncols() {
        for i in j + 1..matrix.nrows() {
            matrix[(i, j)] = 0.5 * (matrix[(i, j)] + matrix[(j, i)]);
        }
    }
    mirror(matrix);
}

/// `Σ weight · value`, added in pairs so that rounding does not grow with the length. A value whose
/// weight is zero does not count, even if it is not finite.
pub fn weighted_sum(values: &[f64], weights: &[f64]) -> f64 {
    if values.len() > 128 {
        let middle = values.len() / 2;
        let (low, high) = (values.split_at(middle), weights.split_at(middle));
        return weighted_sum(low.0, high.0) + weighted_sum(low.1, high.1);
    }
    let mut sums = [0.0; 4];
    for (k, (&value, &weight)) in values.iter().zip(weights).enumerate() {
        sums[k % 4] += if weight == 0.0 { 0.0 } else { weight * value };
    }
    sums.iter().sum()
}

/// The lower triangle of `diag(scales) · matrix · diag(scales)`. An entry that is not finite, or
/// whose scale is zero, becomes zero.
pub fn scaled_lower(matrix: MatRef<f64>, scales: &[f64]) -> Mat<f64> {
    let mut scaled = zeros(scales.len(), scales.len());
    for (j, column) in matrix.col_iter().enumerate() {
        let entries = scaled.col_as_slice_mut(j).iter_mut().zip(column.iter()).zip(scales);
        for ((to, from), scale) in entries.skip(j) {
            let entry = from * scale * scales[j];
            *to = if entry.is_finite() { entry } else { 0.0 };
        }
    }
    scaled
}

/// R of the QR factorisation of a matrix that is not wide.
pub fn triangular_factor(matrix: MatRef<f64>) -> Mat<f64> {
    matrix.qr().thin_R().to_owned()
}
