"""Inputs on which skillmodels is silently wrong: we are right, or we name the cause."""

import cases
import numpy as np
import pandas as pd
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close, assert_identical, assert_mentions
from entries import (
    assert_textbook,
    assert_textbook_by_individual,
    differing,
    each_entry,
    each_nonlinear_path,
    each_path,
    ours,
    quick_compiles,
    theirs,
    with_our_predict,
)
from skillmodels.common.decorators import register_params
from skillmodels.common.process_data import pre_process_data
from skillmodels_rs import SkillmodelsDiffersWarning

pytestmark = pytest.mark.filterwarnings("ignore:Set measurements to NaN")


def _renamed(function, name):
    def renamed(f0, f1, params):
        return function(f0, f1, params)

    renamed.__name__ = name
    return register_params(renamed, params=function.__registered_params__)


def _assert_states(table, period_column, expected):
    assert sorted(set(table[period_column])) == sorted(expected)
    for period, rows in table.groupby(period_column):
        assert_close(rows[["f0", "f1"]].to_numpy(), expected[period])


@each_entry
@pytest.mark.parametrize("name", ["linear", "constant"])
@pytest.mark.parametrize("function", [cases.wavy, cases.ranked], ids=["fused", "unfused"])
def test_users_function_with_a_built_in_name_is_run(entry, name, function):
    case = cases.small()
    case = case.with_spec(cases.with_transition(case.spec, f0=_renamed(function, name)))
    with differing(name):
        assert_textbook(entry(case), case)


def test_built_in_name_gives_no_warning_where_skillmodels_runs_the_function():
    case = cases.small()
    own = _renamed(cases.wavy, "linear")
    case = case.with_spec(cases.with_transition(case.spec, f0=own, f1="translog"))
    with differing():
        assert_textbook(ours(case), case)


@each_entry
@each_path
def test_period_without_measurements(entry, path):
    case = cases.small(path, n_periods=4, n_mixtures=2, n_observed=1)
    case = case.with_spec(cases.unmeasured(case.spec, 1))
    with differing("period 1"):
        inputs = entry(case)
        assert_textbook(inputs, case)
        debug = inputs["debug_loglike"](case.params)
    expected = {t: case.textbook.states[t] for t in (0, 2, 3)}
    _assert_states(debug["filtered_states"], "aug_period", expected)
    assert debug["state_ranges"]["f0"].index.tolist() == [0, 2, 3]


@each_entry
@each_path
def test_investment_without_measurements_in_one_period(entry, path):
    case = cases.small(path, n_observed=1)
    case = case.with_spec(cases.unmeasured(cases.endogenous(case.spec), 0, ["f1"]))
    with differing("period 0", *["once in each period"] * (path == "unfused")):
        inputs = entry(case)
        assert_textbook(inputs, case)
    states = inputs["debug_loglike"](case.params)["filtered_states"]
    _assert_states(states, "aug_period", {t: case.textbook.states[t] for t in (0, 2, 3, 4)})


@each_path
@pytest.mark.parametrize("empty", [(0,), (1, 2), (4,), (0, 2, 4)], ids=str)
def test_other_periods_without_measurements(path, empty):
    case = cases.small(path, n_periods=5, n_observed=1, attrition=0.2)
    spec = case.spec
    for period in empty:
        spec = cases.unmeasured(spec, period)
    case = case.with_spec(spec)
    # No measurement follows the last period, so skillmodels is right to skip it.
    with differing(*[f"period {t}" for t in empty[:1] if t < 4]):
        assert_textbook_by_individual(ours(case), case)
    with skillmodels_rs.accelerate(), differing(*["no measurements"] * (empty != (4,))):
        states = skillmodels.get_individual_states_from_params(spec, case.data, case.params)
    expected = {t: x for t, x in case.textbook.states.items() if t not in empty}
    _assert_states(states["unanchored_states"]["states"], "period", expected)


@each_nonlinear_path
def test_period_with_only_an_anchoring_update(path):
    case = cases.small(path, n_mixtures=2)
    case = case.with_spec(cases.anchored(cases.unmeasured(case.spec, 1), {"f0": "outcome"}))
    with differing():
        inputs = ours(case)
    assert_textbook_by_individual(inputs, case)
    states = inputs["debug_loglike"](case.params)["filtered_states"]
    assert sorted(set(states["aug_period"])) == [0, 1, 2]


@each_entry
@each_path
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda spec: cases.unmeasured(spec, 1), "penultimate.*period 1"),
        (lambda spec: cases.unmeasured(cases.endogenous(spec), 1, ["f1"]), "period 1.*endogenous"),
        (
            lambda spec: cases.anchored(cases.endogenous(spec), {"f0": "outcome"}),
            "endogenous.*anchoring",
        ),
        (lambda spec: cases.endogenous(spec, measured_last=True), "last period.*f1_m0"),
    ],
    ids=["empty", "no investment", "anchored", "late investment"],
)
def test_schedule_that_skillmodels_cannot_run(entry, path, change, cause):
    case = cases.small(path)
    with pytest.raises(ValueError, match=cause):
        entry(case.with_spec(change(case.spec)))


def _with_reversed_level(data, level):
    """The same labels in each row, stored in a level that is in descending order."""
    levels, codes = list(data.index.levels), list(data.index.codes)
    levels[level], codes[level] = levels[level][::-1], len(levels[level]) - 1 - codes[level]
    return data.set_axis(pd.MultiIndex(levels, codes, names=data.index.names))


@each_entry
@each_path
def test_period_index_with_an_unused_level(entry, path):
    case = cases.small(path).with_data(cases.small(n_periods=4).data.query("period > 0"))
    index = case.data.index.copy(deep=True)
    with differing("index"):
        assert_textbook(entry(case), case)
    assert case.data.index.levels[1].equals(index.levels[1])


@each_entry
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.query("period < 3"),
        lambda data: data.query("period != 1"),
        lambda data: data.query("id % 3 > 0"),
        lambda data: data.query("period > 0")[::-1],
        lambda data: _with_reversed_level(data, 0),
        lambda data: _with_reversed_level(data, 1),
        lambda data: _with_reversed_level(data, 0)[::-1],
        lambda data: _with_reversed_level(data, 1)[::-1],
    ],
)
def test_other_unclean_indexes_warn_only_if_skillmodels_differs(entry, change):
    data = change(cases.small(n_periods=4).data)
    case = cases.small().with_data(data)
    clean = data.reset_index().set_index(["id", "period"])
    read, wanted = (pre_process_data(x, range(3))["f0_m0"].to_numpy() for x in (data, clean))
    with differing(*["index"] * (not np.array_equal(read, wanted, equal_nan=True))):
        assert_textbook_by_individual(entry(case), case)


@each_entry
@each_path
def test_anchoring_outcomes_ordered_unlike_the_factors(entry, path):
    case = cases.small(path, n_mixtures=2)
    case = case.with_spec(cases.anchored(case.spec, {"f1": "wage", "f0": "outcome"}))
    with differing("stored estimates"):
        inputs = entry(case)
        assert_textbook(inputs, case)
    assert inputs["params_template"].index.equals(theirs(case)["params_template"].index)


@each_path
def test_anchored_states_get_their_own_scale_and_constant(path):
    case = cases.small(path)
    case = case.with_spec(cases.anchored(case.spec, {"f1": "wage", "f0": "outcome"}))
    with skillmodels_rs.accelerate(), differing("stored estimates"), quick_compiles():
        states = skillmodels.get_individual_states_from_params(case.spec, case.data, case.params)
    value, anchors = case.params["value"].to_dict(), {"f0": "outcome_f0", "f1": "wage_f1"}
    expected = {
        t: x * [value["loadings", t, name, factor] for factor, name in anchors.items()]
        + [value["controls", t, name, "constant"] for name in anchors.values()]
        for t, x in case.textbook.states.items()
    }
    _assert_states(states["anchored_states"]["states"], "period", expected)


@each_entry
@each_path
def test_missing_control_that_would_spoil_a_transition(entry, path):
    case = cases.small(path, n_controls=2, n_observed=1, missing=0)
    data = case.with_cells({(5, 1, "x1"): np.nan}).data
    data = data.rename(lambda i: 100 + i, level=0).rename(lambda t: 2000 + t, level=1)
    with pytest.raises(ValueError, match="x1") as error:
        entry(case.with_data(data))
    assert_mentions(error, "period 2001", "individual 105")
    assert "x0" not in str(error.value)


@each_entry
@each_path
def test_missing_control_that_no_later_measurement_follows(entry, path):
    case = cases.small(path, n_controls=1, n_observed=1, missing=0)
    left = {(4, 2, name): np.nan for name in ("f0_m0", "f0_m1", "f1_m0", "f1_m1")}
    case = case.with_cells({(0, 2, "x0"): np.nan, (4, 1, "x0"): np.nan} | left)
    with differing():
        assert_textbook(entry(case), case)


@each_entry
@pytest.mark.parametrize("function", [cases.wavy, cases.ranked], ids=["fused", "unfused"])
def test_missing_control_where_no_transition_reads_the_observed_factors(entry, function):
    case = cases.small(n_controls=1, n_observed=1, missing=0)
    case = case.with_spec(cases.with_transition(case.spec, f0=function, f1="constant"))
    case = case.with_cells({(0, 0, "x0"): np.nan, (4, 1, "x0"): np.nan})
    assert_textbook(entry(case), case)


@each_nonlinear_path
def test_missing_control_with_endogenous_factors(path):
    case = cases.small(path, n_controls=1, n_observed=1, missing=0)
    case = case.with_spec(cases.endogenous(case.spec, corrected=True))
    with pytest.raises(ValueError, match=r"x0.*period 1 for individual 5"):
        ours(case.with_cells({(5, 1, "x0"): np.nan}))
    case = case.with_cells({(5, 2, "x0"): np.nan})
    assert_textbook_by_individual(ours(case), case)


def test_predict_only_corrects_nothing_else():
    case = cases.small("linear").with_data(cases.small(n_periods=4).data.query("period > 0"))
    case = case.with_spec(cases.anchored(case.spec, {"f1": "wage", "f0": "outcome"}))
    with quick_compiles(), differing():
        values = [entry(case)["loglike"](case.params) for entry in (with_our_predict, theirs)]
    assert_close(*values)
    assert abs(values[0] - case.textbook.contributions.sum()) > 1


def test_warning_is_a_user_warning_at_the_callers_line_for_each_set_up():
    case = cases.small(n_periods=4)
    case = case.with_spec(cases.unmeasured(case.spec, 1))
    with pytest.warns(UserWarning, match="skillmodels") as caught, skillmodels_rs.accelerate():
        first, second = (
            package.get_maximization_inputs(case.spec, case.data, chs_options=case.options)
            for package in (skillmodels, skillmodels_rs)
        )
    assert [(w.category, w.filename) for w in caught] == [(SkillmodelsDiffersWarning, __file__)] * 2
    assert_identical(first["loglike"](case.params), second["loglike"](case.params))
