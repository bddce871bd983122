//! Simulates a panel from a small model of skill formation, and estimates its parameters.
//!
//! Skill grows with itself and with an observed investment, and is measured twice in each
//! period. Run it with `cargo run --release --example filter`.

use ndarray::{Array1, Array2, Array3, array};
use skillmodels_rs::model::Value::{Fixed, Param};
use skillmodels_rs::model::{Clipping, Component, Dynamics, Measurement, Model, Period, Step};
use skillmodels_rs::{
    Constraints, Filter, Method, Outcome, Panel, Real, Result, Transition, julier_sigma_points,
};

const N_OBS: usize = 2_000;
const N_PERIODS: usize = 4;
const PARAMS: [(&str, f64); 5] =
    [("share", 0.7), ("phi", -0.5), ("shock_sd", 0.3), ("loading", 1.2), ("meas_sd", 0.5)];

/// A CES in logs. It runs on numbers for the simulation, and on symbols for the filter.
fn ces<T: Real>(skill: T, investment: T, share: T, phi: T) -> T {
    (share * (skill * phi).exp() + (-share + 1.0) * (investment * phi).exp()).ln() / phi
}

fn model() -> Result<Model> {
    let [share, phi, shock_sd, loading, meas_sd] = std::array::from_fn(Param);
    let measurement = |loading| Measurement {
        loadings: vec![(0, loading)],
        controls: vec![],
        sd: meas_sd,
        is_anchoring: false,
    };
    let period = Period {
        measurements: vec![measurement(Fixed(1.0)), measurement(loading)],
        anchoring_scaling_factors: vec![Fixed(1.0)],
        anchoring_constants: vec![Fixed(0.0)],
    };
    let step = Step { shock_sds: vec![shock_sd], coefficients: vec![share, phi] };
    let standard_normal =
        Component { weight: Fixed(1.0), state: vec![Fixed(0.0)], upper_chol: vec![Fixed(1.0)] };
    let (sigma_scaling_factor, sigma_weights) = julier_sigma_points(1, 2.0);
    Ok(Model {
        n_params: PARAMS.len(),
        n_controls: 0,
        n_observed: 1,
        components: vec![standard_normal],
        periods: vec![period; N_PERIODS],
        steps: vec![step; N_PERIODS - 1],
        dynamics: Dynamics::Unscented {
            transition: Transition::new(2, 2, |x, p| vec![ces(x[0], x[1], p[0], p[1])])?,
            sigma_scaling_factor,
            sigma_weights: sigma_weights.to_vec(),
        },
        clipping: Clipping::default(),
    })
}

/// The measurements and the investments.
fn simulate() -> (Array2<f64>, Array3<f64>) {
    let [share, phi, shock_sd, loading, meas_sd] = PARAMS.map(|(_, value)| value);
    let mut rng = fastrand::Rng::with_seed(0);
    let mut normal =
        || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    let investments = Array3::from_shape_simple_fn((N_OBS, N_PERIODS - 1, 1), &mut normal);
    let mut measurements = Array2::zeros((N_OBS, 2 * N_PERIODS));
    for i in 0..N_OBS {
        let mut skill = normal();
        for t in 0..N_PERIODS {
            if t > 0 {
                skill = ces(skill, investments[[i, t - 1, 0]], share, phi) + shock_sd * normal();
            }
            measurements[[i, 2 * t]] = skill + meas_sd * normal();
            measurements[[i, 2 * t + 1]] = loading * skill + meas_sd * normal();
        }
    }
    (measurements, investments)
}

fn main() -> Result<()> {
    let filter = Filter::new(model()?)?;
    let (measurements, investments) = simulate();
    let controls = Array3::zeros((N_OBS, N_PERIODS, 0));
    let panel = Panel {
        measurements: measurements.view(),
        controls: controls.view(),
        observed_factors: investments.view(),
    };
    let truth = Array1::from_iter(PARAMS.map(|(_, value)| value));
    let (loglikes, _gradient) = filter.loglikes_and_gradient(panel, truth.view())?;
    println!("log-likelihood of {N_OBS} individuals at the truth: {:.2}", loglikes.sum());

    let [share, _, shock_sd, _, meas_sd] = std::array::from_fn(|position| position);
    let constraints = Constraints::default()
        .bound(share, 0.0, 1.0)
        .bound(shock_sd, 0.001, f64::INFINITY)
        .bound(meas_sd, 0.001, f64::INFINITY);
    let start = array![0.5, -1.0, 1.0, 1.0, 1.0];
    let fit = filter.sample(panel)?.fit(start.view(), &constraints, None)?;
    assert_eq!(fit.outcome(), Outcome::Converged);
    println!("at the maximum: {:.2}", fit.loglike());

    let (estimates, errors) = (fit.params(), fit.standard_errors(Method::Robust)?);
    println!("{:<10} {:>6} {:>9} {:>6}", "parameter", "truth", "estimate", "s.e.");
    for (k, (name, value)) in PARAMS.into_iter().enumerate() {
        println!("{name:<10} {value:>6.2} {:>9.3} {:>6.3}", estimates[k], errors[k]);
    }
    Ok(())
}
