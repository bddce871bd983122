"""Arrays of tape positions, which stand in for the arrays of a traced function."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from skillmodels_rs._arguments import Shape
from skillmodels_rs._native import MAX_TAPE_LENGTH
from skillmodels_rs._tracing.tape import NotFusableError, Tape

Ids = NDArray[np.intp]


class Nodes(NamedTuple):
    """An array of `shape`. `ids` has size 1 on the axes along which it is constant.

    Along `row_axis` the entries belong to different sigma points, but share a formula.
    Any operation that would tell them apart mixes rows, and cannot be fused.
    """

    ids: Ids
    shape: Shape
    row_axis: int | None = None
    bound: float = math.inf
    """For integers, a number that none exceeds in size; see `integers.py`."""

    def along(self, axes: Iterable[int]) -> Ids:
        """`ids` at their true size on these axes."""
        shape = list(self.ids.shape)
        for axis in axes:
            if axis == self.row_axis:
                raise NotFusableError("it mixes rows")
            shape[axis] = self.shape[axis]
        check_size(shape)
        return np.broadcast_to(self.ids, shape)

    def placed(self, targets: Sequence[int], shape: Shape) -> "Nodes":
        """Axis k moves to `targets[k]` of an array of `shape`."""
        sizes = dict(zip(targets, self.ids.shape, strict=True))
        ids = self.ids.transpose(np.argsort(targets).tolist())
        ids = ids.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
        row_axis = None if self.row_axis is None else targets[self.row_axis]
        return Nodes(ids, shape, row_axis)

    def without(self, axes: Sequence[int], ids: Ids) -> "Nodes":
        """These rows and this shape less `axes`, filled with `ids`."""
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        row_axis = None if self.row_axis is None else kept.index(self.row_axis)
        return Nodes(ids, tuple(self.shape[axis] for axis in kept), row_axis)

    def known(self, tape: Tape) -> Ids:
        """The values of an array of constant indices."""
        ids = self.along(range(len(self.shape)))
        values = [tape.constants.get(node) for node in ids.ravel().tolist()]
        if None in values:
            raise NotFusableError("an index is computed")
        return np.array(values, np.intp).reshape(self.shape)


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MAX_TAPE_LENGTH // 8:
        raise NotFusableError("an array is too large")


def constants(tape: Tape, value: Any) -> Nodes:
    aval = jax.typeof(value)
    if not isinstance(aval, jax.core.ShapedArray) or getattr(aval.dtype, "kind", "V") not in "biuf":
        raise NotFusableError(f"it reads a constant of the type {aval}")
    check_size(aval.shape)
    array = np.asarray(value)
    if array.dtype.kind in "iu" and any(float(entry) != entry for entry in array.ravel().tolist()):
        raise NotFusableError("it reads an integer with more digits than float64 has")
    ids = [tape.constant(entry) for entry in array.ravel().tolist()]
    return Nodes(np.array(ids, np.intp).reshape(array.shape), array.shape)


def empty(shape: Shape) -> Nodes:
    return Nodes(np.zeros([size and 1 for size in shape], np.intp), shape)


def joined(ids: Ids, shape: Shape, parts: Iterable[Nodes]) -> Nodes:
    """An array made of `parts`, whose axes are aligned with its own."""
    row_axes = {part.row_axis for part in parts} - {None}
    row_axis = row_axes.pop() if row_axes else None
    if row_axes or (row_axis is not None and ids.shape[row_axis] != 1):
        raise NotFusableError("it treats rows differently")
    return Nodes(ids, shape, row_axis)


def elementwise(rule: Callable[..., int], shape: Shape, parts: Sequence[Nodes]) -> Nodes:
    if any(part.ids.size != 1 for part in parts):
        sizes = np.broadcast_shapes(*(part.ids.shape for part in parts))
        check_size(sizes)
        columns = [np.broadcast_to(part.ids, sizes).ravel().tolist() for part in parts]
    else:
        sizes, columns = (1,) * len(shape), [[part.ids.item()] for part in parts]
    result = joined(np.empty(sizes, np.intp), shape, parts)
    result.ids.flat = list(map(rule, *columns))
    return result


def reduced(rule: Callable[[list[int]], int], x: Nodes, axes: Sequence[int]) -> Nodes:
    ids = np.moveaxis(x.along(axes), axes, range(-len(axes), 0))
    sizes = ids.shape[: ids.ndim - len(axes)]
    groups = ids.reshape(math.prod(sizes), math.prod(ids.shape[len(sizes) :]))
    results = np.array(list(map(rule, groups.tolist())), np.intp)
    return x.without(axes, results.reshape(sizes))
