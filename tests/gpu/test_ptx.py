"""What can be built for a GPU without one: NVIDIA's assembler, and JAX's lowering."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import filter_cases
import jax
import jax.extend
import problems
import pytest
from checks import random_like, with_gradient
from step_cases import elementary, quadratic

REGISTERS_OF_A_BLOCK = 1 << 16
STEPS = {
    "linear": problems.linear(3, 2),
    "elementary": elementary(3, 1, n_mixtures=1),
    "quadratic": quadratic(3, 2, n_mixtures=1),
    "unfused": problems.unfused(3, 2),
    "update": problems.update(3, 2),
}


def _run_tool(name, folder, *arguments):
    """What one of NVIDIA's tools reports."""
    packaged = Path(sysconfig.get_path("purelib")).glob(f"nvidia/*/bin/{name}")
    tool = next(packaged, None) or shutil.which(name)
    if tool is None:
        pytest.skip(f"{name} is missing: pip install nvidia-cuda-nvcc")
    command = [tool, "-arch", "sm_90", "--warning-as-error", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def assemble(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ptx")

    def run(kernel):
        (folder / "kernel.ptx").write_text(kernel.runner().ptx())
        _run_tool("ptxas", folder, "kernel.ptx")

    return run


def _kernels(jaxpr):
    for equation in jaxpr.eqns:
        if "kernel" in equation.params:
            yield equation.params["kernel"]
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _kernels(inner)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_assembles_with_its_adjoint_and_tangent(assemble, name):
    step, arrays = STEPS[name].bind(), STEPS[name].arrays

    def both_modes(arrays):
        return with_gradient(step)(arrays), jax.jvp(step, (arrays,), (random_like(arrays),))

    kernels = {k.spec: k for k in _kernels(jax.make_jaxpr(both_modes)(arrays).jaxpr)}
    assert len(kernels) >= 3
    for kernel in kernels.values():
        assemble(kernel)


@pytest.mark.parametrize("name", ["values", "gradient", "scores", "adjoint"])
def test_the_filter_assembles(assemble, name):
    kernels, *_ = filter_cases.arguments("chs_linear", filter_cases.FEW)
    assemble(kernels.get(name) or kernels["values"].adjoint((False, False, False, True)))


def test_long_code_links_in_parts_and_fits_a_team(tmp_path):
    kernels, *_ = filter_cases.arguments("translog6", filter_cases.FEW)
    ptx = kernels["gradient"].runner().ptx()
    assert ptx.count(".func") > 1
    (tmp_path / "kernel.ptx").write_text(ptx)
    _run_tool("ptxas", tmp_path, "-c", "--split-compile", "0", "kernel.ptx", "-o", "kernel.o")
    report = _run_tool("nvlink", tmp_path, "--verbose", "kernel.o", "-o", "kernel.cubin")
    registers = dict(re.findall(r"properties for '(\w+)':\n.*used (\d+) registers", report))
    assert set(registers) == {"rows", "fold"}, report
    threads = int(re.findall(r"\.maxntid (\d+)", ptx)[0])
    assert int(registers["rows"]) * threads <= REGISTERS_OF_A_BLOCK


@pytest.mark.parametrize("name", STEPS)
def test_lowering_for_cuda_adds_scratch_memory(name):
    problem = STEPS[name]
    traced = jax.jit(with_gradient(problem.bind())).trace(problem.arrays)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    lengths = re.findall(r"custom_call @\"?skillmodels_rs.*tensor<(\d+)xf64>\)", text)
    expected = {kernel.runner().scratch_length(3) for kernel in _kernels(traced.jaxpr.jaxpr)}
    assert max(map(int, lengths)) > 0
    assert set(map(int, lengths)) <= expected
