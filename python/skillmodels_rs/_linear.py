"""The linear predict, with skillmodels' signature."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._arguments import Array
from skillmodels_rs._kernel import Kernel, Sizes


@lru_cache(maxsize=256)
def _kernel(
    n_mixtures: int, n_observed: int, is_constant: tuple[bool, ...], uncertain: tuple[int, ...]
) -> Kernel:
    sizes = Sizes(n_mixtures, len(is_constant), n_observed, uncertain)
    return Kernel.of("linear", sizes.describe("linear", is_constant=is_constant))


def _latent_columns(name: str, value: ArrayLike, n: int, n_all: int) -> Array:
    array = _arguments.shaped(name, value, (2, n_all), (2, n))
    if array.shape[1] == n:
        return array
    return array[:, :n].copy() if isinstance(array, np.ndarray) else array[:, :n]


def linear_predict(
    transition_func: object,
    states: ArrayLike,
    upper_chols: ArrayLike,
    sigma_scaling_factor: ArrayLike | None,
    sigma_weights: ArrayLike | None,
    trans_coeffs: Mapping[str, ArrayLike],
    shock_sds: ArrayLike,
    anchoring_scaling_factors: ArrayLike,
    anchoring_constants: ArrayLike,
    observed_factors: ArrayLike,
    observed_factor_vars: ArrayLike | None = None,
    *,
    latent_factors: Sequence[str],
    constant_factor_indices: Collection[int],
    n_all_factors: int,
    missing_observed_indices: Sequence[int] = (),
) -> tuple[Any, Any]:
    """Move the beliefs one period on through a linear transition.

    Args:
        transition_func: Not read.
        states: (n_obs, n_mixtures, n).
        upper_chols: (n_obs, n_mixtures, n, n), the factors R of the covariances RᵀR.
        sigma_scaling_factor: Not read.
        sigma_weights: Not read.
        trans_coeffs: For each factor that is not constant, its `n_all_factors` slopes
            and then its intercept.
        shock_sds: (n,). They are divided by the next period's scaling factors.
        anchoring_scaling_factors: (2, n_all_factors) or (2, n), for this period and
            the next.
        anchoring_constants: Like `anchoring_scaling_factors`.
        observed_factors: (n_obs, n_all_factors − n).
        observed_factor_vars: (n_obs, len(missing_observed_indices)), and zero where the factor
            was seen. Elsewhere it is an independent normal with its mean in `observed_factors`.
        latent_factors: The n names.
        constant_factor_indices: The positions of the factors that keep their value.
        n_all_factors: The number of latent and observed factors.
        missing_observed_indices: Positions among the observed factors.

    Returns:
        The predicted states and upper triangular factors, in float64. They are JAX
        arrays if any argument is one, and otherwise NumPy arrays.
    """
    means = _arguments.states(states)
    (n_obs, n_mixtures, n), n_all = means.shape, n_all_factors
    if len(latent_factors) != n:
        raise ValueError(
            f"`latent_factors` must have {n} names, as `states` has shape "
            f"{means.shape}, but has {len(latent_factors)}."
        )
    if not isinstance(n_all, int | np.integer) or n_all < n:
        raise ValueError(f"`n_all_factors` must be {n} or more, but is {n_all!r}.")
    if not all(index in range(n) for index in constant_factor_indices):
        raise ValueError(
            f"`constant_factor_indices` must be from 0 to {n - 1}, "
            f"but is {constant_factor_indices}."
        )
    is_constant = tuple(index in constant_factor_indices for index in range(n))
    n_all = int(n_all)
    variances, uncertain = _arguments.missing_observed(
        observed_factor_vars, missing_observed_indices, n_obs, n_all - n
    )
    predicted = _dispatch.call(
        _kernel(n_mixtures, n_all - n, is_constant, uncertain),
        states=means,
        upper_chols=upper_chols,
        observed_factors=observed_factors,
        observed_factor_vars=variances,
        shock_sds=shock_sds,
        anchoring_scaling_factors=_latent_columns(
            "anchoring_scaling_factors", anchoring_scaling_factors, n, n_all
        ),
        anchoring_constants=_latent_columns("anchoring_constants", anchoring_constants, n, n_all),
        trans_coeffs=[
            _arguments.coefficients(trans_coeffs, name, n_all + 1)
            for name, constant in zip(latent_factors, is_constant, strict=True)
            if not constant
        ],
    )
    return predicted["states"], predicted["upper_chols"]
