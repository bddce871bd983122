//! The linear predict.
//!
//! With the slopes F, the intercepts c, and the anchoring scales s and constants a, the next
//! period's factors are
//!
//! ```text
//! x' = ([x ⊙ s_in + a_in, observed] Fᵀ + c − a_out + shocks) ⊘ s_out
//! ```
//!
//! [`Form::fold`] turns that into `x' = G [x, observed] + offsets + noise`, once for all
//! individuals. A tape differentiates it, so it can be changed on its own. For each individual,
//!
//! ```text
//! 1.  x' = G [x, observed] + offsets
//! 2.  A  = R Gᵀ                                           (the latent columns of G)
//! 3.  R' = triangular factor of [diag(noise_sds); A]
//! ```
//!
//! An uncertain observed factor adds a row to A: its sd times its column of G.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::triangularize::{ROUNDING, Stack, StackBar};
use super::{IN, OUT, Origin, OriginBar, Sizes, column_size};
use crate::matrix::{matrix, matrix_mut, sum};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::{Real, cached, scratch, unroll};
use crate::tape::Tape;
use crate::transition::{Reversal, Reverser};

/// Which model it is, whatever the values of its parameters.
pub struct Form {
    pub sizes: Sizes,
    /// A constant factor has a unit row of F, no intercept, and no `trans_coeffs`.
    pub is_constant: Vec<bool>,
    unfold: OnceBox<Reversal>,
}

operands! {
    shared Params(form => &Form) {
        shock_sds: [form.sizes.n_latent],
        anchoring_scaling_factors: [2, form.sizes.n_latent],
        anchoring_constants: [2, form.sizes.n_latent],
        /// `[row of F, c]` for each factor that is not constant.
        trans_coeffs: [form.n_moving(), form.sizes.n_all() + 1],
    }
}

operands! {
    shared Folded((n, n_observed) => (usize, usize)) {
        /// The latent columns of G.
        slopes: [n, n],
        observed_slopes: [n, n_observed],
        offsets: [n],
        noise_sds: [n],
    }
}

impl Form {
    pub fn new(sizes: Sizes, is_constant: Vec<bool>) -> Arc<Self> {
        Arc::new(Self { sizes, is_constant, unfold: OnceBox::new() })
    }

    pub fn n_moving(&self) -> usize {
        self.is_constant.iter().filter(|constant| !**constant).count()
    }

    /// From the [`Params`] to the [`Folded`] ones.
    fn fold<S: Real>(&self, zero: S, mut params: &[S]) -> Vec<S> {
        let (Sizes { n_latent: n, n_observed, .. }, n_all) = (self.sizes, self.sizes.n_all());
        let params = Params::take(self, &mut params);
        let s = matrix(2, n, params.anchoring_scaling_factors);
        let a = matrix(2, n, params.anchoring_constants);
        let mut rows = params.trans_coeffs.chunks(n_all + 1);

        let mut entries = filled(zero, Folded::width((n, n_observed)));
        let folded = Folded::take_mut((n, n_observed), &mut &mut entries[..]);
        let mut g = matrix_mut(n, n, folded.slopes);
        let mut g_observed = matrix_mut(n, n_observed, folded.observed_slopes);
        for j in 0..n {
            let per_unit = s[(OUT, j)].recip();
            folded.noise_sds[j] = params.shock_sds[j] * per_unit;
            if self.is_constant[j] {
                g[(j, j)] = s[(IN, j)] * per_unit;
                folded.offsets[j] = (a[(IN, j)] - a[(OUT, j)]) * per_unit;
                continue;
            }
            let (f, c) = rows.next().expect("each moving factor has a row").split_at(n_all);
            for l in 0..n {
                g[(j, l)] = f[l] * s[(IN, l)] * per_unit;
            }
            for k in 0..n_observed {
                g_observed[(j, k)] = f[n + k] * per_unit;
            }
            folded.offsets[j] = sum!(c[0] - a[(OUT, j)]; l in 0..n => f[l], a[(IN, l)]) * per_unit;
        }
        entries
    }

    /// [`Form::fold`] in reverse.
    fn unfold(&self) -> &Reversal {
        self.unfold.get_or_init(|| {
            let tape = Tape::record(Params::width(self), |zero, params| self.fold(zero, params));
            Box::new(Reversal::new(&tape))
        })
    }
}

pub struct Linear<T: Real> {
    folded: Vec<T::Shared>,
    /// The running sums of their cotangents.
    pub folded_bar: Vec<T>,
    room: Vec<T>,
    /// None if nothing runs backward.
    unfold: Option<Reverser<T>>,
}

impl<T: Real> Linear<T> {
    pub fn new(zero: T, form: &Form, params: &[T::Shared], adjoint: bool) -> Self {
        let folded = form.fold(zero.shared(0.0), params);
        let folded_bar = filled(zero, if adjoint { folded.len() } else { 0 });
        let room = filled(zero, if adjoint { form.sizes.n_latent } else { 0 });
        Self { folded, folded_bar, room, unfold: adjoint.then(|| form.unfold().at(zero, params)) }
    }

    /// Steps 1 and 2. With `triangular`, R is not read below its diagonal.
    #[inline(always)]
    pub fn stack(
        &self, n: usize, origin: Origin<T>, triangular: bool, mean: &mut [T], stack: &mut Stack<T>,
    ) {
        let Origin { belief, observed, uncertain, sds } = origin;
        cached!(n, x = belief.state[..n]);
        let folded = Folded::take((n, observed.len()), &mut &self.folded[..]);
        let g = matrix(n, n, folded.slopes);
        let g_observed = matrix(n, observed.len(), folded.observed_slopes);

        for j in 0..n {
            let latent = sum!(x[0].spread(folded.offsets[j]); l in 0..n => x[l], shared g[(j, l)]);
            mean[j] =
                sum!(latent; k in 0..observed.len() => observed[k], shared g_observed[(j, k)]);
        }

        let mut a = stack.a_mut(n + uncertain.len(), n);
        unroll!(x[0], i in n, {
            let first = if triangular { i } else { 0 };
            cached!(n, r_i = belief.upper_chol[i * n..][first..n]);
            for j in 0..n {
                a[(i, j)] = sum!(l in first..n => r_i[l - first], shared g[(j, l)]);
            }
        });
        for j in 0..n {
            for (q, &k) in uncertain.iter().enumerate() {
                a[(n + q, j)] = sds[q] * sds[q].spread(g_observed[(j, k)]);
            }
        }

        // Step 3 must know how large the terms were that cancelled in each column of A.
        let (sizes, r_sizes) = (&mut stack.sizes[..n], &mut stack.noise[..n]);
        for l in 0..n {
            r_sizes[l] = column_size(n, belief.upper_chol, l, if triangular { l + 1 } else { n });
        }
        for j in 0..n {
            let size = sum!(l in 0..n => r_sizes[l], x[0].spread(g[(j, l)]).abs());
            sizes[j] = sum!(size; q in 0..uncertain.len() => sds[q], shared g_observed[(j, uncertain[q])].abs());
        }
        for j in 0..n {
            stack.noise[j] = sizes[j] * ROUNDING;
            stack.diagonal[j] = x[0].spread(folded.noise_sds[j]);
        }
    }

    /// Steps 1 and 2 in reverse:
    ///
    /// ```text
    /// x̄ = Gᵀ x̄'        R̄ = Ā G        Ḡ += x̄' [x, observed]ᵀ + Āᵀ R
    /// ```
    #[inline(always)]
    pub fn stack_adjoint(
        &mut self, n: usize, origin: Origin<T>, triangular: bool, mean_bar: &[T],
        stack_bar: &StackBar<T>, bar: OriginBar<T>,
    ) {
        let Origin { belief, observed, uncertain, sds } = origin;
        let (x, r) = (&belief.state[..n], matrix(n, n, belief.upper_chol));
        let (mean_bar, a_bar) = (&mean_bar[..n], stack_bar.a(n + uncertain.len(), n));
        let folded = Folded::take((n, observed.len()), &mut &self.folded[..]);
        let g = matrix(n, n, folded.slopes);
        let g_observed = matrix(n, observed.len(), folded.observed_slopes);

        let mut r_bar = matrix_mut(n, n, bar.belief.upper_chol);
        for l in 0..n {
            bar.belief.state[l] = sum!(j in 0..n => mean_bar[j], shared g[(j, l)]);
            scratch!(n, column = [x[0].constant(0.0); n] or self.room);
            for j in 0..n {
                let slope = x[0].spread(g[(j, l)]);
                for i in 0..n {
                    column[i] = a_bar[(i, j)].mul_add(slope, column[i]);
                }
            }
            for i in 0..n {
                r_bar[(i, l)] = column[i];
            }
        }
        for (k, bar) in bar.observed.iter_mut().enumerate() {
            *bar = sum!(*bar; j in 0..n => mean_bar[j], shared g_observed[(j, k)]);
        }
        for (q, bar) in bar.sds.iter_mut().enumerate() {
            *bar = sum!(*bar; j in 0..n => a_bar[(n + q, j)], shared g_observed[(j, uncertain[q])]);
        }

        let folded_bar = Folded::take_mut((n, observed.len()), &mut &mut self.folded_bar[..]);
        let mut g_bar = matrix_mut(n, n, folded_bar.slopes);
        let mut g_observed_bar = matrix_mut(n, observed.len(), folded_bar.observed_slopes);
        for j in 0..n {
            let own_mean_bar = mean_bar[j];
            cached!(n, a_bar_j = stack_bar.columns[j * (n + uncertain.len())..][..n]);
            unroll!(x[0], l in n, {
                let from_mean = own_mean_bar.mul_add(x[l], g_bar[(j, l)]);
                let rows = if triangular { l + 1 } else { n };
                g_bar[(j, l)] = sum!(from_mean; i in 0..rows => a_bar_j[i], r[(i, l)]);
            });
            for k in 0..observed.len() {
                g_observed_bar[(j, k)] = mean_bar[j].mul_add(observed[k], g_observed_bar[(j, k)]);
            }
            for (q, &k) in uncertain.iter().enumerate() {
                g_observed_bar[(j, k)] += a_bar[(n + q, j)] * sds[q];
            }
            folded_bar.offsets[j] += mean_bar[j];
            folded_bar.noise_sds[j] += stack_bar.diagonal[j];
        }
    }

    #[inline(always)]
    pub fn drain(&mut self, params_bar: &mut [T]) {
        let unfold = self.unfold.as_mut().expect("it was built to run backward");
        unfold.drain(&mut self.folded_bar, params_bar);
    }
}
