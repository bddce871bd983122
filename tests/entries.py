"""The ways to set up a case's likelihood, and checks of the result."""

import contextlib
import warnings

import jax
import numpy as np
import pytest
import skillmodels
import skillmodels_rs
from cases import TRANSITIONS
from checks import assert_close
from skillmodels_rs import SkillmodelsDiffersWarning


def theirs(case, **arguments):
    return skillmodels.get_maximization_inputs(
        case.spec, case.data, chs_options=case.options, **arguments
    )


def ours(case, **arguments):
    return skillmodels_rs.get_maximization_inputs(
        case.spec, case.data, chs_options=case.options, **arguments
    )


def accelerated(case, **arguments):
    with skillmodels_rs.accelerate():
        return theirs(case, **arguments)


def with_our_predict(case, **arguments):
    with skillmodels_rs.accelerate(predict_only=True):
        return theirs(case, **arguments)


each_entry = pytest.mark.parametrize("entry", [accelerated, ours])
each_path = pytest.mark.parametrize("path", TRANSITIONS)
each_nonlinear_path = pytest.mark.parametrize("path", ["fused", "unfused"])


@contextlib.contextmanager
def quick_compiles():
    """For code that runs once on little data, where compiling is the cost."""
    name = "jax_disable_most_optimizations"
    before = jax.config.values[name]
    jax.config.update(name, True)
    try:
        yield
    finally:
        jax.config.update(name, before)


@contextlib.contextmanager
def differing(*causes):
    """Expect one warning that skillmodels differs for each cause, and no other."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    messages = [str(w.message) for w in caught if w.category is SkillmodelsDiffersWarning]
    assert len(messages) == len(causes), messages
    for cause, message in zip(causes, messages, strict=True):
        assert cause in message
        assert "skillmodels" in message


def value_and_gradient(inputs, params):
    with quick_compiles():
        return inputs["loglike_and_gradient"](params)


def assert_same_likelihood(actual, expected, gradient_tolerance=1e-9, tolerance=1e-10):
    """Compare two pairs of a value and a gradient."""
    assert_close(actual[0], float(expected[0]), tolerance)
    assert_close(np.asarray(actual[1]), np.asarray(expected[1]), gradient_tolerance)


def assert_textbook(inputs, case, tolerance=1e-10):
    """Check the value and the gradient."""
    expected = case.textbook.contributions.sum(), case.textbook.scores.sum(axis=0)
    assert_same_likelihood(
        value_and_gradient(inputs, case.params), expected, 10 * tolerance, tolerance
    )


def assert_textbook_by_individual(inputs, case, tolerance=1e-10):
    with quick_compiles():
        assert_close(inputs["loglikeobs"](case.params), case.textbook.contributions, tolerance)
        assert_close(inputs["scores"](case.params), case.textbook.scores, 10 * tolerance)
