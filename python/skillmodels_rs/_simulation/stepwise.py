"""The simulator in JAX, for a transition that cannot be fused; see `src/simulation/`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skillmodels_rs import _dispatch
from skillmodels_rs._filter.model import FIXED, Model
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._simulation.question import Control, Question


class InJax:
    """Like `_native.Simulation`."""

    def __init__(self, model: Model, control: Control | None, question: Question) -> None:
        _dispatch.require_x64()
        _dispatch.require_jax()
        self._model, self._control, self._question = model, control, question
        rows = jax.vmap(self._answer, (0, 0, 0, None))
        self._values = jax.jit(
            rows if question.quantity == "factors" else lambda *x: rows(*x).sum(axis=0)
        )
        self._gradient = jax.jit(jax.grad(lambda params, k, *x: self._values(*x, params)[k]))

    def values(self, _: int, inputs: Sequence[Vector]) -> Vector:
        return np.ravel(self._values(*inputs))

    def gradients(self, n_rows: int, inputs: Sequence[Vector], _: Progress) -> Vector:
        outputs = range(len(self.values(n_rows, inputs)))
        return np.ravel([self._gradient(inputs[-1], k, *inputs[:-1]) for k in outputs])

    def _both(
        self,
        values: jax.Array,
        normals: jax.Array,
        observed: jax.Array,
        start: jax.Array,
        shifts: Any,
    ) -> Any:
        """The factors that are asked for, without the `shifts` and with them."""
        model, control, n = self._model, self._control, len(start)
        scales, constants = (
            values[model.anchoring_scaling_factors],
            values[model.anchoring_constants],
        )
        shifts = jnp.stack(
            [0 * shifts, shifts / scales if self._question.is_anchored else shifts], axis=1
        )

        def step(latent: jax.Array, t: jax.Array) -> Any:
            inputs = (jnp.hstack([latent, jnp.tile(observed[t], (2, 1))]) + shifts[t]) * scales[
                t
            ] + constants[t]
            coeffs = {
                key: jnp.tile(values[table][t], (2, 1)) for key, table in model.coefficients.items()
            }
            if control:
                change = inputs[1] - inputs[0]
                moved = (
                    change[control.investment]
                    - coeffs[control.key][0, :-1] @ change[np.array(control.predictors)]
                )
                coeffs[control.key] = coeffs[control.key].at[1, -1].add(moved)
            assert model.dynamics.transition is not None
            found = jax.vmap(model.dynamics.transition)(coeffs, inputs[:, None])[:, 0]
            shocks = values[model.shock_sds][t] * normals[t + 1]
            return ((found - constants[t + 1, :n]) / scales[t + 1, :n] + shocks,) * 2

        (periods, factors), path = (
            np.array(self._question.factors).T,
            jnp.stack([start, start])[None],
        )
        if periods.max():
            path = jnp.vstack([path, jax.lax.scan(step, path[0], jnp.arange(periods.max()))[1]])
        found = (path[periods, :, factors] + shifts[periods, :, factors]).T
        is_anchored = self._question.is_anchored
        return (
            found * scales[periods, factors] + constants[periods, factors] if is_anchored else found
        )

    def _answer(
        self, normals: jax.Array, observed: jax.Array, weight: jax.Array, params: jax.Array
    ) -> Any:
        model, values, quantity = (
            self._model,
            jnp.append(params, np.array(FIXED)),
            self._question.quantity,
        )
        shifts = np.zeros(model.anchoring_constants.shape)
        for place, amount in self._question.shifts:
            shifts[place] += amount
        starts = values[model.states] + normals[0] @ values[model.upper_chols]
        both, shares = partial(self._both, values, normals, observed), values[model.weights]
        if quantity == "factors":
            return both(starts[(shares.cumsum()[:-1] <= weight).sum()], shifts)[1]

        def of(start: jax.Array) -> Any:
            plain, shifted = both(start, shifts)
            match quantity:
                case "effects":
                    return shifted - plain
                case {"slopes": period}:
                    return jax.jacfwd(lambda own: both(start, own)[1])(shifts)[:, period].ravel()
                case {"products": {"pairs": pairs, "centres": centres}}:
                    return (shifted - np.array(centres))[np.array(pairs)].prod(axis=1)
            return shifted

        return weight * shares @ jax.vmap(of)(starts)
