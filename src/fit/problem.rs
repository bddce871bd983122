//! A weighted objective on a region, seen through a chart.

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatMut};

use super::chart::{Chart, Jacobian};
use super::{Objective, Region};
use crate::error::{Result, require};
use crate::memory::collected;
use crate::{dense, interrupt};

#[derive(Clone)]
pub struct Problem {
    pub objective: Arc<dyn Objective>,
    pub region: Arc<Region>,
    /// Of the objective's rows. Those that are not zero have the mean 1.
    pub weights: Arc<[f64]>,
    /// How many are not zero.
    pub n_counted: usize,
}

/// A feasible point, with the objective's value and its gradient in the coordinates.
#[derive(Clone)]
pub struct Point {
    pub z: Vec<f64>,
    pub values: Vec<f64>,
    pub loglike: f64,
    pub gradient: Vec<f64>,
}

impl Point {
    pub fn is_finite(&self) -> bool {
        self.loglike.is_finite() && self.gradient.iter().all(|slope| slope.is_finite())
    }
}

impl Problem {
    /// `weights` are in the individuals' order.
    pub fn new(
        objective: Arc<dyn Objective>, region: Arc<Region>, weights: Option<&[f64]>,
    ) -> Result<Self> {
        let n_obs = objective.order().len();
        let is_valid = |weights: &[f64]| {
            weights.len() == n_obs && weights.iter().all(|w| (0.0..f64::INFINITY).contains(w))
        };
        require!(
            weights.is_none_or(is_valid),
            "weights",
            "must be {n_obs} finite numbers that are not negative"
        );
        let mut weights =
            collected(objective.order().iter().map(|&at| weights.map_or(1.0, |all| all[at])));
        let n_counted = weights.iter().filter(|weight| **weight > 0.0).count();
        require!(n_counted > 0, "weights", "must count at least one individual");
        let mean = weights.iter().sum::<f64>() / n_counted as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        Ok(Self { objective, region, weights: weights.into(), n_counted })
    }

    /// The same, with each individual counted a number of times.
    pub fn resampled(&self, counts: &[f64]) -> Self {
        let weights = collected(
            self.objective
                .order()
                .iter()
                .zip(self.weights.iter())
                .map(|(&at, weight)| counts[at] * weight),
        );
        let n_counted = weights.iter().filter(|weight| **weight > 0.0).count();
        Self { weights: weights.into(), n_counted, ..self.clone() }
    }

    pub fn chart(&self, values: &[f64]) -> Result<Chart> {
        Chart::new(&self.region, self.objective.structure(), values)
    }

    pub fn evaluate(&self, chart: &Chart, values: Vec<f64>) -> Result<Point> {
        interrupt::check();
        let (loglike, gradient) =
            self.objective.gradient(&self.region.params(&values), &self.weights)?;
        let gradient = chart.jacobian(&values).pull_back(&gradient).collect();
        Ok(Point { z: chart.coordinates(&values), values, loglike, gradient })
    }

    /// Calls `visit` with ranges of the rows, and their scores in the coordinates as columns. Each
    /// is multiplied by the `factor` of its weight.
    pub fn scores(
        &self, jacobian: &Jacobian, values: &[f64], factor: fn(f64) -> f64,
        mut visit: impl FnMut(Range<usize>, MatMut<f64>),
    ) -> Result<()> {
        /// The score of a mixture weight near zero can overflow when it is squared.
        const LARGEST: f64 = 1e120;
        let (params, mut room) = (self.region.params(values), Mat::new());
        self.objective.scores(&params, &mut |rows, scores| {
            if room.ncols() < rows.len() {
                room = dense::zeros(jacobian.n_coordinates(), rows.len());
            }
            dense::for_panels(room.subcols_mut(0, rows.len()), |first, panel| {
                for (row, column) in (first..).zip(panel.col_iter_mut()) {
                    let factor = factor(self.weights[rows.start + row]);
                    let score = jacobian.pull_back(&scores[row * params.len()..][..params.len()]);
                    for (entry, score) in column.iter_mut().zip(score) {
                        *entry = if factor == 0.0 {
                            0.0
                        } else {
                            (factor * score).clamp(-LARGEST, LARGEST)
                        };
                    }
                }
            });
            visit(rows.clone(), room.subcols_mut(0, rows.len()));
        })
    }

    /// The lower triangles of the diagonal `blocks` of `Σ factor(weight)² · score scoreᵀ`.
    pub fn outer_products(
        &self, jacobian: &Jacobian, values: &[f64], factor: fn(f64) -> f64, blocks: &[Range<usize>],
    ) -> Result<Vec<Mat<f64>>> {
        let mut sums: Vec<_> =
            blocks.iter().map(|block| dense::zeros(block.len(), block.len())).collect();
        self.scores(jacobian, values, factor, |rows, mut scores| {
            // Those who count move to the front.
            let mut count = 0;
            for column in (0..rows.len()).filter(|column| self.weights[rows.start + column] > 0.0) {
                if count < column {
                    faer::perm::swap_cols_idx(scores.as_mut(), count, column);
                }
                count += 1;
            }
            for (sum, block) in sums.iter_mut().zip(blocks) {
                dense::add_gram(sum.as_mut(), scores.as_ref().get(block.clone(), ..count));
            }
        })?;
        Ok(sums)
    }

    /// Minus the Hessian, `−Jᵀ H J`.
    pub fn information(&self, jacobian: &Jacobian, values: &[f64]) -> Result<Mat<f64>> {
        let (params, size) = (self.region.params(values), jacobian.n_coordinates());
        let mut information = dense::zeros(size, size);
        let columns = super::each(&*self.objective, size, |coordinate| {
            let mut direction = vec![0.0; params.len()];
            jacobian
                .column(coordinate)
                .iter()
                .for_each(|&(param, slope)| direction[param] -= slope);
            let product = self.objective.curvature(&params, &self.weights, &direction)?;
            interrupt::advance();
            Ok(jacobian.pull_back(&product).collect::<Vec<_>>())
        })?;
        for (mut column, entries) in information.col_iter_mut().zip(columns) {
            column.copy_from(faer::ColRef::from_slice(&entries));
        }
        dense::symmetrize(information.as_mut());
        Ok(information)
    }
}
