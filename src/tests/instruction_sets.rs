//! Each instruction set that this machine has, against the scalar form.

use fastrand::Rng;

use super::common::models::{ACTIVE_CLIPPING, DISTANT_CLIPPING, FilterProblem};
use super::common::predicts::Kind;
use super::common::{assert_close, beliefs};
use super::{Arrays, WITHOUT_ADJOINT, build, description, description_names, random, run_with};
use crate::cpu::InstructionSet;
use crate::filter::{Family, FilterPass, Pass, Prepared};
use crate::kalman::predict::Form;
use crate::kalman::{Sizes, linear};
use crate::runner::Runner;
use crate::steps::predict::{Predict, Uncertain};
use crate::steps::update::Update;

/// Around vectors of 2, 4 and 8 lanes, and tiles of two vectors.
const ROW_COUNTS: [usize; 15] = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33];
const MOST_ROWS: usize = 33;
/// Each size that has code of its own, and one on either side.
const SIZES: [usize; 5] = [1, 2, 3, 4, 5];

/// `inputs` has [`MOST_ROWS`] rows, of which each run takes the first.
fn assert_all_agree(runner: &Runner, inputs: &Arrays, row_counts: &[usize], case: &str) {
    for &n_rows in row_counts {
        let operands = inputs.iter().zip(&runner.signature().inputs);
        let inputs: Arrays =
            operands.map(|(input, operand)| input[..operand.len(n_rows)].to_vec()).collect();
        let expected = run_with(runner, InstructionSet::Scalar, n_rows, &inputs);
        for set in InstructionSet::available().into_iter().filter(|set| set.name() != "scalar") {
            let actual = run_with(runner, set, n_rows, &inputs);
            for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                let case = format!("{case}, {}, {n_rows} rows, output {index}", set.name());
                assert_close(actual, expected, 1e-10, &case);
            }
        }
    }
}

fn random_inputs(runner: &Runner) -> Arrays {
    random(&mut Rng::with_seed(0), &runner.signature().inputs, MOST_ROWS)
}

#[test]
fn each_kind_of_kernel_agrees_at_each_row_count() {
    for name in description_names() {
        let mut description = description(&name);
        let has_adjoint = description["derivatives"] == serde_json::json!([])
            && !WITHOUT_ADJOINT.contains(&name.as_str());
        for _ in 0..1 + usize::from(has_adjoint) {
            let runner = build(&description).unwrap();
            let case = format!("{name}, adjoint: {}", description["adjoint"]);
            assert_all_agree(&runner, &random_inputs(&runner), &ROW_COUNTS, &case);
            description["adjoint"] = true.into();
        }
    }
}

#[test]
fn the_steps_agree_at_each_size() {
    for (n, adjoint) in SIZES.into_iter().chain([9]).flat_map(|n| [(n, false), (n, true)]) {
        let sizes = Sizes::new(1 + n % 2, n, n - 1);
        let linear = linear::Form::new(sizes, (0..n).map(|j| j == 1).collect());
        let predict = |form| {
            Runner::new(Predict { form, uncertain: Uncertain::default(), pieces: None, adjoint })
        };
        for (name, runner) in [
            ("linear", predict(Form::Linear(linear))),
            (
                "unscented",
                predict(Form::Unscented(sizes, Kind::Curved.transition(n, sizes.n_all()))),
            ),
            ("update", Runner::new(Update { sizes, adjoint })),
        ] {
            let runner = runner.unwrap();
            let mut inputs = random_inputs(&runner);
            let beliefs = beliefs(&mut Rng::with_seed(0), (MOST_ROWS, sizes.n_mixtures, n));
            inputs[1] = beliefs.upper_chols.into_iter().collect();
            if name == "update" {
                inputs[3].iter_mut().step_by(3).for_each(|measurement| *measurement = f64::NAN);
            }
            assert_all_agree(
                &runner,
                &inputs,
                &[16, 19],
                &format!("{name}, {n} factors, adjoint: {adjoint}"),
            );
        }
    }
}

#[test]
fn each_pass_of_the_filter_agrees_at_each_size() {
    for (kind, n) in SIZES.into_iter().flat_map(|n| [(Kind::Linear, n), (Kind::Curved, n)]) {
        let clipping = if n < 3 { ACTIVE_CLIPPING } else { DISTANT_CLIPPING };
        let problem =
            FilterProblem::new(kind, (MOST_ROWS, 1 + n % 2, n), clipping).with_missing_data();
        let family = if n % 3 == 0 {
            Family::Tobit { lower: Some(-0.3), upper: Some(0.5) }
        } else {
            Family::Gaussian
        };
        let families = vec![family; problem.measurements.ncols()];
        let prepared = Prepared::new(problem.model, Some(families)).unwrap();
        for pass in [Pass::Values, Pass::Gradient, Pass::Scores, Pass::Adjoint] {
            let runner = Runner::new(FilterPass { prepared: prepared.clone(), pass }).unwrap();
            let mut inputs = random_inputs(&runner);
            inputs[0] = problem.measurements.iter().copied().collect();
            inputs[3] = problem.params.to_vec();
            assert_all_agree(&runner, &inputs, &[19], &format!("{kind:?}, {n} factors, {pass:?}"));
        }
    }
}
