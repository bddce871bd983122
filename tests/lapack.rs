//! The predicts and the update against one call of LAPACK's QR for each matrix.

#![cfg(feature = "lapack")]

mod common;

use common::lapack::triangular_factor;
use common::predicts::{KINDS, PredictProblem};
use common::updates::UpdateProblem;
use common::{assert_close, components, textbook};
use ndarray::{Array2, s};

const SIZES: [usize; 8] = [1, 2, 3, 4, 5, 8, 13, 64];

fn shape(n: usize) -> (usize, usize, usize) {
    if n < 64 { (19, 2, n) } else { (1, 1, n) }
}

#[test]
fn predicts_match_lapack() {
    for (kind, n) in KINDS.into_iter().flat_map(|kind| SIZES.map(|n| (kind, n))) {
        let (problem, case) = (PredictProblem::new(kind, shape(n), n % 3), format!("{kind:?} {n}"));
        let predicted = problem.run().unwrap();
        for (i, m) in components(&predicted) {
            let (mean, stack) = textbook::predict(&problem, i, m);
            assert_close(predicted.states.slice(s![i, m, ..]), &mean, 1e-13, &case);
            let upper = triangular_factor(stack.view());
            assert_close(predicted.upper_chols.slice(s![i, m, .., ..]), &upper, 1e-12, &case);
        }
    }
}

/// The factor of `[σ 0; Rλ R]` is `[√S gᵀ; 0 R']`, and the state moves by `g e / √S`.
#[test]
fn update_matches_lapack() {
    for n in SIZES {
        let (problem, case) = (UpdateProblem::new(shape(n), n % 3), format!("{n} factors"));
        let (before, after) = (&problem.beliefs, problem.run().unwrap().beliefs);
        for (i, m) in components(before) {
            let upper = before.upper_chols.slice(s![i, m, .., ..]);
            let mut array = Array2::zeros((n + 1, n + 1));
            array[[0, 0]] = problem.meas_sd[()];
            array.slice_mut(s![1.., 0]).assign(&upper.dot(&problem.loadings));
            array.slice_mut(s![1.., 1..]).assign(&upper);
            let factor = triangular_factor(array.view());

            let step = &factor.slice(s![0, 1..]) * (problem.residual(i, m) / factor[[0, 0]]);
            let state = step + before.states.slice(s![i, m, ..]);
            assert_close(after.states.slice(s![i, m, ..]), &state, 1e-13, &case);
            let upper = after.upper_chols.slice(s![i, m, .., ..]);
            assert_close(upper, factor.slice(s![1.., 1..]), 1e-13, &case);
        }
    }
}
