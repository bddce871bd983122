//! Tests of what the public API does not reach. The others are in `tests/`.

mod chain;
#[path = "../../tests/common/mod.rs"]
mod common;
mod derivatives;
mod descriptions;
mod instruction_sets;
mod layers;
mod tape_operations;
mod threads;

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::Value;

use crate::cpu::InstructionSet;
use crate::decoder::Spec;
use crate::error::Result;
use crate::operands::Operand;
use crate::runner::Runner;

/// The buffers of a kernel's inputs or outputs.
type Arrays = Vec<Vec<f64>>;

const WITHOUT_ADJOINT: [&str; 4] = ["linear_history", "unscented_history", "smoother", "summary"];

/// Valid descriptions, which are also the fuzzer's seeds.
fn folder() -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests", "descriptions"].iter().collect()
}

fn description(name: &str) -> Value {
    let text = std::fs::read(folder().join(name).with_extension("json")).unwrap();
    serde_json::from_slice(&text).unwrap()
}

fn description_names() -> Vec<String> {
    let files = std::fs::read_dir(folder()).unwrap();
    files.map(|file| file.unwrap().path().file_stem().unwrap().display().to_string()).collect()
}

/// A description with the entry at each JSON pointer replaced.
fn edited<const N: usize>(name: &str, edits: [(&str, Value); N]) -> Value {
    let mut description = description(name);
    for (pointer, value) in edits {
        *description.pointer_mut(pointer).expect(pointer) = value;
    }
    description
}

fn build(description: &Value) -> Result<Runner> {
    Spec::build(description.to_string().as_bytes())
}

/// Positive entries, which are valid in every operand.
fn random(rng: &mut Rng, operands: &[Operand], n_rows: usize) -> Arrays {
    let entries = |operand: &Operand| {
        let low = if operand.name == "uppers" { 1.5 } else { 0.2 };
        common::uniform(rng, operand.len(n_rows), low, low + 1.0).to_vec()
    };
    operands.iter().map(entries).collect()
}

fn run_with(runner: &Runner, set: InstructionSet, n_rows: usize, inputs: &[Vec<f64>]) -> Arrays {
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    runner.outputs_with(set, n_rows, &inputs)
}

fn run(runner: &Runner, n_rows: usize, inputs: &[Vec<f64>]) -> Arrays {
    run_with(runner, InstructionSet::best().unwrap(), n_rows, inputs)
}
