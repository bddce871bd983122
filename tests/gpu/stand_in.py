"""Builds and controls the stand-in for NVIDIA's driver, whose source is in `driver`."""

import ctypes
import functools
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jax.interpreters import mlir
from skillmodels_rs import _native, _primitive

_HERE = Path(__file__).parent
_TARGET = _HERE.parents[1] / "target" / "stand-in"
_LIBRARY = _TARGET / "release" / "libcuda.so"


@functools.cache
def build():
    """The path of the library."""
    if sys.platform != "linux":
        pytest.skip("the stand-in driver needs Linux")
    command = ["cargo", "build", "--quiet", "--release", "--target-dir", _TARGET]
    subprocess.run(command, cwd=_HERE / "driver", check=True)
    return _LIBRARY


def environment(device=None):
    """The variables of a child process that finds the stand-in, and no other GPU."""
    return {
        "LD_LIBRARY_PATH": build().parent,
        "JAX_PLATFORMS": "cpu",
        "SKILLMODELS_RS_DEVICE": device,
    }


@functools.cache
def _library():
    return ctypes.CDLL(_LIBRARY)


def _count(name):
    count = _library().stand_in_count
    count.restype = ctypes.c_uint64
    return count(name)


def counts():
    """What the stand-in has done in this process."""
    return {
        "modules": _count(b"cuModuleLoadData"),
        "launches": _count(b"cuLaunchKernel"),
        "copies": _count(b"cuMemcpyHtoDAsync") + _count(b"cuMemcpyDtoHAsync"),
        "allocations": _count(b"cuMemAlloc"),
        "leaks": _count(b"cuMemAlloc") - _count(b"cuMemFree"),
        "waits": _count(b"cuStreamSynchronize"),
        "starts": _count(b"cuInit"),
        "refusals": _count(b"refusals"),
    }


def details():
    """What its launches and its linker have done."""
    names = "instructions", "vectors", "teams", "cuLaunchKernel", "cuLinkCreate", "cuLinkDestroy"
    return {name: _count(name.encode()) for name in names}


def counted(function, counts=counts):
    """The result of `function`, and the nonzero `counts` of its work."""
    before, result = counts(), jax.block_until_ready(function())
    return result, {name: n - before[name] for name, n in counts().items() if n != before[name]}


def capsule(name):
    """One of the stand-in's XLA handlers."""
    return jax.ffi.pycapsule(_library()[name])


def replace_cpu_by_cuda():
    """Make JAX's CPU platform use our CUDA lowering and our CUDA handler."""
    unwrap = ctypes.pythonapi.PyCapsule_GetPointer
    unwrap.argtypes, unwrap.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
    _library().stand_in_wrap(ctypes.c_void_p(unwrap(_native.CUDA_HANDLER, None)))
    jax.ffi.register_ffi_target(_primitive._TARGET, capsule("stand_in_trampoline"), "cpu")
    lowering = functools.partial(_primitive._lower, "CUDA")
    mlir.register_lowering(_primitive._primitive, lowering, platform="cpu")
