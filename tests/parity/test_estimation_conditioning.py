"""Fits that rounding or a poor start could stop early, with a claim of success."""

from dataclasses import replace

import numpy as np
import pytest
import skillmodels_rs
from fits import DESIGN, SAME, model
from numpy.testing import assert_allclose
from skillmodels_rs._fit.search import Starts
from skillmodels_rs._skillmodels.task import Task

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")


@pytest.mark.parametrize(
    ("transition", "shift"),
    [("translog", 300), ("translog", 3e4), ("linear", 3e5), ("log_ces", 1e6)],
)
def test_data_far_from_zero_give_the_same_fit(transition, shift):
    spec, data = model(replace(DESIGN, transitions=(transition, "linear")))
    expected, result = (skillmodels_rs.fit(spec, own) for own in (data, data + shift))
    assert result.converged
    assert result.unidentified.empty
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)
    for method in "jacobian", "robust":
        assert_allclose(result.se(method)["meas_sds"], expected.se(method)["meas_sds"], rtol=1e-3)


def test_a_copied_control_stays_unidentified_far_from_zero():
    spec, data = model(replace(DESIGN, n_controls=2))
    result = skillmodels_rs.fit(spec, data.assign(x0=data["x0"] + 2000, x1=data["x0"] + 2000))
    assert set(result.unidentified.get_level_values(3)) == {"x0", "x1"}


def _far_starts(spec, data):
    """Where each leads depends on its last digits."""
    start = skillmodels_rs.fit(spec, data).params
    for sd in 0.01 * (1 + 1e-9 * np.arange(8)):
        start.loc[start.index.get_level_values(0).isin(["meas_sds", "shock_sds"]), "value"] = sd
        start.loc["initial_cholcovs", "value"] = [sd, 0, sd]
        yield start


def test_scores_that_were_huge_at_the_start_still_count_at_the_end(monkeypatch):
    monkeypatch.setattr(Task, "starts", lambda task, *_: Starts(task.start, task.is_open))
    spec, data = model(replace(DESIGN, n_periods=3))
    results = [skillmodels_rs.fit(spec, data, start_params=x) for x in _far_starts(spec, data)]
    assert any(result.converged for result in results)
    for result in filter(lambda result: result.converged, results):
        restarted = skillmodels_rs.fit(spec, data, start_params=result.params)
        assert restarted.loglikelihood < result.loglikelihood + SAME


def test_a_start_that_ends_below_our_own_is_not_the_last_word():
    spec, data = model(replace(DESIGN, n_periods=3))
    best = skillmodels_rs.fit(spec, data).loglikelihood
    for start in _far_starts(spec, data):
        result = skillmodels_rs.fit(spec, data, start_params=start)
        assert result.converged
        assert abs(result.loglikelihood - best) < SAME


def test_equal_components_are_split():
    spec, data = model(replace(DESIGN, n_mixtures=2))
    data = data + 3.0 * (data.index.codes[0] % 3 == 0)[:, None]
    expected = skillmodels_rs.fit(spec, data)
    start = expected.params.copy()
    for category in "mixture_weights", "initial_states", "initial_cholcovs":
        halves = start.loc[category, "value"].to_numpy().reshape(2, -1)
        start.loc[category, "value"] = np.tile(halves.mean(axis=0), 2)
    result = skillmodels_rs.fit(spec, data, start_params=start)
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)
