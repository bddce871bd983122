"""Which models are fused, and the warning for those that are not."""

import warnings

import cases
import pytest
import skillmodels_rs
from entries import accelerated, assert_same_likelihood, ours, theirs, value_and_gradient
from jax.scipy.stats import norm
from models import Design
from skillmodels.common import transition_functions
from skillmodels.common.decorators import register_params

BUILT_IN = [x.removeprefix("params_") for x in dir(transition_functions) if x.startswith("params_")]


def _case(*transitions, **design):
    return cases.from_design(Design(7, transitions, n_periods=3, n_indicators=2, **design))


def _obstacle(spec):
    transition = skillmodels_rs.make_predict(spec).transition
    return transition and transition.obstacle


@pytest.mark.parametrize("n_factors", [1, 2, 7])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_function_is_fused(name, n_factors):
    for n_observed in (0, 2):
        assert not _obstacle(Design(7, (name,) * n_factors, n_observed=n_observed).spec())


@pytest.mark.parametrize("n_factors", [2, 7])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_function_is_fused_with_a_control_function(name, n_factors):
    spec = Design(7, (*(name,) * (n_factors - 1), "linear"), n_observed=2).spec()
    assert not _obstacle(cases.endogenous(spec, corrected=True))


@register_params(params=[])
def without_parameters(f0, params):
    return 0.5 * f0


@register_params(params=["slope"])
def probit(f0, params):
    return (f0 > 0) * 2 * f0 + norm.cdf(params["slope"] * f0)


@pytest.mark.parametrize("transition", ["translog", without_parameters, probit])
def test_model_of_one_factor(transition):
    case = _case(transition)
    assert not _obstacle(case.spec)
    actual, expected = (value_and_gradient(entry(case), case.params) for entry in (ours, theirs))
    assert_same_likelihood(actual, expected)


def _make_loglikeobs(case):
    return skillmodels_rs.make_loglikeobs(case.spec, case.data)


@pytest.mark.parametrize("entry", [accelerated, ours, _make_loglikeobs])
@pytest.mark.parametrize("path", cases.TRANSITIONS)
def test_set_up_warns_once_if_the_model_is_not_fused(entry, path):
    case = cases.small(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        entry(case)
    found = [(w.category, "`sort`" in str(w.message)) for w in caught if "fuse" in str(w.message)]
    assert found == [(UserWarning, True)] * (path == "unfused")
