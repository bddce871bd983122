"""A set-up keeps the values that its transition functions read at that time."""

import pickle
import sys
import types

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skillmodels_rs
from checks import assert_close
from entries import ours, quick_compiles
from skillmodels.common.decorators import register_params

RATE, SHIFTS = 0.5, np.array([0.1, 0.2])
elsewhere = types.ModuleType("elsewhere")
elsewhere.rate = 1.0


@register_params(params=["slope"])
def fusable(states, params):
    return params["slope"] * jnp.tanh(RATE * states[0]) + states @ SHIFTS


@register_params(params=["slope"])
def unfusable(states, params):
    return fusable(jnp.sort(states), params)


@register_params(params=["slope"])
def reading_a_module(states, params):
    return elsewhere.rate * unfusable(states, params)


def _case(function):
    case = cases.small(n_periods=2)
    return case.with_spec(cases.with_transition(case.spec, f0=function))


def _set_up(case):
    inputs = ours(case)
    loglikeobs = skillmodels_rs.make_loglikeobs(case.spec, case.data)
    predict = skillmodels_rs.make_predict(case.spec)

    def predicted(function, states):
        coeffs = {"f0": np.ones(1), "f1": np.ones(3)}
        anchoring = np.ones((2, 2)), np.zeros((2, 2))
        belief = states, np.ones((1, 1, 2, 2))
        return function(*belief, 2, np.full(5, 0.2), coeffs, np.ones(2), *anchoring, [[]])[0]

    def evaluate():
        copied, states = (
            pickle.loads(pickle.dumps((inputs["loglike"], predict))),
            np.ones((1, 1, 2)),
        )
        return (
            inputs["loglike"](case.params),
            inputs["debug_loglike"](case.params)["filtered_states"].to_numpy(),
            jax.jvp(loglikeobs, (case.vector,), (case.vector,)),
            copied[0](case.params),
            [
                jax.jvp(lambda x, f=f: predicted(f, x), (states,), (states,))
                for f in (predict, copied[1])
            ],
        )

    return evaluate


@pytest.mark.parametrize("function", [fusable, unfusable])
def test_later_changes_reach_nothing(function, monkeypatch):
    case = _case(function)
    monkeypatch.setitem(globals(), "SHIFTS", SHIFTS.copy())
    with quick_compiles():
        expected, evaluate = _set_up(case)(), _set_up(case)
        monkeypatch.setitem(globals(), "RATE", 2.0)
        SHIFTS[:] = 0.4
        assert_close(evaluate(), expected)
        assert abs(ours(case)["loglike"](case.params) - expected[0]) > 0.01


def test_a_copy_that_cannot_keep_a_value_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)
    case = _case(reading_a_module)
    loglike = ours(case)["loglike"]
    monkeypatch.setattr(elsewhere, "rate", 2.0)
    with pytest.raises(RuntimeError, match="not what it was at set-up"):
        pickle.loads(pickle.dumps(loglike))(case.params)
