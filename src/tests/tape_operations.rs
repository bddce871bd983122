//! The value and the derivative of each operation of a tape.

use ndarray::arr0;

use super::common::{assert_close, slopes};
use super::run_with;
use crate::batch::{Program, Recorded, Signature};
use crate::cpu::InstructionSet;
use crate::operands::Operand;
use crate::real::{Real, Special};
use crate::runner::Runner;
use crate::tape::{Binary, Op, Tape, Unary};

type Point = [f64; 3];
type Reference = fn(Point) -> f64;

const POSITIVE: [Point; 3] = [[0.3, 1.7, -0.4], [2.6, 0.6, 1.1], [0.9, -1.2, 0.0]];
const NEGATIVE: [Point; 2] = [[-0.7, 0.4, 2.0], [-0.2, -1.5, -3.0]];

/// Each operation on the inputs 0, 1 and 2, with an independent formula.
fn operations() -> Vec<(Op, Reference)> {
    let unary = |op| Op::Unary(op, 0);
    let special = |function| unary(Unary::Special(function));
    let binary = |op| Op::Binary(op, 0, 1);
    vec![
        (unary(Unary::Neg), |[a, ..]| -a),
        (unary(Unary::Abs), |[a, ..]| a.abs()),
        (unary(Unary::Sqrt), |[a, ..]| a.sqrt()),
        (unary(Unary::Exp), |[a, ..]| a.exp()),
        (unary(Unary::ExpM1), |[a, ..]| a.exp_m1()),
        (unary(Unary::Ln), |[a, ..]| a.ln()),
        (unary(Unary::Ln1p), |[a, ..]| a.ln_1p()),
        (unary(Unary::Tanh), |[a, ..]| a.tanh()),
        (unary(Unary::Exponent), |[a, ..]| a.abs().log2().floor()),
        (special(Special::Sin), |[a, ..]| a.sin()),
        (special(Special::Cos), |[a, ..]| a.cos()),
        (special(Special::Atan), |[a, ..]| a.atan()),
        (special(Special::Erf), |[a, ..]| 1.0 - libm::erfc(a)),
        (special(Special::Erfc), |[a, ..]| 1.0 - libm::erf(a)),
        (binary(Binary::Add), |[a, b, _]| a + b),
        (binary(Binary::Sub), |[a, b, _]| a - b),
        (binary(Binary::Mul), |[a, b, _]| a * b),
        (binary(Binary::Div), |[a, b, _]| a / b),
        (binary(Binary::Max), |[a, b, _]| a.max(b)),
        (binary(Binary::Pow), |[a, b, _]| a.powf(b)),
        (binary(Binary::Less), |[a, b, _]| f64::from(a < b)),
        (binary(Binary::AtMost), |[a, b, _]| f64::from(a <= b)),
        (binary(Binary::Equals), |[a, b, _]| f64::from(a == b)),
        (Op::MulAdd(0, 1, 2), |[a, b, c]| a * b + c),
        (Op::Select(0, 1, 2), |[a, b, c]| if a != 0.0 { b } else { c }),
    ]
}

/// Checks the value and the three derivatives on each instruction set.
#[track_caller]
fn assert_operation(op: Op, point: Point, value: f64, gradient: Point) {
    let ops = vec![Op::Input(0), Op::Input(1), Op::Input(2), op];
    let program = Program {
        signature: Signature {
            inputs: vec![Operand::new(["x", "x_bar"], vec![3], true)],
            outputs: vec![Operand::new(["x", "x_bar"], vec![1], true)],
            cost: 1,
        },
        tape: Tape { n_inputs: 3, ops, outputs: vec![3], stretches: vec![] },
    };
    let [forward, reverse] = [&program, &program.adjoint(&[true], &[true])]
        .map(|program| Runner::new(Recorded::from(program)).unwrap());
    for set in InstructionSet::available() {
        let (inputs, case) =
            ([point.to_vec(), vec![-2.0]], format!("{op:?} at {point:?}, {}", set.name()));
        assert_close(&run_with(&forward, set, 1, &inputs[..1])[0], &[value], 1e-14, &case);
        assert_close(
            &run_with(&reverse, set, 1, &inputs)[0],
            &gradient.map(|slope| -2.0 * slope),
            1e-9,
            &case,
        );
    }
}

#[test]
fn each_derivative_matches_finite_differences() {
    for (op, reference) in operations() {
        let defined = NEGATIVE.into_iter().filter(|&point| !reference(point).is_nan());
        for point in POSITIVE.into_iter().chain(defined) {
            let gradient = [0, 1, 2].map(|position| {
                slopes(|step| {
                    let mut moved = point;
                    moved[position] += step;
                    arr0(reference(moved))
                })[()]
            });
            assert_operation(op, point, reference(point), gradient);
        }
    }
}

#[test]
fn ties_and_steps_follow_jax() {
    let binary = |op| Op::Binary(op, 0, 1);
    assert_operation(Op::Unary(Unary::Abs, 0), [0.0; 3], 0.0, [1.0, 0.0, 0.0]);
    assert_operation(binary(Binary::Max), [2.0; 3], 2.0, [0.5, 0.5, 0.0]);
    assert_operation(binary(Binary::Less), [2.0; 3], 0.0, [0.0; 3]);
    assert_operation(binary(Binary::AtMost), [2.0; 3], 1.0, [0.0; 3]);
    assert_operation(binary(Binary::Equals), [2.0; 3], 1.0, [0.0; 3]);
    assert_operation(binary(Binary::Pow), [0.0, 2.0, 0.0], 0.0, [0.0; 3]);
    assert_operation(Op::Select(0, 1, 2), [0.0, 2.0, 3.0], 3.0, [0.0, 0.0, 1.0]);
    assert_operation(Op::Unary(Unary::PowerOfTwo, 0), [-3.0; 3], 0.125, [0.0; 3]);
}

#[test]
fn a_proxy_gives_its_derivative_but_not_its_value() {
    assert_operation(
        Op::Binary(Binary::WithDerivativeOf, 0, 1),
        [2.0, 3.0, 0.0],
        2.0,
        [0.0, 1.0, 0.0],
    );
}

#[test]
fn trigonometry_is_within_a_few_ulps_at_any_size() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut points: Vec<_> = (0..4000).map(|_| rng.f64() * 8.0).collect();
    points.extend((0..2000).map(|_| 10f64.powf(rng.f64() * 33.5 - 20.0)));
    points.extend((0..2000).map(|k| f64::from(k * k) * std::f64::consts::FRAC_PI_2));
    points.extend([1e14, 1e300, 5e-324, f64::INFINITY, f64::NAN]);
    let points: Vec<_> = points.into_iter().flat_map(|x| [x, -x]).collect();
    for (function, exact) in [
        (Special::Sin, f64::sin as fn(f64) -> f64),
        (Special::Cos, f64::cos),
        (Special::Atan, f64::atan),
    ] {
        let operands = vec![Operand::new(["x", "x_bar"], vec![1], true)];
        let signature = Signature { inputs: operands.clone(), outputs: operands, cost: 1 };
        let tape = Tape::record(1, |_, x| vec![x[0].special(function)]);
        let runner = Runner::new(Recorded::from(&Program { signature, tape })).unwrap();
        for set in InstructionSet::available() {
            let values = run_with(&runner, set, points.len(), std::slice::from_ref(&points));
            for (&x, value) in points.iter().zip(&values[0]) {
                let is_close = (value - exact(x)).abs() <= 3.0 * f64::EPSILON * exact(x).abs();
                assert!(
                    is_close || value.is_nan() && exact(x).is_nan(),
                    "{function:?}({x:e}) = {value:e}"
                );
            }
        }
    }
}
