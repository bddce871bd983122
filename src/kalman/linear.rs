//! The linear predict.
//!
//! With slopes F, intercepts c, and the anchoring scales s and constants a:
//!
//! ```text
//! x' = ([x ⊙ s_in + a_in, observed] Fᵀ + c − a_out) ⊘ s_out  =  G [x, observed] + offset
//! R' = triangular factor of [diag(shock_sds ⊘ s_out); R Gᵀ]        (latent columns of G)
//! ```
//!
//! The parameters are an [`Anchored`] block with n columns, then `[row of F, c]` for each
//! factor that is not constant.

use super::triangularize::{ROUNDING, Stack, StackBar};
use super::{Anchored, Belief, BeliefMut, column_size, drained};
use crate::memory::filled;
use crate::real::Real;
use crate::slices::{take, take_mut};

pub struct Linear<T: Real> {
    n_all: usize,
    is_constant: Vec<bool>,
    params: Vec<T::Shared>,
    /// `[row of F, c]` for each factor.
    coefficients: Vec<T::Shared>,
    /// `[row of G, offset]` for each factor.
    map: Vec<T::Shared>,
    shocks: Vec<T::Shared>,
    map_bar: Vec<T>,
    shocks_bar: Vec<T>,
}

impl<T: Real> Linear<T> {
    pub fn new(zero: T, is_constant: &[bool], n_observed: usize, params: &[T::Shared]) -> Self {
        let (n, n_all) = (is_constant.len(), is_constant.len() + n_observed);
        let mut rest = params;
        let anchored = Anchored::read(n, n, |count| take(&mut rest, count));
        let (mut coefficients, mut map) = (Vec::new(), Vec::new());
        for j in 0..n {
            match is_constant[j] {
                true => coefficients.extend((0..=n_all).map(|l| zero.shared(f64::from(l == j)))),
                false => coefficients.extend(take(&mut rest, n_all + 1)),
            }
            let row = &coefficients[j * (n_all + 1)..];
            let scale_out = anchored.scales_out[j];
            map.extend((0..n).map(|l| row[l] * anchored.scales_in[l] / scale_out));
            map.extend((n..n_all).map(|l| row[l] / scale_out));
            let shift = (0..n).fold(row[n_all], |sum, l| sum + row[l] * anchored.constants_in[l]);
            map.push((shift - anchored.constants_out[j]) / scale_out);
        }
        Self {
            n_all,
            is_constant: is_constant.to_vec(),
            params: params.to_vec(),
            shocks: (0..n).map(|j| anchored.shock_sds[j] / anchored.scales_out[j]).collect(),
            map_bar: filled(zero, map.len()),
            shocks_bar: filled(zero, n),
            coefficients,
            map,
        }
    }

    #[inline(always)]
    fn row(&self, j: usize) -> &[T::Shared] {
        &self.map[j * (self.n_all + 1)..][..self.n_all + 1]
    }

    /// Step 1: the predicted mean.
    #[inline(always)]
    pub fn mean(&self, n: usize, state: &[T], observed: &[T], mean: &mut [T]) {
        let (state, any) = (&state[..n], state[0]);
        for j in 0..n {
            let (slopes, rest) = self.row(j).split_at(n);
            let mut sum = any.spread(rest[observed.len()]);
            for l in 0..n {
                sum = state[l].mul_add(any.spread(slopes[l]), sum);
            }
            for (&value, &slope) in observed.iter().zip(rest) {
                sum = value.mul_add(any.spread(slope), sum);
            }
            mean[j] = sum;
        }
    }

    /// Step 2: the stack, with A = R Gᵀ. With `triangular`, R is read as upper triangular.
    #[inline(always)]
    pub fn stack(&self, n: usize, upper: &[T], triangular: bool, stack: &mut Stack<T>) {
        let (upper, any) = (&upper[..n * n], upper[0]);
        let (columns, sizes, noise) =
            (&mut stack.columns[..n * n], &mut stack.sizes[..n], &mut stack.noise[..n]);
        for l in 0..n {
            noise[l] = column_size(n, upper, l, if triangular { l + 1 } else { n });
        }
        for j in 0..n {
            let slopes = &self.row(j)[..n];
            for i in 0..n {
                let first = if triangular { i } else { 0 };
                let mut sum = upper[i * n + first] * any.spread(slopes[first]);
                for l in first + 1..n {
                    sum = upper[i * n + l].mul_add(any.spread(slopes[l]), sum);
                }
                columns[j * n + i] = sum;
            }
            let mut size = noise[0] * any.spread(slopes[0]).abs();
            for l in 1..n {
                size = noise[l].mul_add(any.spread(slopes[l]).abs(), size);
            }
            sizes[j] = size;
            stack.diagonal[j] = any.spread(self.shocks[j]);
        }
        for j in 0..n {
            noise[j] = sizes[j] * ROUNDING;
        }
    }

    /// Steps 1 and 2 in reverse, for the parameters: `Ḡ += x̄' [x, observed, 1]ᵀ + Āᵀ R`.
    #[inline(always)]
    pub fn accumulate(
        &mut self, n: usize, belief: Belief<T>, triangular: bool, observed: &[T], mean_bar: &[T],
        stack: &StackBar<T>,
    ) {
        let (state, upper) = (&belief.state[..n], &belief.upper_chol[..n * n]);
        for j in 0..n {
            let (slopes_bar, rest) =
                self.map_bar[j * (self.n_all + 1)..][..self.n_all + 1].split_at_mut(n);
            let column_bar = &stack.columns[j * n..][..n];
            for l in 0..n {
                let mut sum = mean_bar[j].mul_add(state[l], slopes_bar[l]);
                for i in 0..if triangular { l + 1 } else { n } {
                    sum = column_bar[i].mul_add(upper[i * n + l], sum);
                }
                slopes_bar[l] = sum;
            }
            for (bar, &value) in rest.iter_mut().zip(observed) {
                *bar = mean_bar[j].mul_add(value, *bar);
            }
            rest[observed.len()] += mean_bar[j];
            self.shocks_bar[j] += stack.diagonal[j];
        }
    }

    /// Column `l` of G times the n entries of `vector` that lie `stride` apart.
    #[inline(always)]
    fn transposed(&self, n: usize, l: usize, vector: &[T], stride: usize) -> T {
        let (any, width) = (vector[0], self.n_all + 1);
        let mut sum = any * any.spread(self.map[l]);
        for j in 1..n {
            sum = vector[j * stride].mul_add(any.spread(self.map[j * width + l]), sum);
        }
        sum
    }

    /// Steps 1 and 2 in reverse, for the individual: `x̄ = Gᵀ x̄'` and `R̄ = Ā G`.
    #[inline(always)]
    pub fn pull_back(
        &self, n: usize, mean_bar: &[T], stack: &StackBar<T>, bar: BeliefMut<T>,
        observed_bar: &mut [T],
    ) {
        for l in 0..n {
            bar.state[l] = self.transposed(n, l, mean_bar, 1);
            for i in 0..n {
                bar.upper_chol[i * n + l] = self.transposed(n, l, &stack.columns[i..n * n], n);
            }
        }
        for (l, bar) in observed_bar.iter_mut().enumerate() {
            *bar += self.transposed(n, n + l, mean_bar, 1);
        }
    }

    /// [`Linear::new`] in reverse.
    #[inline(always)]
    pub fn drain(&mut self, zero: T, mut bars: &mut [T]) {
        let (n, n_all) = (self.is_constant.len(), self.n_all);
        bars.fill(zero);
        let mut params = &self.params[..];
        let anchored = Anchored::read(n, n, |count| take(&mut params, count));
        let bar = Anchored::read(n, n, |count| take_mut(&mut bars, count));
        for j in 0..n {
            let row = j * (n_all + 1)..(j + 1) * (n_all + 1);
            let (coefficients, map) = (&self.coefficients[row.clone()], &self.map[row.clone()]);
            let map_bar = &mut self.map_bar[row];
            // Everything in row j was divided by s_out.
            let inverse = zero.spread(anchored.scales_out[j].recip());
            bar.shock_sds[j] = drained(&mut self.shocks_bar[j]) * inverse;
            bar.scales_out[j] = -(bar.shock_sds[j] * zero.spread(self.shocks[j]));
            for l in 0..=n_all {
                map_bar[l] = map_bar[l] * inverse;
                bar.scales_out[j] -= map_bar[l] * zero.spread(map[l]);
            }
            let offset_bar = map_bar[n_all];
            bar.constants_out[j] = -offset_bar;
            for l in 0..n {
                bar.scales_in[l] += map_bar[l] * zero.spread(coefficients[l]);
                bar.constants_in[l] += offset_bar * zero.spread(coefficients[l]);
                map_bar[l] = map_bar[l] * zero.spread(anchored.scales_in[l])
                    + offset_bar * zero.spread(anchored.constants_in[l]);
            }
            if !self.is_constant[j] {
                take_mut(&mut bars, n_all + 1).copy_from_slice(map_bar);
            }
            map_bar.fill(zero);
        }
    }
}
