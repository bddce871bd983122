"""Each outcome of a fit and each status of a parameter, and that they depend on the point alone."""

import jax.numpy as jnp
import numpy as np
import optimagic as om
import panels
import pytest
import skillmodels
import skillmodels_rs
from panels import CES, fit, ids, said, values
from skillmodels.common.decorators import register_params
from skillmodels_rs._native import Outcome
from workloads import factor

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")


def _outcome(result):
    return result._verdict.estimate.outcome


def _judged(result, entries):
    """The verdict where some of the estimates have other values."""
    params = result.params["value"].copy()
    params[list(entries)] = list(entries.values())
    return result._study.judge(params.to_numpy())


def test_converged():
    result = fit(panels.spec(), panels.simulate())
    assert (_outcome(result), result.converged) == (Outcome.Converged, True)
    assert set(result.summary()["status"]) == {"estimated", "fixed"}


def test_out_of_passes_where_a_step_still_gains():
    verdict = _judged(fit(panels.spec(), panels.simulate()), {("transition", 0, "home", "home"): 0})
    assert verdict.estimate.outcome == Outcome.OutOfPasses
    assert not verdict.estimate.is_maximum


def _with_slope(function):
    """The slope of `skill` in `home`, which is 0.3 in the data, as a function of a parameter."""

    @register_params(params=["skill", "p", "constant"])
    def transition(skill, home, params):
        return params["constant"] + params["skill"] * skill + function(params["p"]) * home

    start = values({("transition", 0, "skill", "p"): 0.5})
    return fit(panels.spec(transition, 2), panels.simulate(n_periods=2), start_params=start)


def test_no_step_improves_at_a_real_kink():
    result = _with_slope(lambda p: 0.1 - jnp.abs(p - 0.3))
    assert (_outcome(result), result.converged) == (Outcome.NoStepImproves, True)
    assert "Kinks" in result.message
    assert result.params["value"]["transition", 0, "skill", "p"] == pytest.approx(0.3, abs=1e-4)


def test_at_the_edge_of_finite_values():
    result = _with_slope(lambda p: 0.1 - p + 0 * jnp.log(p))
    assert (_outcome(result), result.converged) == (Outcome.AtEdge, False)


def test_stalled_where_a_smooth_model_has_no_digits_left():
    data = panels.simulate(n_periods=2)
    result = fit(panels.spec("translog", 2), data + 1e14)
    assert (_outcome(result), result.converged) == (Outcome.Stalled, False)


def test_a_saddle_is_named_and_left():
    result = _with_slope(lambda p: p * p)
    held = values({("transition", 0, "skill", "p"): 0})
    at = fit(result._study.likelihood.spec, panels.simulate(n_periods=2), fixed_params=held)
    assert result._study.judge(at._vector).estimate.outcome == Outcome.Saddle
    left = fit(result._study.likelihood.spec, panels.simulate(n_periods=2), start_params=at.params)
    assert left.loglikelihood == pytest.approx(result.loglikelihood, abs=1e-3)


def test_collapsed_where_a_component_sits_on_one_answer():
    result = fit(panels.spec(n_mixtures=2), (panels.simulate(1000) + 1.5).round().clip(-1, 1))
    assert (_outcome(result), result.converged) == (Outcome.Collapsed, False)
    assert "ordered or censored" in result.message


@pytest.mark.parametrize("seed", range(8))
def test_a_smooth_model_never_ends_at_a_kink(seed):
    result = fit(panels.spec("log_ces_general", 2), panels.simulate(300, 2, seed))
    assert _outcome(result) != Outcome.NoStepImproves


def test_unused_parameters_are_no_alarm():
    result, warned = said(skillmodels_rs.fit, panels.cnlsy_spec("translog"), panels.cnlsy())
    unused = result.summary().query("status == 'unused'").index
    assert set(unused.droplevel(3)) == {("transition", 1, "inv"), ("shock_sds", 1, "inv")}
    assert "not identified" not in warned


def test_at_bound():
    status = fit(panels.cnlsy_spec(CES, stagemap=(0, 0)), panels.cnlsy()).summary()["status"]
    assert status["transition", 0, "skills", "mn"] == "at bound"


def test_unidentified():
    data = panels.simulate()
    result = fit(panels.spec(controls=("x", "y")), data.assign(x=ids(data) % 3, y=ids(data) % 3))
    table = result.summary().query("status == 'unidentified'")
    assert set(table.index.get_level_values(3)) == {"x", "y"}


def test_a_dummy_that_separates_a_probit_diverges():
    data = panels.simulate(1000)
    data["x"] = 1.0 * (ids(data) % 30 == 0)
    data["walks"] = np.maximum(np.random.default_rng(1).normal(data["skill"]) > 0, data["x"])
    declared = {"walks": skillmodels.ProbitMeasurement()}
    spec = panels.spec(items=("walks",), controls=("x",), measurement_models=declared)
    result, warned = said(skillmodels_rs.fit, spec, data)
    assert result.converged
    assert result.diverging.tolist() == [("controls", t, "walks", "x") for t in range(3)]
    table = result.summary().loc[result.diverging]
    assert (table["status"] == "diverges").all()
    assert table[["standard_error", "p_value"]].isna().all(axis=None)
    assert "predicted perfectly" in warned


@pytest.mark.parametrize(("n", "n_with_dummy"), [(800, 12), (60, 30)])
def test_few_individuals_do_not_make_a_parameter_unidentified(n, n_with_dummy):
    data = panels.simulate(n)
    result = fit(panels.spec(controls=("x",)), data.assign(x=1.0 * (ids(data) < n_with_dummy)))
    assert result.converged
    assert result.unidentified.empty
    assert result.se("hessian")["controls"].xs("x", level=2).between(0.15, 0.6).all()
    assert '"robust" and "hessian" have their errors' in said(result.se, "jacobian")[1]


@pytest.mark.parametrize(
    "spec",
    [
        panels.cnlsy_spec("translog"),
        panels.cnlsy_spec("log_ces_general", pin_every_intercept=False),
        panels.cnlsy_spec("linear", is_endogenous=True, n_mixtures=2),
    ],
    ids=["translog", "general_ces", "endogenous"],
)
def test_on_real_data_errors_follow_the_status_and_stored_estimates_keep_the_verdict(spec):
    first = fit(spec, panels.cnlsy())
    again = fit(spec, panels.cnlsy(), start_params=first.params)
    assert first.converged
    assert again.converged
    table = first.summary()
    assert np.isfinite(table["standard_error"]).equals(table["status"] == "estimated")
    assert again.summary()["status"].equals(table["status"])


def test_optimagic_can_plot_the_history():
    spec = skillmodels.ModelSpec({"skill": factor([panels.SKILL] * 3, "linear")})
    with skillmodels_rs.accelerate():
        found = skillmodels.estimate_chs(spec, panels.simulate()).optimize_result
    heights = om.criterion_plot(found).data[0].y
    assert len(heights) == found.n_iterations + 1 > 2
    assert heights[-1] == pytest.approx(found.fun)
    assert om.params_plot(found).data
