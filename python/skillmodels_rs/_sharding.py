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


def result_type(avals: Sequence[Any], shape: tuple[int, ...], n_leading: int) -> Any:
    """A result whose leading axes, the batch axes and perhaps the rows, are sharded like those
    of the first operand that has them in full."""
    spec: list[Any] = [None] * len(shape)
    for axis in range(n_leading):
        spec[axis] = next(x for x in avals if x.shape[axis] == shape[axis]).sharding.spec[axis]
    on_mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    sharding = on_mesh.sharding.update(spec=PartitionSpec(*spec))
    return on_mesh.update(shape=shape, sharding=sharding, weak_type=False)


def sharded_like(value: jax.Array, aval: Any) -> jax.Array:
    if jax.typeof(value).sharding.spec == aval.sharding.spec:
        return value
    resharded: jax.Array = jax.sharding.reshard(value, aval.sharding)
    return resharded
