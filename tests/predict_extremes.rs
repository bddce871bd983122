//! Both predicts at singular, extreme, ill-conditioned and invalid numbers.

mod common;

use common::predicts::{KINDS, Kind, PredictProblem};
use common::{MomentsLoss, assert_close, assert_gradient, covariances, textbook};
use ndarray::{Array1, Array2, array, s};

/// The kinds whose exact result is known.
const EXACT_KINDS: [Kind; 2] = [Kind::Linear, Kind::Affine];

type Change = fn(&mut PredictProblem);

fn check_values_and_gradient(changes: &[(&str, Change)]) {
    for (kind, (name, change)) in
        KINDS.into_iter().flat_map(|kind| changes.iter().map(move |c| (kind, c)))
    {
        let (mut problem, case) =
            (PredictProblem::new(kind, (5, 2, 4), 1), format!("{kind:?}, {name}"));
        change(&mut problem);
        textbook::assert_predict(&problem, &case);
        let loss = MomentsLoss::new(&problem.beliefs);
        let gradient = problem.gradient(&loss.cotangents(&problem.run().unwrap())).unwrap();
        assert_gradient(&problem, |problem| loss.value(&problem.run().unwrap()), &gradient, &case);
    }
}

#[test]
fn odd_signs_and_zeros_are_handled() {
    check_values_and_gradient(&[
        ("zero shocks", |p| p.shock_sds.fill(0.0)),
        ("negative shocks", |p| p.shock_sds *= -1.0),
        ("negative scales", |p| p.scales.slice_mut(s![.., ..;2]).mapv_inplace(|scale| -scale)),
        ("a singular factor", |p| p.beliefs.upper_chols.slice_mut(s![.., .., 1, ..]).fill(0.0)),
        ("a zero factor", |p| p.beliefs.upper_chols.fill(0.0)),
    ]);
}

#[test]
fn a_singular_predicted_covariance_has_the_true_gradient() {
    check_values_and_gradient(&[
        ("a known factor", |p| {
            p.shock_sds[1] = 0.0;
            p.coefficients.slice_mut(s![1, ..4]).fill(0.0);
        }),
        ("a repeated factor", |p| {
            p.shock_sds.slice_mut(s![..2]).fill(0.0);
            let first = p.coefficients.row(0).to_owned();
            p.coefficients.row_mut(1).assign(&(first * 0.3));
        }),
        ("rank two", |p| {
            p.shock_sds.fill(0.0);
            p.beliefs.upper_chols.slice_mut(s![.., .., 2.., ..]).fill(0.0);
        }),
        ("rank zero", |p| {
            p.shock_sds.fill(0.0);
            p.beliefs.upper_chols.fill(0.0);
        }),
    ]);
}

/// A change of unit scales the result alike, and leaves the gradient in the beliefs alone.
#[test]
fn entries_near_1e200_and_its_inverse_do_not_overflow() {
    for (kind, unit) in EXACT_KINDS.into_iter().flat_map(|kind| [(kind, 1e200), (kind, 1e-200)]) {
        let (problem, case) =
            (PredictProblem::new(kind, (5, 2, 3), 1), format!("{kind:?} {unit:e}"));
        let mut scaled = problem.clone();
        scaled.beliefs.states *= unit;
        scaled.beliefs.upper_chols *= unit;
        scaled.observed_factors *= unit;
        scaled.shock_sds *= unit;
        scaled.constants *= unit;
        scaled.coefficients.column_mut(4).mapv_inplace(|intercept| intercept * unit);

        let (actual, expected) = (scaled.run().unwrap(), problem.run().unwrap());
        assert_close(&(actual.states / unit), &expected.states, 1e-13, &case);
        assert_close(&(actual.upper_chols / unit), &expected.upper_chols, 1e-13, &case);
        let [actual, expected] = [&scaled, &problem].map(|p| p.gradient(&problem.beliefs).unwrap());
        for (actual, expected) in actual.iter().zip(&expected).take(4) {
            assert_close(actual, expected, 1e-12, &case);
        }
    }
}

/// H is orthogonal and H U has no rounding error, so its triangular factor is exactly U.
#[test]
fn a_condition_number_of_1e12_leaves_four_digits_of_the_diagonal() {
    let h =
        array![[1., 1., 1., 1.], [1., -1., 1., -1.], [1., 1., -1., -1.], [1., -1., -1., 1.]] / 2.0;
    let unit =
        array![[7., 3., -5., 1.], [0., 5., 7., -3.], [0., 0., 3., 5.], [0., 0., 0., 7.]] / 8.0;
    let upper =
        Array2::from_diag(&array![0, -13, -26, -39].mapv(|power| 2f64.powi(power))).dot(&unit);
    for kind in EXACT_KINDS {
        let mut problem = PredictProblem::identity(kind, (1, 1, 4));
        problem.beliefs.states.fill(0.0);
        problem.beliefs.upper_chols.assign(&h.dot(&upper));
        let actual = problem.run().unwrap().upper_chols.slice_move(s![0, 0, .., ..]);
        assert_close(
            &(&actual.diag() / &upper.diag()),
            &Array1::ones(4),
            1e-4,
            &format!("{kind:?}"),
        );
    }
}

#[test]
fn a_mean_of_1e8_leaves_four_digits_of_a_variance_of_1e_minus_8() {
    for kind in EXACT_KINDS {
        let mut problem = PredictProblem::identity(kind, (19, 1, 3));
        let expected = covariances(&problem.beliefs) + Array2::<f64>::eye(3);
        problem.beliefs.states += 1e8;
        problem.beliefs.upper_chols *= 1e-4;
        problem.shock_sds.fill(1e-4);
        let predicted = problem.run().unwrap();
        assert_close(&predicted.states, &problem.beliefs.states, 1e-15, &format!("{kind:?}"));
        assert_close(&(covariances(&predicted) * 1e8), &expected, 5e-5, &format!("{kind:?}"));
    }
}

#[test]
fn nan_or_infinity_stays_in_its_row() {
    for (kind, bad) in KINDS.into_iter().flat_map(|kind| [(kind, f64::NAN), (kind, f64::INFINITY)])
    {
        let clean = PredictProblem::new(kind, (19, 1, 3), 1);
        let mut problem = clean.clone();
        problem.beliefs.states[[2, 0, 1]] = bad;
        problem.beliefs.upper_chols[[18, 0, 0, 1]] = bad;
        let [(actual, actual_bar), (expected, expected_bar)] =
            [&problem, &clean].map(|p| (p.run().unwrap(), p.gradient(&clean.beliefs).unwrap()));

        assert!(actual.states.slice(s![2, .., ..]).iter().all(|state| !state.is_finite()));
        assert!(actual.upper_chols.slice(s![18, .., .., ..]).is_any_nan(), "{kind:?} {bad}");
        for i in (0..18).filter(|&i| i != 2) {
            let (states, chols) = (s![i, .., ..], s![i, .., .., ..]);
            assert_eq!(actual.states.slice(states), expected.states.slice(states));
            assert_eq!(actual.upper_chols.slice(chols), expected.upper_chols.slice(chols));
            assert_eq!(actual_bar[1].slice(chols), expected_bar[1].slice(chols));
        }
    }
}

#[test]
fn an_output_scale_of_zero_gives_nan_and_no_error() {
    for kind in KINDS {
        let mut problem = PredictProblem::new(kind, (3, 1, 3), 1);
        problem.scales[[1, 1]] = 0.0;
        let predicted = problem.run().unwrap();
        assert!(predicted.states.slice(s![.., .., 1]).iter().all(|state| !state.is_finite()));
        assert!(predicted.upper_chols.outer_iter().all(|upper| upper.is_any_nan()), "{kind:?}");
    }
}
