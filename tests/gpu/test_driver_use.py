"""How often we call the driver, and what we say when it fails."""

import contextlib
import ctypes
import io
import os
import runpy
import threading

import jax
import numpy as np
import problems
import pytest
import skillmodels_rs
import stand_in
import textbook
from back_ends import HARDWARE, STAND_IN
from checks import assert_close, evaluate, quick_jit, with_gradient
from child_process import run_python
from step_cases import quadratic
from transformations import TRANSFORMATIONS

COPIES, XLA = STAND_IN


def _error(function):
    try:
        jax.block_until_ready(function())
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"


@contextlib.contextmanager
def _fault(name):
    os.environ["STAND_IN_FAULT"] = name
    yield
    del os.environ["STAND_IN_FAULT"]


def _calls():
    """One kernel and its adjoint: at first use, again, and on other sizes and data."""
    problem, other = quadratic(40, 2), quadratic(70, 2, seed=1)
    step = quick_jit(with_gradient(problem.bind()))
    return [stand_in.counted(lambda p=p: step(p.arrays))[1] for p in (problem, problem, other)]


def _from_threads():
    problem, barrier = problems.linear(3, 5), threading.Barrier(4)

    def work():
        barrier.wait()
        problem.run()

    def all_at_once():
        threads = [threading.Thread(target=work) for _ in range(barrier.parties)]
        for action in threading.Thread.start, threading.Thread.join:
            list(map(action, threads))

    with _fault("slow_compiler"):
        return stand_in.counted(all_at_once)[1]


def _faults():
    """Each story has a kernel of its own, so that it starts with its first use."""
    errors = {}
    for n, fault in enumerate(["miscompute", "no_memory"], 1):
        problem = problems.linear(40, n)
        with _fault(fault):
            errors[fault] = _error(lambda problem=problem: problem.run("jit"))
        errors[f"after {fault}"] = _error(lambda problem=problem: problem.run("jit"))

    problem = problems.linear(40, 3)
    outputs, pull_back = jax.vjp(problem.bind(), problem.arrays)
    jax.block_until_ready(pull_back(jax.tree.map(np.zeros_like, outputs)))
    with _fault("miscompute"):
        errors["after zeros"] = _error(lambda: pull_back(outputs))

    problem = problems.linear(40, 4)
    nans = jax.tree.map(lambda x: x * np.nan, problem.arrays)
    jax.block_until_ready(quick_jit(problem.bind())(nans))
    with _fault("miscompute"):
        errors["after NaN"] = _error(lambda: problem.run("jit"))
    return errors


def _stories():
    return {"calls": _calls(), "threads": _from_threads(), **_faults(), "all": stand_in.counts()}


@pytest.fixture(scope="module")
def stories():
    return {back_end: back_end.run(_stories) for back_end in STAND_IN}


each_route = pytest.mark.parametrize("back_end", STAND_IN, ids=str)


@each_route
def test_a_kernel_compiles_once(stories, back_end):
    assert [work.get("modules", 0) for work in stories[back_end]["calls"]] == [2, 0, 0]


def test_a_kernel_compiles_once_for_all_threads(stories):
    assert stories[COPIES]["threads"]["modules"] == 1


def test_after_first_use_xla_only_launches(stories):
    first, *later = stories[XLA]["calls"]
    assert first["copies"] > 0
    assert [set(work) for work in later] == [{"launches"}] * 2


@each_route
@pytest.mark.parametrize("story", ["miscompute", "after miscompute", "after zeros", "after NaN"])
def test_a_wrong_kernel_is_never_used(stories, back_end, story):
    assert "on the GPU but" in stories[back_end][story]
    assert "SKILLMODELS_RS_DEVICE=cpu" in stories[back_end][story]


@each_route
def test_lack_of_memory_is_named_and_passes(stories, back_end):
    assert "the GPU is out of memory" in stories[back_end]["no_memory"]
    assert stories[back_end]["after no_memory"] == "no error"


@each_route
def test_errors_leave_nothing_behind(stories, back_end):
    counts = stories[back_end]["all"]
    assert (counts["leaks"], counts["refusals"]) == (0, 0)


def _sharded():
    problem = quadratic(6, 2)
    names = [name for name in TRANSFORMATIONS if "shard" in name]
    results = {name: TRANSFORMATIONS[name](problem.bind(), problem.arrays) for name in names}
    return results, stand_in.counts()


def test_scratch_memory_on_a_mesh():
    problem = quadratic(6, 2)
    results, counts = XLA.run(_sharded, JAX_NUM_CPU_DEVICES=3)
    assert counts["launches"] > 0
    assert counts["refusals"] == 0
    expected = evaluate(problem.bind(textbook), problem.arrays)
    assert_close(results, dict.fromkeys(results, expected))


def _first_error(script="", interface="numpy", **environment):
    script += f"""
import problems, test_driver_use
result = test_driver_use._error(lambda: problems.linear().run({interface!r}))
"""
    return run_python(script, **environment)


@pytest.mark.parametrize(
    ("device", "fault", "message"),
    [
        ("gpu", None, "ValueError: `SKILLMODELS_RS_DEVICE` must be cpu, cuda or cuda:N, but is"),
        ("cuda:1", None, "RuntimeError: there is no such GPU"),
        ("cuda:0", "old_driver", "RuntimeError: the NVIDIA driver is too old"),
        ("cuda", "unknown_code", "cuInit returned the CUDA error 4711"),
    ],
)
def test_a_device_that_cannot_be_used(device, fault, message):
    assert message in _first_error(**stand_in.environment(device), STAND_IN_FAULT=fault)


def test_no_driver():
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a driver")
    assert "no NVIDIA driver is installed" in _first_error(SKILLMODELS_RS_DEVICE="cuda")


def test_a_jaxlib_that_rejects_our_handler():
    script = """
import skillmodels_rs, stand_in
skillmodels_rs._native.CPU_HANDLER = stand_in.capsule("stand_in_future_handler")
"""
    message = _first_error(script, "jit", **stand_in.environment())
    assert f"RuntimeError: jax {jax.__version__} does not accept this build" in message


def _reports():
    from models import Design

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_module("skillmodels_rs", run_name="__main__")
    design = Design(40, ("translog", "linear"), n_periods=2, n_indicators=2, missing=0.1)
    return printed.getvalue(), skillmodels_rs.compare(*design())


@pytest.mark.parametrize("back_end", [COPIES, *HARDWARE], ids=str)
def test_reports_name_the_gpu(back_end):
    printed, comparison = back_end.run(_reports)
    name = "the GPU Stand-in" if back_end == COPIES else "the GPU "
    assert f"JAX values and gradients, on {name}" in printed
    assert (f"NumPy values, on {name}" in printed) == (back_end.route == "copies")
    assert comparison.agrees
    assert comparison.path.startswith(f"fused, on {name}")
