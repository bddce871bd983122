//! A resident sample: weights, second derivatives, states and tables.

mod common;

use common::models::{ACTIVE_CLIPPING, DISTANT_CLIPPING, FilterProblem};
use common::predicts::Kind;
use common::{assert_close, assert_refused, slopes, uniform};
use fastrand::Rng;
use ndarray::{Array1, Array2, Array3, Axis, array, s};
use skillmodels_rs::model::Value::{Fixed, Param};
use skillmodels_rs::model::{Clipping, Component, Dynamics, Measurement, Model, Period, Step};
use skillmodels_rs::{Constraints, Filter, Outcome, Panel, Sample};

const N_OBS: usize = 37;

fn load(problem: &FilterProblem) -> (Filter, Sample) {
    let filter = Filter::new(problem.model.clone()).unwrap();
    let sample = filter.sample(problem.panel()).unwrap();
    (filter, sample)
}

/// With leavers, so that the sample reorders its rows.
fn problems() -> impl Iterator<Item = (FilterProblem, String)> {
    let cases = [
        (Kind::Linear, 1, 3, DISTANT_CLIPPING),
        (Kind::Linear, 2, 2, ACTIVE_CLIPPING),
        (Kind::Curved, 1, 1, ACTIVE_CLIPPING),
        (Kind::Curved, 2, 2, DISTANT_CLIPPING),
    ];
    cases.into_iter().map(|(kind, n_mixtures, n, clipping)| {
        let problem = FilterProblem::new(kind, (N_OBS, n_mixtures, n), clipping);
        (problem.with_missing_data(), format!("{kind:?}, {n_mixtures} components"))
    })
}

fn weights() -> Array1<f64> {
    (0..N_OBS).map(|i| (i % 5) as f64 * 0.7).collect()
}

#[test]
fn results_are_the_filters_in_the_panels_order() {
    for (problem, case) in problems() {
        let ((filter, sample), params, weights) =
            (load(&problem), problem.params.view(), weights());
        let loglikes = filter.loglikes(problem.panel(), params).unwrap();
        let scores = filter.scores(problem.panel(), params).unwrap();
        assert_eq!((sample.n_obs(), sample.n_params()), scores.dim());
        assert_close(&sample.loglikes(params).unwrap(), &loglikes, 1e-13, &case);
        assert_close(&sample.scores(params).unwrap(), &scores, 1e-12, &case);

        let (value, gradient) = sample.loglike_and_gradient(params, Some(weights.view())).unwrap();
        assert_close(&[value], &[weights.dot(&loglikes)], 1e-13, &case);
        assert_close(&gradient, &weights.dot(&scores), 1e-12, &case);
        let expected = (&scores.t() * &weights).dot(&scores);
        let outer_product = sample.outer_product(params, Some(weights.view())).unwrap();
        assert_close(&outer_product, &expected, 1e-12, &case);
    }
}

#[test]
fn scores_that_fill_several_slabs_keep_their_rows() {
    let problem = FilterProblem::new(Kind::Linear, (8001, 1, 3), DISTANT_CLIPPING);
    let problem = problem.with_missing_data();
    let ((filter, sample), params) = (load(&problem), problem.params.view());
    let scores = filter.scores(problem.panel(), params).unwrap();
    assert!(scores.len() > 1 << 20);
    assert_close(&sample.scores(params).unwrap(), &scores, 1e-12, "scores");
    let outer_product = sample.outer_product(params, None).unwrap();
    assert_close(&outer_product, &scores.t().dot(&scores), 1e-11, "their outer product");
}

#[test]
fn the_hessian_matches_differences_of_the_gradient() {
    for (problem, case) in problems() {
        let (sample, weights) = (load(&problem).1, weights());
        let hessian = sample.hessian(problem.params.view(), Some(weights.view())).unwrap();
        assert_eq!(hessian, hessian.t());
        let direction = uniform(&mut Rng::with_seed(0), problem.params.len(), -1.0, 1.0);
        let expected = slopes(|step| {
            let params = &problem.params + &direction * step;
            sample.loglike_and_gradient(params.view(), Some(weights.view())).unwrap().1
        });
        assert_close(&hessian.dot(&direction), &expected, 1e-7, &case);
    }
}

#[test]
fn many_vectors_in_one_call_give_the_bits_of_single_calls() {
    let (problem, _) = problems().last().unwrap();
    let (sample, rng) = (load(&problem).1, &mut Rng::with_seed(0));
    let params = uniform(rng, (3, problem.params.len()), -0.05, 0.05) + &problem.params;
    let weights = uniform(rng, (3, N_OBS), 0.0, 2.0);
    for (n_params, n_weights) in [(3, 3), (1, 3), (3, 1)] {
        let (params, weights) =
            (params.slice(s![..n_params, ..]), weights.slice(s![..n_weights, ..]));
        let (values, gradients) = sample.loglikes_and_gradients(params, Some(weights)).unwrap();
        for k in 0..3 {
            let own = Some(weights.row(k % n_weights));
            let expected = sample.loglike_and_gradient(params.row(k % n_params), own).unwrap();
            assert_eq!((values[k], gradients.row(k).to_owned()), expected);
        }
    }
    let two = Some(weights.slice(s![..2, ..]));
    assert_refused(sample.loglikes_and_gradients(params.view(), two), "weights");
}

#[test]
fn a_weight_of_zero_removes_an_individual_whose_contribution_is_nan() {
    for (mut problem, case) in problems() {
        let (weights, params) = (weights(), problem.params.clone());
        let sums = |problem: &FilterProblem| {
            let (sample, params, weights) = (load(problem).1, params.view(), Some(weights.view()));
            let (value, gradient) = sample.loglike_and_gradient(params, weights).unwrap();
            let squares = [sample.hessian(params, weights), sample.outer_product(params, weights)];
            let squares = squares.into_iter().flat_map(Result::unwrap);
            gradient.into_iter().chain([value]).chain(squares).collect::<Vec<_>>()
        };
        let expected = sums(&problem);
        problem.observed_factors.slice_mut(s![5, .., ..]).fill(f64::NAN);
        assert!(load(&problem).1.loglikes(params.view()).unwrap()[5].is_nan());
        assert_close(&sums(&problem), &expected, 1e-12, &case);
    }
}

#[test]
fn tables_add_up_to_the_contributions_and_the_filtered_states() {
    for (problem, case) in problems().filter(|(p, _)| p.model.clipping.upper.is_none()) {
        let (sample, params) = (load(&problem).1, problem.params.view());
        let (tables, filtered) =
            (sample.tables(params).unwrap(), sample.filtered_states(params).unwrap());
        let loglikes = sample.loglikes(params).unwrap();
        assert_close(&tables.loglikes.sum_axis(Axis(1)), &loglikes, 1e-12, &case);
        let shares = tables.log_mixture_weights.slice(s![.., -1, ..]).exp();
        assert_close(filtered.probabilities.slice(s![.., -1, ..]), &shares, 1e-12, &case);
        let weighted = &tables.states.slice(s![.., -1, .., ..]) * &shares.insert_axis(Axis(2));
        let means = filtered.means.slice(s![.., -1, ..]);
        assert_close(means, &weighted.sum_axis(Axis(1)), 1e-12, &case);
    }
}

/// x₀ has the variance 1, x₁ = x₀ + a shock, and both are measured. All noise has the variance 1.
#[test]
fn the_states_of_a_random_walk() {
    let (one, zero) = (Fixed(1.0), Fixed(0.0));
    let measurement =
        Measurement { loadings: vec![(0, one)], controls: vec![], sd: one, is_anchoring: false };
    let period = Period {
        measurements: vec![measurement],
        anchoring_scaling_factors: vec![one],
        anchoring_constants: vec![zero],
    };
    let filter = Filter::new(Model {
        n_params: 0,
        n_controls: 0,
        n_observed: 0,
        components: vec![Component { weight: one, state: vec![zero], upper_chol: vec![one] }],
        periods: vec![period; 2],
        steps: vec![Step { shock_sds: vec![one], coefficients: vec![one, zero] }],
        dynamics: Dynamics::Linear { is_constant: vec![false] },
        clipping: Clipping::default(),
    });
    let measurements = array![[2.0, f64::NAN], [2.0, 6.0]];
    let (controls, observed_factors) = (Array3::zeros((2, 2, 0)), Array3::zeros((2, 1, 0)));
    let panel = Panel {
        measurements: measurements.view(),
        controls: controls.view(),
        observed_factors: observed_factors.view(),
    };
    let (sample, params) = (filter.unwrap().sample(panel).unwrap(), Array1::zeros(0));
    for (states, means, variances) in [
        (sample.filtered_states(params.view()), [1.0, 1.0, 1.0, 4.0], [0.5, 1.5, 0.5, 0.6]),
        (sample.smoothed_states(params.view()), [1.0, 1.0, 2.0, 4.0], [0.5, 1.5, 0.4, 0.6]),
    ] {
        let states = states.unwrap();
        assert_close(&states.means, &means, 1e-14, "means");
        assert_close(&states.sds.pow2(), &variances, 1e-14, "variances");
        assert_eq!(states.probabilities, Array3::<f64>::ones((2, 2, 1)));
    }
    assert_eq!(sample.hessian(params.view(), None).unwrap().dim(), (0, 0));
    assert_eq!(sample.outer_product(params.view(), None).unwrap().dim(), (0, 0));
}

#[test]
fn no_rows_give_sums_of_zero() {
    let problem = FilterProblem::new(Kind::Curved, (0, 2, 1), DISTANT_CLIPPING);
    let (sample, params, size) = (load(&problem).1, problem.params.view(), problem.params.len());
    assert_eq!(sample.loglike_and_gradient(params, None).unwrap(), (0.0, Array1::zeros(size)));
    assert_eq!(sample.hessian(params, None).unwrap(), Array2::<f64>::zeros((size, size)));
    assert_eq!(sample.outer_product(params, None).unwrap(), Array2::<f64>::zeros((size, size)));
    assert_eq!(sample.smoothed_states(params).unwrap().means.dim(), (0, 4, 1));
}

#[test]
fn bad_arguments_are_refused_by_name() {
    let (mut problem, _) = problems().next().unwrap();
    let ((filter, sample), params) = (load(&problem), problem.params.view());
    let filled = [-1.0, f64::NAN, f64::INFINITY].map(|weight| Array1::from_elem(N_OBS, weight));
    for weights in filled.into_iter().chain([Array1::ones(N_OBS - 1)]) {
        assert_refused(sample.loglike_and_gradient(params, Some(weights.view())), "weights");
        assert_refused(sample.hessian(params, Some(weights.view())), "weights");
        assert_refused(sample.outer_product(params, Some(weights.view())), "weights");
    }
    let short = params.slice(s![1..]);
    assert_refused(sample.loglikes(short), "params");
    assert_refused(sample.loglike_and_gradient(short, None), "params");
    assert_refused(sample.hessian(short, None), "params");
    assert_refused(sample.outer_product(short, None), "params");
    assert_refused(sample.smoothed_states(short), "params");
    assert_refused(sample.tables(short), "params");
    problem.controls.swap_axes(1, 2);
    assert_refused(filter.sample(problem.panel()), "controls");
}

#[test]
fn a_draw_is_the_fit_with_its_counts_as_weights() {
    let problem = FilterProblem::new(Kind::Linear, (N_OBS, 1, 1), DISTANT_CLIPPING);
    let ((_, sample), start) = (load(&problem), problem.params.view());
    let free = problem.model.components[0].state[0];
    let held = (0..start.len()).filter(|&at| Param(at) != free);
    let constraints = held.fold(Constraints::default(), |all, at| all.fix(at, start[at]));
    let (fit, counts) = (sample.fit(start, &constraints, None).unwrap(), weights());
    let (draws, outcomes) = fit.refit(counts.view().insert_axis(Axis(0))).unwrap();
    let weighted = sample.fit(start, &constraints, Some(counts.view())).unwrap().params();
    assert_eq!(outcomes, [Outcome::Converged]);
    assert_close(&draws, &weighted, 1e-3, "the draw");
    assert!((fit.params() - weighted).iter().any(|own| own.abs() > 1e-2));
}
