//! A transition's polynomials of degree two, at all sigma points at once.
//!
//! For `y = c + bᵀx + ½ xᵀS x`, the values at the centre x and at `x ± rᵢ` are
//!
//! ```text
//! y₀ = c + ½ (b + J)ᵀx        y₀ + evenᵢ ± oddᵢ
//! J  = b + S x                oddᵢ = rᵢᵀJ        evenᵢ = ½ rᵢᵀS rᵢ
//! ```
//!
//! That needs a sixth of the products of 2n + 1 evaluations if the offsets r are triangular, and
//! subtracts no values. Observed factors only move c and b.

use super::paired::{Values, ValuesMut};
use super::sigma_points::Anchored;
use crate::matrix::{Columns, matrix, sum};
use crate::memory::filled;
use crate::real::{Real, scratch, sized, unroll};
use crate::transition::{Evaluator, Polynomial};

/// For each polynomial its S, or nothing if it is linear in the latent factors.
pub struct Quadratic<T: Real>(Vec<Vec<T::Shared>>);

pub struct Room<T> {
    /// For each polynomial, J.
    slopes: Vec<T>,
    vectors: [Vec<T>; 2],
}

impl<T: Real> Room<T> {
    pub fn new(zero: T, n: usize) -> Self {
        Self { slopes: filled(zero, n * n), vectors: [(); 2].map(|()| filled(zero, n)) }
    }
}

/// The rows in which column l of the offsets can be other than zero.
#[inline(always)]
fn rows<const TRIANGULAR: bool>(n: usize, l: usize) -> usize {
    if TRIANGULAR { l + 1 } else { n }
}

#[inline(always)]
fn has(partners: u64, m: usize) -> bool {
    partners >> m & 1 == 1
}

impl<T: Real> Quadratic<T> {
    pub fn new(zero: T, n: usize, Evaluator { recipe, coefficients, .. }: &Evaluator<T>) -> Self {
        let curvature = |own: &Polynomial| {
            let mut s = filled(zero.shared(0.0), n * own.partners.len());
            let pairs = (0..own.partners.len()).flat_map(|l| (l..n).map(move |m| (l, m)));
            let pairs = pairs.filter(|&(l, m)| has(own.partners[l], m));
            for ((l, m), &coefficient) in pairs.zip(&coefficients[own.first + 1 + n..]) {
                s[l * n + m] += coefficient;
                s[m * n + l] += coefficient;
            }
            s
        };
        Self(recipe.closed.polynomials.iter().map(curvature).collect())
    }

    /// Writes J, and returns y₀.
    #[inline(always)]
    fn centre(
        n: usize, own: &Polynomial, s: &[T::Shared], coefficients: &[T::Shared], x: &[T],
        j: &mut [T],
    ) -> T {
        let (b, any) = (&coefficients[own.first..][..n + 1], x[0]);
        let mut value = any.spread(b[0]);
        for l in 0..n {
            j[l] = any.spread(b[1 + l]);
        }
        for (&(k, other), &coefficient) in
            own.observed.iter().zip(&coefficients[own.first_observed..])
        {
            let term = x[k] * any.spread(coefficient);
            match other {
                None => value += term,
                Some(m) if m < n => j[m] += term,
                Some(m) => value = term.mul_add(x[m], value),
            }
        }
        let x = &x[..n];
        if s.is_empty() {
            return sum!(value; l in 0..n => j[l], x[l]);
        }
        let s = matrix(n, n, s);
        for l in 0..n {
            let (linear, bend) = (j[l], sum!(m in 0..n => x[m], shared s[(l, m)]));
            value = bend.mul_add(any.constant(0.5), linear).mul_add(x[l], value);
            j[l] = linear + bend;
        }
        value
    }

    /// Writes the values of the outputs that have a polynomial.
    #[inline(never)]
    pub fn forward<const TRIANGULAR: bool>(
        &self, n: usize, evaluator: &Evaluator<T>, at: &Anchored<T>, room: &mut Room<T>,
        values: &mut [T],
    ) {
        let (x, [first, second]) = (&at.centres[..], &mut room.vectors);
        sized!(x[0], n, {
            let (r, zero) = (Columns::new(n, n, &at.offsets), x[0].constant(0.0));
            for (own, s) in evaluator.recipe.closed.polynomials.iter().zip(&self.0) {
                let ValuesMut { centre, odd, even } = ValuesMut::of(n, values, own.output);
                let j = &mut room.slopes[..n];
                *centre = Self::centre(n, own, s, &evaluator.coefficients, x, j);
                scratch!(n, total = [zero; n] or first);
                unroll!(zero, l in n, {
                    for i in 0..rows::<TRIANGULAR>(n, l) {
                        total[i] = r[(i, l)].mul_add(j[l], total[i]);
                    }
                });
                for i in 0..n {
                    (odd[i], total[i]) = (total[i], zero);
                }
                if !s.is_empty() {
                    let (s, partners) = (matrix(n, n, s), &own.partners[..n]);
                    unroll!(zero, l in n, {
                        if partners[l] >> l == 0 {
                            return;
                        }
                        let (count, half) =
                            (rows::<TRIANGULAR>(n, l), zero.spread(s[(l, l)] * 0.5));
                        scratch!(n, inner = [zero; count] or second);
                        for i in 0..count {
                            inner[i] = r[(i, l)] * half;
                        }
                        for m in l + 1..n {
                            if has(partners[l], m) {
                                for i in 0..count {
                                    inner[i] = r[(i, m)].mul_add(zero.spread(s[(l, m)]), inner[i]);
                                }
                            }
                        }
                        for i in 0..count {
                            total[i] = r[(i, l)].mul_add(inner[i], total[i]);
                        }
                    });
                }
                even.copy_from_slice(total);
            }
        })
    }

    /// Writes the cotangents of the centre and the offsets, below the diagonal too:
    ///
    /// ```text
    /// x̄ = ȳ₀ J + Σ odd̄ᵢ S rᵢ        r̄ᵢ = odd̄ᵢ J + even̄ᵢ S rᵢ
    /// ```
    #[inline(never)]
    pub fn backward<const TRIANGULAR: bool>(
        &self, n: usize, evaluator: &Evaluator<T>, at: &Anchored<T>, values_bar: &[T],
        room: &mut Room<T>, bar: &mut Anchored<T>,
    ) {
        let (x, [first, second]) = (&at.centres[..], &mut room.vectors);
        let polynomials = &evaluator.recipe.closed.polynomials;
        sized!(x[0], n, {
            let (r, zero) = (Columns::new(n, n, &at.offsets), x[0].constant(0.0));
            for ((own, s), j) in
                polynomials.iter().zip(&self.0).zip(room.slopes.chunks_exact_mut(n))
            {
                Self::centre(n, own, s, &evaluator.coefficients, x, j);
            }
            for l in 0..n {
                let mut x_bar = zero;
                scratch!(n, r_bar = [zero; n] or first);
                for ((own, s), j) in
                    polynomials.iter().zip(&self.0).zip(room.slopes.chunks_exact(n))
                {
                    let (given, slope) = (Values::of(n, values_bar, own.output), j[l]);
                    x_bar = given.centre.mul_add(slope, x_bar);
                    for i in 0..n {
                        r_bar[i] = given.odd[i].mul_add(slope, r_bar[i]);
                    }
                    let Some(&partners @ 1..) = own.partners.get(l) else { continue };
                    let s = &s[l * n..][..n];
                    scratch!(n, bend = [zero; n] or second);
                    unroll!(zero, m in n, {
                        if has(partners, m) {
                            for i in 0..rows::<TRIANGULAR>(n, m) {
                                bend[i] = r[(i, m)].mul_add(zero.spread(s[m]), bend[i]);
                            }
                        }
                    });
                    x_bar += sum!(i in 0..n => given.odd[i], bend[i]);
                    for i in 0..n {
                        r_bar[i] = given.even[i].mul_add(bend[i], r_bar[i]);
                    }
                }
                bar.centres[l] = x_bar;
                bar.offsets[l * n..][..n].copy_from_slice(r_bar);
            }
        })
    }

    /// Adds to the cotangents of the coefficients and of the observed factors. With `J̄ = Σ odd̄ᵢ rᵢ` and
    /// `u = J̄ + ½ ȳ₀ x`, a slope gets `J̄ + ȳ₀ x`, and a product `uₗ xₘ + uₘ xₗ + Σ even̄ᵢ rᵢₗ rᵢₘ`.
    #[inline(never)]
    pub fn accumulate<const TRIANGULAR: bool>(
        n: usize, evaluator: &mut Evaluator<T>, at: &Anchored<T>, values_bar: &[T],
        room: &mut Room<T>, x_bar: &mut [T],
    ) {
        let Evaluator { recipe, coefficients, coefficients_bar: sums, .. } = evaluator;
        let (all, [first, _]) = (&at.centres[..], &mut room.vectors);
        sized!(all[0], n, {
            let (r, x, zero) = (Columns::new(n, n, &at.offsets), &all[..n], all[0].constant(0.0));
            for own in &recipe.closed.polynomials {
                let (given, u) = (Values::of(n, values_bar, own.output), &mut room.slopes[..n]);
                let (linear, products) = sums[own.first..own.first_observed].split_at_mut(1 + n);
                let half = given.centre * 0.5;
                linear[0] += given.centre;
                unroll!(zero, l in n, {
                    let own = sum!(half * x[l]; i in 0..rows::<TRIANGULAR>(n, l) => given.odd[i], r[(i, l)]);
                    linear[1 + l] += half.mul_add(x[l], own);
                    u[l] = own;
                });
                if !own.partners.is_empty() {
                    let (partners, mut products) = (&own.partners[..n], products.iter_mut());
                    unroll!(zero, l in n, {
                        if partners[l] >> l == 0 {
                            return;
                        }
                        let (count, u_l, x_l) = (rows::<TRIANGULAR>(n, l), u[l], x[l]);
                        scratch!(n, weighted = [zero; count] or first);
                        for i in 0..count {
                            weighted[i] = given.even[i] * r[(i, l)];
                        }
                        for m in l..n {
                            if has(partners[l], m)
                                && let Some(total) = products.next()
                            {
                                let start = u_l.mul_add(x[m], u[m].mul_add(x_l, *total));
                                *total = sum!(start; i in 0..count => weighted[i], r[(i, m)]);
                            }
                        }
                    });
                }
                for (at, &(k, other)) in (own.first_observed..).zip(&own.observed) {
                    let coefficient = zero.spread(coefficients[at]);
                    let term_bar = match other {
                        None => given.centre,
                        Some(m) if m < n => half.mul_add(x[m], u[m]),
                        Some(m) => {
                            x_bar[m] += given.centre * coefficient * all[k];
                            given.centre * all[m]
                        }
                    };
                    sums[at] = term_bar.mul_add(all[k], sums[at]);
                    x_bar[k] = term_bar.mul_add(coefficient, x_bar[k]);
                }
            }
        })
    }
}
