"""Checks of the arrays that users pass."""

import operator
from collections.abc import Mapping, Set
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from skillmodels_rs._native import MAX_LATENT_FACTORS

Array = NDArray[np.float64] | jax.Array
Shape = tuple[int, ...]

_FLOAT64 = np.dtype(np.float64)


def array(name: str, value: Any) -> Array:
    """A JAX array of real numbers as it is, and all else as contiguous float64."""
    if type(value) is np.ndarray and value.dtype is _FLOAT64:
        flags = value.flags
        if flags.c_contiguous and flags.aligned:
            return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"`{name}` must not be a masked array. Fill it with NaN.")
    is_jax = isinstance(value, jax.Array)
    try:
        converted: Any = value if is_jax else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`{name}` must be one array of real numbers.") from error
    if not np.can_cast(converted.dtype, _FLOAT64, "same_kind"):
        raise TypeError(
            f"`{name}` must be an array of real numbers, but is a "
            f"{type(value).__name__} with the dtype {converted.dtype}."
        )
    result: Array = converted if is_jax else np.array(converted, _FLOAT64, order="C")
    return result


def shaped(name: str, value: Any, *shapes: Shape) -> Array:
    """An `array` that has one of the shapes."""
    result = array(name, value)
    if result.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"`{name}` must have shape {expected}, but has shape {result.shape}.")
    return result


def with_axes(name: str, value: Any, *axes: str) -> Array:
    result = array(name, value)
    if result.ndim != len(axes):
        raise ValueError(
            f"`{name}` must have shape ({', '.join(axes)}), but has shape {result.shape}."
        )
    return result


def states(value: Any) -> Array:
    """They set the sizes of a call."""
    states = with_axes("states", value, "n_obs", "n_mixtures", "n_latent")
    _, n_mixtures, n = states.shape
    if not (n_mixtures and 1 <= n <= MAX_LATENT_FACTORS):
        raise ValueError(
            f"`states` must have a mixture component and from 1 to {MAX_LATENT_FACTORS} "
            f"latent factors, but has shape {states.shape}."
        )
    return states


def columns(name: str, value: Any) -> Array:
    """An array with a row for each individual, whose columns set a size of the call."""
    return with_axes(name, value, "n_obs", "n_columns")


def coefficients(trans_coeffs: Any, key: str, length: int) -> Array:
    if not isinstance(trans_coeffs, Mapping):
        kind = type(trans_coeffs).__name__
        raise TypeError(f"`trans_coeffs` must be a dict of arrays, but is a {kind}.")
    if key not in trans_coeffs:
        raise ValueError(f"`trans_coeffs` has no entry for {key!r}.")
    return shaped(f"trans_coeffs[{key!r}]", trans_coeffs[key], (length,))


def missing_observed(
    variances: Any, indices: Any, n_obs: int, n_observed: int
) -> tuple[Array, tuple[int, ...]]:
    """`observed_factor_vars` and `missing_observed_indices`."""
    try:
        # A set has no order to match the columns, and a mask would be read as 0 and 1.
        if isinstance(indices, Set) or any(isinstance(index, bool) for index in indices):
            raise TypeError
        positions = tuple(map(operator.index, indices))
    except TypeError:
        raise TypeError(
            f"`missing_observed_indices` must be a sequence of integers, but is {indices!r}."
        ) from None
    if len(set(positions) & set(range(n_observed))) < len(positions):
        raise ValueError(
            f"`missing_observed_indices` must be distinct positions among the {n_observed} "
            f"observed factors, but is {positions}."
        )
    if variances is None:
        if positions:
            raise ValueError("`missing_observed_indices` needs `observed_factor_vars`.")
        return np.empty((n_obs, 0)), ()
    return not_negative(
        "observed_factor_vars", shaped("observed_factor_vars", variances, (n_obs, len(positions)))
    ), positions


def not_negative(name: str, values: Array) -> Array:
    """Under a transformation of JAX the values are not known, and a negative one gives NaN."""
    if not isinstance(values, jax.core.Tracer) and (is_negative := np.asarray(values) < 0).any():
        at = np.argwhere(is_negative)[0].tolist()
        raise ValueError(f"`{name}` must not be negative, but is {values[tuple(at)]} at {at}.")
    return values


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be an integer.")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {value}.")


def require_level(level: Any) -> None:
    if not isinstance(level, Real):
        raise TypeError("`level` must be a number, such as 0.95.")
    if not 0 < float(level) < 1:
        raise ValueError(f"`level` must lie between 0 and 1, but is {level}.")


def require_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"`{name}` must be True or False.")
    return value
