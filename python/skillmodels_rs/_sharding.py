"""What JAX's types say about devices: `shard_map`'s varying axes, and explicit shardings."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec


def varying_axes(aval: Any) -> frozenset[Any]:
    # JAX 0.9 calls this `vma`.
    return frozenset(aval.mat.varying if hasattr(aval, "mat") else aval.vma)


def varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, JAX then sums a shared operand's cotangent over the shards."""
    own = [varying_axes(jax.typeof(operand)) for operand in operands]
    lacking = [tuple(frozenset().union(*own) - axes) for axes in own]
    return [
        jax.lax.pcast(operand, axes, to="varying") if axes else operand
        for operand, axes in zip(operands, lacking, strict=True)
    ]


def result_type(avals: Sequence[Any], shape: tuple[int, ...], row_axis: int | None) -> Any:
    """A result whose rows are sharded like those of the first operand."""
    spec: list[Any] = [None] * len(shape)
    if row_axis is not None:
        spec[row_axis] = avals[0].sharding.spec[row_axis]
    on_mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    sharding = on_mesh.sharding.update(spec=PartitionSpec(*spec))
    return on_mesh.update(shape=shape, sharding=sharding, weak_type=False)


def sharded_like(value: jax.Array, aval: Any) -> jax.Array:
    if jax.typeof(value).sharding.spec == aval.sharding.spec:
        return value
    resharded: jax.Array = jax.sharding.reshard(value, aval.sharding)
    return resharded
