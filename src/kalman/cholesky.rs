//! Completes the cotangent of a triangular factor R.
//!
//! R̄ is *complete* if it is `2 R P̄` for the cotangent P̄ of `P = RᵀR`, below the diagonal too.
//! The cotangent of any A with `A = Q R` is then `Q R̄`. A function of P has a complete R̄ by
//! itself; one that reads the rows of R, as sigma points do, has not.
//!
//! P̄ is the symmetric matrix with `2 (R P̄)ᵢⱼ = R̄ᵢⱼ` for j ≥ i. Back substitution gives
//! row i of P̄ from the rows below it:
//!
//! ```text
//! P̄ᵢⱼ = (R̄ᵢⱼ / 2 − Σ_{l>i} Rᵢₗ P̄ₗⱼ) / Rᵢᵢ                                   (upper)
//! ```
//!
//! That fails where Rᵢᵢ is zero or rounding noise. But a function of RᵀR satisfies the same
//! equation below the diagonal too, and there the pivot is Rⱼⱼ:
//!
//! ```text
//! P̄ⱼᵢ = (R̄ⱼᵢ / 2 − Σ_{l>j} Rⱼₗ P̄ₗᵢ) / Rⱼⱼ                                   (lower)
//! ```
//!
//! At a small pivot we take the lower solution if it also solves the upper equation to
//! within rounding. So callers must hand over all of R̄, not only its upper triangle.

use crate::real::{Real, dot, enter, unroll};

/// A pivot below this share of its row loses digits in the upper equation.
const SMALL_PIVOT: f64 = 1e-4;

#[inline(always)]
fn inverse_pivot<T: Real>(pivot: T) -> T {
    let inverse = pivot.recip();
    inverse.only_if(!pivot.equals(pivot.constant(0.0))).with_derivative_of(inverse)
}

/// `R̄ᵢⱼ / 2 − Σ_{l>i} Rᵢₗ P̄ₗⱼ`, given row j of P̄.
#[inline(always)]
fn remainder<T: Real>(i: usize, row: &[T], upper_bar: T, covariance_bar: &[T]) -> T {
    let mut sum = upper_bar * 0.5;
    for l in (i + 1..row.len()).rev() {
        sum = (-row[l]).mul_add(covariance_bar[l], sum);
    }
    sum
}

/// Sets the entries below the diagonal. `room` is (n, n).
#[inline(always)]
pub fn complete<T: Real>(n: usize, upper: &[T], upper_bar: &mut [T], room: &mut [T]) {
    covariance_adjoint(n, upper, upper_bar, room);
    for i in 1..n {
        for j in 0..i {
            upper_bar[i * n + j] = dot(&upper[i * n..][i..n], &room[j * n + i..]) * 2.0;
        }
    }
}

#[inline(always)]
fn covariance_adjoint<T: Real>(n: usize, upper: &[T], upper_bar: &[T], bar: &mut [T]) {
    let (upper, upper_bar, bar) = (&upper[..n * n], &upper_bar[..n * n], &mut bar[..n * n]);
    unroll!(upper[0], step in n, {
    let i = n - 1 - step;
            let row = &upper[i * n..][..n];
            let inverse = inverse_pivot(row[i]);
            let mut size = row[i];
            for j in i + 1..n {
                size = size.larger(row[j].abs());
                bar[i * n + j] = remainder(i, row, upper_bar[i * n + j], &bar[j * n..][..n]) * inverse;
            }
            let small = row[i].at_most(size * SMALL_PIVOT);
            if i + 1 < n && T::any(small) {
                prefer_lower(n, i, small, upper, upper_bar, bar);
            }
            for j in i + 1..n {
                bar[j * n + i] = bar[i * n + j];
            }
            bar[i * n + i] = remainder(i, row, upper_bar[i * n + i], &bar[i * n..][..n]) * inverse;
        });
}

/// Replaces entries of row i of P̄, right of the diagonal, by the lower solution.
#[inline(never)]
fn prefer_lower<T: Real>(
    n: usize, i: usize, small: T::Mask, upper: &[T], upper_bar: &[T], bar: &mut [T],
) {
    let row = &upper[i * n..][..n];
    enter!(row[i], {
        let dropped = small & row[i].equals(row[i].constant(0.0));
        for j in (i + 1..n).rev() {
            let later_row = &upper[j * n..][..n];
            let lower = remainder(j, later_row, upper_bar[j * n + i], &bar[i * n..][..n])
                * inverse_pivot(later_row[j]);
            let misfit =
                remainder(i, row, upper_bar[i * n + j], &bar[j * n..][..n]) - row[i] * lower;
            let mut terms = upper_bar[i * n + j].abs();
            for l in i + 1..n {
                terms += (row[l] * bar[j * n + l]).abs();
            }
            let fits = small & misfit.abs().at_most(terms * (64.0 * f64::EPSILON));
            // Forward mode transposes this map, so it must see a choice that R̄ has no say in.
            let linear = T::select(dropped, lower, bar[i * n + j]);
            bar[i * n + j] = T::select(fits, lower, linear).with_derivative_of(linear);
        }
    })
}
