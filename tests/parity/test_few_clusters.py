"""Intervals and draws where few clusters inform a parameter."""

import numpy as np
import panels
import pytest
from panels import CES, fit, ids, said
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")

EFFECT, LOADING = ("controls", 0, "skill1", "x"), ("loadings", 0, "skill1", "skill")


def _schools(n_schools, n_treated):
    data = panels.simulate(600, 2)
    data["school"] = ids(data) % n_schools
    data["x"] = 1.0 * (data["school"] < n_treated)
    return fit(panels.spec(n_periods=2, controls=("x",)), data, cluster="school")


def test_intervals_use_students_t_with_the_effective_number_of_clusters():
    table = _schools(30, 4).summary(level=0.9)
    reach = (table["ci_upper"] - table["value"]) / table["standard_error"]
    assert stats.t.ppf(0.95, 6) < reach[EFFECT] < stats.t.ppf(0.95, 2)
    assert stats.t.ppf(0.95, 29) < reach[LOADING] < stats.t.ppf(0.95, 12)
    is_outside = table["ci_lower"] * table["ci_upper"] > 0
    assert is_outside.equals(table["p_value"] < 0.1)


@pytest.mark.parametrize("n_schools", [2, 30])
def test_what_rests_on_one_cluster_has_no_error(n_schools):
    result = _schools(n_schools, 1)
    for errors, warned in said(result.se), said(lambda: result.bootstrap(20).se()):
        assert np.isnan(errors[EFFECT])
        assert errors[LOADING] > 0
        assert "single cluster" in warned


@pytest.mark.parametrize("method", ["jacobian", "hessian"])
def test_errors_that_ignore_the_clusters_warn(method):
    assert "not valid" in said(_schools(30, 4).se, method)[1]


def test_a_draw_that_loses_a_dummy_has_no_value_for_it():
    draws, warned = said(_schools(30, 2).bootstrap, 40)
    is_lost = [np.random.default_rng([0, k]).integers(30, size=30).min() >= 2 for k in range(40)]
    assert draws.estimates[EFFECT].isna().tolist() == is_lost
    assert f"In {sum(is_lost)} of 40 draws some parameters are not identified" in warned
    assert draws.se()[EFFECT] == pytest.approx(np.nanstd(draws.estimates[EFFECT], ddof=1))


def test_a_share_at_its_bound_has_an_interval():
    draws = fit(panels.cnlsy_spec(CES, stagemap=(0, 0)), panels.cnlsy()).bootstrap(40)
    lower, upper = draws.ci().loc["transition", 0, "skills", "mn"]
    assert lower == pytest.approx(0, abs=1e-9)
    assert upper > 0.001
