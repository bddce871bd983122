//! Coordinates for the general CES function, `tfp · ln Σ γᵢ exp(σᵢ xᵢ)`.
//!
//! It tends to a linear function as tfp grows with either sign, so a search in its own parameters
//! cannot pass from convex to concave. Written as `c + ln Σ wᵢ exp(u bᵢ xᵢ) / u`, it is smooth at
//! u = 0. Each share wᵢ takes the part sᵢ of what the shares before it have left.
//!
//! The parameters are (γ, σ, tfp), and the coordinates (s₁ … sₙ₋₁, c, b, u).

/// The function takes the logarithm of each γ, so this stands for zero.
pub const LEAST_SHARE: f64 = 1e-100;

/// Each share, as the part of the whole that is left for it.
fn shares(parts: &[f64]) -> impl Iterator<Item = f64> + '_ {
    parts.iter().chain(&[1.0]).scan(1.0, |left, part| {
        let share = *left * part;
        *left *= 1.0 - part;
        Some(share)
    })
}

pub fn coordinates(params: &[f64]) -> Vec<f64> {
    let (n, tfp) = (params.len() / 2, params[params.len() - 1]);
    let gammas: Vec<_> =
        params[..n].iter().map(|&x| if x > LEAST_SHARE { x } else { 0.0 }).collect();
    let left = |i: usize| gammas[i..].iter().sum::<f64>().max(LEAST_SHARE);
    let parts = (0..n - 1).map(|i| gammas[i] / left(i));
    let slopes = params[n..2 * n].iter().map(|sigma| sigma * tfp);
    parts.chain([tfp * left(0).ln()]).chain(slopes).chain([tfp.recip()]).collect()
}

pub fn params(z: &[f64]) -> Vec<f64> {
    let (n, u) = (z.len() / 2, z[z.len() - 1]);
    let gammas = shares(&z[..n - 1]).map(|share| (share * (u * z[n - 1]).exp()).max(LEAST_SHARE));
    gammas.chain(z[n..2 * n].iter().map(|b| u * b)).chain([u.recip()]).collect()
}

/// The derivatives of the parameters in one coordinate.
pub fn column(z: &[f64], coordinate: usize) -> Vec<f64> {
    let (n, u) = (z.len() / 2, z[z.len() - 1]);
    let (total, mut slopes) = ((u * z[n - 1]).exp(), vec![0.0; z.len()]);
    let mut add = |parts: &[f64], factor: f64| {
        slopes.iter_mut().zip(shares(parts)).for_each(|(slope, w)| *slope += factor * total * w)
    };
    let mut parts = z[..n - 1].to_vec();
    if coordinate < n - 1 {
        // The shares are linear in each part.
        for (end, sign) in [(1.0, 1.0), (0.0, -1.0)] {
            parts[coordinate] = end;
            add(&parts, sign);
        }
    } else if coordinate == n - 1 {
        add(&parts, u);
    } else if coordinate < 2 * n {
        slopes[coordinate] = u;
    } else {
        add(&parts, z[n - 1]);
        slopes[n..2 * n].copy_from_slice(&z[n..2 * n]);
        slopes[2 * n] = -(u * u).recip();
    }
    slopes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_columns_are_the_derivatives_of_the_inverse() {
        let own = [0.3, 0.9, 0.2, -0.5, 0.4, -0.7, -2.5];
        let z = coordinates(&own);
        assert!(params(&z).iter().zip(own).all(|(a, b)| (a - b).abs() < 1e-14));
        for j in 0..z.len() {
            let at = |shift: f64| {
                let mut z = z.clone();
                z[j] += shift;
                params(&z)
            };
            for ((slope, up), down) in column(&z, j).iter().zip(at(1e-6)).zip(at(-1e-6)) {
                assert!((slope - (up - down) / 2e-6).abs() < 1e-7, "{j}");
            }
        }
    }
}
