//! A few weighted rows that have the likelihood of many.
//!
//! With one component, linear transitions and Gaussian measurements, a contribution is quadratic in
//! the data. Individuals who miss the same values then matter only through their mean and their
//! covariance RᵀR. If R has r rows, the 2r points `mean ± √r Rᵢ` have both, and take their place.

use faer::{Mat, MatRef};
use foldhash::HashMap;
use ndarray::ArrayView2;

use crate::batch::Resident;
use crate::filter::model::Dynamics;
use crate::filter::{Family, Prepared};
use crate::memory::collected;
use crate::{dense, interrupt};

/// Only a sum below this can have met a distant clipping.
pub const LEAST_SUM: f64 = -1e15;
/// Of a group, this many rows are factorised at a time.
const BLOCK: usize = 1024;

pub struct Condensed {
    pub rows: Resident,
    pub weights: Vec<f64>,
}

pub fn is_quadratic(Prepared { model, families, .. }: &Prepared) -> bool {
    model.components.len() == 1
        && matches!(model.dynamics, Dynamics::Linear { .. })
        && families.iter().all(|family| *family == Family::Gaussian)
        && model.clipping.is_distant()
}

/// The rows with each pattern of finite values, in the order in which the patterns first occur.
fn groups(data: &Resident) -> Vec<Vec<usize>> {
    let (mut known, mut groups) = (HashMap::default(), Vec::<Vec<usize>>::new());
    for row in 0..data.n_rows() {
        let mut pattern = vec![0u64; data.width().div_ceil(64)];
        for (column, value) in data.row(row).enumerate() {
            pattern[column / 64] |= u64::from(value.is_finite()) << (column % 64);
        }
        let index = *known.entry(pattern).or_insert(groups.len());
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(row);
    }
    groups
}

/// The points for a group, one after the other. None if they would save little.
fn points(data: &Resident, rows: &[usize]) -> Option<Vec<f64>> {
    let (first, count) = (data.row(rows[0]).collect::<Vec<_>>(), rows.len() as f64);
    let (mut shifts, mut varies) = (vec![0.0; first.len()], vec![false; first.len()]);
    for &row in rows {
        for (j, value) in data.row(row).enumerate().filter(|(_, value)| value.is_finite()) {
            shifts[j] += (value - first[j]) / count;
            varies[j] |= value != first[j];
        }
    }
    let columns: Vec<_> = (0..first.len()).filter(|&j| varies[j]).collect();
    if columns.is_empty() || rows.len() < 3 * columns.len() {
        return None;
    }
    let mut mean = first;
    columns.iter().for_each(|&j| mean[j] += shifts[j]);
    // A factorisation of the rows keeps the digits that their products would lose.
    let mut root = Mat::zeros(0, columns.len());
    for block in rows.chunks(BLOCK) {
        interrupt::check();
        let mut stack: Vec<f64> = root.row_iter().flat_map(|row| row.iter().copied()).collect();
        for &row in block {
            let own = data.row(row).zip(&mean).zip(&varies).filter(|(_, varies)| **varies);
            stack.extend(own.map(|((value, mean), _)| value - mean));
        }
        let stack =
            MatRef::from_row_major_slice(&stack, stack.len() / columns.len(), columns.len());
        root = dense::triangular_factor(stack);
    }
    let (mut points, size) = (Vec::new(), (root.nrows() as f64 / count).sqrt());
    for (row, sign) in root.row_iter().flat_map(|row| [(row, size), (row, -size)]) {
        let mut point = mean.clone();
        columns.iter().zip(row.iter()).for_each(|(&j, entry)| point[j] += sign * entry);
        // An overflow must not pass for a missing value.
        columns.iter().all(|&j| point[j].is_finite()).then(|| points.extend(point))?;
    }
    Some(points)
}

impl Condensed {
    /// None if it would keep most of the rows.
    pub fn new(data: &Resident) -> Option<Self> {
        let (groups, width) = (groups(data), data.width());
        let found: Vec<_> = groups.iter().map(|rows| points(data, rows)).collect();
        let lengths = groups
            .iter()
            .zip(&found)
            .map(|(rows, own)| own.as_ref().map_or(rows.len(), |own| own.len() / width));
        let n_rows: usize = lengths.sum();
        if 4 * n_rows >= 3 * data.n_rows() {
            return None;
        }
        // The rows are held twice on their way into lanes.
        crate::memory::expect(16 * n_rows * width);
        let (mut entries, mut weights) = (Vec::with_capacity(n_rows * width), Vec::new());
        for (rows, own) in groups.iter().zip(found) {
            let own = own.unwrap_or_else(|| rows.iter().flat_map(|&row| data.row(row)).collect());
            weights.resize(
                weights.len() + own.len() / width,
                (rows.len() * width) as f64 / own.len() as f64,
            );
            entries.extend(own);
        }
        let table =
            ArrayView2::from_shape((weights.len(), width), &entries).expect("it has whole rows");
        let columns: Vec<_> = table.columns().into_iter().collect();
        let rows = Resident::new(
            &columns,
            data.widths().to_vec(),
            &collected(0..weights.len()),
            data.lanes(),
        );
        Some(Self { rows, weights })
    }
}
