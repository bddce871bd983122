"""The description of a native kernel and of its derivatives; see `src/decoder.rs`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, NamedTuple

import jax

from skillmodels_rs._native import Runner

Mask = tuple[bool, ...]
Stepwise = Callable[..., Sequence[jax.Array]]

_runner = lru_cache(maxsize=64)(Runner)


class Operand(NamedTuple):
    """An array that all rows share, or else the entry of one row."""

    name: str
    shape: tuple[int, ...]
    per_row: bool

    def full_shape(self, n_rows: int) -> tuple[int, ...]:
        return (n_rows, *self.shape) if self.per_row else self.shape


@dataclass(frozen=True, repr=False)
class Kernel:
    """A map from `inputs` to `outputs`. The first input is per row.

    `stepwise` is the same map, composed in JAX of simpler kernels. If there is one, only
    the value and the kernel's own adjoint are native, and other derivatives come from it.
    """

    name: str
    base: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    stepwise: Stepwise | None = None
    n_data: int = 0
    """How many of the first inputs get no cotangent from the kernel's own adjoint."""
    is_own_adjoint: bool = False
    derivatives: tuple[str, ...] = ()
    transposed: Callable[[], "Kernel"] | None = field(default=None, compare=False)
    """For a tangent, the adjoint of the same inputs, and the other way round."""
    n_linear: int = 0
    """How many of the last inputs are tangents or cotangents."""
    varied: Mask = ()
    """The inputs of the kernel before, in which this one is its derivative."""

    @classmethod
    def of(cls, name: str, base: str, **more: Any) -> "Kernel":
        """With the operands that the native side declares."""
        kernel = cls(name, base, (), (), **more)
        inputs, outputs = (
            tuple(Operand(name, tuple(shape), per_row) for name, shape, per_row in declared)
            for declared in kernel.runner().signature()
        )
        return replace(kernel, inputs=inputs, outputs=outputs)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def spec(self) -> str:
        return (
            f'{{"base":{self.base},"adjoint":{json.dumps(self.is_own_adjoint)},'
            f'"derivatives":[{",".join(self.derivatives)}]}}'
        )

    def runner(self) -> Runner:
        return _runner(self.spec)

    @property
    def is_native(self) -> bool:
        return self.stepwise is None or not self.derivatives

    def native_part(self) -> "Kernel":
        """Equal for all kernels that run the same native code."""
        return replace(self, stepwise=None, transposed=None)

    def tangent(self, given: Mask) -> "Kernel":
        """From the inputs and the `given` ones' tangents to all outputs' tangents."""

        def stepwise(*operands: jax.Array) -> Any:
            function, varied, tangents = self._of_some(given, operands)
            return jax.jvp(function, varied, tangents)[1]

        return self._derived(
            {"tangent": {"given": given}},
            linear=tuple(compress(self.inputs, given)),
            outputs=self.outputs,
            stepwise=stepwise,
            transposed=lambda: self.adjoint(given),
            varied=given,
        )

    def adjoint(self, wanted: Mask) -> "Kernel":
        """From the inputs and all outputs' cotangents to at least the `wanted` ones."""
        is_own = not (self.n_linear or any(wanted[: self.n_data]))
        if is_own:
            wanted = tuple(k >= self.n_data for k in range(len(wanted)))

        def stepwise(*operands: jax.Array) -> Any:
            function, varied, cotangents = self._of_some(wanted, operands)
            return jax.vjp(function, *varied)[1](cotangents)

        kernel = self._derived(
            {"adjoint": {"given": [True] * len(self.outputs), "wanted": wanted}},
            linear=self.outputs,
            outputs=tuple(compress(self.inputs, wanted)),
            stepwise=stepwise,
            transposed=lambda: self.tangent(wanted),
            varied=wanted,
        )
        return replace(kernel, is_own_adjoint=True, derivatives=()) if is_own else kernel

    def _derived(
        self, step: Any, linear: tuple[Operand, ...], stepwise: Stepwise, **changes: Any
    ) -> "Kernel":
        return replace(
            self,
            inputs=self.inputs + linear,
            n_linear=len(linear),
            derivatives=(*self.derivatives, json.dumps(step)),
            stepwise=self.stepwise and stepwise,
            **changes,
        )

    def _of_some(self, mask: Mask, operands: Sequence[Any]) -> tuple[Any, Any, Any]:
        """`stepwise` in the masked inputs, their values, and the further operands."""
        primals, stepwise = operands[: len(mask)], self.stepwise
        assert stepwise is not None

        def function(*varied: jax.Array) -> tuple[jax.Array, ...]:
            rest = iter(varied)
            pairs = zip(mask, primals, strict=True)
            return tuple(stepwise(*(next(rest) if own else x for own, x in pairs)))

        return function, tuple(compress(primals, mask)), tuple(operands[len(mask) :])


class Sizes(NamedTuple):
    """The sizes of a batch of beliefs, as in `src/kalman/sizes.rs`."""

    n_mixtures: int
    n_latent: int
    n_observed: int
    """The number of observed factors in a predict, and of controls in an update."""
    uncertain: tuple[int, ...] = ()
    """The observed factors that a predict takes for normal variables."""

    def describe(self, kind: str, **rest: Any) -> str:
        sizes = self._asdict()
        if uncertain := sizes.pop("uncertain"):
            rest["uncertain"] = uncertain
        return json.dumps({kind: {"sizes": sizes, **rest}}, separators=(",", ":"))
