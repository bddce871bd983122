"""Functions that a tape lacks, written in JAX from those that it has.

Each has the original's derivatives of every order. A branch that is not taken gets a harmless
argument, since its NaN would reach the derivative.
"""

import math
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# From here on, 1 + x² rounds to x².
_LARGE = 2.0**28
# Below this, ten terms of the series for ln Φ give every digit.
_LEFT_TAIL = -20.0


def _odd(function: Callable[[Array], Array], x: Array) -> Array:
    sign = jnp.where(x < 0, -1.0, 1.0)
    return sign * function(sign * x)


def _round(x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    def of_positive(x: Array) -> Array:
        whole = jnp.floor(x)
        is_up = x - whole >= 0.5
        if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
            is_up &= (x - whole > 0.5) | (2 * jnp.floor(0.5 * whole) != whole)
        return jnp.where(is_up, whole + 1, whole)

    return _odd(of_positive, lax.stop_gradient(x))


def _asinh(x: Array) -> Array:
    def of_positive(x: Array) -> Array:
        is_large = x > _LARGE
        small, large = jnp.where(is_large, 0.0, x), jnp.where(is_large, x, 1.0)
        near = jnp.log1p(small + small**2 / (1 + jnp.sqrt(1 + small**2)))
        return jnp.where(is_large, jnp.log(large) + math.log(2), near)

    return _odd(of_positive, x)


def _clamp(low: Array, x: Array, high: Array) -> Array:
    """Unlike `clip`, it has no slope at a tie."""
    rest = lax.stop_gradient(jnp.minimum(jnp.maximum(low, x), high))
    outside = jnp.where((x < low) & (low < high), low, jnp.where(high < x, high, rest))
    return jnp.where((low < x) & (x < high), x, outside)


def _polynomial(x: Array, *coefficients: Any, **_: Any) -> Any:
    return reduce(lambda rest, coefficient: rest * x + coefficient, reversed(coefficients))


def _ndtr(x: Array) -> Array:
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


def _log_ndtr(x: Array) -> Array:
    """In the left tail, Φ(x) = φ(x) / −x · (1 − 1 / x² + 3 / x⁴ − 15 / x⁶ + …)."""
    is_far, is_right = x < _LEFT_TAIL, x > 0
    far, near = jnp.where(is_far, x, _LEFT_TAIL), jnp.where(is_far, 0.0, x)
    terms = [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 11)]
    ratio = -((1 / far) ** 2)
    series = jnp.log1p(ratio * _polynomial(ratio, *terms))
    tail = -0.5 * far * far - jnp.log(-far) - 0.5 * math.log(2 * math.pi) + series
    smaller = _ndtr(jnp.where(is_right, -near, near))
    middle = jnp.where(is_right, jnp.log1p(-smaller), jnp.log(jnp.where(is_right, 1.0, smaller)))
    return jnp.where(is_far, tail, middle)


PRIMITIVES: dict[str, Callable[..., Array]] = {
    "ceil": lambda x: -jnp.floor(-x),
    "round": _round,
    "clamp": _clamp,
    "polynomial": _polynomial,
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "cbrt": lambda x, **_: _odd(lambda x: x ** (1 / 3), x),
    "sinh": lambda x, **_: 0.5 * (jnp.expm1(x) - jnp.expm1(-x)),
    "cosh": lambda x, **_: 1 + 2 * jnp.sinh(0.5 * x) ** 2,
    "asinh": lambda x, **_: _asinh(x),
    "acosh": lambda x, **_: jnp.log1p((x - 1) + jnp.sqrt(x - 1) * jnp.sqrt(x + 1)),
    "atanh": lambda x, **_: 0.5 * (jnp.log1p(x) - jnp.log1p(-x)),
    "asin": lambda x, **_: 2 * jnp.arctan(x / (1 + jnp.sqrt((1 - x) * (1 + x)))),
    "acos": lambda x, **_: 2 * jnp.arctan(jnp.sqrt((1 - x) / (1 + x))),
}

# JAX writes these functions of one argument with operations on bits.
LIBRARY: dict[str | None, Callable[[Array], Array]] = {
    "_ndtr": _ndtr,
    "_log_ndtr": _log_ndtr,
    "signbit": lambda x: (x < 0) | (1 / lax.stop_gradient(x) < 0),
}


def library_name(jaxpr: Any) -> str | None:
    """The name of the function that was traced, if it is one of JAX's own."""
    info = getattr(jaxpr, "jaxpr", jaxpr).debug_info
    is_jaxs = Path(info.func_filename or "").is_relative_to(Path(jax.__file__).parent)
    return info.func_name if is_jaxs else None
