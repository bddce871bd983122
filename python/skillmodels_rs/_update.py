"""The Kalman update, with skillmodels' signature."""

from functools import lru_cache
from typing import Any

from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._kernel import Kernel, Sizes


@lru_cache(maxsize=256)
def _kernel(n_mixtures: int, n: int, n_controls: int) -> Kernel:
    return Kernel.of("update", Sizes(n_mixtures, n, n_controls).describe("update"))


def update_with_residuals(states: Any, controls: Any, **arguments: Any) -> dict[str, Any]:
    """All that `src/steps/update.rs` returns, by name."""
    states, controls = _arguments.states(states), _arguments.columns("controls", controls)
    kernel = _kernel(*states.shape[1:], controls.shape[1])
    return _dispatch.call(kernel, states=states, controls=controls, **arguments)


def kalman_update(
    states: ArrayLike,
    upper_chols: ArrayLike,
    loadings: ArrayLike,
    control_params: ArrayLike,
    meas_sd: ArrayLike,
    measurements: ArrayLike,
    controls: ArrayLike,
    log_mixture_weights: ArrayLike,
) -> tuple[Any, Any, Any, Any]:
    """Update the beliefs with one measurement of each individual.

    Args:
        states: (n_obs, n_mixtures, n).
        upper_chols: (n_obs, n_mixtures, n, n), the factors R of the covariances RᵀR.
        loadings: (n,).
        control_params: (n_controls,).
        meas_sd: The standard deviation of the measurement's noise.
        measurements: (n_obs,). One that is not finite is missing: its row is returned
            as it is, with a log-likelihood of zero.
        controls: (n_obs, n_controls).
        log_mixture_weights: (n_obs, n_mixtures). Not read if there is one component.

    Returns:
        The new states, upper triangular factors and log weights, and the
        log-likelihoods, in float64. They are JAX arrays if any argument is one, and
        otherwise NumPy arrays.
    """
    new = update_with_residuals(
        states,
        controls,
        upper_chols=upper_chols,
        log_mixture_weights=log_mixture_weights,
        measurements=measurements,
        loadings=loadings,
        control_params=control_params,
        meas_sd=meas_sd,
    )
    return new["states"], new["upper_chols"], new["log_mixture_weights"], new["loglikes"]
