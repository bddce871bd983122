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

use super::cholesky::covariance_adjoint;
use super::column_size;
use crate::real::{Real, dot};

/// What is left of a column counts as zero below this share of the values it came from.
pub const ROUNDING: f64 = 8.0 * f64::EPSILON;

/// The power of two that brings `size` near 1, or 1 for zero. Scaling by it changes no digit.
#[inline(always)]
pub fn unit_scale<T: Real>(size: T) -> T {
    let (limit, is_zero) = (size.constant(1000.0), size.equals(size.constant(0.0)));
    (-size.exponent().larger(-limit)).larger(-limit).only_if(!is_zero).power_of_two()
}

pub struct Stack<T> {
    /// A, column by column. After the adjoint, Ā.
    pub columns: Vec<T>,
    /// s. After the adjoint, s̄.
    pub diagonal: Vec<T>,
    /// A bound on the entries of each column of A.
    pub sizes: Vec<T>,
    /// The rounding error in those entries.
    pub noise: Vec<T>,
    /// The power of two by which each column was multiplied, if `rescaled`.
    scales: Vec<T>,
    rescaled: bool,
    /// A as it was before the rotations.
    kept: Vec<T>,
    /// Room for the cotangent of RᵀR.
    pub covariance_bar: Vec<T>,
}

impl<T: Real> Stack<T> {
    pub fn new(zero: T, p: usize, n: usize) -> Self {
        let zeros = |length| vec![zero; length];
        Self {
            columns: zeros(p * n),
            diagonal: zeros(n),
            sizes: zeros(n),
            noise: zeros(n),
            scales: zeros(n),
            rescaled: false,
            kept: zeros(p * n),
            covariance_bar: zeros(n * n),
        }
    }

    /// Sets A to an (n, n) matrix, and s to zero.
    #[inline(always)]
    pub fn load(&mut self, n: usize, matrix: &[T]) {
        for j in 0..n {
            for i in 0..n {
                self.columns[j * n + i] = matrix[i * n + j];
            }
            self.sizes[j] = column_size(n, matrix, j, n);
            self.noise[j] = self.sizes[j] * ROUNDING;
            self.diagonal[j] = matrix[0].constant(0.0);
        }
    }

    /// Writes R. With `keep`, [`Stack::adjoint`] may follow.
    #[inline(always)]
    pub fn triangularize(&mut self, p: usize, n: usize, upper: &mut [T], keep: bool) {
        let (zero, one) = (self.diagonal[0].constant(0.0), self.diagonal[0].constant(1.0));
        let mut extreme = one.less(zero);
        for j in 0..n {
            self.sizes[j] = self.sizes[j].larger(self.diagonal[j].abs());
            extreme = extreme | self.sizes[j].less(one * 1e-60) | (one * 1e60).less(self.sizes[j]);
        }
        self.rescaled = T::any(extreme);
        if self.rescaled {
            self.rescale(p, n);
        }
        if keep {
            self.kept[..p * n].copy_from_slice(&self.columns[..p * n]);
        }
        let upper = &mut upper[..n * n];
        for k in 0..n {
            rotate(
                p,
                n,
                k,
                &mut self.columns[..p * n],
                self.diagonal[k],
                self.noise[k],
                &mut upper[k * n..][..n],
            );
        }
        if self.rescaled {
            self.scale_columns(n, upper, true);
        }
    }

    /// Brings each column near 1, so that no square overflows.
    #[inline(never)]
    fn rescale(&mut self, p: usize, n: usize) {
        crate::real::enter!(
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
        crate::real::enter!(
            self.scales[0],
            for j in 0..n {
                let factor = if divide { self.scales[j].recip() } else { self.scales[j] };
                for i in 0..n {
                    matrix[i * n + j] = matrix[i * n + j] * factor;
                }
            }
        )
    }

    /// Turns R̄ into Ā and s̄.
    #[inline(always)]
    pub fn adjoint(&mut self, p: usize, n: usize, upper: &[T], upper_bar: &[T]) {
        let scaled;
        let (upper, upper_bar) = if self.rescaled {
            scaled = [(upper, false), (upper_bar, true)].map(|(matrix, divide)| {
                let mut matrix = matrix.to_vec();
                self.scale_columns(n, &mut matrix, divide);
                matrix
            });
            (&scaled[0][..], &scaled[1][..])
        } else {
            (upper, upper_bar)
        };
        covariance_adjoint(n, upper, upper_bar, &mut self.covariance_bar);
        std::mem::swap(&mut self.columns, &mut self.kept);
        self.adjoint_from_covariance(p, n);
        if self.rescaled {
            for j in 0..n {
                self.diagonal[j] = self.diagonal[j] * self.scales[j];
                for entry in &mut self.columns[j * p..][..p] {
                    *entry = *entry * self.scales[j];
                }
            }
        }
    }

    /// Turns A and s into `Ā = 2 A P̄` and `s̄ⱼ = 2 sⱼ P̄ⱼⱼ`, with P̄ in `covariance_bar`.
    #[inline(always)]
    pub fn adjoint_from_covariance(&mut self, p: usize, n: usize) {
        std::mem::swap(&mut self.columns, &mut self.kept);
        let (a, a_bar) = (&self.kept[..p * n], &mut self.columns[..p * n]);
        for j in 0..n {
            let row = &self.covariance_bar[j * n..][..n];
            self.diagonal[j] = self.diagonal[j] * row[j] * 2.0;
            for i in 0..p {
                let mut sum = a[i] * row[0];
                for l in 1..n {
                    sum = a[l * p + i].mul_add(row[l], sum);
                }
                a_bar[j * p + i] = sum + sum;
            }
        }
    }
}

/// Step k: writes row k of R, and updates the columns after k.
#[inline(always)]
fn rotate<T: Real>(
    p: usize, n: usize, k: usize, columns: &mut [T], diagonal: T, noise: T, row: &mut [T],
) {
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
    if k + 1 == n {
        return;
    }
    let beta = root.mul_add(s, square).recip();
    let beta = beta.only_if(!empty).with_derivative_of(beta);
    let inverse_root = beta * (root + s);
    for j in k + 1..n {
        let column = &mut later[(j - k - 1) * p..][..p];
        let overlap = dot(d, column);
        row[j] = overlap * inverse_root;
        let share = -(overlap * beta);
        for i in 0..p {
            column[i] = share.mul_add(d[i], column[i]);
        }
    }
}
