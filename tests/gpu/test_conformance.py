"""One suite for every back end. `-k hardware` selects the cases that need a GPU."""

import functools

import filter_cases
import jax
import pytest
from back_ends import CPU, HARDWARE, STAND_IN, outcomes
from checks import assert_close
from entries import quick_compiles
from step_cases import CASES
from workloads import WORKLOADS


@pytest.fixture(scope="module", params=[*CPU, *STAND_IN, *HARDWARE], ids=str)
def back_end(request):
    return request.param


@pytest.fixture(scope="module")
def n_obs(back_end):
    """How many of each workload's individuals are used. None is all."""
    return None if back_end in HARDWARE else filter_cases.FEW


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Lets the children share what XLA compiles."""
    return {
        "JAX_COMPILATION_CACHE_DIR": tmp_path_factory.mktemp("compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }


@pytest.fixture(scope="module")
def actual(back_end, n_obs, compiled):
    @functools.cache
    def run(*names):
        filters = {name: filter_cases.arguments(name, n_obs) for name in names if name in WORKLOADS}
        steps = [name for name in names if name in CASES]
        return back_end.run(outcomes, back_end, steps, filters, **compiled)

    if back_end in HARDWARE:
        # Skip before preparing the whole workloads.
        run()

    def result(name, *, on_gpu=True):
        # The driver compiles for long, so there each case has its own child, and `-n` spreads them.
        result, work, error = (run(name) if back_end in HARDWARE else run(*CASES, *WORKLOADS))[name]
        if error:
            pytest.fail(error, pytrace=False)
        if back_end in STAND_IN:
            assert not {"refusals", "leaks"} & set(work)
            assert ("launches" in work) == on_gpu
        return result

    return result


@functools.cache
def _reference(function, *arguments):
    with quick_compiles(), jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_step(back_end, actual, name):
    case = CASES[name]
    stays_on_host = back_end.route == "xla" and name.endswith("_in_numpy")
    result = actual(name, on_gpu=case.has_gpu_code and not stays_on_host)
    assert_close(result, _reference(case.expected), case.tolerance)


@pytest.mark.parametrize("name", WORKLOADS)
def test_filter(actual, n_obs, name):
    passes, (expected, value) = actual(name), _reference(filter_cases.expected, name, n_obs)
    assert_close(passes, expected, 1e-9)
    for values in passes["values"][0], passes["gradient"][0]:
        assert_close((values, values.sum()), (expected["values"][0], value))
    assert_close(passes["scores"][0].sum(axis=0), expected["gradient"][1], 1e-9)
