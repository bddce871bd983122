//! The triangular factor R of the stack `[diag(s); A]`, so that RᵀR = diag(s²) + AᵀA.
//!
//! A has p rows and n columns. Step k rotates column k of A, called d, into the diagonal
//! entry sₖ above it:
//!
//! ```text
//! Rₖₖ = √(sₖ² + d·d)        Rₖⱼ = d·Aⱼ / Rₖₖ        Aⱼ −= d (d·Aⱼ) / (Rₖₖ (Rₖₖ + |sₖ|))
//! ```
//!
//! This is a Householder step that never fills the diagonal block. Where sₖ = 0 it is
//! modified Gram-Schmidt. The diagonal of R is not negative, and a column that depends on
//! the earlier ones gives a row of zeros.

use super::cholesky::complete;
use super::column_size;
use crate::matrix::Columns;
use crate::memory::filled;
use crate::real::{Real, cached, dot, enter, sized, unroll};

/// What is left of a column counts as zero below this share of the values it came from.
pub const ROUNDING: f64 = 8.0 * f64::EPSILON;

/// The power of two that brings `size` near 1, or 1 for zero. Scaling by it changes no digit.
#[inline(always)]
pub fn unit_scale<T: Real>(size: T) -> T {
    let (limit, is_zero) = (size.constant(1000.0), size.equals(size.constant(0.0)));
    (-size.exponent().larger(-limit)).larger(-limit).only_if(!is_zero).power_of_two()
}

/// Whether the squares and higher powers of such numbers may leave the range of floats.
#[inline(always)]
pub fn is_extreme<T: Real>(size: T) -> T::Mask {
    size.less(size.constant(1e-60)) | size.constant(1e60).less(size)
}

pub struct Stack<T> {
    /// A, column by column. After the steps, their vectors d.
    pub columns: Vec<T>,
    /// s.
    pub diagonal: Vec<T>,
    /// A bound on the entries of each column of A.
    pub sizes: Vec<T>,
    /// The rounding error in those entries.
    pub noise: Vec<T>,
    /// The power of two by which each column was multiplied, if `rescaled`.
    scales: Vec<T>,
    rescaled: bool,
    /// For each step, `1 / (Rₖₖ (Rₖₖ + |sₖ|))` and `1 / Rₖₖ`; zeros where Rₖₖ is.
    inverses: Vec<[T; 2]>,
}

/// Ā, column by column, and s̄.
pub struct StackBar<T> {
    pub columns: Vec<T>,
    pub diagonal: Vec<T>,
}

impl<T: Real> StackBar<T> {
    #[inline(always)]
    pub fn a(&self, p: usize, n: usize) -> Columns<&[T]> {
        Columns::new(p, n, &self.columns)
    }

    pub fn new(zero: T, p: usize, n: usize) -> Self {
        Self { columns: filled(zero, p * n), diagonal: filled(zero, n) }
    }
}

/// Unrolls `$body` for the heights that the predicts have.
macro_rules! usual_heights {
    ($any:expr, $p:ident, $n:ident, $body:expr) => {
        if const { !T::TUNED || T::HAS_DERIVATIVE } || ($p != $n && $p != 2 * $n + 1) {
            enter!($any, $body)
        } else if $p == $n {
            sized!($any, $n, {
                let $p = $n;
                $body
            })
        } else {
            sized!($any, $n, {
                let $p = 2 * $n + 1;
                $body
            })
        }
    };
}

impl<T: Real> Stack<T> {
    pub fn new(zero: T, p: usize, n: usize) -> Self {
        let [columns, diagonal, sizes, noise, scales] =
            [p * n, n, n, n, n].map(|length| filled(zero, length));
        Self {
            columns,
            diagonal,
            sizes,
            noise,
            scales,
            rescaled: false,
            inverses: filled([zero; 2], n),
        }
    }

    #[inline(always)]
    pub fn a_mut(&mut self, p: usize, n: usize) -> Columns<&mut [T]> {
        Columns::new_mut(p, n, &mut self.columns)
    }

    /// Turns an (n, n) matrix into its R, with s = 0.
    #[inline(always)]
    pub fn triangularize_in_place(&mut self, n: usize, matrix: &mut [T]) {
        for j in 0..n {
            for i in 0..n {
                self.columns[j * n + i] = matrix[i * n + j];
            }
            self.sizes[j] = column_size(n, matrix, j, n);
            self.noise[j] = self.sizes[j] * ROUNDING;
            self.diagonal[j] = matrix[0].constant(0.0);
        }
        self.triangularize(n, n, matrix);
        // Without this rounding noise, the adjoint of a triangle reads nothing below the
        // diagonal of R̄, which is huge after a tiny pivot.
        for k in 1..n {
            for entry in &mut self.columns[k * n..][..k] {
                *entry = entry.only_if(!entry.abs().less(self.noise[k])).with_derivative_of(*entry);
            }
        }
    }

    /// Writes R.
    #[inline(always)]
    pub fn triangularize(&mut self, p: usize, n: usize, upper: &mut [T]) {
        let (zero, one) = (self.diagonal[0].constant(0.0), self.diagonal[0].constant(1.0));
        let mut extreme = one.less(zero);
        for j in 0..n {
            self.sizes[j] = self.sizes[j].larger(self.diagonal[j].abs());
            extreme = extreme | is_extreme(self.sizes[j]);
        }
        self.rescaled = T::any(extreme);
        if self.rescaled {
            self.rescale(p, n);
        }
        let upper = &mut upper[..n * n];
        unroll!(zero, k in n, {
            self.inverses[k] = rotate(
                p,
                n,
                k,
                &mut self.columns[..p * n],
                self.diagonal[k],
                self.noise[k],
                &mut upper[k * n..][..n],
            );
        });
        if self.rescaled {
            self.scale_columns(n, upper, true);
        }
    }

    /// [`Stack::triangularize`], in code that all predicts share.
    #[inline(never)]
    pub fn factor(&mut self, p: usize, n: usize, upper: &mut [T]) {
        usual_heights!(upper[0], p, n, self.triangularize(p, n, upper))
    }

    /// [`Stack::adjoint`], likewise.
    #[inline(never)]
    pub fn factor_adjoint(&self, p: usize, n: usize, upper_bar: &[T], bar: &mut StackBar<T>) {
        usual_heights!(upper_bar[0], p, n, self.adjoint(p, n, upper_bar, bar))
    }

    /// Brings each column near 1, so that no square overflows.
    #[inline(never)]
    fn rescale(&mut self, p: usize, n: usize) {
        enter!(
            self.sizes[0],
            for j in 0..n {
                let scale = unit_scale(self.sizes[j]);
                for entry in &mut self.columns[j * p..][..p] {
                    *entry = *entry * scale;
                }
                self.diagonal[j] = self.diagonal[j] * scale;
                self.noise[j] = self.noise[j] * scale;
                self.scales[j] = scale;
            }
        )
    }

    /// Multiplies each column of an (n, n) matrix by its scale, or divides by it.
    #[inline(never)]
    fn scale_columns(&self, n: usize, matrix: &mut [T], divide: bool) {
        enter!(
            self.scales[0],
            for j in 0..n {
                let factor = if divide { self.scales[j].recip() } else { self.scales[j] };
                for i in 0..n {
                    matrix[i * n + j] = matrix[i * n + j] * factor;
                }
            }
        )
    }

    /// After [`Stack::triangularize`], makes any R̄ [complete](super::cholesky). `room` is (2, n, n).
    #[inline(always)]
    pub fn complete(&self, n: usize, upper: &[T], upper_bar: &mut [T], room: &mut [T]) {
        let (scaled, room) = room[..2 * n * n].split_at_mut(n * n);
        if self.rescaled {
            scaled.copy_from_slice(&upper[..n * n]);
            self.scale_columns(n, scaled, false);
            self.scale_columns(n, upper_bar, true);
        }
        complete(n, if self.rescaled { scaled } else { upper }, upper_bar, room);
        if self.rescaled {
            self.scale_columns(n, upper_bar, false);
        }
    }

    /// After [`Stack::triangularize`]: Ā and s̄ from a complete R̄, by the steps in reverse.
    ///
    /// Going through P̄ would be cheaper, but loses twice the digits.
    #[inline(always)]
    pub fn adjoint(&self, p: usize, n: usize, upper_bar: &[T], bar: &mut StackBar<T>) {
        let (columns_bar, diagonal_bar) = (&mut bar.columns[..p * n], &mut bar.diagonal);
        let upper_bar = &upper_bar[..n * n];
        for k in (0..n).rev() {
            let (d, s, [beta, inverse]) =
                (&self.columns[k * p..][..p], self.diagonal[k], self.inverses[k]);
            let zero = s.constant(0.0);
            cached!(n, d = d);
            for j in 0..n {
                let (column, top) =
                    (&mut columns_bar[j * p..][..p], upper_bar[k * n + j] * inverse);
                let overlap = if k + 1 == n { zero } else { dot(d, column) };
                if j == k {
                    let lost = overlap * inverse;
                    diagonal_bar[k] = s.mul_add(top, T::select(s.less(zero), lost, -lost));
                }
                let share = if k + 1 == n { top } else { overlap.mul_add(-beta, top) };
                for i in 0..p {
                    column[i] =
                        if k + 1 == n { share * d[i] } else { share.mul_add(d[i], column[i]) };
                }
            }
        }
    }
}

/// Step k: writes row k of R, updates the columns after k, and returns its `inverses`.
#[inline(always)]
fn rotate<T: Real>(
    p: usize, n: usize, k: usize, columns: &mut [T], diagonal: T, noise: T, row: &mut [T],
) -> [T; 2] {
    let (d, later) = columns[k * p..].split_at_mut(p);
    let mut squares = dot(d, d);
    let is_noise = squares.less(noise * noise * p as f64);
    if T::any(is_noise) {
        for entry in d.iter_mut() {
            *entry = entry.only_if(!is_noise).with_derivative_of(*entry);
        }
        squares = dot(d, d);
    }

    let s = diagonal.abs();
    let square = s.mul_add(s, squares);
    let root = square.sqrt();
    // The proxies make second derivatives NaN at an empty column, where none may exist.
    let empty = square.less(s.constant(1e-290));
    for j in 0..k {
        row[j] = s.constant(0.0);
    }
    row[k] = T::select(empty, s, root).with_derivative_of(root);
    let beta = root.mul_add(s, square).recip();
    let beta = beta.only_if(!empty).with_derivative_of(beta);
    let inverse_root = beta * (root + s);
    cached!(n, d = d);
    for j in k + 1..n {
        let column = &mut later[(j - k - 1) * p..][..p];
        let overlap = dot(d, column);
        row[j] = overlap * inverse_root;
        let share = -(overlap * beta);
        for i in 0..p {
            column[i] = share.mul_add(d[i], column[i]);
        }
    }
    [beta, inverse_root]
}
