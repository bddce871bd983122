//! Several items, by the trapezoidal rule.
//!
//! The integrand `φ(z) Π Pₖ(z)` has one peak, so the [nodes](super::nodes) go outward from a guess
//! until it has faded on either side.
//!
//! With an item's score g, and expectations given all items,
//!
//! ```text
//! ∂l = E g        ∂μ = E (z − μ) g        ∂ρ = E ((z − μ)² − ρ) g
//! ```

use super::nodes::{MOST_NODES, Nodes};
use super::{Limited, Moments, Standard};
use crate::real::normal::{self, HALF_LN_2_PI};
use crate::real::{Real, enter};

/// The integrand has faded at this distance from its logarithm's peak.
const DEPTH: f64 = 20.0;
/// A product of this many probabilities, without their exponentials, cannot underflow.
const PRODUCT_LENGTH: usize = 24;

/// An item's scores in A and in B at the current node, and their sums times the first powers of z.
#[derive(Clone, Copy)]
pub struct Sums<T> {
    scores: [T; 2],
    powers: [[T; 4]; 2],
}

impl<T: Real> Sums<T> {
    #[inline(always)]
    pub fn new(zero: T) -> Self {
        Self { scores: [zero; 2], powers: [[zero; 4]; 2] }
    }
}

/// `P = factor · exp(exponent)`, and the derivatives of ln P in A and B.
#[inline(always)]
fn probability<T: Real>(item: &Standard<T>, is_bounded: bool, z: T) -> (T, T, [T; 2]) {
    let (zero, one) = (z.constant(0.0), z.constant(1.0));
    let (mut near, mut far, mut is_mirrored) =
        (item.slope.mul_add(-z, item.near), zero, zero.less(zero));
    if is_bounded {
        far = item.slope.mul_add(-z, item.far);
        is_mirrored = item.has_far & (near + far).less(zero);
        (near, far) = (
            T::select(is_mirrored, -far, near),
            T::select(is_mirrored, -near, far).only_if(item.has_far),
        );
    }
    let (is_unlikely, square) = (zero.less(near), near * near * -0.5);
    let exponent = square.only_if(is_unlikely);
    let density = (square - exponent).exp() * normal::PEAK_DENSITY;
    let tail = density * normal::mills_ratio(T::select(is_unlikely, near, -near));
    let mut factor = T::select(is_unlikely, tail, one - tail);
    if !is_bounded {
        return (factor, exponent, [-(density / factor), zero]);
    }
    let other = ((far * far * -0.5 - exponent).exp() * normal::PEAK_DENSITY).only_if(item.has_far);
    factor = other.mul_add(-normal::mills_ratio(far), factor);
    let (own, other) = (density / factor, other / factor);
    (factor, exponent, [-T::select(is_mirrored, other, own), T::select(is_mirrored, own, other)])
}

impl<T: Real> Limited<T> {
    /// The logarithm of the integrand, but for a constant. It leaves the items' scores.
    #[inline(always)]
    fn log_integrand(&mut self, z: T) -> T {
        let (mut log, mut product) = (z * z * -0.5, z.constant(1.0));
        for (k, (item, sums)) in self.standard.iter().zip(&mut self.sums).enumerate() {
            let (factor, exponent, scores) = probability(item, self.is_bounded[k], z);
            (log, sums.scores) = (log + exponent, scores);
            product = T::select(item.is_there, product * factor, product);
            if k % PRODUCT_LENGTH == PRODUCT_LENGTH - 1 {
                (log, product) = (log + product.ln(), z.constant(1.0));
            }
        }
        log + product.ln()
    }

    /// l, μ and ρ of the individuals who are `wanted`. It also writes their slopes. Its parts are
    /// functions of their own, or a debug build would need megabytes of stack.
    #[inline(always)]
    pub(super) fn integrate(
        &mut self, [_, centre, variance]: Moments<T>, wanted: T::Mask,
    ) -> Moments<T> {
        let (zero, one) = (centre.constant(0.0), centre.constant(1.0));
        let nodes @ Nodes { centre, width, .. } =
            enter!(zero, Nodes::new(&self.standard, centre, variance));
        self.sums.fill(Sums::new(zero));

        // All sums are in the unit exp(top), and z counts from the centre.
        let (mut number, mut step, mut top, mut totals) = (zero, one, one * f64::MIN, [zero; 3]);
        let mut is_going = wanted;
        for _ in 0..MOST_NODES {
            zero.begin_stretch();
            let (z, share) = enter!(zero, nodes.get(number));
            let log = enter!(z, self.log_integrand(centre + z));
            let peak = T::select(is_going, log.larger(top), top).with_derivative_of(zero);
            let (kept, weight) =
                enter!(z, ((top - peak).exp(), ((log - peak).exp() * share).only_if(is_going)));
            let powers = [weight, weight * z, weight * z * z, weight * z * z * z];
            for p in 0..3 {
                totals[p] = totals[p].mul_add(kept, powers[p]);
            }
            for (sums, &is_bounded) in self.sums.iter_mut().zip(&self.is_bounded) {
                for side in 0..1 + usize::from(is_bounded) {
                    for p in 0..4 {
                        sums.powers[side][p] =
                            sums.scores[side].mul_add(powers[p], sums.powers[side][p] * kept);
                    }
                }
            }
            let has_faded = !(peak - DEPTH).less(log);
            is_going = is_going & !(has_faded & step.less(zero));
            step = T::select(has_faded, -one, step);
            (number, top) = (T::select(is_going, number.only_if(!has_faded) + step, number), peak);
            if !T::any(is_going) {
                break;
            }
        }

        let inverse = totals[0].recip();
        let mean = totals[1] * inverse;
        let variance = mean.mul_add(-mean, totals[2] * inverse).larger(zero);
        for (sums, slopes) in self.sums.iter().zip(&mut self.slopes) {
            zero.begin_stretch();
            // The score in β is −z times the sum of the other two.
            let ([near, far], mut steep) = (sums.powers, [zero; 4]);
            for p in 0..3 {
                steep[p] = -centre.mul_add(near[p] + far[p], near[p + 1] + far[p + 1]);
            }
            for (g, slopes) in [near, far, steep].into_iter().zip(slopes) {
                let first = mean.mul_add(-g[0], g[1]);
                let second = g[2] - mean * (g[1] + first) - variance * g[0];
                for (slope, sum) in slopes.iter_mut().zip([g[0], first, second]) {
                    *slope = T::select(wanted, sum * inverse, *slope);
                }
            }
        }
        [top + (totals[0] * width).ln() - HALF_LN_2_PI, centre + mean, variance]
    }
}
