//! An individual's beliefs in all mixture components, and their moments.

use super::{Belief, BeliefMut, Sizes};
use crate::matrix::{matrix, sum};
use crate::operands::operands;
use crate::real::Real;

operands! {
    row Mixture(sizes => Sizes) {
        states: [sizes.n_mixtures, sizes.n_latent],
        upper_chols: [sizes.n_mixtures, sizes.n_latent, sizes.n_latent],
    }
}

impl<'a, T> Mixture<&'a [T]> {
    #[inline(always)]
    pub fn component(self, n: usize, m: usize) -> Belief<'a, T> {
        let (state, upper_chol) = (&self.states[m * n..], &self.upper_chols[m * n * n..]);
        Belief { state: &state[..n], upper_chol: &upper_chol[..n * n] }
    }
}

impl<T> Mixture<&mut [T]> {
    #[inline(always)]
    pub fn component_mut(&mut self, n: usize, m: usize) -> BeliefMut<'_, T> {
        let (state, upper_chol) = (&mut self.states[m * n..], &mut self.upper_chols[m * n * n..]);
        BeliefMut { state: &mut state[..n], upper_chol: &mut upper_chol[..n * n] }
    }
}

operands! {
    /// The moments of the whole mixture.
    row Summary(sizes => Sizes) {
        means: [sizes.n_latent],
        sds: [sizes.n_latent],
        probabilities: [sizes.n_mixtures],
    }
}

impl<T: Real> Summary<&mut [T]> {
    /// `mean = Σ πₘ xₘ` and `sd² = Σ πₘ (diag Pₘ + (xₘ − mean)²)`, given ln π in `probabilities`.
    #[inline(always)]
    pub fn complete<'a>(self, n: usize, component: impl Fn(usize) -> Belief<'a, T>)
    where
        T: 'a,
    {
        let (pi, zero) = (self.probabilities, self.means[0].constant(0.0));
        let is_sole = pi.len() == 1;
        for weight in pi.iter_mut() {
            *weight = if is_sole { zero + 1.0 } else { weight.exp() };
        }
        for j in 0..n {
            self.means[j] = sum!(m in 0..pi.len() => pi[m], component(m).state[j]);
            let mut variance = zero;
            for m in 0..pi.len() {
                let Belief { state, upper_chol } = component(m);
                let (r, gap) = (matrix(n, n, upper_chol), state[j] - self.means[j]);
                variance += pi[m] * sum!(gap * gap; i in 0..n => r[(i, j)], r[(i, j)]);
            }
            self.sds[j] = variance.sqrt();
        }
    }
}
