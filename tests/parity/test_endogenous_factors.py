"""With an endogenous factor a transition acts once in a period, and a control function works."""

import jax.numpy as jnp
import numpy as np
import panels
import pytest
import skillmodels
import skillmodels_rs
from investments import EFFECT, simulate, spec
from panels import CES, fit, said
from skillmodels.common.decorators import register_params

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")


@register_params(params=["skills", "mc", "mn", "inv", "phi", "constant"])
def own_ces(states, params):
    *shares, phi, constant = (params[name] for name in own_ces.__registered_params__)
    return constant + jnp.log(jnp.array(shares) @ jnp.exp(phi * states)) / phi


@register_params(params=["skills", "mc", "mn", "inv", "constant"])
def own_linear(skills, mc, mn, inv, params):
    inputs = {"skills": skills, "mc": mc, "mn": mn, "inv": inv, "constant": 1}
    return sum(params[name] * value for name, value in inputs.items())


@pytest.mark.parametrize("function", [CES, "log_ces_general", own_ces])
def test_the_other_half_period_is_fixed(function):
    model = panels.cnlsy_spec(function, is_endogenous=True)
    result, warned = said(skillmodels_rs.fit, model, panels.cnlsy(), n_starts=1)
    status = result.summary()["status"]["transition"].xs("skills", level=1)
    assert result.converged
    assert (status[[0, 2]] == "fixed").all()
    assert (status[[1, 3]] != "fixed").all()
    assert warned.count("once in each period") == 1


def test_a_users_linear_function_gives_the_built_in_ones_fit():
    own, built_in = (
        fit(panels.cnlsy_spec(function, is_endogenous=True), panels.cnlsy())
        for function in (own_linear, "linear")
    )
    assert own.loglikelihood == pytest.approx(built_in.loglikelihood, abs=1e-3)
    at = "transition", 1, "skills", "inv"
    assert own.summary().loc[at, "value"] == pytest.approx(built_in.params.loc[at, "value"], 0.01)


def test_filter_only_keeps_skillmodels_model():
    model = panels.cnlsy_spec(CES, is_endogenous=True)
    options = skillmodels.CHSEstimationOptions(start_params_strategy="none")
    for filter_only in False, True:
        with skillmodels_rs.accelerate(filter_only=filter_only):
            inputs, _ = said(
                skillmodels.get_maximization_inputs, model, panels.cnlsy(), chs_options=options
            )
        phi = inputs["params_template"]["value"]["transition", 0, "skills", "phi"]
        assert np.isnan(phi) == filter_only


def test_the_restrictions_of_a_control_function_recover_the_truth():
    data, at = simulate(20_000), ("transition", 1, "skill", "inv")
    _, warned = said(skillmodels_rs.fit, spec(), data)
    assert "control_function_constraints" in warned
    result = fit(spec(), data, constraints=skillmodels_rs.control_function_constraints(spec()))
    assert result.unidentified.empty
    value, error = result.summary().loc[at, ["value", "standard_error"]]
    assert abs(value - EFFECT) < 3 * error < 0.06
    naive = fit(spec(is_corrected=False), data).params.loc[at, "value"]
    assert naive > EFFECT + 0.2


def test_they_identify_the_model_of_real_data():
    correction = skillmodels.CorrectionSpec(("log_income_observed",), targets=("skills",))
    model = panels.cnlsy_spec("linear", is_endogenous=True).with_correction("inv", correction)
    constraints = skillmodels_rs.control_function_constraints(model)
    result = fit(model, panels.cnlsy(), constraints=constraints)
    assert result.converged
    assert result.unidentified.empty


def test_a_model_without_a_control_function_has_no_restrictions():
    with pytest.raises(ValueError, match="`model_spec` has no control function"):
        skillmodels_rs.control_function_constraints(panels.spec())
