//! Times each kernel through the public API. The throughput is in individuals.
//!
//! With the feature `lapack`, each step is also set beside its QR decompositions alone, with
//! one call of LAPACK for each matrix.

#![allow(missing_docs)]

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Duration;

use common::models::{DISTANT_CLIPPING, FilterProblem};
use common::predicts::{Kind, PredictProblem};
use common::updates::UpdateProblem;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, SamplingMode, Throughput};
use skillmodels_rs::Filter;

const N_OBS: usize = 4_000;
const SIZES: [usize; 3] = [2, 4, 8];

type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn group<'a>(criterion: &'a mut Criterion, name: &str) -> Group<'a> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(N_OBS as u64));
    group
}

fn time<T>(group: &mut Group, name: &str, n: usize, mut call: impl FnMut() -> T) {
    group.bench_function(BenchmarkId::new(name, n), |bencher| bencher.iter(&mut call));
}

#[cfg(feature = "lapack")]
fn time_lapack(group: &mut Group, n: usize, shape @ (n_rows, n_columns): (usize, usize)) {
    let rng = &mut fastrand::Rng::with_seed(0);
    let matrices = common::uniform(rng, N_OBS * n_rows * n_columns, -1.0, 1.0);
    time(group, "lapack_qr", n, || {
        let mut factors = matrices.to_vec();
        factors
            .chunks_mut(n_rows * n_columns)
            .for_each(|matrix| common::lapack::factor(matrix, shape));
        factors
    });
}

fn predict(criterion: &mut Criterion, name: &str, kind: Kind) {
    let mut group = group(criterion, name);
    for n in SIZES {
        let problem = PredictProblem::new(kind, (N_OBS, 1, n), 0);
        let cotangents = problem.run().unwrap();
        time(&mut group, "values", n, || problem.run().unwrap());
        time(&mut group, "adjoint", n, || problem.gradient(&cotangents).unwrap());
        #[cfg(feature = "lapack")]
        time_lapack(&mut group, n, (if kind == Kind::Linear { 2 * n } else { 3 * n + 1 }, n));
    }
}

fn update(criterion: &mut Criterion) {
    let mut group = group(criterion, "update");
    for n in SIZES {
        let problem = UpdateProblem::new((N_OBS, 1, n), 2);
        let cotangents = problem.run().unwrap();
        time(&mut group, "values", n, || problem.run().unwrap());
        time(&mut group, "adjoint", n, || problem.gradient(&cotangents).unwrap());
        #[cfg(feature = "lapack")]
        time_lapack(&mut group, n, (n + 1, n + 1));
    }
}

fn filter(criterion: &mut Criterion, name: &str, kind: Kind) {
    let mut group = group(criterion, name);
    for n in SIZES {
        let problem = FilterProblem::new(kind, (N_OBS, 1, n), DISTANT_CLIPPING);
        let (panel, params) = (problem.panel(), problem.params.view());
        let filter = Filter::new(problem.model.clone()).unwrap();
        time(&mut group, "values", n, || filter.loglikes(panel, params).unwrap());
        time(&mut group, "gradient", n, || filter.loglikes_and_gradient(panel, params).unwrap());
        time(&mut group, "scores", n, || filter.scores(panel, params).unwrap());
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(700))
        .sample_size(10)
        .nresamples(5_000)
        .configure_from_args();
    predict(&mut criterion, "linear_predict", Kind::Linear);
    predict(&mut criterion, "unscented_predict", Kind::Curved);
    update(&mut criterion);
    filter(&mut criterion, "linear_filter", Kind::Linear);
    filter(&mut criterion, "unscented_filter", Kind::Curved);
    criterion.final_summary();
}
