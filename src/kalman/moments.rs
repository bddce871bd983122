//! The mean and the stack of the transformed sigma points.
//!
//! With the weights w, and the un-anchored points `t = (y − a_out) ⊘ s_out`:
//!
//! ```text
//! x' = Σ wᵢ tᵢ        R' = triangular factor of [diag(shock_sds); √wᵢ (tᵢ − x')]
//! ```
//!
//! The sums run over `y − y₀`, so a constant factor has deviations of exactly zero.

use super::triangularize::{ROUNDING, Stack, StackBar};
use super::unscented::Params;
use super::{OUT, Sizes, drained};
use crate::matrix::{matrix, matrix_mut};
use crate::memory::filled;
use crate::real::Real;

pub struct Moments<T: Real> {
    n_all: usize,
    weights: Vec<T::Shared>,
    pub root_weights: Vec<T::Shared>,
    /// `Σ w − 1`, or zero where that is only rounding.
    excess: T::Shared,
    shock_sds: Vec<T::Shared>,
    inverse_scales: Vec<T::Shared>,
    constants: Vec<T::Shared>,
    weights_bar: Vec<T>,
    root_weights_bar: Vec<T>,
    shock_sds_bar: Vec<T>,
    scales_bar: Vec<T>,
    constants_bar: Vec<T>,
}

impl<T: Real> Moments<T> {
    pub fn new(zero: T, sizes: Sizes, params: Params<&[T::Shared]>) -> Self {
        let (n, n_all, weights) = (sizes.n_latent, sizes.n_all(), params.sigma_weights);
        let scales = matrix(2, n_all, params.anchoring_scaling_factors);
        let constants = matrix(2, n_all, params.anchoring_constants);
        let excess = weights.iter().fold(zero.shared(0.0), |sum, &weight| sum + weight) - 1.0;
        let rounding = excess.abs().at_most(zero.shared(f64::EPSILON * weights.len() as f64));
        Self {
            n_all,
            weights: weights.to_vec(),
            root_weights: weights.iter().map(|weight| weight.sqrt()).collect(),
            excess: excess.only_if(!rounding).with_derivative_of(excess),
            shock_sds: params.shock_sds.to_vec(),
            inverse_scales: (0..n).map(|j| scales[(OUT, j)].recip()).collect(),
            constants: (0..n).map(|j| constants[(OUT, j)]).collect(),
            weights_bar: filled(zero, weights.len()),
            root_weights_bar: filled(zero, weights.len()),
            shock_sds_bar: filled(zero, n),
            scales_bar: filled(zero, n),
            constants_bar: filled(zero, n),
        }
    }

    /// `values` holds y at the p points, factor by factor.
    #[inline(always)]
    pub fn forward(
        &self, (n, p): (usize, usize), values: &[T], mean: &mut [T], stack: &mut Stack<T>,
    ) {
        let (weights, root_weights) = (&self.weights[..p], &self.root_weights[..p]);
        for j in 0..n {
            let (y, column) = (&values[j * p..][..p], &mut stack.columns[j * p..][..p]);
            let (centre, inverse) = (y[0], y[0].spread(self.inverse_scales[j]));
            let base = centre - centre.spread(self.constants[j]);
            let mut shift = base * centre.spread(self.excess);
            let mut reach = centre.constant(0.0);
            for i in 1..p {
                shift = (y[i] - centre).mul_add(centre.spread(weights[i]), shift);
                reach = reach.larger((y[i] - centre).abs());
            }
            mean[j] = (base + shift) * inverse;
            for i in 0..p {
                column[i] = ((y[i] - centre) - shift) * (inverse * centre.spread(root_weights[i]));
            }
            stack.sizes[j] = (reach + shift.abs()) * inverse.abs();
            // A weight is about 1/p, and so is the square of the noise that it lets through.
            stack.noise[j] =
                (centre.abs() + reach) * inverse.abs() * (ROUNDING / (p as f64).sqrt());
            stack.diagonal[j] = centre.spread(self.shock_sds[j]);
        }
    }

    /// The weights get their cotangents only if the `mean` is given.
    #[inline(always)]
    pub fn backward(
        &mut self, (n, p): (usize, usize), values: &[T], mean: Option<&[T]>, mean_bar: &[T],
        stack: &StackBar<T>, values_bar: &mut [T],
    ) {
        let (weights, root_weights) = (&self.weights[..p], &self.root_weights[..p]);
        let (weights_bar, root_weights_bar) =
            (&mut self.weights_bar[..p], &mut self.root_weights_bar[..p]);
        for j in 0..n {
            let (y, y_bar) = (&values[j * p..][..p], &mut values_bar[j * p..][..p]);
            let column_bar = &stack.columns[j * p..][..p];
            let any = y[0];
            let (inverse, constant) =
                (any.spread(self.inverse_scales[j]), any.spread(self.constants[j]));
            // The mean is used as it is, and subtracted from every point.
            let mut total_bar = mean_bar[j];
            for i in 0..p {
                total_bar = column_bar[i].mul_add(-any.spread(root_weights[i]), total_bar);
            }
            let (mut scale_bar, mut constant_bar) = (self.scales_bar[j], self.constants_bar[j]);
            for i in 0..p {
                let t = (y[i] - constant) * inverse;
                let t_bar = column_bar[i]
                    .mul_add(any.spread(root_weights[i]), total_bar * any.spread(weights[i]));
                let bar = t_bar * inverse;
                y_bar[i] = bar;
                scale_bar = (-bar).mul_add(t, scale_bar);
                constant_bar -= bar;
                if let Some(mean) = mean {
                    weights_bar[i] = total_bar.mul_add(t, weights_bar[i]);
                    root_weights_bar[i] = column_bar[i].mul_add(t - mean[j], root_weights_bar[i]);
                }
            }
            (self.scales_bar[j], self.constants_bar[j]) = (scale_bar, constant_bar);
            self.shock_sds_bar[j] += stack.diagonal[j];
        }
    }

    /// Writes only the entries of the parameters that this step reads.
    #[inline(always)]
    pub fn drain(&mut self, bar: &mut Params<&mut [T]>) {
        let mut scales_bar = matrix_mut(2, self.n_all, bar.anchoring_scaling_factors);
        let mut constants_bar = matrix_mut(2, self.n_all, bar.anchoring_constants);
        for j in 0..self.shock_sds.len() {
            bar.shock_sds[j] = drained(&mut self.shock_sds_bar[j]);
            scales_bar[(OUT, j)] = drained(&mut self.scales_bar[j]);
            constants_bar[(OUT, j)] = drained(&mut self.constants_bar[j]);
        }
        for (i, bar) in bar.sigma_weights.iter_mut().enumerate() {
            let root_slope = bar.spread(self.root_weights[i].recip() * 0.5);
            *bar = drained(&mut self.root_weights_bar[i])
                .mul_add(root_slope, drained(&mut self.weights_bar[i]));
        }
    }
}
