"""The keyword `weights` of `get_maximization_inputs`."""

import pickle

import cases
import jax
import numpy as np
import pytest
from checks import assert_close, assert_mentions
from entries import each_path, ours, quick_compiles
from jax.sharding import Mesh

COUNTS = np.arange(19) % 3


def _weighted(case, weights=COUNTS):
    return case.with_data(case.data.assign(survey=np.repeat(weights, 3)))


def _sums(inputs, params):
    with quick_compiles():
        return [inputs[key](params) for key in ("loglike", "loglike_and_gradient", "hessian")]


@pytest.mark.parametrize(
    ("path", "on_mesh"), [("linear", False), ("fused", False), ("fused", True), ("unfused", False)]
)
def test_whole_weights_repeat_individuals(path, on_mesh):
    case = _weighted(cases.small(path, attrition=0.3)).with_options(clipping_upper_bound=-0.5)
    rows = (3 * np.repeat(np.arange(19), COUNTS)[:, None] + np.arange(3)).ravel()
    repeated = case.with_data(case.data.iloc[rows].set_axis(case.data.index[: len(rows)]))
    mesh = Mesh(jax.devices(), ("individuals",)) if on_mesh else None
    inputs = ours(case.with_data(case.data[::-1]), weights="survey", mesh=mesh)
    assert_close(_sums(inputs, case.params), _sums(ours(repeated), case.params))
    with quick_compiles():
        assert_close(inputs["loglikeobs"](case.params), COUNTS * case.textbook.contributions)
        assert_close(inputs["scores"](case.params), COUNTS[:, None] * case.textbook.scores, 1e-9)
        debugged = inputs["debug_loglike"](case.params)
    assert_close(debugged["value"], float(COUNTS @ case.textbook.contributions))


@each_path
def test_a_weight_of_zero_removes_an_individual_who_overflows(path):
    case = _weighted(cases.small(path, n_observed=1, missing=0))
    broken = case.with_cells({(0, 0, "f0_m0"): 1.7e308, (0, 0, "f0_m1"): -1.7e308})
    with quick_compiles():
        assert not np.isfinite(ours(broken)["scores"](case.params)[0]).all()
    actual, expected = (_sums(ours(x, weights="survey"), case.params) for x in (broken, case))
    assert_close(actual, expected)


def test_weights_survive_pickling():
    case = _weighted(cases.small(), COUNTS / 4)
    loglike = pickle.loads(pickle.dumps(ours(case, weights="survey")["loglike"]))
    assert_close(loglike(case.params), float(COUNTS @ case.textbook.contributions / 4))


def test_a_weight_may_be_blank_where_nothing_is_measured():
    case = _weighted(cases.small(missing=0), COUNTS + 1.0)
    data = case.data.copy()
    data.loc[[(1, 2), (2, 0), (2, 1), (2, 2)]] = np.nan
    case = case.with_data(data)
    actual = ours(case, weights="survey")["loglikeobs"](case.params)
    assert_close(actual, (COUNTS + 1) * case.textbook.contributions)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([-1, -1, -1], "not negative"),
        ([np.inf] * 3, "finite"),
        ([np.nan] * 3, "missing"),
        ([1, np.nan, 1], "missing"),
        ([1, 2, 1], "constant within"),
    ],
)
def test_bad_weights_are_named(values, cause):
    case = _weighted(cases.small(missing=0), np.ones(19))
    case = case.with_cells({(7, t, "survey"): value for t, value in enumerate(values)})
    with pytest.raises(ValueError, match=cause) as error:
        ours(case, weights="survey")
    assert_mentions(error, "'survey'", 7)


@pytest.mark.parametrize(("value", "cause"), [(0, "all zero"), ("heavy", "must hold numbers")])
def test_a_useless_column_is_named(value, cause):
    with pytest.raises(ValueError, match=f"'survey'.*{cause}"):
        ours(_weighted(cases.small(), [value] * 19), weights="survey")


def test_weights_must_name_a_column():
    case = cases.small()
    with pytest.raises(ValueError, match=r"`weights`.*'survey'"):
        ours(case, weights="survey")
    for weights in COUNTS, case.data["f0_m0"], True:
        with pytest.raises(TypeError, match="`weights` must name a column"):
            ours(case, weights=weights)
