"""The Kalman steps in covariance form, as a reference in plain JAX.

The `*_moments` functions return covariances and are smooth even where those are
singular. The others have our signatures, and need well-conditioned input.
"""

import jax.numpy as jnp
from jax.scipy.special import logsumexp


def linear_moments(
    *,
    states,
    upper_chols,
    trans_coeffs,
    shock_sds,
    anchoring_scaling_factors,
    anchoring_constants,
    observed_factors,
    latent_factors,
    constant_factor_indices,
    n_all_factors,
    **_unused,
):
    n = len(latent_factors)
    unit_rows = jnp.eye(n, n_all_factors + 1)
    table = jnp.stack(
        [
            unit_rows[i] if i in constant_factor_indices else trans_coeffs[name]
            for i, name in enumerate(latent_factors)
        ]
    )
    s_in, s_out = anchoring_scaling_factors[:, :n]
    c_in, c_out = anchoring_constants[:, :n]
    slopes = table[:, :n]
    shift = observed_factors @ table[:, n:-1].T + table[:, -1]
    mean = (states * s_in + c_in) @ slopes.T + shift[:, None]
    cov = gram((upper_chols * s_in) @ slopes.T) + jnp.diag(shock_sds**2)
    return (mean - c_out) / s_out, cov / jnp.outer(s_out, s_out)


def unscented_moments(
    *,
    transition_func,
    states,
    upper_chols,
    sigma_scaling_factor,
    sigma_weights,
    trans_coeffs,
    shock_sds,
    anchoring_scaling_factors,
    anchoring_constants,
    observed_factors,
):
    n = states.shape[-1]
    s_in, s_out = anchoring_scaling_factors
    c_in, c_out = anchoring_constants
    centre, spread = states[:, :, None], sigma_scaling_factor * upper_chols
    latent = jnp.concatenate([centre, centre + spread, centre - spread], axis=2)
    observed = observed_factors[:, None, None] + jnp.zeros_like(latent[..., :1])
    points = jnp.concatenate([latent, observed], axis=3) * s_in + c_in
    moved = transition_func(trans_coeffs, points.reshape(-1, len(s_in)))
    moved = (moved.reshape(latent.shape) - c_out[:n]) / s_out[:n]
    mean = (sigma_weights[:, None] * moved).sum(axis=2)
    deviations = moved - mean[:, :, None]
    cov = (deviations.mT * sigma_weights) @ deviations
    return mean, cov + jnp.diag(shock_sds**2)


def update_moments(
    *,
    states,
    covs,
    loadings,
    control_params,
    meas_sd,
    measurements,
    controls,
    log_mixture_weights,
):
    """The update where no measurement is missing."""
    residuals = (measurements - controls @ control_params)[:, None] - states @ loadings
    cross = covs @ loadings
    variances = cross @ loadings + meas_sd**2
    gains = cross / variances[..., None]
    joint = log_mixture_weights - 0.5 * (jnp.log(2 * jnp.pi * variances) + residuals**2 / variances)
    loglikes = logsumexp(joint, axis=1)
    return (
        states + gains * residuals[..., None],
        covs - gains[..., :, None] * cross[..., None, :],
        joint - loglikes[:, None],
        loglikes,
    )


def linear_predict(**arguments):
    mean, cov = linear_moments(**arguments)
    return mean, jnp.linalg.cholesky(cov).mT


def unscented_predict(**arguments):
    mean, cov = unscented_moments(**arguments)
    return mean, jnp.linalg.cholesky(cov).mT


def gram(factor):
    """RᵀR on the last two axes."""
    return factor.mT @ factor
