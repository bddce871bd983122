"""The likelihood of the workloads and of random models that mix all features."""

from dataclasses import replace

import cases
import numpy as np
import pandas as pd
import pytest
import workloads
from checks import assert_close
from entries import (
    accelerated,
    assert_same_likelihood,
    assert_textbook,
    assert_textbook_by_individual,
    differing,
    ours,
    theirs,
    value_and_gradient,
    with_our_predict,
)
from models import Design
from skillmodels.common.process_model import process_model
from skillmodels_rs._skillmodels import amendments, predict

BUILT_IN = (
    "linear",
    "constant",
    "translog",
    "translog_af",
    "robust_translog",
    "linear_and_squares",
    "log_ces",
    "log_ces_af",
    "log_ces_with_constant",
    "log_ces_general",
)


def random_case(seed):
    """The seed's remainder picks plain, anchored, endogenous or control function."""
    rng, kind = np.random.default_rng(seed), seed % 4

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    functions = BUILT_IN[:2] if seed % 5 == 0 else (*BUILT_IN, cases.wavy)
    transitions = [pick(*functions) for _ in range(pick(2, 3, 4))]
    if kind >= 2:
        transitions[-1] = "linear"
    design = Design(
        n_obs=pick(17, 24, 35),
        transitions=tuple(transitions),
        n_periods=pick(3, 4),
        n_mixtures=pick(1, 2, 3),
        n_indicators=2,
        n_observed=pick(1, 2) if kind == 3 else pick(0, 1),
        n_controls=pick(0, 1, 2),
        missing=pick(0, 0.2),
        attrition=pick(0, 0.15),
        cross_loadings=kind < 2 and pick(False, True),
        seed=seed,
    )
    spec = design.spec()
    if kind == 1:
        outcomes = pick({"f0": "outcome"}, {"f1": "wage"}, {"f0": "wage", "f1": "wage"})
        spec = cases.anchored(spec, outcomes, ignore_constant_when_anchoring=pick(False, True))
    if kind >= 2:
        spec = cases.endogenous(spec, corrected=kind == 3)
    if pick(False, True):
        spec = spec.with_stagemap((0, 0, 1)[: design.n_periods - 1])
    return cases.from_design(design, spec).with_options(
        sigma_points_scale=pick(2, 0.7),
        clipping_lower_bound=pick(-1e30, -3.0),
        clipping_lower_hardness=pick(1, 2.5),
        clipping_upper_bound=pick(None, -0.5),
        clipping_upper_hardness=pick(1, 0.6),
    )


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_workload(name):
    spec, data, params = workloads.ageing(21) if name == "ageing" else workloads.WORKLOADS[name]()
    ids = data.index.get_level_values(0)
    # The workloads have the same transition in each period, which would hide a mix-up.
    jitter = np.random.default_rng(0).uniform(0.97, 1.03, len(params))
    params = params.assign(value=params["value"] * jitter)
    case = cases.Case(spec, data[ids.isin(ids.unique()[:203])], params)

    expected = value_and_gradient(theirs(case), params)
    with differing():
        inputs = accelerated(case)
    assert_same_likelihood(inputs["loglike_and_gradient"](params), expected)
    summed = inputs["loglikeobs"](params).sum(), inputs["scores"](params).sum(axis=0)
    assert_same_likelihood(summed, expected)
    assert_same_likelihood(value_and_gradient(with_our_predict(case), params), expected, 1e-8)


@pytest.mark.parametrize("seed", range(40))
def test_random_model_against_the_textbook(seed):
    case = random_case(seed)
    with differing(*["once in each period"] * bool(amendments.applied_twice(case.spec))):
        inputs = ours(case)
    assert_textbook(inputs, case)
    assert_textbook_by_individual(inputs, case)


@pytest.mark.parametrize("seed", [1, 2, 3, 5])
def test_random_model_against_skillmodels(seed):
    case = random_case(seed)
    actual, expected = (value_and_gradient(entry(case), case.params) for entry in (ours, theirs))
    assert_same_likelihood(actual, expected)


@pytest.mark.parametrize("seed", range(16))
def test_table_of_updates_is_that_of_skillmodels(seed):
    spec = random_case(seed).spec
    spec = cases.unmeasured(spec, 1, [None, ["f0"]][seed % 3 % 2]) if seed >= 8 else spec
    pd.testing.assert_frame_equal(
        predict.process(spec).update_info, process_model(spec).update_info
    )


def test_unfused_model_with_a_control_function():
    case = cases.small("unfused", n_observed=2, n_mixtures=2, attrition=0.2)
    case = case.with_spec(cases.endogenous(case.spec, corrected=True))
    assert_textbook_by_individual(ours(case), case)


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_finite_differences(seed):
    case, h = random_case(seed), 1e-6
    inputs = ours(case)

    def at(values):
        return inputs["loglikeobs"](case.params.assign(value=values))

    steps = h * np.eye(len(case.params))
    slopes = [(at(case.vector + step) - at(case.vector - step)) / (2 * h) for step in steps]
    assert_close(inputs["scores"](case.params), np.transpose(slopes), 1e-7)


def test_many_individuals_keep_their_order():
    # The filter sorts them by their last measurement, and spreads them over threads.
    few = cases.small(n_obs=23, n_mixtures=2, attrition=0.3)
    picked = np.random.default_rng(0).integers(23, size=5003)
    rows = (3 * picked[:, None] + np.arange(3)).ravel()
    index = cases.small(n_obs=5003).data.index
    inputs = ours(replace(few, data=few.data.iloc[rows].set_axis(index)))
    expected = few.textbook.contributions[picked], few.textbook.scores[picked]
    assert_close((inputs["loglikeobs"](few.params), inputs["scores"](few.params)), expected)
    summed = [x.sum(axis=0) for x in expected]
    assert_same_likelihood(inputs["loglike_and_gradient"](few.params), summed)
