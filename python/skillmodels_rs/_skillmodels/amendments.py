"""Where the transition that we estimate is not skillmodels' own.

An endogenous factor splits each period in two, and each factor should only move in one half.
skillmodels sees to that for polynomials. We fix a CES function at the identity in the other half,
and switch a user's function off there.

A CES function has no value at the exponent 0. We give it its limit, the Cobb-Douglas function.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from skillmodels import ModelSpec
from skillmodels.common.constraints import FixedConstraintWithValue

from skillmodels_rs._filter.model import SWITCHES, Positions

Function = Callable[[Mapping[str, Any], jax.Array], jax.Array]

_CES = "log_ces", "log_ces_af", "log_ces_with_constant"
_GENERAL_CES = "log_ces_general"
# The general CES function takes the logarithm of each weight.
_NO_WEIGHT = 1e-100


class Amendments(NamedTuple):
    switched: tuple[int, ...] = ()
    """The factors that stay as they are where their entry of the coefficients `SWITCHES` is 1."""
    limited: tuple[tuple[int, str], ...] = ()
    """The positions and the names of the CES factors that get their limit."""

    def of(self, function: Function) -> Function:
        def amended(coeffs: Mapping[str, Any], points: jax.Array) -> jax.Array:
            n_all, safe = points.shape[1], dict(coeffs)
            for _, name in self.limited:
                is_exponent = np.arange(len(coeffs[name])) == n_all
                safe[name] = jnp.where(is_exponent & (coeffs[name] == 0), 1, coeffs[name])
            columns = list(function(safe, points).T)
            for j, name in self.limited:
                shares, phi = coeffs[name][:n_all], coeffs[name][n_all]
                columns[j] += jnp.where(phi == 0, _limit_less_ces(points, shares, phi), 0)
            for k, j in enumerate(self.switched):
                is_off = coeffs[SWITCHES][k]
                columns[j] = (1 - is_off) * columns[j] + is_off * points[:, j]
            return jnp.stack(columns, axis=1)

        return amended if self.switched or self.limited else function


def _limit_less_ces(points: jax.Array, shares: jax.Array, phi: jax.Array) -> jax.Array:
    """The series in `phi` with two derivatives, less the function at the exponent 1."""
    mean, top = points @ shares, points.max(axis=1)
    second, third = ((points - mean[:, None]) ** power @ shares for power in (2, 3))
    ces = top + jnp.log(jnp.exp(points - top[:, None]) @ shares)
    return mean + phi * second / 2 + phi**2 * third / 6 - ces


def ces_factors(spec: ModelSpec) -> tuple[tuple[int, str], ...]:
    pairs = enumerate(spec.factors.items())
    return tuple((j, name) for j, (name, own) in pairs if own.transition_function in _CES)


def applied_twice(spec: ModelSpec) -> list[str]:
    """The factors whose transition skillmodels applies in both halves of a period."""
    if not any(own.is_endogenous for own in spec.factors.values()):
        return []
    functions = {name: own.transition_function for name, own in spec.factors.items()}
    return [
        name for name, own in functions.items() if callable(own) or own in (*_CES, _GENERAL_CES)
    ]


def switched(spec: ModelSpec) -> tuple[int, ...]:
    names = [
        name for name in applied_twice(spec) if callable(spec.factors[name].transition_function)
    ]
    return tuple(map(list(spec.factors).index, names))


def is_resting(spec: ModelSpec, name: str, half_periods: Positions) -> Any:
    """A state rests while investment is chosen, and an endogenous factor while the states move."""
    return half_periods % 2 == spec.factors[name].is_endogenous


def differences(spec: ModelSpec) -> list[str]:
    names = applied_twice(spec)
    message = (
        f"skillmodels-rs applies the transitions of {names} once in each period, and fixes their "
        "parameters in its other half. With an endogenous factor, skillmodels applies them twice, "
        "so its results differ. `accelerate(filter_only=True)` keeps its model."
    )
    return [message] if names else []


def resting_constraints(spec: ModelSpec, index: pd.MultiIndex) -> list[Any]:
    """The identity for a built-in function. A user's function does not read these parameters."""

    def value(name: str, term: str) -> float:
        function = spec.factors[name].transition_function
        if callable(function):
            return 0.0
        if term in (name, "phi", "tfp", f"sigma_{name}"):
            return 1.0
        return _NO_WEIGHT * (function == _GENERAL_CES and not term.startswith("sigma_"))

    rows = index[index.isin(["transition"], level=0) & index.isin(applied_twice(spec), level=2)]
    return [
        FixedConstraintWithValue(loc=(category, t, name, term), value=value(name, term))
        for category, t, name, term in rows
        if is_resting(spec, name, t)
    ]
