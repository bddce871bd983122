//! Fuzzes the decoder of kernel descriptions, and the kernels that it accepts.
//!
//! ```text
//! mkdir -p fuzz/corpus/spec
//! cargo fuzz run --sanitizer none spec fuzz/corpus/spec tests/descriptions -- \
//!     -max_total_time=600 -timeout=30 -max_len=8192
//! ```
//!
//! Most changes to the bytes of JSON only break its syntax, so the mutator edits the tree.

#![no_main]

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use serde_json::{Value, json};

/// Names that can stand in for each other.
const NAMES: [&str; 5] = [
    "neg abs sqrt exp exp_m1 ln ln_1p tanh exponent power_of_two sin cos atan erf erfc",
    "add sub mul div max pow less at_most equals with_derivative_of slope_times",
    "values gradient scores adjoint",
    "sigma_points moments smoother",
    "filtered smoothed tables",
];
/// Limits, the edges of integer types, and the bits of 1, infinity, NaN and minus zero.
const EDGES: [u64; 11] = [
    64,
    65,
    2_000_001,
    (1 << 22) + 1,
    u32::MAX as u64,
    1 << 32,
    u64::MAX,
    0x3ff << 52,
    0x7ff << 52,
    0xfff << 51,
    1 << 63,
];

/// The JSON pointer of each node.
fn pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(i, v)| (i.to_string(), v)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, v)| (key.clone(), v)).collect(),
        _ => vec![],
    };
    for (key, child) in children {
        pointers(child, format!("{pointer}/{key}"), all);
    }
    all.push(pointer);
}

/// An operation that reads the positions below `end`.
fn operation(rng: &mut Rng, end: usize) -> Value {
    let [a, b, c] = [(); 3].map(|()| rng.usize(..end.max(1)));
    let [unary, binary] = [0, 1].map(|kind| name(rng, NAMES[kind]));
    match rng.u8(..8) {
        0 => json!({"input": rng.u8(..5)}),
        1 => json!({"constant": rng.choice(EDGES)}),
        2 => json!({"select": [a, b, c]}),
        3 | 4 => json!({"unary": [unary, a]}),
        _ => json!({"binary": [binary, a, b]}),
    }
}

fn name(rng: &mut Rng, names: &str) -> Value {
    json!(rng.choice(names.split(' ').collect::<Vec<_>>()))
}

fn derivative(rng: &mut Rng) -> Value {
    let [given, wanted] =
        [(); 2].map(|()| (0..rng.u8(..12)).map(|_| rng.bool()).collect::<Value>());
    match rng.bool() {
        true => json!({"tangent": {"given": given}}),
        false => json!({"adjoint": {"given": given, "wanted": wanted}}),
    }
}

fn mutate(root: &mut Value, rng: &mut Rng) -> Option<()> {
    let mut all = Vec::new();
    pointers(root, String::new(), &mut all);
    let pointer = rng.choice(&all)?;
    let other = root.pointer(rng.choice(&all)?)?.clone();
    let node = root.pointer_mut(pointer)?;
    match node {
        Value::Bool(flag) => *flag ^= true,
        Value::Number(number) if number.is_f64() => {
            *node = json!(rng.choice([0.0, -1.0, 0.5, 1e-300, 1e300, -1e300]));
        }
        Value::Number(_) if rng.u8(..8) == 0 => *node = json!(rng.choice(EDGES)),
        Value::Number(_) => *node = json!(rng.u64(..16) >> rng.u8(..3)),
        Value::String(old) => {
            let kind = NAMES.iter().find(|names| names.split(' ').any(|name| name == old))?;
            *node = name(rng, kind);
        }
        Value::Array(items) if pointer.ends_with("/ops") => {
            let position = rng.usize(..=items.len());
            let replaced = position..items.len().min(position + 1);
            items.splice(replaced, [operation(rng, position)]);
        }
        Value::Array(items) if pointer == "/derivatives" && rng.bool() => {
            items.push(derivative(rng))
        }
        Value::Array(items) if !items.is_empty() => {
            let position = rng.usize(..items.len());
            match rng.bool() {
                true => drop(items.remove(position)),
                false => items.push(items[position].clone()),
            }
        }
        _ => *node = other,
    }
    Some(())
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if let (Ok(mut root), 1..) = (serde_json::from_slice(&data[..size]), rng.u8(..10)) {
        mutate(&mut root, &mut rng);
        let text = root.to_string();
        if text.len() <= max_size {
            data[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    fuzzer_mutate(data, size, max_size)
});

fuzz_target!(|description: &[u8]| {
    let _ = skillmodels_rs::fuzzing::build_and_run(description);
});
