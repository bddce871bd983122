"""The filter's short cuts give the same likelihood where only some individuals can take them."""

import cases
import numpy as np
import pytest
from checks import assert_close
from child_process import run_python
from entries import assert_textbook, assert_textbook_by_individual, ours
from models import Design


def _case(transition, n_obs=150):
    design = Design(n_obs, (transition, "linear"), n_periods=3, n_mixtures=2, attrition=0.2)
    return cases.from_design(design)


@pytest.mark.parametrize("sd", [0.5, 0.05, 0.03, 1e-3])
def test_measurements_of_any_precision(sd):
    case = _case("translog").with_values({("meas_sds", 1, "f0_m1", "-"): sd})
    assert_textbook(ours(case), case)


def _beyond_the_limit(n_obs):
    """Two individuals have no first measurement, and keep a wide prior."""
    case = _case("log_ces", n_obs).with_cells(
        {(person, 0, f"f0_m{k}"): np.nan for person in (3, 77) for k in range(3)}
    )
    wide = {("initial_cholcovs", 0, f"mixture_{m}", "f0-f0"): 500.0 for m in range(2)}
    return case.with_values(wide)


def test_a_ces_function_beyond_its_limit_for_a_few():
    case = _beyond_the_limit(150)
    inputs = ours(case)
    assert_textbook(inputs, case)
    assert_textbook_by_individual(inputs, case)


def test_the_bits_do_not_depend_on_which_thread_meets_them():
    case = _beyond_the_limit(4000)
    script = """
        function, params = given
        result = {function(params)[1].tobytes() for _ in range(20)}
    """
    given = ours(case)["loglike_and_gradient"], case.params
    one, three = (run_python(script, given, RAYON_NUM_THREADS=n) for n in (1, 3))
    assert len(one | three) == 1


@pytest.mark.parametrize("transition", ["translog", "log_ces", "log_ces_general"])
def test_the_hessian_is_the_slope_of_the_gradient(transition):
    case = _case(transition)
    inputs, direction = ours(case), np.random.default_rng(0).normal(size=len(case.params))
    up, down = (
        inputs["loglike_and_gradient"](case.params.add(step * direction, axis=0))[1]
        for step in (1e-6, -1e-6)
    )
    assert_close(inputs["hessian"](case.params) @ direction, (up - down) / 2e-6, 1e-6)
