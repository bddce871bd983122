"""The JAX primitive that runs any kernel, and its rule for each transformation.

Every operand starts with `batch_axes` axes from `vmap`. One of size 1 is reused.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from skillmodels_rs import _native, _sharding
from skillmodels_rs._kernel import Kernel

_TARGET = f"skillmodels_rs_{_native.VERSION}"
_primitive = Primitive("skillmodels_rs")
_primitive.multiple_results = True


def bind(kernel: Kernel, operands: Sequence[Any], batch_axes: int = 0) -> list[Any]:
    """Run `kernel` on float64 arrays or tracers."""
    operands = _sharding.varying_alike(operands)
    return list(_primitive.bind(*operands, kernel=kernel, batch_axes=batch_axes))


def _result_types(*avals: Any, kernel: Kernel, batch_axes: int) -> list[Any]:
    batch = np.broadcast_shapes(*(aval.shape[:batch_axes] for aval in avals))
    n_rows = avals[0].shape[batch_axes]
    return [
        _sharding.result_type(
            avals,
            (*batch, *output.full_shape(n_rows)),
            batch_axes + output.per_row,
        )
        for output in kernel.outputs
    ]


@lru_cache(maxsize=256)
def _compiled(kernel: Kernel, batch_axes: int) -> Callable[..., Any]:
    return jax.jit(partial(_primitive.bind, kernel=kernel, batch_axes=batch_axes))


def _eager(*operands: jax.Array, kernel: Kernel, batch_axes: int) -> Any:
    if not kernel.is_native:
        return _stepwise(*operands, kernel=kernel, batch_axes=batch_axes)
    with jax.disable_jit(False):
        return _compiled(kernel.native_part(), batch_axes)(*operands)


def _stepwise(*operands: jax.Array, kernel: Kernel, batch_axes: int) -> Any:
    if not batch_axes:
        assert kernel.stepwise is not None
        return kernel.stepwise(*operands)
    (size,) = np.broadcast_shapes(*(x.shape[:1] for x in operands))
    axes = [0 if len(x) == size else None for x in operands]
    inner = partial(_stepwise, kernel=kernel, batch_axes=batch_axes - 1)
    return jax.vmap(inner, tuple(axes))(*(x if len(x) == size else x[0] for x in operands))


@cache
def _register(platform: str) -> None:
    handler = {"cpu": _native.CPU_HANDLER, "CUDA": _native.CUDA_HANDLER}[platform]
    # Once its back ends have started, JAX registers a handler at once.
    jax.devices()
    try:
        jax.ffi.register_ffi_target(_TARGET, handler, platform)
    except jax.errors.JaxRuntimeError as error:
        raise RuntimeError(
            f"jax {jax.__version__} does not accept this build of skillmodels-rs. "
            "Upgrade skillmodels-rs, or run `pip install 'jax>=0.9,<0.13'`."
        ) from error


def _lower(platform: str, ctx: Any, *operands: Any, kernel: Kernel, batch_axes: int) -> Any:
    if not kernel.is_native:
        # The transition was traced outside `shard_map`'s types, which no longer matter.
        plain = [jax.core.ShapedArray(aval.shape, aval.dtype) for aval in ctx.avals_in]
        function = partial(_stepwise, kernel=kernel, batch_axes=batch_axes)
        return mlir.lower_fun(function)(ctx.replace(avals_in=plain), *operands)
    _register(platform)
    if platform == "CUDA":
        # JAX has claimed most of the card, so scratch memory is one more result.
        length = kernel.runner().scratch_length(ctx.avals_in[0].shape[batch_axes])
        ctx = ctx.replace(avals_out=[*ctx.avals_out, jax.core.ShapedArray((length,), np.float64)])
    attributes = {"batch_axes": np.int64(batch_axes), "kernel": kernel.spec}
    results = jax.ffi.ffi_lowering(_TARGET)(ctx, *operands, **attributes)
    return list(results)[: len(kernel.outputs)]


def _batch(_: Any, operands: Any, axes: Any, *, kernel: Kernel, batch_axes: int) -> Any:
    if all(axis is None for axis in axes):
        return bind(kernel, operands, batch_axes), [None] * len(kernel.outputs)
    moved = [
        jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    return bind(kernel, moved, batch_axes + 1), [0] * len(kernel.outputs)


def _jvp(primals: Any, tangents: Any, *, kernel: Kernel, batch_axes: int) -> Any:
    given = tuple(not isinstance(tangent, ad.Zero) for tangent in tangents)
    results = bind(kernel, primals, batch_axes)
    if not any(given):
        return results, [ad.Zero(jax.typeof(result)) for result in results]
    operands = [*primals, *compress(tangents, given)]
    return results, bind(kernel.tangent(given), operands, batch_axes)


def _transpose(cotangents: Any, *operands: Any, kernel: Kernel, batch_axes: int) -> Any:
    n_primals = len(operands) - kernel.n_linear
    primals, linear = operands[:n_primals], operands[n_primals:]
    if kernel.transposed is None or any(map(ad.is_undefined_primal, primals)):
        raise TypeError(f"The {kernel} step is not linear, so it has no transpose.")
    transposed = kernel.transposed()
    cotangents = map(ad.instantiate_zeros, cotangents)
    bars = bind(transposed, [*primals, *cotangents], batch_axes)
    if transposed.varied != kernel.varied:
        bars = list(compress(bars, compress(kernel.varied, transposed.varied)))

    def fitted(bar: jax.Array, operand: Any) -> jax.Array | None:
        if not ad.is_undefined_primal(operand):
            return None
        reused = [k for k in range(batch_axes) if operand.aval.shape[k] != bar.shape[k]]
        bar = bar.sum(reused, keepdims=True) if reused else bar
        return _sharding.sharded_like(bar, operand.aval)

    return [*(None for _ in primals), *map(fitted, bars, linear)]


_primitive.def_abstract_eval(_result_types)
_primitive.def_impl(_eager)
mlir.register_lowering(_primitive, partial(_lower, "cpu"), platform="cpu")
mlir.register_lowering(_primitive, partial(_lower, "CUDA"), platform="cuda")
batching.fancy_primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
