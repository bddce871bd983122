//! Seeded problems, references and checks for the Rust tests and benchmarks.

// Each program that includes this module uses a part of it.
#![allow(dead_code)]

#[cfg(feature = "lapack")]
pub mod lapack;
pub mod models;
pub mod predicts;
pub mod textbook;
pub mod updates;

use fastrand::Rng;
use ndarray::{Array, Array4, ArrayD, ArrayViewMutD, Dimension, ShapeBuilder, s};
use skillmodels_rs::{Beliefs, Error, Result};

/// Entries drawn uniformly between the bounds.
pub fn uniform<S: ShapeBuilder>(
    rng: &mut Rng, shape: S, low: f64, high: f64,
) -> Array<f64, S::Dim> {
    Array::from_shape_simple_fn(shape, || low + (high - low) * rng.f64())
}

/// Beliefs whose factors are well conditioned, and not triangular.
pub fn beliefs(rng: &mut Rng, shape @ (n_obs, n_mixtures, n): (usize, usize, usize)) -> Beliefs {
    let reach = 0.5 / n as f64;
    Beliefs {
        states: uniform(rng, shape, -1.0, 1.0),
        upper_chols: uniform(rng, (n_obs, n_mixtures, n, n), -reach, reach)
            + ndarray::Array2::<f64>::eye(n),
    }
}

/// Each individual with each mixture component.
pub fn components(beliefs: &Beliefs) -> impl Iterator<Item = (usize, usize)> + use<> {
    let (n_obs, n_mixtures, _) = beliefs.states.dim();
    ndarray::indices((n_obs, n_mixtures)).into_iter()
}

/// Each RᵀR.
pub fn covariances(beliefs: &Beliefs) -> Array4<f64> {
    let mut covariances = beliefs.upper_chols.clone();
    for (i, m) in components(beliefs) {
        let upper = beliefs.upper_chols.slice(s![i, m, .., ..]);
        covariances.slice_mut(s![i, m, .., ..]).assign(&upper.t().dot(&upper));
    }
    covariances
}

/// `Σ aᵢ bᵢ`.
pub fn inner<'a>(
    a: impl IntoIterator<Item = &'a f64>, b: impl IntoIterator<Item = &'a f64>,
) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| a * b).sum()
}

/// No entry differs by more than `tolerance` times the largest expected one, or times 1 if
/// that is larger. A NaN always fails.
#[track_caller]
pub fn assert_close<'a>(
    actual: impl IntoIterator<Item = &'a f64>, expected: impl IntoIterator<Item = &'a f64>,
    tolerance: f64, case: &str,
) {
    let (actual, expected) = (Vec::from_iter(actual), Vec::from_iter(expected));
    assert_eq!(actual.len(), expected.len(), "{case}");
    let size = expected.iter().fold(1.0, |size: f64, entry| size.max(entry.abs()));
    for (index, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
        let is_close = expected.is_finite() && (actual - expected).abs() <= tolerance * size;
        assert!(is_close, "{case}: entry {index} is {actual}, not {expected}");
    }
}

/// The call was refused with a message that starts with the argument's name.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, argument: &str) -> Error {
    let Err(error) = result else { panic!("a bad `{argument}` was accepted") };
    assert!(error.to_string().starts_with(&format!("`{argument}` ")), "{argument}: {error}");
    error
}

/// The derivative at zero, by central differences of the fourth order.
pub fn slopes<D: Dimension>(function: impl Fn(f64) -> Array<f64, D>) -> Array<f64, D> {
    const STEP: f64 = 1e-4;
    let difference = |step: f64| function(step) - function(-step);
    (difference(STEP) * 8.0 - difference(2.0 * STEP)) / (12.0 * STEP)
}

/// The arguments of a call, owned so that a test can change them.
pub trait Arguments: Clone {
    fn arrays(&mut self) -> Vec<(&'static str, ArrayViewMutD<'_, f64>)>;
}

/// Compares the gradient in each argument with finite differences, in random directions.
#[track_caller]
pub fn assert_gradient<A: Arguments>(
    arguments: &A, loss: impl Fn(&A) -> f64, gradient: &[ArrayD<f64>], case: &str,
) {
    let (mut rng, mut copy) = (Rng::with_seed(0), arguments.clone());
    assert_eq!(copy.arrays().len(), gradient.len(), "{case}");
    for (index, ((name, array), bar)) in copy.arrays().into_iter().zip(gradient).enumerate() {
        assert_eq!(bar.shape(), array.shape(), "{case}, {name}");
        let direction = uniform(&mut rng, array.raw_dim(), -1.0, 1.0);
        let expected = slopes(|step| {
            let mut moved = arguments.clone();
            moved.arrays()[index].1.scaled_add(step, &direction);
            ndarray::arr0(loss(&moved))
        });
        assert_close(&[inner(bar, &direction)], &expected, 1e-7, &format!("{case}, {name}"));
    }
}

/// `Σ a · mean + Σ B · RᵀR` with random weights: smooth even where R is singular.
pub struct MomentsLoss(Beliefs);

impl MomentsLoss {
    pub fn new(like: &Beliefs) -> Self {
        Self(beliefs(&mut Rng::with_seed(1), like.states.dim()))
    }

    pub fn value(&self, beliefs: &Beliefs) -> f64 {
        inner(&beliefs.states, &self.0.states) + inner(&covariances(beliefs), &self.0.upper_chols)
    }

    /// a, and `R (B + Bᵀ)`.
    pub fn cotangents(&self, beliefs: &Beliefs) -> Beliefs {
        let mut bar = self.0.clone();
        for (i, m) in components(beliefs) {
            let at = s![i, m, .., ..];
            let weights = self.0.upper_chols.slice(at);
            let product = beliefs.upper_chols.slice(at).dot(&(&weights + &weights.t()));
            bar.upper_chols.slice_mut(at).assign(&product);
        }
        bar
    }
}
