"""Where calls run."""

from typing import Any

import jax

from skillmodels_rs import _native


def info() -> dict[str, Any]:
    """The instruction set, the number of threads and JAX's devices."""
    return {
        "instruction_set": _native.instruction_set(),
        "threads": _native.n_threads(),
        "devices": [f"{device.platform}:{device.id}" for device in jax.devices()],
    }
