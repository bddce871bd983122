"""The debug tables, individual states, skillmodels' plots of them, and `compare`."""

import cases
import numpy as np
import pandas as pd
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close
from entries import accelerated, differing, quick_compiles, theirs
from skillmodels.chs import likelihood, maximization_inputs
from skillmodels.common import diagnostic_plots, individual_states, variance_decomposition
from skillmodels.common import visualize_factor_distributions as distributions
from skillmodels.common import visualize_transition_equations as transitions


def _anchored():
    case = cases.small(n_mixtures=2, n_controls=1, n_observed=1, attrition=0.2)
    spec = cases.anchored(case.spec, {"f1": "wage"})
    return case.with_spec(spec).with_options(clipping_lower_bound=-2.0)


def _endogenous():
    case = cases.small("unfused", n_observed=1)
    return case.with_spec(cases.endogenous(case.spec, corrected=True))


def _assert_same(actual, expected):
    assert isinstance(actual, type(expected))
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        for key in expected:
            _assert_same(actual[key], expected[key])
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-10, atol=1e-12)
    else:
        assert_close(actual, expected)


def _states(case):
    return skillmodels.get_individual_states_from_params(case.spec, case.data, case.params[::-1])


def _compare(case):
    with quick_compiles():
        return skillmodels_rs.compare(case.spec, case.data, case.params, chs_options=case.options)


@pytest.mark.parametrize("build", [_anchored, _endogenous])
def test_tables_and_states_equal_skillmodels(build, monkeypatch):
    case = build()
    with quick_compiles():
        tables = theirs(case)["debug_loglike"](case.params)
        with skillmodels_rs.accelerate(filter_only=True):
            _assert_same(theirs(case)["debug_loglike"](case.params), tables)
    # Start values are slow to find, and clipping does not change the states.
    template = {"params_template": case.params}
    with monkeypatch.context() as patch:
        known = template | {"debug_loglike": lambda _: tables}
        patch.setattr(individual_states, "get_maximization_inputs", lambda **_: known)
        expected = _states(case)
    for name in ("estimate_amn", "get_spearman_start_params"):
        monkeypatch.delattr(maximization_inputs, name)
    # Only that mode applies a user's function twice beside an endogenous factor.
    with skillmodels_rs.accelerate(filter_only=build is _endogenous), quick_compiles():
        _assert_same(_states(case), expected)


def test_skillmodels_plots_run():
    case = _anchored()
    spec, data, params = case.spec, case.data, case.params
    tables = accelerated(case)["debug_loglike"](params)
    with skillmodels_rs.accelerate():
        states = {"filtered_states": _states(case)["anchored_states"]["states"]}
    with quick_compiles():
        figures = [
            diagnostic_plots.plot_residual_boxplots(spec, residuals=tables["residuals"]),
            diagnostic_plots.plot_likelihood_contributions(
                spec, contributions=tables["all_contributions"]
            ),
            distributions.bivariate_density_surfaces(data, spec, 1, n_points=5, **states),
            distributions.bivariate_density_contours(data, spec, 1, n_points=5, **states),
            transitions.get_transition_plots(spec, params, data=data, period=0, **states),
        ]
    for group in figures:
        assert group
        assert all(figure.data for figure in group.values())
    shares = variance_decomposition.decompose_measurement_variance(spec, params, **states)
    assert np.isfinite(shares["fraction_signal"]).all()


def test_compare_reports_agreement_even_while_accelerated(monkeypatch):
    case, traced, clip = cases.small("linear"), [], likelihood.soft_clipping
    monkeypatch.setattr(likelihood, "soft_clipping", lambda **x: traced.append(x) or clip(**x))
    with skillmodels_rs.accelerate():
        report = _compare(case)
    assert traced
    assert report.agrees
    assert not report.notes
    assert report.speedup == report.skillmodels_seconds / report.seconds
    assert_close(report.loglike, float(case.textbook.contributions.sum()))
    for part in ("agree", f"{report.loglike:.6f}", "gradient", "×", "fused"):
        assert part in str(report)


def test_compare_reports_a_difference_and_its_causes():
    case = cases.small("unfused", n_periods=4, n_indicators=2)
    case = case.with_spec(cases.unmeasured(case.spec, 1))
    case = case.with_values({("meas_sds", 0, "f0_m0", "-"): 0})
    with differing():
        report = _compare(case)
    assert not report.agrees
    assert_close(report.loglike, float(case.textbook.contributions.sum()))
    assert report.loglike_difference == pytest.approx(
        abs(report.loglike / report.skillmodels_loglike - 1)
    )
    for part in ("DIFFER", "period 1", "singular", "not finite", "step by step"):
        assert part in str(report)
