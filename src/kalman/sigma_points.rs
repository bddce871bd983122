//! The anchored sigma points of the unscented predict.
//!
//! With the scaling factor λ, the points are x, then x + λ Rᵢ, then x − λ Rᵢ for the rows Rᵢ of
//! R. The observed factors are appended, and each column is anchored as `point · s_in + a_in`.
//! An uncertain observed factor counts as one more row of R, which holds its sd.

use super::{IN, Origin, OriginBar, Sizes, Wanted, drained};
use crate::matrix::{Columns, matrix, matrix_mut, sum};
use crate::memory::filled;
use crate::operands::operands;
use crate::real::Real;

operands! {
    /// Of the points and of their moments. The transition's own parameters follow these.
    shared Params(sizes => Sizes) {
        sigma_scaling_factor: [],
        shock_sds: [sizes.n_latent],
        anchoring_scaling_factors: [2, sizes.n_all()],
        anchoring_constants: [2, sizes.n_all()],
        sigma_weights: [sizes.n_points()],
    }
}

impl<T> Origin<'_, T> {
    /// The number of pairs of points.
    #[inline(always)]
    pub fn n_pairs(&self, n: usize) -> usize {
        n + self.uncertain.len()
    }
}

/// The points as their centre, plus and minus offsets; or the cotangents of those.
pub struct Anchored<T> {
    /// Of all factors.
    pub centres: Vec<T>,
    /// `λ R ⊙ s_in`, column by column. Then one for each uncertain factor.
    pub offsets: Vec<T>,
}

impl<T: Real> Anchored<T> {
    pub fn new(zero: T, sizes @ Sizes { n_latent: n, .. }: Sizes) -> Self {
        Self {
            centres: filled(zero, sizes.n_all()),
            offsets: filled(zero, n * n + sizes.n_uncertain),
        }
    }

    /// Writes these factors at all points, one factor after the other.
    #[inline(always)]
    pub fn place(&self, n: usize, uncertain: &[usize], factors: &[usize], points: &mut [T]) {
        let half = n + uncertain.len();
        for (&j, points) in factors.iter().zip(points.chunks_exact_mut(2 * half + 1)) {
            let centre = self.centres[j];
            points[0] = centre;
            for i in 0..half {
                (points[1 + i], points[1 + half + i]) = match Self::position(n, uncertain, i, j) {
                    Some(at) => (centre + self.offsets[at], centre - self.offsets[at]),
                    None => (centre, centre),
                };
            }
        }
    }

    /// Of factor j's offset in pair i, if it has one.
    #[inline(always)]
    fn position(n: usize, uncertain: &[usize], i: usize, j: usize) -> Option<usize> {
        match i.checked_sub(n) {
            None => (j < n).then_some(j * n + i),
            Some(q) => (n + uncertain[q] == j).then_some(n * n + q),
        }
    }

    /// [`Anchored::place`] in reverse, which adds to these cotangents.
    #[inline(always)]
    pub fn gather(&mut self, n: usize, uncertain: &[usize], factors: &[usize], points_bar: &[T]) {
        let half = n + uncertain.len();
        for (&j, points_bar) in factors.iter().zip(points_bar.chunks_exact(2 * half + 1)) {
            let mut total = self.centres[j] + points_bar[0];
            for i in 0..half {
                let (plus, minus) = (points_bar[1 + i], points_bar[1 + half + i]);
                total += plus + minus;
                if let Some(at) = Self::position(n, uncertain, i, j) {
                    self.offsets[at] += plus - minus;
                }
            }
            self.centres[j] = total;
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, zero: T) {
        self.centres.fill(zero);
        self.offsets.fill(zero);
    }
}

pub struct SigmaPoints<T: Real> {
    pub lambda: T::Shared,
    scales: Vec<T::Shared>,
    constants: Vec<T::Shared>,
    wanted: Wanted,
    lambda_bar: T,
    scales_bar: Vec<T>,
    constants_bar: Vec<T>,
}

impl<T: Real> SigmaPoints<T> {
    pub fn new(zero: T, sizes: Sizes, params: Params<&[T::Shared]>, wanted: Wanted) -> Self {
        let n_all = sizes.n_all();
        let n_sums = if wanted >= Wanted::Anchoring { n_all } else { 0 };
        Self {
            lambda: params.sigma_scaling_factor[0],
            scales: params.anchoring_scaling_factors[IN * n_all..][..n_all].to_vec(),
            constants: params.anchoring_constants[IN * n_all..][..n_all].to_vec(),
            wanted,
            lambda_bar: zero,
            scales_bar: filled(zero, n_sums),
            constants_bar: filled(zero, n_sums),
        }
    }

    #[inline(always)]
    pub fn forward(&self, n: usize, origin: Origin<T>, at: &mut Anchored<T>) {
        let (x, r) = (&origin.belief.state[..n], matrix(n, n, origin.belief.upper_chol));
        let (centres, observed) = at.centres.split_at_mut(n);
        let (offsets, uncertain) = at.offsets.split_at_mut(n * n);
        let mut offsets = Columns::new_mut(n, n, offsets);
        for j in 0..n {
            let reach = self.reach(j, x[j]);
            centres[j] = self.anchor(j, x[j]);
            for i in 0..n {
                offsets[(i, j)] = r[(i, j)] * reach;
            }
        }
        for (k, &value) in origin.observed.iter().enumerate() {
            observed[k] = self.anchor(n + k, value);
        }
        for (q, (&k, &sd)) in origin.uncertain.iter().zip(origin.sds).enumerate() {
            uncertain[q] = sd * self.reach(n + k, sd);
        }
    }

    #[inline(always)]
    fn anchor(&self, j: usize, value: T) -> T {
        value.mul_add(value.spread(self.scales[j]), value.spread(self.constants[j]))
    }

    /// `λ s_in`.
    #[inline(always)]
    fn reach(&self, j: usize, any: T) -> T {
        any.spread(self.lambda * self.scales[j])
    }

    #[inline(always)]
    fn anchor_adjoint(&mut self, j: usize, value: T, bar: T) -> T {
        if self.wanted >= Wanted::Anchoring {
            self.constants_bar[j] += bar;
            self.scales_bar[j] = bar.mul_add(value, self.scales_bar[j]);
        }
        bar * value.spread(self.scales[j])
    }

    #[inline(always)]
    fn reach_adjoint(&mut self, j: usize, bar: T) {
        self.scales_bar[j] = bar.mul_add(bar.spread(self.lambda), self.scales_bar[j]);
        self.lambda_bar = bar.mul_add(bar.spread(self.scales[j]), self.lambda_bar);
    }

    #[inline(always)]
    pub fn backward(
        &mut self, n: usize, origin: Origin<T>, given: &Anchored<T>, bar: OriginBar<T>,
    ) {
        let (x, r) = (&origin.belief.state[..n], matrix(n, n, origin.belief.upper_chol));
        let mut r_bar = matrix_mut(n, n, bar.belief.upper_chol);
        let offsets_bar = Columns::new(n, n, &given.offsets);
        for j in 0..n {
            let reach = self.reach(j, x[j]);
            bar.belief.state[j] = self.anchor_adjoint(j, x[j], given.centres[j]);
            for i in 0..n {
                r_bar[(i, j)] = offsets_bar[(i, j)] * reach;
            }
            if self.wanted >= Wanted::Anchoring {
                self.reach_adjoint(j, sum!(i in 0..n => offsets_bar[(i, j)], r[(i, j)]));
            }
        }
        for (k, bar) in bar.observed.iter_mut().enumerate() {
            *bar += self.anchor_adjoint(n + k, origin.observed[k], given.centres[n + k]);
        }
        for (q, bar) in bar.sds.iter_mut().enumerate() {
            let (j, sd, own) = (n + origin.uncertain[q], origin.sds[q], given.offsets[n * n + q]);
            *bar += own * self.reach(j, sd);
            self.reach_adjoint(j, own * sd);
        }
    }

    pub fn running_sums(&mut self) -> [&mut [T]; 3] {
        [std::slice::from_mut(&mut self.lambda_bar), &mut self.scales_bar, &mut self.constants_bar]
    }

    /// Writes only the entries that this step reads, and that are wanted.
    #[inline(always)]
    pub fn drain(&mut self, bar: &mut Params<&mut [T]>) {
        let n_all = self.scales.len();
        let mut scales_bar = matrix_mut(2, n_all, bar.anchoring_scaling_factors);
        let mut constants_bar = matrix_mut(2, n_all, bar.anchoring_constants);
        bar.sigma_scaling_factor[0] = drained(&mut self.lambda_bar);
        for j in 0..self.scales_bar.len() {
            scales_bar[(IN, j)] = drained(&mut self.scales_bar[j]);
            constants_bar[(IN, j)] = drained(&mut self.constants_bar[j]);
        }
    }
}
