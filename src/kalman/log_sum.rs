//! A transition's terms `k · ln Σ wₗ exp(sₗ xₗ + tₗ)`, at all sigma points at once.
//!
//! That is a CES function in logs. With `aₗ = sₗ xₗ + tₗ` at the centre, their largest m, and the
//! offsets r, the values are `k (m + ln S)` for the sums
//!
//! ```text
//! S₀ = Σ uₗ        S±ᵢ = Σ uₗ eᵢₗ^±1        uₗ = wₗ exp(aₗ − m)        eᵢₗ = exp(sₗ rᵢₗ)
//! ```
//!
//! So a pair of points shares its exponentials, and a zero offset needs none.

use super::paired::{Values, ValuesMut};
use super::sigma_points::Anchored;
use super::triangularize::is_extreme;
use crate::real::{Real, enter};
use crate::slices::{take, take_mut};
use crate::transition::{Evaluator, LogSum};

/// While the `|sₗ rᵢₗ|` add up to less, and S₀ is not extreme, no term overflows, and none that
/// matters underflows. S₀ is tiny where the largest aₗ has no weight.
const LARGEST_EXPONENT: f64 = 300.0;

/// What one sum keeps for its adjoint: m; S and ln S at each point; and for each term, `exp(aₗ − m)`
/// and then `eᵢₗ` and its inverse for each pair.
pub fn n_kept(n: usize, own: &LogSum) -> usize {
    1 + (2 + own.factors.len()) * (2 * n + 1)
}

/// The offsets of a factor that can be other than zero.
#[inline(always)]
fn offsets<T>(n: usize, triangular: bool, at: &Anchored<T>, factor: usize) -> &[T] {
    if factor < n {
        &at.offsets[factor * n..][..if triangular { factor + 1 } else { n }]
    } else {
        &[]
    }
}

/// Writes or adds the values. False if some individual is beyond the limits.
#[inline(never)]
pub fn forward<T: Real>(
    n: usize, triangular: bool, Evaluator { recipe, coefficients, .. }: &Evaluator<T>,
    at: &Anchored<T>, mut kept: &mut [T], values: &mut [T],
) -> bool {
    enter!(at.centres[0], {
        let (p, zero) = (2 * n + 1, at.centres[0].constant(0.0));
        let (mut total_size, mut is_beyond) = (zero, zero.less(zero));
        for own in &recipe.closed.log_sums {
            let terms = own.factors.iter().zip(coefficients[own.first + 1..].chunks_exact(3));
            let (shift, sums, logs) =
                (take_mut(&mut kept, 1), take_mut(&mut kept, p), take_mut(&mut kept, p));
            let rooms = take_mut(&mut kept, own.factors.len() * p);
            let mut largest = zero.constant(f64::MIN);
            for ((&factor, term), room) in terms.clone().zip(rooms.chunks_exact_mut(p)) {
                room[0] = at.centres[factor].mul_add(zero.spread(term[1]), zero.spread(term[2]));
                largest = largest.larger(room[0]);
                let (up, down) = room[1..].split_at_mut(n);
                for ((&offset, up), down) in
                    offsets(n, triangular, at, factor).iter().zip(up).zip(down)
                {
                    let exponent = offset * zero.spread(term[1]);
                    total_size += exponent.abs();
                    *up = exponent.exp();
                    *down = up.recip();
                }
            }
            shift[0] = largest.with_derivative_of(zero);
            for room in rooms.chunks_exact_mut(p) {
                room[0] = (room[0] - shift[0]).exp();
            }
            // All sums add their terms in one order, so that zero offsets give equal values.
            for i in 0..n {
                let (mut centre, mut plus, mut minus) = (zero, zero, zero);
                for ((&factor, term), room) in terms.clone().zip(rooms.chunks_exact(p)) {
                    let u = room[0] * zero.spread(term[0]);
                    centre += u;
                    (plus, minus) = match i < offsets(n, triangular, at, factor).len() {
                        true => (u.mul_add(room[1 + i], plus), u.mul_add(room[1 + n + i], minus)),
                        false => (plus + u, minus + u),
                    };
                }
                (sums[0], sums[1 + i], sums[1 + n + i]) = (centre, plus, minus);
            }
            is_beyond = is_beyond | is_extreme(sums[0].abs());
            for (log, sum) in logs.iter_mut().zip(&*sums) {
                *log = sum.ln();
            }
            let scale = zero.spread(coefficients[own.first]);
            ValuesMut::of(n, values, own.output).take_scaled(logs, scale, shift[0], own.adds);
        }
        !T::any(
            is_beyond | (zero.constant(LARGEST_EXPONENT).less(total_size) & total_size.finite()),
        )
    })
}

/// Adds to the cotangents of the coefficients, the centre and the offsets. `room` is (2n + 1).
#[inline(never)]
pub fn backward<T: Real>(
    n: usize, triangular: bool, evaluator: &mut Evaluator<T>, (at, mut kept): (&Anchored<T>, &[T]),
    values_bar: &[T], room: &mut [T], bar: &mut Anchored<T>,
) {
    let Evaluator { recipe, coefficients, coefficients_bar, .. } = evaluator;
    enter!(at.centres[0], {
        let (p, zero) = (2 * n + 1, at.centres[0].constant(0.0));
        for own in &recipe.closed.log_sums {
            let (shift, sums, logs) =
                (take(&mut kept, 1)[0], take(&mut kept, p), take(&mut kept, p));
            let (given, sums_bar) = (Values::of(n, values_bar, own.output), &mut room[..p]);
            given.write_to(sums_bar);
            let (scale, mut scale_bar) =
                (zero.spread(coefficients[own.first]), given.centre * (shift + logs[0]));
            for q in 0..p {
                scale_bar = sums_bar[q].mul_add(logs[q] - logs[0], scale_bar);
                sums_bar[q] = sums_bar[q] * scale / sums[q];
            }
            coefficients_bar[own.first] += scale_bar;

            let terms = coefficients[own.first + 1..].chunks_exact(3);
            let terms = terms.zip(coefficients_bar[own.first + 1..].chunks_exact_mut(3));
            for (&factor, (term, term_bar)) in own.factors.iter().zip(terms) {
                let (room, r) = (take(&mut kept, p), offsets(n, triangular, at, factor));
                let (u, slope) = (room[0] * zero.spread(term[0]), zero.spread(term[1]));
                let (mut u_bar, mut slope_bar) = (sums_bar[0], zero);
                for i in 0..n {
                    let (mut plus, mut minus) = (sums_bar[1 + i], sums_bar[1 + n + i]);
                    if let Some(&offset) = r.get(i) {
                        (plus, minus) = (plus * room[1 + i], minus * room[1 + n + i]);
                        slope_bar = (plus - minus).mul_add(offset, slope_bar);
                    }
                    u_bar += plus + minus;
                    if factor < n {
                        let offset_bar = &mut bar.offsets[factor * n + i];
                        *offset_bar = (plus - minus).mul_add(u * slope, *offset_bar);
                    }
                }
                term_bar[0] = u_bar.mul_add(room[0], term_bar[0]);
                term_bar[1] = u_bar.mul_add(at.centres[factor], slope_bar).mul_add(u, term_bar[1]);
                term_bar[2] = u_bar.mul_add(u, term_bar[2]);
                bar.centres[factor] = u_bar.mul_add(u * slope, bar.centres[factor]);
            }
        }
    })
}
