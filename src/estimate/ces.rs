//! Coordinates for the general CES function, `tfp · ln Σ γᵢ exp(σᵢ xᵢ)`.
//!
//! It tends to a linear function as tfp grows with either sign, so a search in its own parameters
//! cannot pass from convex to concave. Written as `c + ln Σ wᵢ exp(u bᵢ (xᵢ − mᵢ)) / u`, it is smooth
//! at u = 0. The shares w are those at the factors' means m, where the function has the value c.
//!
//! Each share takes the part sᵢ of what the shares before it have left. The largest comes last, as
//! a small remainder would lose its digits. The coordinates are (s₁ … sₙ₋₁, c, b, u).

use crate::optim::Draft;
use crate::real::Real;
use crate::tape::Symbol;

/// The function takes the logarithm of each γ, so this stands for zero.
pub const LEAST_SHARE: f64 = 1e-100;

/// `level` is what c is measured from.
fn coordinates<T: Real>(params: &[T], means: &[T], level: T) -> Vec<T> {
    let (n, tfp) = (means.len(), params[2 * means.len()]);
    let term = |i: usize| (params[i] - LEAST_SHARE) * (params[n + i] * means[i]).exp();
    let left = |i: usize| {
        (i..n).fold(level.constant(0.0), |sum, l| sum + term(l)).max(level.constant(1e-300))
    };
    let (parts, slopes) =
        ((0..n - 1).map(|i| term(i) / left(i)), params[n..2 * n].iter().map(|&sigma| sigma * tfp));
    parts.chain([tfp * left(0).ln() - level]).chain(slopes).chain([tfp.recip()]).collect()
}

fn params<T: Real>(z: &[T], means: &[T], level: T) -> Vec<T> {
    let (n, u, one) = (means.len(), z[2 * means.len()], level.constant(1.0));
    let mut left = one;
    let gamma = |i: usize| {
        let part = if i + 1 < n { z[i] } else { one };
        let share = left * part;
        left = left * (one - part);
        share * (u * (z[n - 1] + level - z[n + i] * means[i])).exp() + LEAST_SHARE
    };
    (0..n).map(gamma).chain(z[n..2 * n].iter().map(|&b| u * b)).chain([u.recip()]).collect()
}

/// Gives the function with these `positions` its coordinates, unless its parameters are restricted.
/// `typical` values of the factors say which share is the largest.
pub fn bend<'a>(
    draft: &mut Draft<'a, '_>, positions: &[usize], means: &[Symbol<'a>], level: Symbol<'a>,
    typical: &[f64],
) {
    let n = positions.len() / 2;
    let is_open = |(k, &at): (usize, &usize)| match k < n {
        true => draft.room(at) == Some((LEAST_SHARE, f64::INFINITY)),
        false => draft.can_shift(at),
    };
    let mut variables: Vec<_> = positions.iter().map(|&at| draft.variable_of(at)).collect();
    variables.sort_unstable();
    let are_distinct = variables.windows(2).all(|pair| pair[0] != pair[1]);
    if !(positions.iter().enumerate().all(is_open)
        && are_distinct
        && draft.value(positions[2 * n]) != 0.0)
    {
        return;
    }
    let size =
        |&i: &usize| draft.value(positions[i]).ln() + draft.value(positions[n + i]) * typical[i];
    let largest = (0..n).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(0);
    let (mut positions, mut means) = (positions.to_vec(), means.to_vec());
    positions.swap(largest, n - 1);
    positions.swap(n + largest, 2 * n - 1);
    means.swap(largest, n - 1);
    let mut bounds = vec![(f64::NEG_INFINITY, f64::INFINITY); 2 * n + 1];
    bounds[..n - 1].fill((0.0, 1.0));
    draft.bend(
        &positions,
        &bounds,
        |z| params(z, &means, level),
        |own| coordinates(own, &means, level),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_coordinates_describe_the_function_at_the_means() {
        let (own, means) = ([0.3, LEAST_SHARE, 0.2, -0.5, 0.4, -0.7, -2.5], [3.0, -1.0, 0.5]);
        let z = coordinates(&own, &means, 2.0);
        let value = -2.5 * (0.3 * (-1.5f64).exp() + 0.2 * (-0.35f64).exp()).ln();
        assert!((z[2] + 2.0 - value).abs() < 1e-14 && z[1] == 0.0);
        assert!(params(&z, &means, 2.0).iter().zip(own).all(|(a, b)| (a / b - 1.0).abs() < 1e-14));
    }
}
