//! The inverse of an information matrix that may be singular, and the directions in which it is.
//!
//! The matrix is scaled, so that units play no part. A pivoted Cholesky factorisation then keeps
//! each coordinate whose scores are no combination of the earlier ones'. Holding the others fixed
//! gives a generalised inverse. For a quantity that moves along no flat direction, all generalised
//! inverses give the same variance.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatRef, Par};

use crate::dense;

pub struct Rank {
    pub kept: Vec<usize>,
    /// Each of these coordinates has a flat direction.
    pub dropped: Vec<usize>,
    /// For every coordinate, the step that counts as 1.
    pub units: Vec<f64>,
    /// The first `kept.len()` columns of the factor, with the rows of `kept`, then of `dropped`.
    factor: Mat<f64>,
}

impl Rank {
    /// Of the coordinates `among`, keeps those that have more than the `least` information of their
    /// own, in the squares of their `scales`. A scale of 0 marks an empty row. Reads the lower triangle.
    pub fn new(information: MatRef<f64>, scales: &[f64], among: &[usize], least: f64) -> Self {
        let (inverse, size) =
            (|j: usize| if scales[j] > 0.0 { scales[j].recip() } else { 0.0 }, among.len());
        let mut factor = dense::zeros(size, size);
        for (b, &j) in among.iter().enumerate() {
            for (a, &i) in among.iter().enumerate().skip(b) {
                let entry = information[(i.max(j), i.min(j))] * inverse(i) * inverse(j);
                factor[(a, b)] = if entry.is_finite() { entry } else { 0.0 };
            }
        }
        let (mut order, mut places) = (vec![0usize; size], vec![0; size]);
        let scratch = cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(scratch);
        let (stack, settings) = (MemStack::new(&mut scratch), Default::default());
        let found =
            cholesky_in_place(factor.as_mut(), &mut order, &mut places, Par::Seq, stack, settings);
        let most = found.map_or(0, |(info, _)| info.rank);
        let rank = (0..most).take_while(|&j| factor[(j, j)].powi(2) > least).count();
        factor.truncate(size, rank);
        let mut kept: Vec<_> = order.iter().map(|&k| among[k]).collect();
        // An empty row is a flat direction of its own, in any unit.
        let units =
            scales.iter().map(|&scale| if scale > 0.0 { scale.recip() } else { 1.0 }).collect();
        Self { dropped: kept.split_off(rank), kept, units, factor }
    }

    /// The inverse of the rows and columns that are kept.
    pub fn inverse(&self) -> Mat<f64> {
        let rank = self.kept.len();
        let (mut inverse, factor) = (dense::zeros(rank, rank), self.factor.subrows(0, rank));
        dense::for_panels(inverse.as_mut(), |first, panel| {
            // From this panel's first row down, the inverse is that of the factor's last block.
            let (mut panel, factor) = (panel.get_mut(first.., ..), factor.get(first.., first..));
            panel.as_mut().diagonal_mut().fill(1.0);
            solve_lower_triangular_in_place(factor, panel.as_mut(), Par::Seq);
            solve_upper_triangular_in_place(factor.transpose(), panel, Par::Seq);
        });
        let units: Vec<_> = self.kept.iter().map(|&j| self.units[j]).collect();
        let mut inverse = dense::scaled_lower(inverse.as_ref(), &units);
        dense::mirror(inverse.as_mut());
        inverse
    }

    /// `L⁻¹ other L⁻ᵀ`, where `L Lᵀ` is the kept part, for the lower triangle of another matrix.
    pub fn whitened(&self, other: MatRef<f64>) -> Mat<f64> {
        let (kept, units) = (&self.kept, &self.units);
        let entry = |i: usize, j: usize| other[(i.max(j), i.min(j))] * units[i] * units[j];
        let mut both = Mat::from_fn(kept.len(), kept.len(), |a, b| entry(kept[a], kept[b]));
        for _ in 0..2 {
            dense::for_panels(both.as_mut(), |_, panel| {
                solve_lower_triangular_in_place(self.factor.subrows(0, kept.len()), panel, Par::Seq)
            });
            both = both.transpose().to_owned();
        }
        both
    }

    /// A flat direction. Each dropped coordinate moves by that many of its units, and the kept ones
    /// make up for it as well as they can.
    pub fn mixture(&self, amounts: &[f64]) -> Vec<f64> {
        let (rank, mut direction) = (self.kept.len(), vec![0.0; self.units.len()]);
        let mut parts = Mat::zeros(rank, 1);
        for (k, &amount) in amounts.iter().enumerate().filter(|own| *own.1 != 0.0) {
            parts += self.factor.subrows(rank + k, 1).transpose() * amount;
            direction[self.dropped[k]] = amount * self.units[self.dropped[k]];
        }
        solve_upper_triangular_in_place(
            self.factor.subrows(0, rank).transpose(),
            parts.as_mut(),
            Par::Seq,
        );
        self.kept
            .iter()
            .zip(parts.col(0).iter())
            .for_each(|(&j, part)| direction[j] = -part * self.units[j]);
        direction
    }

    /// The flat direction of `dropped[k]` alone.
    pub fn direction(&self, k: usize) -> Vec<f64> {
        self.mixture(&super::axis(self.dropped.len(), k, 1.0))
    }

    pub fn directions(&self) -> Vec<Vec<f64>> {
        (0..self.dropped.len()).map(|k| self.direction(k)).collect()
    }
}
