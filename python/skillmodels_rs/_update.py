"""The Kalman update, with skillmodels' signature."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._kernel import Kernel, Sizes, row, shared


@lru_cache(maxsize=256)
def _kernel(n_mixtures: int, n: int, n_controls: int) -> Kernel:
    sizes = Sizes(n_mixtures, n, n_controls)
    carried = *sizes.beliefs(), row(n_mixtures)
    return Kernel(
        "update",
        sizes.describe("update"),
        (*carried, row(), row(n_controls), shared(n), shared(n_controls), shared()),
        (*carried, row(), row(n_mixtures), row(n_mixtures)),
    )


def update_with_residuals(
    carried: Sequence[Any], data: Sequence[Any], params: Sequence[Any]
) -> list[Any]:
    """`kalman_update`'s results, then each component's residual and its sd."""
    (states, upper_chols, log_weights), (measurements, controls) = carried, data
    loadings, control_params, meas_sd = params
    states, upper_chols = _arguments.beliefs(states, upper_chols)
    n_obs, n_mixtures, n = states.shape
    controls = _arguments.columns("controls", controls, n_obs)
    operands = [
        states,
        upper_chols,
        _arguments.shaped("log_mixture_weights", log_weights, (n_obs, n_mixtures)),
        _arguments.shaped("measurements", measurements, (n_obs,)),
        controls,
        _arguments.shaped("loadings", loadings, (n,)),
        _arguments.shaped("control_params", control_params, controls.shape[1:]),
        _arguments.shaped("meas_sd", meas_sd, ()),
    ]
    return _dispatch.run(_kernel(n_mixtures, n, controls.shape[1]), operands)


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
    new_states, new_chols, new_log_weights, loglikes, _, _ = update_with_residuals(
        (states, upper_chols, log_mixture_weights),
        (measurements, controls),
        (loadings, control_params, meas_sd),
    )
    return new_states, new_chols, new_log_weights, loglikes
