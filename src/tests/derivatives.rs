//! The derivatives that a description can ask for, against each other and finite differences.

use fastrand::Rng;
use ndarray::{Array1, Array2, ArrayView2};
use serde_json::{Value, json};

use super::common::{assert_close, inner, slopes};
use super::{Arrays, build, edited, random, run};
use crate::operands::Operand;
use crate::runner::Runner;

const BASES: [&str; 6] =
    ["linear", "unscented", "sigma_points", "moments", "update", "contributions"];
const N_ROWS: usize = 3;

fn kernel(name: &str, adjoint: bool, derivatives: &[Value]) -> Runner {
    build(&edited(name, [("/adjoint", adjoint.into()), ("/derivatives", derivatives.into())]))
        .unwrap()
}

fn tangent(given: &[bool]) -> Value {
    json!({"tangent": {"given": given}})
}

/// The entries that `mask` selects.
fn picked<T: Clone>(entries: &[T], mask: &[bool]) -> Vec<T> {
    entries.iter().zip(mask).filter(|(_, keep)| **keep).map(|(entry, _)| entry.clone()).collect()
}

/// Random arrays, which are zero where `mask` does not hold.
fn masked(rng: &mut Rng, operands: &[Operand], mask: &[bool]) -> Arrays {
    let mut arrays = random(rng, operands, N_ROWS);
    arrays.iter_mut().zip(mask).filter(|(_, keep)| !**keep).for_each(|(array, _)| array.fill(0.0));
    arrays
}

/// The derivative of all outputs as the inputs move in a direction.
fn differences(
    function: impl Fn(&Arrays) -> Arrays, inputs: &Arrays, direction: &Arrays,
) -> Array1<f64> {
    slopes(|step| {
        let mut moved = inputs.clone();
        let entries = moved.iter_mut().flatten().zip(direction.iter().flatten());
        entries.for_each(|(entry, slope)| *entry += step * slope);
        function(&moved).concat().into()
    })
}

/// The tangent J v matches finite differences, and `⟨w, J v⟩ = ⟨Jᵀ w, v⟩`. With `second`
/// the kernel is itself an adjoint, so these are second derivatives.
fn check_derivatives(name: &str, second: bool, keep: impl Fn(usize) -> bool) {
    let (rng, primal) = (&mut Rng::with_seed(0), kernel(name, second, &[]));
    let (inputs, outputs) = (&primal.signature().inputs, &primal.signature().outputs);
    let moving: Vec<_> = (0..inputs.len()).map(&keep).collect();
    let given: Vec<_> = (0..outputs.len()).map(|index| !second || keep(index)).collect();
    let (x, v, w) =
        (random(rng, inputs, N_ROWS), masked(rng, inputs, &moving), masked(rng, outputs, &given));

    let forward = kernel(name, second, &[tangent(&moving)]);
    let jv = run(&forward, N_ROWS, &[x.clone(), picked(&v, &moving)].concat()).concat();
    assert_close(&jv, &differences(|x| run(&primal, N_ROWS, x), &x, &v), 1e-6, name);

    let adjoint = json!({"adjoint": {"given": given, "wanted": moving}});
    let reverse = kernel(name, true, second.then_some(adjoint).as_slice());
    let bars = run(&reverse, N_ROWS, &[x, picked(&w, &given)].concat());
    let v = if second { picked(&v, &moving) } else { v };
    assert_close(&[inner(&w.concat(), &jv)], &[inner(&bars.concat(), &v.concat())], 1e-11, name);
}

#[test]
fn tangents_match_adjoints_and_finite_differences() {
    for name in BASES {
        check_derivatives(name, false, |_| true);
        check_derivatives(name, false, |index| index % 2 == 1);
    }
}

#[test]
fn second_derivatives_match_each_other_and_finite_differences() {
    for name in BASES {
        check_derivatives(name, true, |_| true);
        check_derivatives(name, true, |index| index % 3 != 1);
    }
}

#[test]
fn the_filters_adjoint_matches_finite_differences() {
    for name in ["linear_filter", "unscented_filter"] {
        let (rng, values) = (&mut Rng::with_seed(0), kernel(name, false, &[]));
        let inputs = &values.signature().inputs;
        let (x, v) =
            (random(rng, inputs, N_ROWS), masked(rng, inputs, &[false, false, false, true]));
        let w = random(rng, &values.signature().outputs, N_ROWS);
        let expected = inner(&w[0], &differences(|x| run(&values, N_ROWS, x), &x, &v));
        let bars = run(&kernel(name, true, &[]), N_ROWS, &[x, w].concat());
        assert_close(&[inner(&bars[0], &v[3])], &[expected], 1e-8, name);
    }
}

/// For `Σ mean + Σ RᵀR` of a linear predict whose second factor is constant and known.
#[test]
fn a_second_derivative_at_a_dropped_pivot_is_right_or_nan() {
    let (rng, values) = (&mut Rng::with_seed(0), kernel("linear", false, &[]));
    let (adjoint, operands) = (kernel("linear", true, &[]), &values.signature().inputs);
    let (mut x, v) = (random(rng, operands, N_ROWS), random(rng, operands, N_ROWS));
    x[1].iter_mut().skip(1).step_by(3).for_each(|entry| *entry = 0.0);
    x[operands.iter().position(|operand| operand.name == "shock_sds").unwrap()][1] = 0.0;
    // R̄ is 2 R times a matrix of ones, so it is linear in R.
    let cotangents = |outputs: Arrays, of_mean: f64| {
        let rows = ArrayView2::from_shape((outputs[1].len() / 3, 3), &outputs[1]).unwrap();
        let upper_bar = rows.dot(&Array2::from_elem((3, 3), 2.0));
        vec![vec![of_mean; outputs[0].len()], upper_bar.iter().copied().collect()]
    };
    let with_cotangents =
        |x: &Arrays| [x.clone(), cotangents(run(&values, N_ROWS, x), 1.0)].concat();
    let expected = differences(|x| run(&adjoint, N_ROWS, &with_cotangents(x)), &x, &v);

    let forward = kernel("linear", false, &[tangent(&vec![true; x.len()])]);
    let moved = cotangents(run(&forward, N_ROWS, &[x.clone(), v.clone()].concat()), 0.0);
    let hessian = kernel("linear", true, &[tangent(&vec![true; x.len() + 2])]);
    let actual = run(&hessian, N_ROWS, &[with_cotangents(&x), v, moved].concat()).concat();
    let (actual, expected): (Vec<f64>, Vec<f64>) =
        actual.into_iter().zip(expected).filter(|(entry, _)| !entry.is_nan()).unzip();
    assert!(!actual.is_empty(), "the derivatives in the states do not pass through the pivot");
    assert_close(&actual, &expected, 1e-7, "a dropped pivot");
}
