//! The inverse of an information matrix that may be singular, and the directions in which it is.
//!
//! The matrix is scaled to a unit diagonal, so that units play no part. A pivoted Cholesky
//! factorisation then keeps each coordinate whose scores are no combination of the earlier ones'.
//! Holding the others fixed gives a generalised inverse. For a parameter that moves along no flat
//! direction, all generalised inverses give the same variance.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt_pivoting::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Mat, MatRef, Par};

use super::chart::Jacobian;
use crate::dense;

/// A direction is flat if less than this share of a coordinate's information is its own.
const FLAT: f64 = 1e-11;
/// A parameter moves along a flat direction if it has at least this share in it.
const MOVES: f64 = 1e-6;

pub struct Rank {
    /// The coordinates that are not held.
    pub kept: Vec<usize>,
    /// The others.
    pub dropped: Vec<usize>,
    inverse_scales: Vec<f64>,
    /// The first `kept.len()` columns of the factor, with the rows of `kept`, then of `dropped`.
    factor: Mat<f64>,
}

impl Rank {
    /// Reads the lower triangle. A scale is the root of the diagonal, or 0 for an empty row.
    pub fn new(information: MatRef<f64>, scales: &[f64]) -> Self {
        Self::above(FLAT, information, scales)
    }

    /// Keeps the coordinates that have more than the `least` share of their own.
    pub fn above(least: f64, information: MatRef<f64>, scales: &[f64]) -> Self {
        let inverse = |&scale: &f64| if scale > 0.0 { scale.recip() } else { 0.0 };
        let (mut inverse_scales, size): (Vec<_>, _) =
            (scales.iter().map(inverse).collect(), scales.len());
        let mut factor = dense::scaled_lower(information, &inverse_scales);
        let (mut order, mut places) = (vec![0usize; size], vec![0; size]);
        let scratch = cholesky_in_place_scratch::<usize, f64>(size, Par::Seq, Default::default());
        let mut scratch = MemBuffer::new(scratch);
        let stack = MemStack::new(&mut scratch);
        let found = cholesky_in_place(
            factor.as_mut(),
            &mut order,
            &mut places,
            Par::Seq,
            stack,
            Default::default(),
        );
        let most = found.map_or(0, |(info, _)| info.rank);
        let rank = (0..most).take_while(|&j| factor[(j, j)].powi(2) > least).count();
        factor.truncate(size, rank);
        // An empty row is a flat direction of its own, in any scale.
        inverse_scales.iter_mut().filter(|scale| **scale == 0.0).for_each(|scale| *scale = 1.0);
        Self { dropped: order.split_off(rank), kept: order, inverse_scales, factor }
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
        let scales: Vec<_> = self.kept.iter().map(|&j| self.inverse_scales[j]).collect();
        let mut inverse = dense::scaled_lower(inverse.as_ref(), &scales);
        dense::mirror(inverse.as_mut());
        inverse
    }

    /// For each dropped coordinate, the combination of the kept ones' scaled scores that is closest
    /// to its own.
    pub fn combinations(&self) -> Mat<f64> {
        let rank = self.kept.len();
        let mut rest = dense::zeros(rank, self.dropped.len());
        rest.copy_from(self.factor.subrows(rank, self.dropped.len()).transpose());
        let upper = self.factor.subrows(0, rank).transpose();
        dense::for_panels(rest.as_mut(), |_, panel| {
            solve_upper_triangular_in_place(upper, panel, Par::Seq)
        });
        rest
    }

    /// How much of other scores' sums of squares the kept ones explain. Each column of `cross` has
    /// the products with all coordinates' scores.
    pub fn explained(&self, cross: MatRef<f64>) -> Vec<f64> {
        let entry = |i: usize, k| cross[(self.kept[i], k)] * self.inverse_scales[self.kept[i]];
        let mut solved = Mat::from_fn(self.kept.len(), cross.ncols(), entry);
        solve_lower_triangular_in_place(
            self.factor.subrows(0, self.kept.len()),
            solved.as_mut(),
            Par::Seq,
        );
        solved.col_iter().map(|column| column.squared_norm_l2()).collect()
    }

    /// For each parameter that moves along a flat direction, the first of those that move with it.
    pub fn groups(&self, jacobian: &Jacobian, n_params: usize) -> Vec<Option<usize>> {
        let mut groups = vec![None; n_params];
        if self.dropped.is_empty() {
            return groups;
        }
        // Direction k moves the dropped coordinate k by 1, and the kept ones by minus column k.
        let rest = self.combinations();
        let mut sizes = vec![0.0f64; n_params];
        for (j, scale) in self.inverse_scales.iter().enumerate() {
            jacobian
                .column(j)
                .iter()
                .for_each(|&(param, slope)| sizes[param] += (slope * scale).abs());
        }
        let mut pairs = Vec::new();
        for (&own, column) in self.dropped.iter().zip(rest.col_iter()) {
            let (mut moves, length) = (vec![0.0; n_params], column.norm_max().max(1.0));
            for (j, amount) in
                self.kept.iter().copied().zip(column.iter().map(|x| -x)).chain([(own, 1.0)])
            {
                for &(param, slope) in jacobian.column(j) {
                    moves[param] += slope * self.inverse_scales[j] * amount;
                }
            }
            let mut moving =
                (0..n_params).filter(|&param| moves[param].abs() > MOVES * length * sizes[param]);
            let Some(first) = moving.next() else { continue };
            let first = *groups[first].get_or_insert(first);
            for param in moving {
                let known = *groups[param].get_or_insert(first);
                if known != first && pairs.last() != Some(&[known, first]) {
                    pairs.push([known, first]);
                }
            }
        }
        let firsts = super::constraints::classes(n_params, &pairs);
        groups.into_iter().map(|group| group.map(|first| firsts[first])).collect()
    }
}
