"""The delta method, and the Wald and likelihood-ratio tests."""

import numpy as np
import optimagic as om
import pandas as pd
import panels
import pytest
import skillmodels_rs
import surveys
from panels import CES, fit, ids, said
from scipy import stats
from surveys import DESIGN, fitted

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")

SLOPE, CROSS = (("transition", 0, "skill", term) for term in ("skill", "home"))
CURVES = [
    ("transition", t, "skill", x)
    for t in range(2)
    for x in ("skill ** 2", "home ** 2", "skill * home")
]


@pytest.mark.parametrize("design", [{}, DESIGN], ids=["individuals", "clusters"])
def test_the_identity_gives_the_summary_and_a_ratio_its_formula(design):
    result = fitted(**design)
    table = result.summary().query("status == 'estimated'").drop(columns="status")
    pd.testing.assert_frame_equal(result.derive(lambda p: p[table.index]), table, rtol=1e-6)
    a, b = table.loc[[SLOPE, CROSS], "value"]
    gradient = np.array([1 / b, -a / b**2])
    error = np.sqrt(gradient @ result.cov().loc[[SLOPE, CROSS], [SLOPE, CROSS]] @ gradient)
    assert result.derive(lambda p: p[SLOPE] / p[CROSS])["standard_error"].item() == pytest.approx(
        error
    )
    assert result.wald_test(lambda p: p[CROSS]).p_value == pytest.approx(
        table.loc[CROSS, "p_value"]
    )


def test_a_result_is_a_public_class_with_its_counts():
    result = fitted(**DESIGN)
    assert isinstance(result, skillmodels_rs.FitResult)
    assert (result.n_obs, result.n_params, result.n_clusters) == (len(surveys.data()) / 3, 55, 40)


def test_only_what_is_estimable_has_a_value():
    data = panels.simulate().assign(x=lambda own: 1.0 * (ids(own) % 3))
    single = fit(panels.spec(controls=("x",)), data).summary().loc["controls", 0, "skill1", "x"]
    result = fit(panels.spec(controls=("x", "y")), data.assign(y=2 * data["x"]))

    def function(p):
        own = p["controls"][0]["skill1"]
        return pd.Series({"total": own["x"] + 2 * own["y"], "part": own["x"]})

    table, warned = said(result.derive, function)
    np.testing.assert_allclose(
        table.loc["total"].iloc[:2], single.iloc[:2].astype(float), rtol=0.01
    )
    assert table.loc["part"].isna().all()
    assert "unidentified" in warned


def test_a_parameter_at_a_bound_is_a_constant():
    result = fit(panels.cnlsy_spec(CES, stagemap=(0, 0)), panels.cnlsy())
    bound, free = (("transition", 0, "skills", term) for term in ("mn", "skills"))
    table = result.derive(
        lambda p: [p[bound] + p[free], p[bound], p["shock_sds", 0, "skills", "-"]]
    )
    assert table.loc[0, "standard_error"] == pytest.approx(result.se()[free])
    assert table["standard_error"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("function", [lambda p: None, lambda p: "a", lambda p: p.iloc[:0], 3])
def test_a_function_that_returns_no_numbers_is_named(function):
    with pytest.raises(TypeError, match="`function`"):
        fitted().derive(function)


def test_a_wald_test_counts_independent_restrictions():
    result = fit(panels.spec("translog"), panels.simulate())
    values, covariance = result.params.loc[CURVES, "value"], result.cov().loc[CURVES, CURVES]
    statistic = values @ np.linalg.solve(covariance, values)
    found = result.wald_test(lambda p: np.append(p[CURVES], p[CURVES].sum()))
    assert (found.statistic, found.df, found.p_value) == pytest.approx(
        (statistic, 6, stats.chi2.sf(statistic, 6))
    )


def test_a_likelihood_ratio_test_has_satorras_scale():
    data = panels.simulate().assign(w=lambda own: 1.0 + 4 * (ids(own) % 2))
    result, linear = (fit(panels.spec(name), data, weights="w") for name in ("translog", "linear"))
    plain, robust = (result.cov(method).loc[CURVES, CURVES] for method in ("hessian", "robust"))
    scale = np.trace(np.linalg.solve(plain, robust)) / 6
    statistic = 2 * (result.loglikelihood - linear.loglikelihood) / scale
    assert scale > 1.2
    for restricted in (
        linear,
        fit(panels.spec("translog"), data, weights="w", fixed_params=dict.fromkeys(CURVES, 0)),
    ):
        found = result.lr_test(restricted)
        assert (found.statistic, found.df, found.p_value) == pytest.approx(
            (statistic, 6, stats.chi2.sf(statistic, 6)), rel=1e-3
        )


def test_ties_and_linear_restrictions_count_once_and_unused_parameters_not_at_all():
    result = fit(panels.cnlsy_spec("linear"), panels.cnlsy())
    assert result.lr_test(fit(panels.cnlsy_spec("linear", stagemap=(0, 0)), panels.cnlsy())).df == 6
    total = om.LinearConstraint(lambda p: p.loc[[SLOPE, CROSS]], weights=1, value=1)
    assert fitted().lr_test(fit(surveys.spec(), surveys.data(), constraints=[total] * 2)).df == 1


def test_a_restriction_on_a_bound_warns():
    spec, data = panels.spec(CES), panels.simulate()
    assert (
        "on a bound" in said(fit(spec, data).lr_test, fit(spec, data, fixed_params={CROSS: 0}))[1]
    )
    assert fit(spec, data).lr_test(fit(spec, data, fixed_params={(*CROSS[:3], "phi"): 0})).df == 1


@pytest.mark.parametrize(
    ("spec", "seed", "fixed", "cause"),
    [
        (panels.spec(), 1, {CROSS: 0}, "same data"),
        (panels.spec(n_mixtures=2), 0, {CROSS: 0}, "number of mixture components"),
        (panels.spec("translog"), 0, {CROSS: 0}, "further parameters"),
        (panels.spec(), 0, {SLOPE: 0.5}, "does not keep"),
        (panels.spec(), 0, {CROSS: 0}, "restricts nothing"),
    ],
)
def test_fits_that_are_not_nested(spec, seed, fixed, cause):
    result = fit(panels.spec(), panels.simulate(), fixed_params={CROSS: 0})
    with pytest.raises(ValueError, match=f"`restricted`.*{cause}"):
        result.lr_test(fit(spec, panels.simulate(seed=seed), fixed_params=fixed))


def _with_month(origin):
    """A control with twelve values, which raises one measurement."""
    data = panels.simulate(600, 2)
    month = np.random.default_rng(1).integers(0, 12, 600)[ids(data)]
    return data.assign(x=1.0 * month + origin, skill1=data["skill1"] + 0.02 * month)


WITH_X = panels.spec(n_periods=2, controls=("x",))
LINE = [("controls", 0, "skill1", name) for name in ("constant", "x")]
NO_SLOPE = {("controls", 0, "skill0", "x"): 0}


def test_the_origin_of_a_control_changes_no_error_and_no_test():
    def numbers(origin):
        data = _with_month(origin)
        result = fit(WITH_X, data, fixed_params=NO_SLOPE)
        table = result.derive(lambda p: stats.norm.cdf(p[LINE] @ [1, origin + 10]))
        tests = [result.wald_test(lambda p: p[LINE])]
        tests.append(
            result.lr_test(fit(WITH_X, data, fixed_params=NO_SLOPE | dict.fromkeys(LINE, 0)))
        )
        assert [test.df for test in tests] == [2, 2]
        return [*table.iloc[0, :2], *(test.statistic for test in tests)]

    for origin in 200401, 20040101:
        np.testing.assert_allclose(numbers(origin), numbers(0), 2e-3)


def test_a_wald_test_drops_no_restriction_that_it_cannot_test():
    data = panels.simulate().assign(group=lambda own: ids(own) % 5)
    result = fit(panels.spec("translog"), data, cluster="group")
    test, warning = said(result.wald_test, lambda p: p[CURVES])
    assert test.df == 6
    assert np.isnan(test.p_value)
    assert "too few clusters" in warning
    with pytest.raises(ValueError, match="contradict"):
        result.wald_test(lambda p: [p[SLOPE] - 1, p[SLOPE] + 1])


def test_an_inequality_that_binds_in_one_fit_alone_is_refused():
    spec, data = panels.spec(n_periods=2), panels.simulate(600, 2)
    fixed, result = {("transition", 0, "home", "skill"): 0.15}, fit(spec, data)
    limit = om.LinearConstraint(lambda p: p.loc[[SLOPE, CROSS]], weights=1, upper_bound=0.8)
    bound = pd.DataFrame({"value": [0.5], "upper_bound": 0.6}, pd.MultiIndex.from_tuples([SLOPE]))
    for further in {"constraints": [limit]}, {"start_params": bound}:
        restricted = fit(spec, data, fixed_params=fixed, **further)
        with pytest.raises(ValueError, match="binding"):
            result.lr_test(restricted)
        assert fit(spec, data, **further).lr_test(restricted).df == 1


def test_a_sum_over_draws_does_not_skip_what_they_have_lost():
    data = panels.simulate(600, 2).assign(group=lambda own: ids(own) % 30)
    draws = fit(WITH_X, data.assign(x=1.0 * (data["group"] < 2)), cluster="group").bootstrap(40)
    assert draws.estimates[LINE[1]].hasnans
    table = draws.derive(lambda p: [p[LINE].sum(), p[LINE[0]] + p[LINE[1]]])
    np.testing.assert_allclose(*table.to_numpy())
