//! The update: its values, its gradient, and the arguments that it takes.

mod common;

use common::textbook::Normal;
use common::updates::UpdateProblem;
use common::{MomentsLoss, assert_close, assert_gradient, assert_refused, beliefs, inner, uniform};
use fastrand::Rng;
use ndarray::{Array1, Array2, Array4, s};
use skillmodels_rs::Updated;

type Change = fn(&mut UpdateProblem);

const SINGULAR: [(&str, Change); 3] = [
    ("no noise", |p| p.meas_sd.fill(0.0)),
    ("a singular factor", |p| p.beliefs.upper_chols.slice_mut(s![.., .., 1, ..]).fill(0.0)),
    ("a known state", |p| p.beliefs.upper_chols.slice_mut(s![.., .., .., 0]).fill(0.0)),
];

fn assert_textbook(problem: &UpdateProblem, case: &str) {
    let (updated, before) = (problem.run().unwrap(), &problem.beliefs);
    for (i, log_weights) in problem.log_mixture_weights.outer_iter().enumerate() {
        let target = problem.measurements[i] - problem.controls.row(i).dot(&problem.control_params);
        let mut weights = log_weights.exp();
        for (m, weight) in weights.iter_mut().enumerate() {
            let (state, upper) =
                (before.states.slice(s![i, m, ..]), before.upper_chols.slice(s![i, m, .., ..]));
            let (normal, density) = Normal::from_root((state.to_owned(), upper.to_owned())).update(
                problem.loadings.view(),
                problem.meas_sd[()],
                target,
            );
            normal.assert_is(&updated.beliefs, (i, m), case);
            *weight *= density;
        }
        assert_close(&[updated.loglikes[i]], &[weights.sum().ln()], 1e-13, case);
        assert_close(
            updated.log_mixture_weights.row(i),
            &(&weights / weights.sum()).ln(),
            1e-13,
            case,
        );
    }
}

fn random_cotangents(problem: &UpdateProblem) -> Updated {
    let rng = &mut Rng::with_seed(9);
    Updated {
        beliefs: beliefs(rng, problem.beliefs.states.dim()),
        log_mixture_weights: uniform(rng, problem.log_mixture_weights.dim(), -1.0, 1.0),
        loglikes: uniform(rng, problem.measurements.dim(), -1.0, 1.0),
    }
}

/// The part of a loss that does not depend on the beliefs.
fn likelihood_loss(updated: &Updated, bar: &Updated) -> f64 {
    inner(&updated.log_mixture_weights, &bar.log_mixture_weights)
        + inner(&updated.loglikes, &bar.loglikes)
}

#[test]
fn values_match_the_covariance_form() {
    for n in 1..=6 {
        assert_textbook(&UpdateProblem::new((19, 1 + n % 3, n), n % 4), &format!("{n} factors"));
    }
}

#[test]
fn the_gradient_matches_finite_differences() {
    for n in 1..=5 {
        let mut problem = UpdateProblem::new((19, 1 + n % 3, n), n % 4);
        problem.measurements.slice_mut(s![..;5]).fill(f64::NAN);
        let bar = random_cotangents(&problem);
        let loss = |problem: &UpdateProblem| {
            let updated = problem.run().unwrap();
            likelihood_loss(&updated, &bar)
                + inner(&updated.beliefs.states, &bar.beliefs.states)
                + inner(&updated.beliefs.upper_chols, &bar.beliefs.upper_chols)
        };
        assert_gradient(&problem, loss, &problem.gradient(&bar).unwrap(), &format!("{n} factors"));
    }
}

#[test]
fn a_singular_result_has_the_true_values_and_gradient() {
    for (case, change) in SINGULAR {
        let mut problem = UpdateProblem::new((5, 2, 3), 1);
        change(&mut problem);
        assert_textbook(&problem, case);
        let moments = MomentsLoss::new(&problem.beliefs);
        let beliefs = moments.cotangents(&problem.run().unwrap().beliefs);
        let bar = Updated { beliefs, ..random_cotangents(&problem) };
        let loss = |problem: &UpdateProblem| {
            let updated = problem.run().unwrap();
            likelihood_loss(&updated, &bar) + moments.value(&updated.beliefs)
        };
        assert_gradient(&problem, loss, &problem.gradient(&bar).unwrap(), case);
    }
}

#[test]
fn a_missing_measurement_leaves_its_row_untouched() {
    let mut problem = UpdateProblem::new((3, 2, 3), 1);
    problem.measurements = ndarray::array![f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    problem.controls[[0, 0]] = f64::NAN;
    let updated = problem.run().unwrap();
    assert_eq!(updated.beliefs, problem.beliefs);
    assert_eq!(updated.log_mixture_weights, problem.log_mixture_weights);
    assert_eq!(updated.loglikes, Array1::<f64>::zeros(3));
    let gradient = problem.gradient(&random_cotangents(&problem)).unwrap();
    assert!(gradient[3..].iter().flatten().all(|&bar| bar == 0.0));
}

#[test]
fn entries_near_1e200_and_its_inverse_do_not_overflow() {
    for unit in [1e200, 1e-200] {
        let (problem, case) = (UpdateProblem::new((5, 2, 3), 1), format!("{unit:e}"));
        let mut scaled = problem.clone();
        scaled.beliefs.states *= unit;
        scaled.beliefs.upper_chols *= unit;
        scaled.measurements *= unit;
        scaled.controls *= unit;
        scaled.meas_sd *= unit;
        let (actual, expected) = (scaled.run().unwrap(), problem.run().unwrap());
        assert_close(&(actual.beliefs.states / unit), &expected.beliefs.states, 1e-13, &case);
        assert_close(
            &(actual.beliefs.upper_chols / unit),
            &expected.beliefs.upper_chols,
            1e-13,
            &case,
        );
        assert_close(&(actual.loglikes + unit.ln()), &expected.loglikes, 1e-12, &case);
    }
}

#[test]
fn no_rows_give_empty_arrays() {
    assert!(UpdateProblem::new((0, 2, 3), 1).run().unwrap().loglikes.is_empty());
}

#[test]
fn a_wrong_shape_is_refused_by_name() {
    let changes: [(&str, Change); 6] = [
        ("upper_chols", |p| p.beliefs.upper_chols = Array4::ones((1, 2, 3, 3))),
        ("log_mixture_weights", |p| p.log_mixture_weights.swap_axes(0, 1)),
        ("measurements", |p| p.measurements = Array1::ones(1)),
        ("controls", |p| p.controls = Array2::ones((1, 1))),
        ("loadings", |p| p.loadings = Array1::ones(1)),
        ("control_params", |p| p.control_params = Array1::ones(2)),
    ];
    let problem = UpdateProblem::new((5, 2, 3), 1);
    for (argument, change) in changes {
        let mut changed = problem.clone();
        change(&mut changed);
        assert_refused(changed.run(), argument);
    }
    let mut bar = Updated { loglikes: Array1::ones(4), ..random_cotangents(&problem) };
    assert_refused(problem.gradient(&bar), "cotangents.loglikes");
    bar.log_mixture_weights.swap_axes(0, 1);
    assert_refused(problem.gradient(&bar), "cotangents.log_mixture_weights");
}
