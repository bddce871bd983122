//! LAPACK's QR decomposition, through ndarray-linalg.
//!
//! The library is the one in the PyPI package `scipy-openblas32`. The folder that
//! `scipy_openblas32.get_lib_dir()` returns must be in `LIBRARY_PATH` and `LD_LIBRARY_PATH`.
//! Its symbols start with `scipy_`, so the two routines in use are forwarded to it.

#![allow(unsafe_code)]

use std::ffi::c_int;

use ndarray::{Array2, ArrayView2};
use ndarray_linalg::{Lapack, MatrixLayout};

macro_rules! forward {
    ($name:ident, $prefixed:ident) => {
        forward!($name, $prefixed, m: *const c_int, n: *const c_int, a: *mut f64,
            lda: *const c_int, tau: *mut f64, work: *mut f64, lwork: *const c_int,
            info: *mut c_int);
    };
    ($name:ident, $prefixed:ident, $($argument:ident: $type:ty),+) => {
        #[link(name = "scipy_openblas")]
        unsafe extern "C" {
            fn $prefixed($($argument: $type),+);
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),+) {
            // SAFETY: it is the routine that the caller meant, with the same arguments.
            unsafe { $prefixed($($argument),+) }
        }
    };
}

forward!(dgeqrf_, scipy_dgeqrf_);
forward!(dgelqf_, scipy_dgelqf_);

/// Factors a column-major matrix in place, leaving R in its upper triangle. Q is not formed.
pub fn factor(entries: &mut [f64], (n_rows, n_columns): (usize, usize)) {
    let layout = MatrixLayout::F { col: n_columns as i32, lda: n_rows as i32 };
    f64::householder(layout, entries).expect("the layout is valid");
}

/// R of a tall matrix, with the signs that make its diagonal positive.
pub fn triangular_factor(matrix: ArrayView2<f64>) -> Array2<f64> {
    let (n_rows, n) = matrix.dim();
    let mut entries: Vec<f64> = matrix.t().iter().copied().collect();
    factor(&mut entries, matrix.dim());
    let entry = |i, j| entries[j * n_rows + i];
    Array2::from_shape_fn(
        (n, n),
        |(i, j)| if i <= j { entry(i, j) * f64::signum(entry(i, i)) } else { 0.0 },
    )
}
