//! The parameters' derivatives in a chart's coordinates, and the scores in those coordinates.

use std::ops::Range;

use faer::{Mat, MatMut, MatRef};

use super::objective::Objective;
use crate::dense;
use crate::error::Result;

/// What is left of a sum of scores is rounding below this share of its terms.
const ROUNDING: f64 = 2e-14;
/// The score of a mixture weight near zero can overflow when it is squared.
const LARGEST: f64 = 1e120;
/// Rows that are pulled back together.
const TOGETHER: usize = 8;

/// A sparse matrix J, with a row for each parameter and a column for each coordinate.
pub struct Jacobian {
    pub n_params: usize,
    columns: Vec<Vec<(usize, f64)>>,
}

impl Jacobian {
    pub fn from_rows<'a>(
        n_coordinates: usize, rows: impl ExactSizeIterator<Item = &'a [(usize, f64)]>,
    ) -> Self {
        let (n_params, mut columns) = (rows.len(), vec![vec![]; n_coordinates]);
        for (param, row) in rows.enumerate() {
            row.iter().for_each(|&(j, slope)| columns[j].push((param, slope)));
        }
        Self { n_params, columns }
    }

    pub fn identity(n_params: usize) -> Self {
        Self { n_params, columns: (0..n_params).map(|param| vec![(param, 1.0)]).collect() }
    }

    pub fn n_coordinates(&self) -> usize {
        self.columns.len()
    }

    pub fn column(&self, coordinate: usize) -> &[(usize, f64)] {
        &self.columns[coordinate]
    }

    /// These columns alone.
    pub fn select(&self, coordinates: &[usize]) -> Self {
        let columns = coordinates.iter().map(|&j| self.columns[j].clone()).collect();
        Self { n_params: self.n_params, columns }
    }

    /// `J direction`.
    pub fn times(&self, direction: &[f64]) -> Vec<f64> {
        self.mapped(direction, |term| term)
    }

    /// The largest move of each parameter, if each coordinate moves by at most its entry.
    pub fn sizes(&self, limits: &[f64]) -> Vec<f64> {
        self.mapped(limits, f64::abs)
    }

    fn mapped(&self, direction: &[f64], map: impl Fn(f64) -> f64) -> Vec<f64> {
        let mut moves = vec![0.0; self.n_params];
        for (column, &amount) in self.columns.iter().zip(direction).filter(|(_, by)| **by != 0.0) {
            column.iter().for_each(|&(param, slope)| moves[param] += map(slope * amount));
        }
        moves
    }

    /// `J matrix`.
    pub fn product(&self, matrix: MatRef<f64>) -> Mat<f64> {
        let mut product = dense::zeros(self.n_params, matrix.ncols());
        for (k, column) in matrix.col_iter().enumerate() {
            let direction: Vec<_> = column.iter().copied().collect();
            product.col_as_slice_mut(k).copy_from_slice(&self.times(&direction));
        }
        product
    }

    /// Calls `visit` with rows of the objective, and a column `factor · Jᵀ score` for each. Those
    /// whose factor is zero are left out.
    pub fn scores(
        &self, objective: &dyn Objective, params: &[f64], factors: &[f64],
        mut visit: impl FnMut(&[usize], MatRef<f64>),
    ) -> Result<()> {
        let mut room = Mat::new();
        objective.scores(params, &mut |all, scores| {
            let rows: Vec<_> = all.clone().filter(|&row| factors[row] != 0.0).collect();
            if room.ncols() < rows.len() {
                room = dense::zeros(self.n_coordinates(), rows.len());
            }
            dense::for_panels(room.subcols_mut(0, rows.len()), |first, panel| {
                let score =
                    |row: usize| &scores[(row - all.start) * self.n_params..][..self.n_params];
                let own =
                    rows[first..][..panel.ncols()].iter().map(|&row| (factors[row], score(row)));
                self.pull_back(&own.collect::<Vec<_>>(), panel);
            });
            visit(&rows, room.subcols(0, rows.len()));
        })
    }

    /// The lower triangles of the diagonal `blocks` of those columns' summed outer products.
    pub fn outer_products(
        &self, objective: &dyn Objective, params: &[f64], factors: &[f64], blocks: &[Range<usize>],
    ) -> Result<Vec<Mat<f64>>> {
        let mut sums: Vec<_> =
            blocks.iter().map(|block| dense::zeros(block.len(), block.len())).collect();
        self.scores(objective, params, factors, |_, scores| {
            for (sum, block) in sums.iter_mut().zip(blocks) {
                dense::add_gram(sum.as_mut(), scores.get(block.clone(), ..));
            }
        })?;
        Ok(sums)
    }

    /// Terms that cancel give an exact zero, so a direction that changes nothing has no information.
    pub fn pull_back(&self, rows: &[(f64, &[f64])], mut to: MatMut<f64>) {
        let mut block = vec![[0.0; TOGETHER]; self.n_params];
        let mut found = vec![[0.0; TOGETHER]; self.columns.len()];
        for (index, rows) in rows.chunks(TOGETHER).enumerate() {
            for (k, (factor, score)) in rows.iter().enumerate() {
                block.iter_mut().zip(*score).for_each(|(own, entry)| own[k] = factor * entry);
            }
            for (found, column) in found.iter_mut().zip(&self.columns) {
                let (mut sums, mut sizes) = ([0.0; TOGETHER], [0.0; TOGETHER]);
                for &(param, slope) in column {
                    for k in 0..TOGETHER {
                        let term = slope * block[param][k];
                        (sums[k], sizes[k]) = (sums[k] + term, sizes[k] + term.abs());
                    }
                }
                *found = std::array::from_fn(|k| {
                    let sum = sums[k].clamp(-LARGEST, LARGEST);
                    if sums[k].abs() < ROUNDING * sizes[k] { 0.0 } else { sum }
                });
            }
            for k in 0..rows.len() {
                let column = to.as_mut().col_mut(index * TOGETHER + k).try_as_col_major_mut();
                let column = column.expect("it is contiguous").as_slice_mut();
                column.iter_mut().zip(&found).for_each(|(to, own)| *to = own[k]);
            }
        }
    }
}
