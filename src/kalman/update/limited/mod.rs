//! Measurements that only say in which interval their responses lie.
//!
//! They enter together, as a [`Group`] of their own. Write `dᵀx = m + s z`, with `s = √v` and a
//! standard normal z. In units of its noise, item k then says that `A < β z + noise < B`. All of them
//! have the probability `exp(l)`, and leave z the mean μ and the variance ρ. The belief takes those
//! moments:
//!
//! ```text
//! a = μ / s        b = (1 − ρ) / v
//! ```
//!
//! A [lone](closed) item has l, μ and ρ in closed form, and several need [quadrature].

mod closed;
mod nodes;
mod quadrature;

use std::f64::consts::{FRAC_1_PI, TAU};

use super::{Group, GroupBar, Progress, Residual};
use crate::memory::filled;
use crate::real::{Real, enter};

/// Keeps a and b finite where the factor is known exactly.
const LEAST_VARIANCE: f64 = 1e-60;

/// `lower < loading · dᵀx + noise < upper`, with standard normal noise. An open side is infinite, so
/// both are for an item that says nothing. Also the cotangents of these three.
#[derive(Clone, Copy)]
pub struct Item<T> {
    pub lower: T,
    pub upper: T,
    pub loading: T,
}

/// A, B and β, turned round if need be so that A is finite.
#[derive(Clone, Copy)]
struct Standard<T: Real> {
    near: T,
    far: T,
    slope: T,
    is_there: T::Mask,
    has_far: T::Mask,
    is_turned: T::Mask,
}

/// l, μ and ρ, or their derivatives or cotangents.
type Moments<T> = [T; 3];
/// Their derivatives in A, B and β.
type Slopes<T> = [Moments<T>; 3];

/// One group's items, and what the way back needs of them.
pub struct Limited<T: Real> {
    pub items: Vec<Item<T>>,
    /// For each item, whether it can have both sides.
    is_bounded: Vec<bool>,
    standard: Vec<Standard<T>>,
    slopes: Vec<Slopes<T>>,
    sums: Vec<quadrature::Sums<T>>,
    sd: T,
}

impl<T: Real> Item<T> {
    #[inline(always)]
    pub fn is_there(self) -> T::Mask {
        self.lower.finite() | self.upper.finite()
    }

    #[inline(always)]
    fn standard(self, mean: T, sd: T) -> Standard<T> {
        let (is_there, is_turned) = (self.is_there(), !self.lower.finite());
        let (has_far, expected) = (!is_turned & self.upper.finite(), self.loading * mean);
        Standard {
            near: T::select(is_turned, expected - self.upper, self.lower - expected)
                .only_if(is_there),
            far: (self.upper - expected).only_if(has_far),
            slope: (T::select(is_turned, -self.loading, self.loading) * sd).only_if(is_there),
            is_there,
            has_far,
            is_turned,
        }
    }
}

/// Roughly the most arithmetic operations that this many items take.
pub fn cost(n_items: usize) -> usize {
    n_items * if n_items > 1 { 150 * nodes::MOST_NODES } else { 200 }
}

impl<T: Real> Limited<T> {
    pub fn new(zero: T, is_bounded: Vec<bool>) -> Self {
        let (item, count) = (Item { lower: zero, upper: zero, loading: zero }, is_bounded.len());
        Self {
            items: filled(item, count),
            standard: filled(item.standard(zero, zero), count),
            slopes: filled([[zero; 3]; 3], count),
            sums: filled(quadrature::Sums::new(zero), count),
            sd: zero,
            is_bounded,
        }
    }

    /// Moves a group that has seen no measurement by the [items](Limited::items). Returns the *deviance
    /// residual*, whose Gaussian log density is l. It is positive if the first item lay high.
    #[inline(never)]
    pub fn absorb(&mut self, prior: Group<T>) -> (Group<T>, Residual<T>) {
        enter!(prior.mean, {
            let (zero, one) = (prior.mean.constant(0.0), prior.mean.constant(1.0));
            let variance = prior.variance + LEAST_VARIANCE;
            self.sd = variance.sqrt();
            // One by one, the items give the answer if there is just one, and otherwise a guess.
            let (mut moments, mut lost, mut side) = ([zero, zero, one], zero, one);
            let (mut has_any, mut has_several) = (zero.less(zero), zero.less(zero));
            for k in 0..self.items.len() {
                zero.begin_stretch();
                let own = self.items[k].standard(prior.mean, self.sd);
                let found = closed::absorb(own, self.is_bounded[k], moments);
                let is_low = found.surprise.less(zero) & own.has_far | own.is_turned;
                side = T::select(own.is_there & !has_any & is_low, -one, side);
                (has_several, has_any) =
                    (has_several | has_any & own.is_there, has_any | own.is_there);
                (self.standard[k], self.slopes[k], moments) = (own, found.slopes, found.moments);
                lost += found.lost;
            }
            if self.items.len() > 1 && T::any(has_several) {
                let exact = enter!(zero, self.integrate(moments, has_several));
                moments = std::array::from_fn(
                    #[inline(always)]
                    |i| T::select(has_several, exact[i], moments[i]),
                );
                lost = T::select(has_several, one - exact[2], lost);
            }
            let [log, mean, left] = moments;
            let progress = Progress { shift: mean / self.sd, left };
            // The root must keep a finite slope where the items were certain.
            let deviance = ((log * -FRAC_1_PI).larger(zero) + 1e-30).sqrt();
            let deviance = T::select(log.equals(log), deviance, log);
            (
                Group { shrink: lost / variance, progress, ..prior },
                Residual { value: side * deviance, precision: one * TAU },
            )
        })
    }

    /// Turns the items into their cotangents, given that of l, and completes `bar`.
    #[inline(never)]
    pub fn absorb_adjoint(
        &mut self, group: Group<T>, log_bar: T, mut bar: GroupBar<T>,
    ) -> GroupBar<T> {
        enter!(log_bar, {
            let (a, b, s, zero) =
                (group.progress.shift, group.shrink, self.sd, log_bar.constant(0.0));
            let (a_bar, b_bar, inverse) = (bar.belief_mean, -bar.belief_variance, s.recip());
            let moments_bar = [log_bar, a_bar * inverse, -(b_bar * inverse * inverse)];
            let (mut mean_bar, mut sd_bar) = (zero, -((a_bar * a + b_bar * b * 2.0) * inverse));
            for (item, (own, slopes)) in
                self.items.iter_mut().zip(self.standard.iter().zip(&self.slopes))
            {
                zero.begin_stretch();
                let mut bars = [zero; 3];
                for i in 0..3 {
                    bars[i] = crate::real::dot(&slopes[i], &moments_bar).only_if(own.is_there);
                }
                let [near, far, slope] = bars;
                let (lower, upper) =
                    (near.only_if(!own.is_turned), T::select(own.is_turned, -near, far));
                let (expected, slope) = (-(lower + upper), T::select(own.is_turned, -slope, slope));
                mean_bar = expected.mul_add(item.loading, mean_bar);
                sd_bar = slope.mul_add(item.loading, sd_bar);
                *item = Item { lower, upper, loading: expected.mul_add(group.mean, slope * s) };
            }
            // The step back through the belief already has what a Gaussian a and b owe to m and v.
            bar.mean = a_bar.mul_add(b, mean_bar);
            bar.variance = b.mul_add(a_bar.mul_add(a, b_bar * b), sd_bar * inverse * 0.5);
            bar
        })
    }
}
