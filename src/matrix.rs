//! Views and sums that let code read as its formula. They compile to plain indexing.

use std::ops::{Deref, DerefMut, Index, IndexMut};

/// A matrix over a slice, indexed by (row, column). It is stored row by row, or else by column.
#[derive(Clone, Copy)]
pub struct Matrix<S, const BY_COLUMN: bool = false> {
    entries: S,
    /// The length of a stored row or column.
    stride: usize,
}

pub type Columns<S> = Matrix<S, true>;

// The constructors trim the slice, so that known sizes need no further checks of bounds.

impl<'a, T, const BY_COLUMN: bool> Matrix<&'a [T], BY_COLUMN> {
    #[inline(always)]
    pub fn new(rows: usize, columns: usize, entries: &'a [T]) -> Self {
        Self { entries: &entries[..rows * columns], stride: if BY_COLUMN { rows } else { columns } }
    }
}

impl<'a, T, const BY_COLUMN: bool> Matrix<&'a mut [T], BY_COLUMN> {
    #[inline(always)]
    pub fn new_mut(rows: usize, columns: usize, entries: &'a mut [T]) -> Self {
        let stride = if BY_COLUMN { rows } else { columns };
        Self { entries: &mut entries[..rows * columns], stride }
    }
}

/// A matrix that is stored row by row.
#[inline(always)]
pub fn matrix<T>(rows: usize, columns: usize, entries: &[T]) -> Matrix<&[T]> {
    Matrix::new(rows, columns, entries)
}

#[inline(always)]
pub fn matrix_mut<T>(rows: usize, columns: usize, entries: &mut [T]) -> Matrix<&mut [T]> {
    Matrix::new_mut(rows, columns, entries)
}

impl<S, const BY_COLUMN: bool> Matrix<S, BY_COLUMN> {
    #[inline(always)]
    fn position(&self, (i, j): (usize, usize)) -> usize {
        if BY_COLUMN { j * self.stride + i } else { i * self.stride + j }
    }
}

impl<T, S: Deref<Target = [T]>, const C: bool> Index<(usize, usize)> for Matrix<S, C> {
    type Output = T;
    #[inline(always)]
    fn index(&self, at: (usize, usize)) -> &T {
        &self.entries[self.position(at)]
    }
}

impl<T, S: DerefMut<Target = [T]>, const C: bool> IndexMut<(usize, usize)> for Matrix<S, C> {
    #[inline(always)]
    fn index_mut(&mut self, at: (usize, usize)) -> &mut T {
        let position = self.position(at);
        &mut self.entries[position]
    }
}

/// A sum of products, by fused multiply-adds. `shared` marks a factor that is the same for all
/// individuals.
///
/// ```text
/// sum!(l in 0..n => a[l], b[l])               Σₗ aₗ bₗ, over a range that is not empty
/// sum!(c; l in 0..n => a[l], shared b[l])     c + Σₗ aₗ bₗ
/// ```
macro_rules! sum {
    ($l:ident in $range:expr => $a:expr, shared $b:expr) => {
        sum!($l in $range => $a, $a.spread($b))
    };
    ($l:ident in $range:expr => $a:expr, $b:expr) => {{
        let range = $range;
        let $l = range.start;
        sum!($a * $b; $l in $l + 1..range.end => $a, $b)
    }};
    ($start:expr; $l:ident in $range:expr => $a:expr, shared $b:expr) => {
        sum!($start; $l in $range => $a, $a.spread($b))
    };
    ($start:expr; $l:ident in $range:expr => $a:expr, $b:expr) => {{
        let mut total = $start;
        for $l in $range {
            total = $a.mul_add($b, total);
        }
        total
    }};
}
pub(crate) use sum;
