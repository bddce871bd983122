//! The whole filter: its values, its derivatives, and the arguments that it takes.

mod common;

use common::models::{ACTIVE_CLIPPING, DISTANT_CLIPPING, FilterProblem};
use common::predicts::Kind;
use common::{assert_close, assert_refused, slopes, uniform};
use fastrand::Rng;
use ndarray::{Array1, Axis, s};
use skillmodels_rs::Filter;
use skillmodels_rs::model::Value::{self, Fixed, Param};
use skillmodels_rs::model::{Bound, Clipping, Dynamics, Model};

fn problems(n_obs: usize, sizes: &[usize]) -> Vec<(FilterProblem, String)> {
    let mut problems = Vec::new();
    for kind in [Kind::Linear, Kind::Curved] {
        for &n in sizes {
            for (n_mixtures, clipping) in [
                (1, DISTANT_CLIPPING),
                (3, Clipping::default()),
                (1, ACTIVE_CLIPPING),
                (2, ACTIVE_CLIPPING),
            ] {
                let problem = FilterProblem::new(kind, (n_obs, n_mixtures, n), clipping);
                let case = format!("{kind:?}, {n} factors, {n_mixtures} components, {clipping:?}");
                problems.push((problem.with_missing_data(), case));
            }
        }
    }
    problems
}

fn assert_textbook(problem: &FilterProblem, case: &str) {
    let filter = Filter::new(problem.model.clone()).unwrap();
    let actual = filter.loglikes(problem.panel(), problem.params.view()).unwrap();
    let expected: Vec<_> =
        (0..problem.measurements.nrows()).map(|i| problem.textbook_loglike(i)).collect();
    assert_close(&actual, &expected, 1e-12, case);
}

fn assert_scores(problem: &FilterProblem, case: &str) {
    let filter = Filter::new(problem.model.clone()).unwrap();
    let scores = filter.scores(problem.panel(), problem.params.view()).unwrap();
    let mut rng = Rng::with_seed(0);
    for _ in 0..2 {
        let direction = uniform(&mut rng, problem.params.len(), -1.0, 1.0);
        let expected = slopes(|step| {
            let params = &problem.params + &direction * step;
            filter.loglikes(problem.panel(), params.view()).unwrap()
        });
        assert_close(&scores.dot(&direction), &expected, 1e-8, case);
    }
}

fn set(params: &mut Array1<f64>, value: Value, number: f64) {
    let Param(index) = value else { panic!("{value:?} is not a parameter") };
    params[index] = number;
}

#[test]
fn values_match_a_filter_in_covariance_form() {
    for (problem, case) in problems(18, &[1, 2, 3, 4, 5]) {
        assert_textbook(&problem, &case);
    }
}

#[test]
fn scores_match_finite_differences() {
    for (problem, case) in problems(18, &[1, 2, 3, 4, 5]) {
        assert_scores(&problem, &case);
    }
}

#[test]
fn the_gradient_is_the_sum_of_the_scores() {
    for (problem, case) in problems(35, &[1, 3]) {
        let (panel, params) = (problem.panel(), problem.params.view());
        let filter = Filter::new(problem.model.clone()).unwrap();
        let (loglikes, gradient) = filter.loglikes_and_gradient(panel, params).unwrap();
        assert_eq!(loglikes, filter.loglikes(panel, params).unwrap(), "{case}");
        assert_close(
            &gradient,
            &filter.scores(panel, params).unwrap().sum_axis(Axis(0)),
            1e-12,
            &case,
        );
    }
}

#[test]
fn singular_linear_models_have_the_true_values_and_scores() {
    type Change = fn(&Model, &mut Array1<f64>);
    let changes: [(&str, Change); 2] = [
        ("an exact measurement", |model, params| {
            let measurements = &model.periods[0].measurements;
            set(params, measurements[measurements.len() - 2].sd, 0.0);
        }),
        ("a constant factor that is known", |model, params| {
            for component in &model.components {
                component.upper_chol[1..]
                    .iter()
                    .step_by(3)
                    .for_each(|&entry| set(params, entry, 0.0));
            }
            model.steps.iter().for_each(|step| set(params, step.shock_sds[1], 0.0));
        }),
    ];
    for (case, change) in changes {
        let mut problem = FilterProblem::new(Kind::Linear, (3, 2, 3), DISTANT_CLIPPING);
        change(&problem.model, &mut problem.params);
        assert_textbook(&problem, case);
        assert_scores(&problem, case);
    }
}

#[test]
fn a_zero_weight_and_a_huge_residual_have_a_finite_gradient() {
    let mut problem = FilterProblem::new(Kind::Linear, (3, 2, 2), DISTANT_CLIPPING);
    set(&mut problem.params, problem.model.components[0].weight, 0.0);
    assert_textbook(&problem, "a weight of zero");
    problem.measurements.slice_mut(s![1, -1]).fill(1e200);
    let filter = Filter::new(problem.model.clone()).unwrap();
    let (loglikes, gradient) =
        filter.loglikes_and_gradient(problem.panel(), problem.params.view()).unwrap();
    assert_eq!(loglikes[1], -1e30);
    assert!(gradient.iter().all(|slope| slope.is_finite()), "{gradient}");
}

#[test]
fn no_rows_give_a_gradient_of_zero() {
    let problem = FilterProblem::new(Kind::Curved, (0, 2, 2), DISTANT_CLIPPING);
    let filter = Filter::new(problem.model.clone()).unwrap();
    let (loglikes, gradient) =
        filter.loglikes_and_gradient(problem.panel(), problem.params.view()).unwrap();
    assert_eq!((loglikes.len(), gradient), (0, Array1::zeros(problem.params.len())));
}

#[test]
fn data_of_the_wrong_shape_is_refused_by_name() {
    type Change = fn(&mut FilterProblem);
    let changes: [(&str, Change); 4] = [
        ("measurements", |p| p.measurements.slice_collapse(s![.., 1..])),
        ("controls", |p| p.controls.swap_axes(1, 2)),
        ("observed_factors", |p| p.observed_factors.slice_collapse(s![..1, .., ..])),
        ("params", |p| p.params.slice_collapse(s![1..])),
    ];
    for (argument, change) in changes {
        let mut problem = FilterProblem::new(Kind::Linear, (5, 1, 2), DISTANT_CLIPPING);
        change(&mut problem);
        let (panel, params) = (problem.panel(), problem.params.view());
        let filter = Filter::new(problem.model.clone()).unwrap();
        assert_refused(filter.loglikes(panel, params), argument);
        assert_refused(filter.loglikes_and_gradient(panel, params), argument);
        assert_refused(filter.scores(panel, params), argument);
    }
}

#[test]
fn a_model_whose_parts_do_not_fit_is_refused_by_name() {
    type Change = fn(&mut Model);
    let changes: [(&str, Change); 15] = [
        ("states", |m| m.components.clear()),
        ("periods", |m| m.periods.clear()),
        ("steps", |m| m.steps.truncate(1)),
        ("model", |m| m.n_controls = usize::MAX),
        ("clipping", |m| m.clipping.upper = Some(Bound { at: 0.0, hardness: 0.0 })),
        ("weight", |m| m.components[0].weight = Param(m.n_params)),
        ("state", |m| m.components[1].state.truncate(1)),
        ("upper_chol", |m| m.components[1].upper_chol.truncate(3)),
        ("anchoring_constants", |m| m.periods[1].anchoring_constants.clear()),
        ("loadings", |m| m.periods[0].measurements[0].loadings.push((2, Fixed(1.0)))),
        ("loadings", |m| m.periods[0].measurements[0].loadings.push((0, Fixed(1.0)))),
        ("controls", |m| m.periods[2].measurements[0].controls.clear()),
        ("coefficients", |m| m.steps[2].coefficients.truncate(1)),
        ("is_constant", |m| m.dynamics = Dynamics::Linear { is_constant: vec![false] }),
        ("sigma_weights", |m| {
            if let Dynamics::Unscented { sigma_weights, .. } = &mut m.dynamics {
                sigma_weights[0] = -0.1;
            }
        }),
    ];
    for (argument, change) in changes {
        let mut model = FilterProblem::new(Kind::Curved, (0, 2, 2), DISTANT_CLIPPING).model;
        change(&mut model);
        assert_refused(Filter::new(model), argument);
    }
}
