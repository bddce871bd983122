//! Where the data lie, and how far they spread. It need not be exact, so a part of the rows serves.

use faer::Mat;

use crate::batch::Resident;
use crate::dense;
use crate::filter::model::Model;

const PLENTY: usize = 1000;
const ENOUGH: usize = 100;

pub struct Summary {
    /// Of each measurement, like the sds. NaN if nobody has it.
    pub means: Vec<f64>,
    pub sds: Vec<f64>,
    /// For each period, a root of the second moments of a column of ones and the controls. Its first
    /// row has their means.
    pub roots: Vec<Mat<f64>>,
    /// For each transition, the means of the observed factors.
    pub observed: Vec<Vec<f64>>,
}

/// Exact for equal values.
fn mean(values: &[f64]) -> f64 {
    let first = values.first().copied().unwrap_or(f64::NAN);
    first + values.iter().map(|value| value - first).sum::<f64>() / values.len() as f64
}

impl Summary {
    pub fn of(model: &Model, data: &Resident, weights: &[f64]) -> Self {
        let rows_with = |has: &dyn Fn(usize) -> bool| {
            let every = |stride| {
                (0..data.n_rows()).step_by(stride).filter(|&row| weights[row] > 0.0 && has(row))
            };
            let some: Vec<_> = every(data.n_rows().div_ceil(PLENTY).max(1)).collect();
            if some.len() < ENOUGH { every(1).take(PLENTY).collect() } else { some }
        };
        let values = |rows: &[usize], column| {
            rows.iter().map(|&row| data.get(row, column)).collect::<Vec<_>>()
        };
        let finite = |column| values(&rows_with(&|row| data.get(row, column).is_finite()), column);
        let moments = |own: Vec<f64>| {
            let centre = mean(&own);
            (
                centre,
                mean(&own.iter().map(|value| (value - centre).powi(2)).collect::<Vec<_>>()).sqrt(),
            )
        };
        let (n_updates, count) = (model.measurements().count(), model.n_controls);
        let (means, sds) = (0..n_updates).map(|k| moments(finite(k))).unzip();

        let (mut roots, mut updates) = (vec![], 0..0);
        for (t, period) in model.periods.iter().enumerate() {
            updates = updates.end..updates.end + period.measurements.len();
            let controls = n_updates + t * count..n_updates + (t + 1) * count;
            let rows = rows_with(&|row| {
                let is_there = |column| data.get(row, column).is_finite();
                updates.clone().any(is_there) && controls.clone().all(is_there)
            });
            let mut root = Mat::zeros(1 + count, 1 + count);
            let mut centred = Mat::zeros(rows.len().max(count), count);
            root[(0, 0)] = 1.0;
            for (j, column) in controls.enumerate().filter(|_| !rows.is_empty()) {
                let own = values(&rows, column);
                root[(0, 1 + j)] = mean(&own);
                for (i, value) in own.iter().enumerate() {
                    centred[(i, j)] = (value - root[(0, 1 + j)]) / (rows.len() as f64).sqrt();
                }
            }
            root.get_mut(1.., 1..).copy_from(dense::triangular_factor(centred.as_ref()));
            roots.push(root);
        }
        let first = n_updates + model.periods.len() * count;
        let observed = |t| {
            let own =
                (0..model.n_observed).map(|a| mean(&finite(first + t * model.n_observed + a)));
            own.map(|own| if own.is_finite() { own } else { 0.0 }).collect()
        };
        Self { means, sds, roots, observed: (0..model.steps.len()).map(observed).collect() }
    }
}
