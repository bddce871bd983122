"""Sends a call to the native code: NumPy arrays directly, and JAX arrays through XLA."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from skillmodels_rs import _arguments, _fork, _primitive
from skillmodels_rs._arguments import Array
from skillmodels_rs._kernel import Kernel


def require_jax() -> None:
    """Raise an error where a computation in JAX would hang."""
    if _fork.jax_is_inherited():
        raise RuntimeError(
            "This call needs JAX, which cannot compute in a forked process once its parent "
            "has started JAX or imported skillmodels. That includes a forkserver's workers. "
            'Start the workers with `multiprocessing.get_context("spawn")`, or use joblib.'
        )


def is_numpy(arrays: Sequence[Array]) -> bool:
    return all(type(array) is np.ndarray for array in arrays)


def require_x64() -> None:
    if not jax.enable_x64.value:
        raise ValueError(
            "JAX arrays need 64-bit mode. Call "
            '`jax.config.update("jax_enable_x64", True)` before you create any.'
        )


def run(kernel: Kernel, operands: Sequence[Array]) -> list[Any]:
    """The kernel's outputs, as JAX arrays if any operand is one."""
    if not is_numpy(operands):
        require_x64()
        require_jax()
        return _primitive.bind(kernel, [jnp.asarray(x, jnp.float64) for x in operands])
    n_rows = len(operands[0])
    outputs = [np.empty(output.full_shape(n_rows)) for output in kernel.outputs]
    kernel.runner().run(n_rows, operands, outputs)
    return outputs


def checked(kernel: Kernel, arguments: dict[str, Any]) -> list[Array]:
    """The kernel's inputs, each checked against its declaration.

    `trans_coeffs` is a list of arrays, from whose shapes the kernel was built.
    """
    n_rows, pieces = len(arguments[kernel.inputs[0].name]), iter(arguments.get("trans_coeffs", ()))
    return [
        next(pieces)
        if name == "trans_coeffs"
        else _arguments.shaped(name, arguments[name], (n_rows, *shape) if per_row else shape)
        for name, shape, per_row in kernel.inputs
    ]


def call(kernel: Kernel, **arguments: Any) -> dict[str, Any]:
    """`run`, with names for the inputs and the outputs."""
    results = run(kernel, checked(kernel, arguments))
    return {output.name: x for output, x in zip(kernel.outputs, results, strict=True)}
