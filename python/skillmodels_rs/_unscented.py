"""The unscented predict, with skillmodels' signature."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _dispatch, _tracing
from skillmodels_rs._arguments import Shape
from skillmodels_rs._kernel import Kernel, Sizes


@lru_cache(maxsize=256)
def part_kernel(sizes: Sizes, part: str) -> Kernel:
    return Kernel.of(part, sizes.describe("unscented_part", part=part))


@lru_cache(maxsize=64)
def _fused_kernel(sizes: Sizes, fused: _tracing.Fused, shapes: tuple[Shape, ...]) -> Kernel:
    base = sizes.describe("unscented", param_shapes=shapes, transition=fused.description)
    kernel = Kernel.of("unscented", base)
    names = [operand.name for operand in kernel.inputs[: len(kernel.inputs) - len(shapes)]]

    def stepwise(*operands: Any) -> list[Any]:
        named = dict(zip(names, operands, strict=False), trans_coeffs=operands[len(names) :])
        return list(_stepwise(sizes, fused.evaluate, named).values())

    return replace(kernel, stepwise=stepwise)


def transformed(sizes: Sizes, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """The values at the sigma points. `function` takes the points, then the coefficients."""
    points = _dispatch.call(part_kernel(sizes, "sigma_points"), **arguments)["points"]
    n_obs, n_mixtures, n_all, n_points = points.shape
    if not n_obs:
        return points[:, :, : sizes.n_latent]
    _dispatch.require_jax()
    inputs = points.swapaxes(2, 3).reshape(-1, n_all), *arguments["trans_coeffs"]
    with jax.enable_x64(True):
        values = function(*(jnp.asarray(x, jnp.float64) for x in inputs))
    _tracing.check_output(values, (len(inputs[0]), sizes.n_latent))
    if _dispatch.is_numpy(inputs) and not isinstance(values, jax.core.Tracer):
        values = np.asarray(values)
    values = values.reshape(n_obs, n_mixtures, n_points, sizes.n_latent).swapaxes(2, 3)
    return _arguments.array("the result of `transition_func`", values)


def _stepwise(
    sizes: Sizes, function: Callable[..., Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    """The predict with JAX between two kernels."""
    values = transformed(sizes, function, arguments)
    return _dispatch.call(part_kernel(sizes, "moments"), values=values, **arguments)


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
    observed_factor_vars: ArrayLike | None = None,
    *,
    missing_observed_indices: Sequence[int] = (),
) -> tuple[Any, Any]:
    """Move the beliefs one period on through any transition.

    Args:
        transition_func: A JAX function from `trans_coeffs` and the sigma points,
            (n_points, n_all), to the next latent factors, (n_points, n). It is traced
            on each call, or once for each shape if it is wrapped in `jax.jit`.
        states: (n_obs, n_mixtures, n).
        upper_chols: (n_obs, n_mixtures, n, n), the factors R of the covariances RᵀR.
        sigma_scaling_factor: The distance of the points from the mean, in rows of R.
        sigma_weights: (2 (n + len(missing_observed_indices)) + 1,), none negative.
        trans_coeffs: Arrays for `transition_func`, in a dict or another pytree.
        shock_sds: (n,).
        anchoring_scaling_factors: (2, n_all), for this period and the next.
        anchoring_constants: Like `anchoring_scaling_factors`.
        observed_factors: (n_obs, n_all − n).
        observed_factor_vars: (n_obs, len(missing_observed_indices)), and zero where the factor
            was seen. Elsewhere it is an independent normal with its mean in `observed_factors`.
        missing_observed_indices: Positions among the observed factors.

    Returns:
        The predicted states and upper triangular factors, in float64. They are JAX
        arrays if any argument is one, and otherwise NumPy arrays.
    """
    if not callable(transition_func):
        kind = type(transition_func).__name__
        raise TypeError(f"`transition_func` must be callable, but is a {kind}.")
    means = _arguments.states(states)
    n_obs, n_mixtures, n = means.shape
    observed = _arguments.columns("observed_factors", observed_factors)
    variances, uncertain = _arguments.missing_observed(
        observed_factor_vars, missing_observed_indices, n_obs, observed.shape[1]
    )
    sizes, n_all = Sizes(n_mixtures, n, observed.shape[1], uncertain), n + observed.shape[1]
    leaves, layout = _tracing.Layout.flatten(trans_coeffs)
    coeffs = [_arguments.array("trans_coeffs", leaf) for leaf in leaves]
    arguments = {
        "states": means,
        "upper_chols": upper_chols,
        "observed_factors": observed,
        "observed_factor_vars": variances,
        "sigma_scaling_factor": sigma_scaling_factor,
        "shock_sds": shock_sds,
        "anchoring_scaling_factors": anchoring_scaling_factors,
        "anchoring_constants": anchoring_constants,
        "sigma_weights": _arguments.not_negative(
            "sigma_weights", _arguments.array("sigma_weights", sigma_weights)
        ),
        "trans_coeffs": coeffs,
    }
    # A wrong shape is named before the function can stumble over it.
    _dispatch.checked(part_kernel(sizes, "sigma_points"), arguments)

    points = max(n_obs, 1) * n_mixtures * (2 * (n + len(uncertain)) + 1), n_all
    fused, tracers = (
        (transition_func.fused, [])
        if isinstance(transition_func, _tracing.Frozen)
        else _tracing.fuse(transition_func, coeffs, layout, points, n)
    )
    if fused is None:
        new = _stepwise(sizes, lambda x, *own: transition_func(layout.unflatten(own), x), arguments)
    else:
        kernel = _fused_kernel(sizes, fused, tuple(x.shape for x in (*coeffs, *tracers)))
        new = _dispatch.call(kernel, **arguments | {"trans_coeffs": [*coeffs, *tracers]})
    return new["states"], new["upper_chols"]
