"""A model's transition as it was at set-up, whatever becomes of the values that it reads."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skillmodels_rs._arguments import Shape
from skillmodels_rs._tracing import tracer
from skillmodels_rs._tracing.tape import NotFusableError


class Frozen:
    """Called like `transition_func`. The function treats all rows alike, so one trace of a few
    rows serves any number.

    A copy in another process has the same tape. If it needs the function in JAX, it traces
    `source()` and checks that nothing has changed.
    """

    def __init__(
        self,
        function: tracer.Function,
        source: Callable[[], tracer.Function],
        lengths: Mapping[str, int],
        *,
        n_latent: int,
        n_all: int,
    ) -> None:
        self._source, self._keys, self._n = source, tuple(lengths), n_latent
        self._shapes: list[Shape] = [(2 * n_latent + 1, n_all), *((k,) for k in lengths.values())]
        self._jaxpr = self._trace(function)
        self.description, self.obstacle = self._fused(self._jaxpr)
        self._identity = self.description or _fingerprint(self._jaxpr)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_jaxpr", "fused")}

    @property
    def warning(self) -> str:
        """For a function that has an `obstacle`."""
        return (
            f"The model's transition cannot be fused, as {self.obstacle}. The results are right, "
            "but the filter is slower and needs more memory. The section "
            '"Transition functions" of the manual lists what can be fused.'
        )

    def _trace(self, function: tracer.Function) -> Any:
        def flat(states: jax.Array, *leaves: jax.Array) -> jax.Array:
            output = function(dict(zip(self._keys, leaves, strict=True)), states)
            tracer.check_output(output, (len(states), self._n))
            return output

        with jax.enable_x64(True):
            closed = tracer.jaxpr_of(flat, self._shapes)
        # NumPy arrays can change in place.
        consts = [
            x if isinstance(x, jax.Array) or not hasattr(x, "__array__") else np.array(x)
            for x in closed.consts
        ]
        return closed.replace(consts=consts)

    def _fused(self, closed: Any) -> tuple[dict[str, Any] | None, str | None]:
        """The tape, or else why there is none."""
        try:
            with jax.enable_x64(True):
                return tracer.describe(closed, self._shapes), None
        except NotFusableError as error:
            return None, str(error)

    @cached_property
    def _jaxpr(self) -> Any:
        closed = self._trace(self._source())
        if self._identity != (self._fused(closed)[0] or _fingerprint(closed)):
            raise RuntimeError(
                "A transition function reads a value that is not what it was at set-up, and "
                "that could not be copied. Set up the model again in this process."
            )
        return closed

    @cached_property
    def fused(self) -> tracer.Fused | None:
        return tracer.Fused(self.description, self._evaluate) if self.description else None

    def _evaluate(self, points: jax.Array, *coeffs: Any) -> jax.Array:
        closed, (block, n_all) = self._jaxpr, self._shapes[0]
        blocks = jnp.pad(points, ((0, -len(points) % block), (0, 0)), "edge")
        (values,) = jax.vmap(
            lambda rows: jax.core.eval_jaxpr(closed.jaxpr, closed.consts, rows, *coeffs)
        )(blocks.reshape(-1, block, n_all))
        return jnp.reshape(values, (-1, self._n))[: len(points)]

    def __call__(self, coeffs: Mapping[str, Any], points: jax.Array) -> jax.Array:
        return self._evaluate(points, *(coeffs[key] for key in self._keys))


def _fingerprint(closed: Any) -> str:
    text = re.sub(r"0x[0-9a-f]+", "", str(closed))
    numbers = [x.tolist() for x in closed.consts if isinstance(x, np.ndarray)]
    return hashlib.sha256((text + json.dumps(numbers, default=str)).encode()).hexdigest()
