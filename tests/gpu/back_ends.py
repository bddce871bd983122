"""The back ends. Each runs in a child process, as the settings are read only once."""

import os
import platform
import traceback
from functools import partial
from typing import Any, NamedTuple

import jax
import pytest
import skillmodels_rs
import stand_in
from checks import quick_jit
from child_process import run_python
from skillmodels_rs import _dispatch, _info
from step_cases import CASES

_INSTRUCTION_SETS = {"x86_64": ["avx512", "avx2"], "aarch64": ["neon"], "arm64": ["neon"]}
# The errors of a machine that lacks a back end. Any other error is a failure.
_ABSENCES = "but this processor has", "no NVIDIA driver is installed", "there is no such GPU"
# The driver compiles for minutes, and compute-sanitizer is slow.
_HARDWARE_SECONDS = 3600


class BackEnd(NamedTuple):
    kind: str
    """One of "cpu", "stand_in" and "hardware"."""
    route: str
    """An instruction set, or how a call reaches the GPU: with "copies" or through "xla".
    With "default" nothing asks for it."""

    def __str__(self):
        return "_".join(self)

    def environment(self):
        if self.kind == "cpu":
            settings = {"SKILLMODELS_RS_DEVICE": "cpu", "SKILLMODELS_RS_SIMD": self.route}
            return settings | {"JAX_PLATFORMS": "cpu"}
        device = "cuda" if self.route == "copies" else None
        if self.kind == "stand_in":
            return stand_in.environment(device)
        return {
            "SKILLMODELS_RS_DEVICE": device,
            "JAX_PLATFORMS": "cpu" if device else None,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }

    def run(self, function, *arguments, **environment):
        """Call a function that can be pickled on this back end, or skip if it is absent."""
        absence, result = run_python(
            "import back_ends\nresult = back_ends.in_child(*given)",
            (self, function, arguments),
            **({"timeout": _HARDWARE_SECONDS} if self.kind == "hardware" else {}),
            **self.environment() | environment,
        )
        if absence is None:
            return result
        if self.kind == "stand_in" or (self.kind == "hardware" and _gpu_is_required()):
            pytest.fail(absence, pytrace=False)
        pytest.skip(absence)


CPU = [BackEnd("cpu", name) for name in [*_INSTRUCTION_SETS.get(platform.machine(), []), "scalar"]]
STAND_IN = [BackEnd("stand_in", route) for route in ("copies", "xla")]
HARDWARE = [BackEnd("hardware", route) for route in ("copies", "xla")]


def _gpu_is_required():
    return os.environ.get("SKILLMODELS_RS_REQUIRE_GPU") == "1"


def in_child(back_end, function, arguments):
    """Why the back end is absent or None, and the result of `function` on it."""
    try:
        info = skillmodels_rs.info()
    except (RuntimeError, ValueError) as error:
        if not any(absence in str(error) for absence in _ABSENCES):
            raise
        return str(error), None
    assert (info["device"] != "cpu") == (back_end.route == "copies")
    assert back_end.kind != "cpu" or info["instruction_set"] == back_end.route
    if back_end == ("hardware", "xla") and not _info.is_cuda(jax.devices()[0]):
        return "JAX has no CUDA device", None
    if back_end == ("stand_in", "xla"):
        stand_in.replace_cpu_by_cuda()
    return None, function(*arguments)


class Outcome(NamedTuple):
    result: Any = None
    work: dict | None = None
    """On the stand-in, its `counts`."""
    error: str | None = None


def _passes(kernels, rows, params, weights):
    """The filter's three passes, and the gradient of a weighted sum of its values."""

    def run(name, params):
        return _dispatch.run(kernels[name], [*rows, params, *[weights**0] * (name == "gradient")])

    def every_pass(params):
        results = {name: run(name, params) for name in kernels}
        return results | {"adjoint": jax.grad(lambda p: run("values", p)[0] @ weights)(params)}

    return quick_jit(every_pass)(params)


def outcomes(back_end, steps, filters):
    """Run some cases. `filters` has the arguments of `_passes` for each workload."""

    def outcome(task):
        try:
            result, work = stand_in.counted(task) if back_end in STAND_IN else (task(), None)
            return Outcome(jax.device_get(result), work)
        except Exception:
            return Outcome(error=traceback.format_exc())

    tasks = {name: CASES[name].actual for name in steps}
    tasks |= {name: partial(_passes, *arguments) for name, arguments in filters.items()}
    return {name: outcome(task) for name, task in tasks.items()}
