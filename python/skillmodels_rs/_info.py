"""Where calls run."""

from typing import Any

import jax

from skillmodels_rs import _native

__version__ = _native.VERSION


def is_cuda(device: Any) -> bool:
    return bool(device.platform == "gpu" and "cuda" in device.client.platform_version.lower())


def host_device() -> str:
    """Where calls on NumPy arrays run, in words."""
    name = _native.device()
    return f"the CPU with {_native.instruction_set()}" if name == "cpu" else f"the GPU {name}"


def jax_device(device: Any) -> str:
    """Where calls on this JAX device's arrays run, in words."""
    return f"the GPU {device.device_kind}" if is_cuda(device) else host_device()


def info() -> dict[str, Any]:
    """The "instruction_set", the number of "threads", the "device" of calls on NumPy arrays,
    and JAX's "devices"."""
    return {
        "instruction_set": _native.instruction_set(),
        "threads": _native.n_threads(),
        "device": _native.device(),
        "devices": [f"{device.platform}:{device.id}" for device in jax.devices()],
    }
