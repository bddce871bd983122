"""From a JAX function to its jaxpr, and on to the description of a tape."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from skillmodels_rs._arguments import Shape
from skillmodels_rs._sharding import varying_axes
from skillmodels_rs._tracing.interpreter import Interpreter
from skillmodels_rs._tracing.nodes import Nodes, check_size
from skillmodels_rs._tracing.tape import NotFusableError, Tape

Function = Callable[[Any, jax.Array], jax.Array]

_JITTED = type(jax.jit(lambda: None))
_TRACES: WeakKeyDictionary[Function, dict[Any, "Fused | None"]] = WeakKeyDictionary()


class Layout(NamedTuple):
    """The structure of `trans_coeffs`. Unlike a pytree's, it keeps a dict's order."""

    tree: Any
    is_mapping: bool

    @classmethod
    def flatten(cls, coeffs: Any) -> tuple[list[Any], "Layout"]:
        is_mapping = isinstance(coeffs, Mapping)
        leaves, tree = jax.tree.flatten(OrderedDict(coeffs) if is_mapping else coeffs)
        return leaves, cls(tree, is_mapping)

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        coeffs = self.tree.unflatten(leaves)
        return dict(coeffs) if self.is_mapping else coeffs


@dataclass(frozen=True, eq=False)
class Fused:
    """A function of the points, the coefficients and the tracers that it closed over."""

    description: dict[str, Any]
    evaluate: Callable[..., jax.Array]


def check_output(output: Any, expected: Shape) -> None:
    shape = getattr(output, "shape", None)
    if shape != expected:
        actual = f"has shape {shape}" if shape is not None else "is not one array"
        raise ValueError(
            f"`transition_func` must return shape {expected}, a row for each sigma "
            f"point and a column for each latent factor, but its result {actual}."
        )


def fuse(
    function: Function, coeffs: Sequence[Any], layout: Layout, points: Shape, n: int
) -> tuple[Fused | None, list[Any]]:
    """Trace `function` on `points`, (n_points, n_all), for `n` latent factors.

    Returns None if it cannot be fused, and the tracers that it closes over. The number
    of points is the true one, since a function may look at it.
    """
    shapes = tuple(leaf.shape for leaf in coeffs)
    key = layout, shapes, points, n
    traces = _TRACES.setdefault(function, {}) if type(function) is _JITTED else {}
    if key in traces:
        return traces[key], []

    def flat(states: jax.Array, *leaves: jax.Array) -> jax.Array:
        output = function(layout.unflatten(leaves), states)
        check_output(output, (points[0], n))
        return output

    try:
        with jax.enable_x64(True):
            fused, tracers = _trace(flat, [points, *shapes])
    # JAX's errors here mean that the function needs values, which it has when run eagerly.
    except (NotFusableError, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        fused, tracers = None, []
    if not tracers:
        traces[key] = fused
    return fused, tracers


def jaxpr_of(function: Callable[..., Any], shapes: Sequence[Shape]) -> Any:
    arguments = (jax.ShapeDtypeStruct(shape, jnp.float64) for shape in shapes)
    return jax.make_jaxpr(function)(*arguments)


def _hoist(closed: Any, shapes: list[Shape]) -> tuple[Any, list[Any]]:
    """Make the tracers among the constants arguments, so that none is kept alive."""
    is_traced = [isinstance(const, jax.core.Tracer) for const in closed.consts]
    tracers = list(compress(closed.consts, is_traced))
    if not tracers:
        return closed, []
    if any(x.dtype != jnp.float64 or varying_axes(jax.typeof(x)) for x in tracers):
        raise NotFusableError("it closes over a tracer that is no float64 parameter")

    def hoisted(*arguments: jax.Array) -> Any:
        given = iter(arguments[len(shapes) :])
        pairs = zip(closed.consts, is_traced, strict=True)
        consts = [next(given) if traced else const for const, traced in pairs]
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *arguments[: len(shapes)])

    return jaxpr_of(hoisted, [*shapes, *(x.shape for x in tracers)]), tracers


def _trace(function: Callable[..., Any], shapes: list[Shape]) -> tuple[Fused, list[Any]]:
    """`function` takes the points, then the coefficients."""
    closed, tracers = _hoist(jaxpr_of(function, shapes), shapes)

    def evaluate(*arguments: jax.Array) -> jax.Array:
        return jnp.asarray(jaxpr_as_fun(closed)(*arguments)[0])

    description = describe(closed, [*shapes, *(tracer.shape for tracer in tracers)])
    return Fused(description, evaluate), tracers


def describe(closed: Any, shapes: list[Shape]) -> dict[str, Any]:
    """The transition of `src/transition/mod.rs`, from a jaxpr whose arguments have `shapes`."""
    if any(isinstance(const, jax.core.Tracer) for const in closed.consts):
        raise NotFusableError("it closes over a tracer")
    n_factors, n_params = shapes[0][1], sum(map(math.prod, shapes[1:]))
    check_size([n_params])
    tape = Tape(n_factors + n_params)
    outputs = _columns(*Interpreter(tape).run(closed, _inputs(tape.inputs, shapes)))
    return {"n_factors": n_factors, "tape": tape.describe(outputs)}


def _inputs(ids: Sequence[int], shapes: Sequence[Shape]) -> list[Nodes]:
    points, *shapes = shapes
    ends = np.cumsum([points[1], *map(math.prod, shapes)])
    factors, *rest = np.split(np.array(ids, np.intp), ends[:-1])
    params = [Nodes(x.reshape(s), s) for x, s in zip(rest, shapes, strict=True)]
    return [Nodes(factors[None], points, row_axis=0), *params]


def _columns(output: Nodes) -> list[int]:
    if output.row_axis == 1 or len(output.ids) != 1:
        raise NotFusableError("it treats rows differently")
    return [int(node) for node in output.along([1])[0]]
