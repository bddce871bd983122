"""The unscented predict, with skillmodels' signature."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _dispatch, _tracing
from skillmodels_rs._arguments import Array, Shape
from skillmodels_rs._kernel import Kernel, Sizes, row, shared


@lru_cache(maxsize=256)
def _part_kernels(sizes: Sizes) -> tuple[Kernel, Kernel]:
    n_mixtures, n, n_observed = sizes
    anchored = sizes.anchored(n + n_observed)
    place = Kernel(
        "sigma_points",
        sizes.describe("unscented_part", part="sigma_points"),
        (*sizes.beliefs(), row(n_observed), shared(), *anchored),
        (row(n_mixtures, n + n_observed, 2 * n + 1),),
    )
    summarise = Kernel(
        "moments",
        sizes.describe("unscented_part", part="moments"),
        (row(n_mixtures, n, 2 * n + 1), *anchored, shared(2 * n + 1)),
        sizes.beliefs(),
    )
    return place, summarise


@lru_cache(maxsize=64)
def _fused_kernel(sizes: Sizes, fused: _tracing.Fused, params: tuple[Shape, ...]) -> Kernel:
    place, _ = _part_kernels(sizes)
    widths = [math.prod(shape) for shape in params]
    return Kernel(
        "unscented",
        sizes.describe("unscented", param_widths=widths, transition=fused.description),
        (*place.inputs, shared(2 * sizes.n_latent + 1), *(shared(*shape) for shape in params)),
        sizes.beliefs(),
        stepwise=partial(_stepwise, sizes, fused.evaluate),
    )


def _stepwise(sizes: Sizes, function: Callable[..., Any], *operands: Array) -> list[Any]:
    """The predict with JAX between two kernels. `function` takes the points first."""
    place, summarise = _part_kernels(sizes)
    n_inputs = len(place.inputs)
    anchored, (weights, *params) = (
        operands[n_inputs - 3 : n_inputs],
        operands[n_inputs:],
    )
    (points,) = _dispatch.run(place, operands[:n_inputs])
    n_obs, n_mixtures, n_all, n_points = points.shape
    if not n_obs:
        return _dispatch.run(summarise, [points[:, :, : sizes.n_latent], *anchored, weights])
    _dispatch.require_jax()
    rows = points.swapaxes(2, 3).reshape(-1, n_all)
    with jax.enable_x64(True):
        values = function(*(jnp.asarray(x, jnp.float64) for x in (rows, *params)))
    _tracing.check_output(values, (len(rows), sizes.n_latent))
    if _dispatch.is_numpy(operands) and not isinstance(values, jax.core.Tracer):
        values = np.asarray(values)
    values = values.reshape(n_obs, n_mixtures, n_points, sizes.n_latent).swapaxes(2, 3)
    values = _arguments.array("the result of `transition_func`", values)
    return _dispatch.run(summarise, [values, *anchored, weights])


def _weights(sigma_weights: ArrayLike, n_points: int) -> Array:
    weights = _arguments.shaped("sigma_weights", sigma_weights, (n_points,))
    if not isinstance(weights, jax.core.Tracer) and np.asarray(weights).min() < 0:
        raise ValueError(f"`sigma_weights` must not be negative, but is {weights}.")
    return weights


def unscented_predict(
    transition_func: Callable[[Any, jax.Array], jax.Array],
    states: ArrayLike,
    upper_chols: ArrayLike,
    sigma_scaling_factor: ArrayLike,
    sigma_weights: ArrayLike,
    trans_coeffs: Any,
    shock_sds: ArrayLike,
    anchoring_scaling_factors: ArrayLike,
    anchoring_constants: ArrayLike,
    observed_factors: ArrayLike,
) -> tuple[Any, Any]:
    """Move the beliefs one period on through any transition.

    Args:
        transition_func: A JAX function from `trans_coeffs` and the sigma points,
            (n_points, n_all), to the next latent factors, (n_points, n). It is traced
            on each call, or once for each shape if it is wrapped in `jax.jit`.
        states: (n_obs, n_mixtures, n).
        upper_chols: (n_obs, n_mixtures, n, n), the factors R of the covariances RᵀR.
        sigma_scaling_factor: The distance of the points from the mean, in rows of R.
        sigma_weights: (2n + 1,), none negative.
        trans_coeffs: Arrays for `transition_func`, in a dict or another pytree.
        shock_sds: (n,).
        anchoring_scaling_factors: (2, n_all), for this period and the next.
        anchoring_constants: Like `anchoring_scaling_factors`.
        observed_factors: (n_obs, n_all − n).

    Returns:
        The predicted states and upper triangular factors, in float64. They are JAX
        arrays if any argument is one, and otherwise NumPy arrays.
    """
    if not callable(transition_func):
        kind = type(transition_func).__name__
        raise TypeError(f"`transition_func` must be callable, but is a {kind}.")
    means, factors = _arguments.beliefs(states, upper_chols)
    n_obs, n_mixtures, n = means.shape
    observed = _arguments.columns("observed_factors", observed_factors, n_obs)
    sizes, n_all = Sizes(n_mixtures, n, observed.shape[1]), n + observed.shape[1]
    leaves, layout = _tracing.Layout.flatten(trans_coeffs)
    coeffs = [_arguments.array("trans_coeffs", leaf) for leaf in leaves]
    operands = [
        means,
        factors,
        observed,
        _arguments.shaped("sigma_scaling_factor", sigma_scaling_factor, ()),
        _arguments.shaped("shock_sds", shock_sds, (n,)),
        _arguments.shaped("anchoring_scaling_factors", anchoring_scaling_factors, (2, n_all)),
        _arguments.shaped("anchoring_constants", anchoring_constants, (2, n_all)),
        _weights(sigma_weights, 2 * n + 1),
        *coeffs,
    ]

    points = max(n_obs, 1) * n_mixtures * (2 * n + 1), n_all
    fused, tracers = (
        (transition_func.fused, [])
        if isinstance(transition_func, _tracing.Frozen)
        else _tracing.fuse(transition_func, coeffs, layout, points, n)
    )
    if fused is None:
        new_states, new_chols = _stepwise(
            sizes, lambda x, *own: transition_func(layout.unflatten(own), x), *operands
        )
    else:
        kernel = _fused_kernel(sizes, fused, tuple(x.shape for x in (*coeffs, *tracers)))
        new_states, new_chols = _dispatch.run(kernel, [*operands, *tracers])
    return new_states, new_chols
