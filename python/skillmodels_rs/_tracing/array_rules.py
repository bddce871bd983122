"""JAX's primitives that move entries around or contract them.

A rule takes the tape, the result's shape, the operands and the primitive's parameters.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from skillmodels_rs._arguments import Shape
from skillmodels_rs._tracing import scalar_rules
from skillmodels_rs._tracing.nodes import (
    Ids,
    Nodes,
    check_size,
    constants,
    elementwise,
    joined,
    reduced,
)
from skillmodels_rs._tracing.tape import NotFusableError, Tape

Rule = TypeVar("Rule", bound=Callable[..., Nodes | list[Nodes]])
RULES: dict[str, Callable[..., Nodes | list[Nodes]]] = {}


def _rule(function: Rule) -> Rule:
    RULES[function.__name__.lstrip("_")] = function
    return function


@_rule
def _broadcast_in_dim(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    return x.placed(p["broadcast_dimensions"], shape)


@_rule
def _transpose(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    return x.placed(np.argsort(p["permutation"]).tolist(), shape)


@_rule
def _squeeze(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    return x.without(p["dimensions"], x.ids.squeeze(tuple(p["dimensions"])))


@_rule
def _reshape(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    if (order := p["dimensions"]) is not None:
        x = x.placed(np.argsort(order).tolist(), tuple(x.shape[axis] for axis in order))
    ids = x.along(axis for axis in range(len(x.shape)) if axis != x.row_axis)
    if x.row_axis is None:
        return Nodes(ids.reshape(shape), shape)
    rows = math.prod(x.shape[: x.row_axis]), x.shape[x.row_axis]
    for axis, size in enumerate(shape):
        if (math.prod(shape[:axis]), size) == rows:
            return Nodes(ids.reshape(*shape[:axis], 1, *shape[axis + 1 :]), shape, axis)
    raise NotFusableError("it reshapes across rows")


def _sliced(x: Nodes, cuts: dict[int, slice]) -> Nodes:
    ids, shape = x.ids, list(x.shape)
    for axis, cut in cuts.items():
        kept = range(shape[axis])[cut]
        if kept == range(shape[axis]):
            continue
        if axis == x.row_axis:
            raise NotFusableError("it picks rows")
        is_spread = ids.shape[axis] == shape[axis]
        ids = ids[(slice(None),) * axis + (cut if is_spread else slice(len(kept)),)]
        shape[axis] = len(kept)
    return Nodes(ids, tuple(shape), x.row_axis)


@_rule
def _slice(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    strides = p["strides"] or (1,) * len(shape)
    cuts = map(slice, p["start_indices"], p["limit_indices"], strides)
    return _sliced(x, dict(enumerate(cuts)))


def _window(tape: Tape, x: Nodes, at: Sequence[Nodes], shape: Shape) -> dict[int, slice]:
    """JAX moves a window that would stick out."""
    cuts = {}
    for axis, start in enumerate(at):
        first = min(max(int(start.known(tape)), 0), x.shape[axis] - shape[axis])
        cuts[axis] = slice(first, first + shape[axis])
    return cuts


@_rule
def _dynamic_slice(tape: Tape, shape: Shape, x: Nodes, /, *at: Nodes, **_: Any) -> Nodes:
    return _sliced(x, _window(tape, x, at, shape))


@_rule
def _rev(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> Nodes:
    return _sliced(x, dict.fromkeys(p["dimensions"], slice(None, None, -1)))


@_rule
def _split(_: Tape, shape: Shape, x: Nodes, /, **p: Any) -> list[Nodes]:
    ends = list(accumulate(p["sizes"]))
    return [_sliced(x, {p["axis"]: cut}) for cut in map(slice, [0, *ends], ends)]


def layers(x: Nodes, axis: int) -> list[Nodes]:
    return [x.without([axis], np.asarray(ids)) for ids in np.moveaxis(x.along([axis]), axis, 0)]


@_rule
def _unstack(_: Tape, shape: Shape, x: Nodes, /, *, axis: int) -> list[Nodes]:
    return layers(x, axis)


@_rule
def _concatenate(_: Tape, shape: Shape, /, *parts: Nodes, dimension: int) -> Nodes:
    axes = {k for part in parts for k, size in enumerate(part.ids.shape) if size != 1}
    ids = np.concatenate([part.along({dimension, *axes}) for part in parts], dimension)
    return joined(ids, shape, parts)


@_rule
def stack(tape: Tape, shape: Shape, /, *parts: Nodes, axis: int) -> Nodes:
    targets = [other for other in range(len(shape)) if other != axis]
    layer = (*shape[:axis], 1, *shape[axis + 1 :])
    return _concatenate(tape, shape, *(x.placed(targets, layer) for x in parts), dimension=axis)


@_rule
def _tile(tape: Tape, shape: Shape, x: Nodes, /, *, reps: Shape) -> Nodes:
    for axis, count in enumerate(reps):
        if count > 1:
            grown = (*shape[: axis + 1], *x.shape[axis + 1 :])
            x = _concatenate(tape, grown, *[x] * count, dimension=axis)
    return x


@_rule
def _pad(_: Tape, shape: Shape, x: Nodes, fill: Nodes, /, **p: Any) -> Nodes:
    padded = {axis: widths for axis, widths in enumerate(p["padding_config"]) if any(widths)}
    ids = x.along(padded)
    for axis, (low, _high, between) in padded.items():
        # The last entry along the axis is now the fill.
        ids = np.insert(ids, ids.shape[axis], fill.ids.item(), axis)
        sources = {low + k * (between + 1): k for k in range(x.shape[axis])}
        check_size([ids.size // ids.shape[axis], shape[axis]])
        ids = ids.take([sources.get(place, -1) for place in range(shape[axis])], axis)
    return Nodes(ids, shape, x.row_axis)


@_rule
def _dynamic_update_slice(tape: Tape, shape: Shape, x: Nodes, new: Nodes, /, *at: Nodes) -> Nodes:
    axes = [k for k in range(len(shape)) if new.shape[k] != shape[k]]
    broadcast_axes = [
        k for k in range(len(shape)) if k in axes or max(x.ids.shape[k], new.ids.shape[k]) > 1
    ]
    ids, cuts = x.along(broadcast_axes).copy(), _window(tape, x, at, new.shape)
    ids[tuple(cuts[k] if k in axes else slice(None) for k in cuts)] = new.along(broadcast_axes)
    return joined(ids, shape, [x, new])


@_rule
def _iota(tape: Tape, shape: Shape, /, **p: Any) -> Nodes:
    count = np.arange(shape[p["dimension"]])
    return constants(tape, count).placed([p["dimension"]], shape)


def _running(op: str, tape: Tape, shape: Shape, x: Nodes, /, *, axis: int, reverse: bool) -> Nodes:
    order = {axis: slice(None, None, -1 if reverse else 1)}
    combine = np.frompyfunc(partial(tape.binary, op), 2, 1)
    totals = combine.accumulate(_sliced(x, order).along([axis]).astype(object), axis)
    return _sliced(x._replace(ids=totals.astype(np.intp)), order)


RULES["cumsum"] = partial(_running, "add")
RULES["cumprod"] = partial(_running, "mul")


@_rule
def _dot_general(tape: Tape, shape: Shape, /, *sides: Nodes, **p: Any) -> Nodes:
    contracted, batch = p["dimension_numbers"]
    full = (*shape, *(sides[0].shape[axis] for axis in contracted[0]))
    summed = range(len(shape), len(full))
    free_targets = iter(range(len(batch[0]), len(shape)))
    factors = []
    for side, inner, outer in zip(sides, contracted, batch, strict=True):
        fixed = dict(zip((*outer, *inner), (*range(len(outer)), *summed), strict=True))
        axes = range(len(side.shape))
        targets = [fixed[k] if k in fixed else next(free_targets) for k in axes]
        factors.append(side.placed(targets, full))
    products = elementwise(partial(tape.binary, "mul"), full, factors)
    return reduced(partial(scalar_rules.total, tape), products, summed)


class _Windows:
    """Which entry of `x` each entry of a gather's result, or a scatter's update, is.

    An axis that the windows take whole is left at size 1 if both sides allow it.
    """

    def __init__(self, x: Nodes, other: Nodes, starts: Ids, numbers: Any) -> None:
        window_axes, dropped, indexed, batching, _ = numbers
        if batching:
            raise NotFusableError("it indexes by row")
        kept = [axis for axis in range(len(x.shape)) if axis not in dropped]
        self.pairs = dict(zip(kept, window_axes, strict=True))
        self.whole = {
            axis: twin
            for axis, twin in self.pairs.items()
            if axis not in indexed
            and x.shape[axis] == other.shape[twin]
            and x.ids.shape[axis] == other.ids.shape[twin] == 1
        }
        self.ids = x.along(k for k in range(len(x.shape)) if k not in self.whole)
        broadcast_axes = [k for k in range(len(other.shape)) if k not in self.whole.values()]
        self.other_ids = other.along(broadcast_axes)
        grid = np.indices(self.other_ids.shape)
        starts = starts[tuple(g for k, g in enumerate(grid) if k not in window_axes)]
        index = np.zeros((len(x.shape), *self.other_ids.shape), np.intp)
        for axis, twin in self.pairs.items():
            index[axis] += grid[twin]
        for position, axis in enumerate(indexed):
            index[axis] += starts[..., position]
        sizes = self.ids.shape
        if any(((i < 0) | (i >= n)).any() for i, n in zip(index, sizes, strict=True)):
            raise NotFusableError("an index is out of bounds")
        self.index = tuple(index)


@_rule
def _gather(tape: Tape, shape: Shape, x: Nodes, at: Nodes, /, **p: Any) -> Nodes:
    result = Nodes(np.zeros((1,) * len(shape), np.intp), shape)
    windows = _Windows(x, result, at.known(tape), p["dimension_numbers"])
    row_axis = None if x.row_axis is None else windows.whole[x.row_axis]
    return Nodes(np.asarray(windows.ids[windows.index]), shape, row_axis)


def _scatter(
    op: str | None,
    tape: Tape,
    shape: Shape,
    x: Nodes,
    at: Nodes,
    new: Nodes,
    /,
    **p: Any,
) -> Nodes:
    if op is None and (combine := p["update_jaxpr"]) and combine.outvars != combine.invars[1:]:
        raise NotFusableError("it applies a function at an index")
    windows = _Windows(x, new, at.known(tape), p["dimension_numbers"])
    ids = windows.ids.copy()
    positions = np.ravel(np.ravel_multi_index(windows.index, ids.shape)).tolist()
    if op is None and len(set(positions)) < len(positions):
        raise NotFusableError("it sets an entry twice")
    for position, node in zip(positions, windows.other_ids.ravel().tolist(), strict=True):
        old = int(ids.flat[position])
        ids.flat[position] = node if op is None else tape.binary(op, old, node)
    rows = [axis for axis, twin in windows.whole.items() if twin == new.row_axis]
    return joined(ids, shape, [x, *(Nodes(ids, shape, axis) for axis in rows)])


RULES["scatter"] = partial(_scatter, None)
RULES.update({f"scatter-{op}": partial(_scatter, op) for op in ("add", "sub", "mul")})
