"""The filter's passes as functions of arrays, which JAX can transform."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from skillmodels_rs import _dispatch
from skillmodels_rs._filter import stepwise
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._kernel import Kernel, Mask

_N_DATA = len(Data._fields)
_PARAMS = (False,) * _N_DATA + (True,)
# Of the individuals whose scores an unfused filter holds at once.
_SCORE_BATCH = 1024


class _Values(Kernel):
    """The contributions, and their derivatives.

    The gradient, the scores and their tangents are single passes. Symmetry turns the other first
    and second derivatives into such passes, which is far cheaper than to record them.
    """

    def adjoint(self, wanted: Mask) -> Kernel:
        kernel = super().adjoint(wanted)
        if self.is_own_adjoint + len(self.derivatives) != 1:
            return kernel

        def composed(*operands: Any) -> list[Any]:
            *point, first, second = operands
            weights, direction = (first, second) if self.is_own_adjoint else (second, first)
            gradient = self._base.adjoint(_PARAMS)
            curvature = _dispatch.run(
                gradient.tangent((*_PARAMS, False)), [*point, weights, direction]
            )
            other = self._base.tangent(_PARAMS) if self.is_own_adjoint else gradient
            both = [*curvature, *_dispatch.run(other, [*point, second])]
            return [bar for bar, keep in zip(both, wanted[_N_DATA:], strict=True) if keep]

        return replace(kernel, stepwise=composed)

    def tangent(self, given: Mask) -> Kernel:
        kernel = super().tangent(given)
        if self.is_own_adjoint or len(self.derivatives) > 1:
            return kernel
        scores = _kernel(json.loads(self.base)["filter"], "scores")
        if not self.derivatives:
            # Unlike dual numbers, the scores are right at a singular covariance.
            return replace(kernel, stepwise=lambda *x: [_dispatch.run(scores, x[:-1])[0] @ x[-1]])

        def composed(*operands: Any) -> list[Any]:
            point, (direction, *tangents) = operands[: _N_DATA + 1], operands[_N_DATA + 1 :]
            total = 0
            if given[_N_DATA]:
                total += (
                    _dispatch.run(scores.tangent(_PARAMS), [*point, tangents[0]])[0] @ direction
                )
            if given[-1]:
                total += _dispatch.run(self, [*point, tangents[-1]])[0]
            return [total]

        return replace(kernel, stepwise=composed)

    @property
    def _base(self) -> Kernel:
        return _Values.of(self.name, self.base, n_data=_N_DATA)


def _kernel(fields: dict[str, Any], name: str) -> Kernel:
    base = json.dumps({"filter": fields | {"pass": name}}, separators=(",", ":"))
    if name == "values":
        return _Values.of("filter", base, n_data=_N_DATA)
    # The other passes have no adjoint of their own.
    return Kernel.of("filter", base, n_data=_N_DATA + 2)


def _without_weightless(data: Data, weights: Any) -> Data:
    """Even a NaN contribution must not count at a weight of zero."""
    return data._replace(measurements=jnp.where(weights[:, None] == 0, jnp.nan, data.measurements))


class Passes:
    """Fused if the model can be, and otherwise step by step."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        fields = json.loads(f"{{{self.model.native_fields}}}")
        return {name: _kernel(fields, name) for name in ("values", "gradient", "scores")}

    def values(self, data: Data, params: Any) -> Any:
        """Each row's log-likelihood. Only this pass can be differentiated."""
        if self.model.is_fused:
            return _dispatch.run(self.kernels["values"], [*data, params])[0]
        return stepwise.contributions(self.model, data, params)

    def gradient(self, data: Data, params: Any, weights: Any) -> list[Any]:
        """The values, and the gradient of their weighted sum, as in `src/filter/mod.rs`."""
        if self.model.is_fused:
            return _dispatch.run(self.kernels["gradient"], [*data, params, weights])
        data = _without_weightless(data, weights)
        values, pull_back = jax.vjp(lambda x: self.values(data, x), params)
        return [values, *pull_back(weights)]

    def curvature(self, data: Data, params: Any, weights: Any, direction: Any) -> Any:
        """That gradient's derivative in a direction."""
        data = _without_weightless(data, weights)
        gradient = jax.grad(lambda x: jnp.vdot(weights, self.values(data, x)))
        return jax.jvp(gradient, (params,), (direction,))[1]

    def scores(self, data: Data, params: Any) -> Any:
        if self.model.is_fused:
            return _dispatch.run(self.kernels["scores"], [*data, params])[0]

        def one(individual: Data) -> Any:
            alone = Data(*(x[None] for x in individual))
            function: Callable[[Any], Any] = jax.grad(lambda x: self.values(alone, x)[0])
            return function(params)

        return jax.lax.map(one, data, batch_size=_SCORE_BATCH)
