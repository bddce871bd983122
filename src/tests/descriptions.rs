//! What the decoder accepts and refuses, and the check of a call's buffers.

use fastrand::Rng;
use serde_json::{Value, json};

use super::common::assert_refused;
use super::{WITHOUT_ADJOINT, build, description, description_names, edited, random};
use crate::batch::Buffers;
use crate::decoder::Spec;
use crate::fuzzing::build_and_run;

#[track_caller]
fn assert_edit_refused(name: &str, pointer: &str, value: Value, cause: &str) {
    let Err(error) = build(&edited(name, [(pointer, value.clone())])) else {
        panic!("{name} was accepted with {value} at {pointer}")
    };
    assert!(error.to_string().contains(cause), "{name}, {pointer}: {error}");
}

#[test]
fn valid_descriptions_run_on_any_numbers() {
    for name in description_names() {
        build_and_run(description(&name).to_string().as_bytes()).expect(&name);
    }
}

#[test]
fn text_that_is_no_description_is_refused() {
    let whole = description("unscented").to_string();
    for length in 0..whole.len() {
        assert_refused(Spec::build(&whole.as_bytes()[..length]), "kernel");
    }
    let unknown_field = whole.replacen('{', r#"{"fast":true,"#, 1);
    for text in [b"null", &b"\xff\xfe"[..], unknown_field.as_bytes(), &[b'['; 100_000]] {
        assert_refused(Spec::build(text), "kernel");
    }
}

#[test]
fn bad_sizes_are_refused() {
    for (name, kind) in [
        ("linear", "linear"),
        ("unscented", "unscented"),
        ("moments", "unscented_part"),
        ("smoother", "unscented_part"),
        ("summary", "summary"),
        ("update", "update"),
    ] {
        let check = |field, value, cause| {
            assert_edit_refused(name, &format!("/base/{kind}/sizes/{field}"), value, cause)
        };
        check("n_latent", json!(0), "from 1 to 64");
        check("n_latent", json!(65), "from 1 to 64");
        check("n_latent", json!(-1), "invalid value");
        check("n_mixtures", json!(0), "mixture components");
        check("n_mixtures", json!(u64::MAX), "mixture components");
        check("n_observed", json!(u64::MAX), "at this size");
    }
    assert_edit_refused("linear", "/base/linear/is_constant", json!([true]), "one flag");
    for widths in [json!([[3]]), json!([[u64::MAX, u64::MAX], [3]])] {
        assert_edit_refused("unscented", "/base/unscented/param_shapes", widths, "has the sizes");
    }
    for count in [0, u64::MAX] {
        assert_edit_refused(
            "contributions",
            "/base/contributions/n_updates",
            json!(count),
            "residuals",
        );
    }
    assert_edit_refused(
        "contributions",
        "/base/contributions/clipping/lower/hardness",
        json!(-1),
        "hardness",
    );
}

#[test]
fn bad_tapes_are_refused() {
    let check = |field, value, cause| {
        assert_edit_refused(
            "unscented",
            &format!("/base/unscented/transition/{field}"),
            value,
            cause,
        )
    };
    check("tape/ops/0", json!({"input": 5}), "undefined value in operation 0");
    check("tape/ops/6", json!({"unary": ["exp", 6]}), "undefined value in operation 6");
    check("tape/ops/6", json!({"select": [0, 1, u32::MAX]}), "undefined value in operation 6");
    check("tape/ops/6", json!({"unary": ["gamma", 0]}), "variant");
    check("tape/ops/6", json!({"mul_add": [0, 1, 2]}), "variant");
    check("tape/outputs/0", json!(17), "undefined output");
    check("tape/outputs", json!([]), "must return from 1 to 3");
    check("tape/outputs", json!([0]), "has the sizes");
    check("tape/n_inputs", json!(u64::MAX), "the limit is 2000000");
    check("n_factors", json!(6), "fewer inputs than factors");
}

#[test]
fn bad_filters_are_refused() {
    let check = |field, value, cause| {
        assert_edit_refused("unscented_filter", &format!("/base/filter/{field}"), value, cause)
    };
    check("model/n_params", json!(9), "reads beyond the 9 parameters");
    check("model/n_params", json!(u64::MAX), "too large");
    check("pass", json!("adjoint"), "variant");
    let scores = edited(
        "linear_filter",
        [("/base/filter/pass", json!("scores")), ("/adjoint", json!(true))],
    );
    assert_refused(build(&scores), "kernel");
}

#[test]
fn bad_derivatives_are_refused() {
    let (tangent, adjoint) = (
        json!([{"tangent": {"given": [true]}}]),
        json!([{"adjoint": {"given": [true], "wanted": [true]}}]),
    );
    for name in WITHOUT_ADJOINT {
        assert_edit_refused(name, "/adjoint", json!(true), "has no adjoint");
        assert_edit_refused(name, "/derivatives", tangent.clone(), "has no adjoint");
    }
    assert_edit_refused("linear", "/derivatives", tangent.clone(), "one flag for each");
    assert_edit_refused("update_hessian", "/derivatives", tangent.clone(), "one flag for each");
    assert_edit_refused("update_hessian", "/derivatives", adjoint.clone(), "one flag for each");
    assert_edit_refused("linear", "/derivatives", adjoint, "its own adjoint");
    assert_edit_refused("linear_filter", "/derivatives", tangent, "one flag for each");
    assert_edit_refused(
        "update_hessian",
        "/base/update/sizes/n_mixtures",
        json!(100_000),
        "too large",
    );
}

#[test]
fn a_derivative_with_few_operations_on_huge_operands_is_refused() {
    let sizes = json!({"n_mixtures": 1, "n_latent": 1, "n_observed": 1_390_000});
    let tangent = json!([{"tangent": {"given": vec![true; 6]}}]);
    let huge =
        edited("moments", [("/base/unscented_part/sizes", sizes), ("/derivatives", tangent)]);
    assert!(assert_refused(build(&huge), "kernel").to_string().contains("too large"));
}

#[test]
fn buffers_of_the_wrong_number_or_length_are_refused() {
    let runner = build(&description("linear")).unwrap();
    let inputs = random(&mut Rng::with_seed(0), &runner.signature().inputs, 3);
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    for (n_rows, inputs) in [(4, &inputs[..]), (3, &inputs[1..])] {
        assert_refused(runner.outputs(n_rows, None, inputs), "inputs");
    }
    assert_refused(
        runner
            .signature()
            .outputs_of(2, &inputs, |buffers| runner.run(None, Buffers { n_rows: 3, ..buffers })),
        "outputs",
    );
}
