//! Per-row inputs that stay the same from call to call, already moved into lanes.

use std::any::Any;
use std::ops::Range;

use ndarray::ArrayView1;
use once_cell::sync::OnceCell;

use crate::interrupt;
use crate::memory::zeros;

/// The entries are (tile, column, lane). Spare lanes of the last tile repeat its last row.
pub struct Resident {
    lanes: usize,
    /// Of each operand.
    widths: Vec<usize>,
    entries: Vec<f64>,
    n_rows: usize,
    /// What a GPU keeps between calls.
    pub on_device: OnceCell<Box<dyn Any + Send + Sync>>,
}

/// Consecutive tiles of a [`Resident`].
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub lanes: usize,
    pub widths: &'a [usize],
    pub entries: &'a [f64],
    pub whole: &'a Resident,
    pub first_row: usize,
    /// If given, a call runs over these rows of the whole alone. Only the CPU does that.
    pub picked: Option<&'a [usize]>,
}

impl Resident {
    /// Takes the rows of all operands' columns in the given `order`.
    pub fn new(
        columns: &[ArrayView1<f64>], widths: Vec<usize>, order: &[usize], lanes: usize,
    ) -> Self {
        let tile_length = columns.len() * lanes;
        let mut entries = zeros(order.len().div_ceil(lanes) * tile_length);
        for (tile, rows) in entries.chunks_mut(tile_length).zip(order.chunks(lanes)) {
            interrupt::check();
            for (to, column) in tile.chunks_mut(lanes).zip(columns) {
                for (lane, entry) in to.iter_mut().enumerate() {
                    *entry = column[rows[lane.min(rows.len() - 1)]];
                }
            }
        }
        Self { lanes, widths, entries, n_rows: order.len(), on_device: OnceCell::new() }
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    pub fn widths(&self) -> &[usize] {
        &self.widths
    }

    /// Of all operands.
    pub fn width(&self) -> usize {
        self.widths.iter().sum()
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f64> {
        let (lanes, length) = (self.lanes, self.width() * self.lanes);
        self.entries[row / lanes * length..][..length]
            .chunks(lanes)
            .map(move |column| column[row % lanes])
    }

    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.entries[(row / self.lanes * self.width() + column) * self.lanes + row % self.lanes]
    }

    /// A copy of some rows, in which `entry(column, value)` replaces each value.
    pub fn mapped(&self, rows: &[usize], mut entry: impl FnMut(usize, f64) -> f64) -> Self {
        let (lanes, width, n_rows) = (self.lanes, self.width(), rows.len());
        let mut entries = zeros(n_rows.next_multiple_of(lanes) * width);
        for (tile, rows) in entries.chunks_mut(width * lanes).zip(rows.chunks(lanes)) {
            interrupt::check();
            for (lane, &row) in rows.iter().enumerate() {
                for (column, (to, value)) in tile.chunks_mut(lanes).zip(self.row(row)).enumerate() {
                    to[lane] = entry(column, value);
                }
            }
            for to in tile.chunks_mut(lanes) {
                let last = to[rows.len() - 1];
                to[rows.len()..].fill(last);
            }
        }
        Self { lanes, widths: self.widths.clone(), entries, n_rows, on_device: OnceCell::new() }
    }

    /// `rows` starts at a tile's first row.
    pub fn part(&self, rows: Range<usize>) -> Tiles<'_> {
        let Self { lanes, ref widths, ref entries, .. } = *self;
        let width = self.width();
        let entries = &entries[rows.start * width..rows.end.next_multiple_of(lanes) * width];
        Tiles { lanes, widths, entries, whole: self, first_row: rows.start, picked: None }
    }

    /// Each operand, row by row.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        self.part(0..self.n_rows).rows(self.n_rows)
    }
}

impl Tiles<'_> {
    /// Each operand's first rows, row by row.
    pub fn rows(self, n_rows: usize) -> Vec<Vec<f64>> {
        let (total, mut first) = (self.widths.iter().sum::<usize>(), 0);
        let operand = |&width: &usize| {
            first += width;
            crate::memory::collected((0..n_rows * width).map(|at| {
                let (row, column) = (at / width, first - width + at % width);
                self.entries[(row / self.lanes * total + column) * self.lanes + row % self.lanes]
            }))
        };
        self.widths.iter().map(operand).collect()
    }
}
