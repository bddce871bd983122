//! Both predicts: their values, their gradients, and the arguments that they take.

mod common;

use common::predicts::{KINDS, Kind, PredictProblem};
use common::{assert_gradient, assert_refused, beliefs, inner, textbook};
use fastrand::Rng;
use ndarray::{Array, Array1, Array2, Array4, Axis, Dimension, ShapeBuilder, s};
use skillmodels_rs::{Beliefs, Error, MAX_LATENT_FACTORS};

#[test]
fn values_match_the_textbook() {
    for (kind, n) in KINDS.into_iter().flat_map(|kind| (1..=6).map(move |n| (kind, n))) {
        textbook::assert_predict(
            &PredictProblem::new(kind, (19, 1 + n % 2, n), n % 3),
            &format!("{kind:?} {n}"),
        );
    }
}

#[test]
fn gradients_match_finite_differences() {
    for (kind, n) in KINDS.into_iter().flat_map(|kind| (1..=5).map(move |n| (kind, n))) {
        let shape = (19, 1 + n % 2, n);
        let (problem, bar) =
            (PredictProblem::new(kind, shape, n % 3), beliefs(&mut Rng::with_seed(9), shape));
        let loss = |problem: &PredictProblem| {
            let Beliefs { states, upper_chols } = problem.run().unwrap();
            inner(&states, &bar.states) + inner(&upper_chols, &bar.upper_chols)
        };
        assert_gradient(&problem, loss, &problem.gradient(&bar).unwrap(), &format!("{kind:?} {n}"));
    }
}

/// The same entries, stored column by column and with the first axis reversed.
fn rearrange<D: Dimension>(array: &mut Array<f64, D>) {
    let mut other = Array::zeros(array.raw_dim().f());
    other.invert_axis(Axis(0));
    other.assign(array);
    *array = other;
}

#[test]
fn the_memory_layout_changes_nothing() {
    for kind in KINDS {
        let problem = PredictProblem::new(kind, (5, 2, 3), 2);
        let (mut other, predicted) = (problem.clone(), problem.run().unwrap());
        let mut cotangents = predicted.clone();
        for beliefs in [&mut other.beliefs, &mut cotangents] {
            rearrange(&mut beliefs.states);
            rearrange(&mut beliefs.upper_chols);
        }
        [
            &mut other.observed_factors,
            &mut other.scales,
            &mut other.constants,
            &mut other.coefficients,
        ]
        .into_iter()
        .for_each(rearrange);
        [&mut other.shock_sds, &mut other.sigma_weights].into_iter().for_each(rearrange);
        assert_eq!(other.run().unwrap(), predicted);
        assert_eq!(other.gradient(&cotangents), problem.gradient(&predicted));
    }
}

#[test]
fn only_the_linear_predict_takes_anchoring_without_the_observed_factors() {
    for kind in KINDS {
        let problem = PredictProblem::new(kind, (5, 2, 3), 2);
        let [scales, constants] =
            [&problem.scales, &problem.constants].map(|array| array.slice(s![.., ..3]).to_owned());
        let narrow = PredictProblem { scales, constants, ..problem.clone() };
        if kind == Kind::Linear {
            let predicted = problem.run().unwrap();
            assert_eq!(narrow.run().unwrap(), predicted);
            let [narrow, wide] =
                [narrow, problem].map(|problem| problem.gradient(&predicted).unwrap());
            assert_eq!(narrow[4], wide[4].slice(s![.., ..3]).into_dyn());
        } else {
            assert_refused(narrow.run(), "anchoring_scaling_factors");
        }
    }
}

#[test]
fn a_wrong_shape_is_refused_with_its_name_and_both_shapes() {
    for kind in KINDS {
        let problem = PredictProblem::new(kind, (5, 2, 3), 2);
        let check = |argument,
                     expected: &[usize],
                     actual: &[usize],
                     change: &dyn Fn(&mut PredictProblem)| {
            let mut changed = problem.clone();
            change(&mut changed);
            let error = Error::Shape { argument, expected: expected.into(), actual: actual.into() };
            assert_eq!(changed.run(), Err(error.clone()));
            assert_eq!(changed.gradient(&problem.beliefs), Err(error));
        };
        check("shock_sds", &[3], &[1], &|p| p.shock_sds = Array1::ones(1));
        check("observed_factors", &[5, 2], &[1, 2], &|p| p.observed_factors = Array2::ones((1, 2)));
        check("upper_chols", &[5, 2, 3, 3], &[1, 2, 3, 3], &|p| {
            p.beliefs.upper_chols = Array4::ones((1, 2, 3, 3))
        });
        check("anchoring_scaling_factors", &[2, 5], &[1, 5], &|p| p.scales = Array2::ones((1, 5)));
        check("anchoring_constants", &[2, 5], &[2, 4], &|p| p.constants = Array2::ones((2, 4)));
        if kind == Kind::Linear {
            check("coefficients", &[3, 6], &[3, 5], &|p| p.coefficients = Array2::ones((3, 5)));
        } else {
            check("params", &[18], &[15], &|p| p.coefficients = Array2::ones((3, 5)));
            check("sigma_weights", &[7], &[1], &|p| p.sigma_weights = Array1::ones(1));
            check("transition", &[3, 5], &[3, 4], &|p| p.transition = kind.transition(3, 4));
        }
        let mut cotangents = problem.beliefs.clone();
        cotangents.upper_chols.swap_axes(1, 2);
        assert_refused(problem.gradient(&cotangents), "cotangents.upper_chols");
        cotangents.states.swap_axes(1, 2);
        assert_refused(problem.gradient(&cotangents), "cotangents.states");
    }
}

#[test]
fn a_sigma_weight_may_be_zero_but_not_negative() {
    let mut problem = PredictProblem::new(Kind::Curved, (5, 2, 3), 1);
    (problem.sigma_scaling_factor[()], problem.sigma_weights) =
        skillmodels_rs::julier_sigma_points(3, 0.0);
    textbook::assert_predict(&problem, "a weight of zero");
    (problem.sigma_scaling_factor[()], problem.sigma_weights) =
        skillmodels_rs::julier_sigma_points(3, -1.0);
    assert_refused(problem.run(), "sigma_weights");
}

#[test]
fn no_rows_give_empty_arrays_and_a_gradient_of_zero() {
    for kind in KINDS {
        let problem = PredictProblem::new(kind, (0, 2, 3), 1);
        let predicted = problem.run().unwrap();
        assert_eq!(predicted.upper_chols.dim(), (0, 2, 3, 3));
        assert!(problem.gradient(&predicted).unwrap().iter().flatten().all(|&bar| bar == 0.0));
    }
}

#[test]
fn the_number_of_factors_has_a_stated_limit() {
    for kind in [Kind::Linear, Kind::Curved] {
        textbook::assert_predict(
            &PredictProblem::new(kind, (1, 1, MAX_LATENT_FACTORS), 0),
            "at the limit",
        );
        let error = assert_refused(
            PredictProblem::new(kind, (1, 1, MAX_LATENT_FACTORS + 1), 0).run(),
            "states",
        );
        assert!(error.to_string().contains("from 1 to 64"), "{error}");
        assert_refused(PredictProblem::new(kind, (1, 0, 2), 0).run(), "states");
    }
}
