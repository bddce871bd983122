//! The chain's own Hessian. A wrong one would go unnoticed elsewhere, as its check discards it.

use super::common::assert_close;
use super::common::models::{DISTANT_CLIPPING, FilterProblem};
use super::common::predicts::Kind;
use crate::model::{Measurement, Value};
use crate::optim::{Objective, axis};
use crate::{Family, Filter};

#[test]
fn it_equals_a_pass_for_each_column() {
    let tobit = Family::Tobit { lower: Some(0.0), upper: None };
    for (kind, n_mixtures, n, family) in [
        (Kind::Linear, 1, 3, Family::Gaussian),
        (Kind::Curved, 1, 1, Family::Gaussian),
        (Kind::Curved, 2, 2, Family::Gaussian),
        (Kind::Linear, 3, 2, tobit),
    ] {
        let mut problem =
            FilterProblem::new(kind, (37, n_mixtures, n), DISTANT_CLIPPING).with_missing_data();
        for own in &mut problem.model.components {
            (0..n * n)
                .filter(|at| at % n < at / n)
                .for_each(|at| own.upper_chol[at] = Value::Fixed(0.0));
        }
        let is_single = |own: &Measurement| own.loadings.len() == 1 && !own.is_anchoring;
        let chosen = problem
            .model
            .measurements()
            .map(|own| if is_single(own) { family } else { Family::Gaussian });
        let families: Vec<_> = chosen.collect();
        for (mut column, own) in problem.measurements.columns_mut().into_iter().zip(&families) {
            column.mapv_inplace(|y| if *own == tobit && y < 0.0 { 0.0 } else { y });
        }
        let filter = Filter::with_families(problem.model.clone(), families).unwrap();
        let (sample, params) = (filter.sample(problem.panel()).unwrap(), problem.params.to_vec());
        let (size, weights) =
            (params.len(), Vec::from_iter((0..37).map(|i| f64::from(i % 5) * 0.7)));
        let found = sample
            .quick_hessian(&params, &weights, &vec![true; size], usize::MAX)
            .unwrap()
            .unwrap();
        let columns = (0..size)
            .flat_map(|j| sample.curvature(&params, &weights, &axis(size, j, 1.0)).unwrap());
        let found: Vec<_> = (0..size).flat_map(|j| found.col_as_slice(j).to_vec()).collect();
        assert_close(
            &found,
            &columns.collect::<Vec<_>>(),
            1e-10,
            &format!("{kind:?}, {n_mixtures}"),
        );
    }
}
