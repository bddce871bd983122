"""Restrictions, starts and models as people give them."""

import numpy as np
import optimagic as om
import pandas as pd
import panels
import pytest
import skillmodels_rs
from panels import CES, fit, said, values

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")

SLOPE, CROSS, PHI = (("transition", 0, "skill", term) for term in ("skill", "home", "phi"))
MISSPELT = "transition", 0, "skil", "home"


@pytest.mark.parametrize("function", [skillmodels_rs.fit, skillmodels_rs.get_maximization_inputs])
def test_a_misspelt_restriction_is_an_error_with_the_nearest_name(function):
    with pytest.raises(ValueError, match=r"(?s)`fixed_params`.*nearest are .*'skill', 'home'"):
        function(panels.spec(), panels.simulate(), fixed_params=values({MISSPELT: 0}))


def test_a_misspelt_start_is_a_warning():
    _, warned = said(
        skillmodels_rs.fit, panels.spec(), panels.simulate(), start_params={MISSPELT: 0}
    )
    assert "`start_params` name no parameter" in warned


def test_two_values_for_one_parameter_are_an_error():
    twice = pd.Series([0, 1], pd.MultiIndex.from_tuples([CROSS] * 2))
    with pytest.raises(ValueError, match="`fixed_params` has different values"):
        fit(panels.spec(), panels.simulate(), fixed_params=twice)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_dict_or_a_series_serves_as_a_frame(kind):
    found, expected = (
        fit(
            panels.spec(),
            panels.simulate(),
            fixed_params=own({CROSS: 0}),
            start_params=own({SLOPE: 1}),
        )
        for own in (kind, values)
    )
    assert found.params.equals(expected.params)
    assert found.params.loc[CROSS, "value"] == 0


def test_a_warm_start_is_moved_to_meet_new_restrictions():
    start = fit(panels.spec(), panels.simulate()).params.assign(upper_bound=np.inf)
    start.loc[SLOPE, "upper_bound"] = 0.6
    total = om.LinearConstraint(lambda p: p.loc[[SLOPE, CROSS]], weights=1, value=0.9)
    result = fit(panels.spec(), panels.simulate(), start_params=start, constraints=[total])
    assert result.converged
    assert result.params.loc[[SLOPE, CROSS], "value"].tolist() == pytest.approx([0.6, 0.3])


def test_an_exponent_of_zero_is_cobb_douglas():
    data, spec = panels.simulate(n_periods=2), panels.spec(CES, 2)
    total = om.LinearConstraint(lambda p: p.loc[[SLOPE, CROSS]], weights=1, value=1)
    result = fit(spec, data, fixed_params={PHI: 0})
    linear = fit(panels.spec(n_periods=2), data, constraints=[total])
    assert result.loglikelihood == pytest.approx(linear.loglikelihood, abs=1e-5)
    assert result.se()[SLOPE] == pytest.approx(linear.se()[SLOPE], rel=1e-3)

    inputs, at = (
        skillmodels_rs.get_maximization_inputs(spec, data),
        result.params.index.get_loc(PHI),
    )
    nearby = [result.params.copy() for _ in range(2)]
    nearby[0].iloc[at], nearby[1].iloc[at] = -1e-3, 1e-3
    slopes = [inputs["loglike_and_gradient"](own)[1][at] for own in (result.params, *nearby)]
    assert slopes[0] == pytest.approx(np.mean(slopes[1:]), rel=1e-4)
    assert inputs["hessian"](result.params)[at, at] == pytest.approx(
        np.diff(slopes[1:])[0] / 2e-3, 1e-3
    )
    free = fit(spec, data, start_params=result.params)
    assert free.loglikelihood == pytest.approx(fit(spec, data).loglikelihood, abs=1e-3)


def test_a_covariance_constraint_that_binds():
    rows = [CROSS, SLOPE, ("transition", 0, "home", "home")]
    matrix = om.FlatCovConstraint(lambda p: p.loc[rows, "value"])
    data, start = panels.simulate(n_periods=2), dict(zip(rows, (1, 0.5, 1), strict=True))
    result = fit(panels.spec(n_periods=2), data, start_params=start, constraints=[matrix])
    a, b, c = result.params.loc[rows, "value"]
    assert result.converged
    assert a * c - b * b == pytest.approx(0, abs=1e-7)
    assert set(result.at_bounds) == set(rows)


@pytest.mark.parametrize("options", [{}, {"n_mixtures": 2}, {"observed_factors": ("home",)}])
@pytest.mark.parametrize("transition", ["linear", CES])
def test_one_period_is_a_factor_analysis(transition, options):
    data = panels.simulate(n_periods=1).rename(columns={"home": "income"})
    options = {k: ("income",) if k == "observed_factors" else v for k, v in options.items()}
    result = fit(panels.spec(transition, 1, **options), data)
    loading = result.summary().loc[("loadings", 0, "skill1", "skill")]
    assert result.converged
    assert abs(loading["value"] - 0.9) < 3 * loading["standard_error"] < 0.15
    assert np.corrcoef(result.states(smoothed=True)["skill"], data["skill"])[0, 1] > 0.9
