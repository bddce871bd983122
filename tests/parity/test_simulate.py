"""Simulated panels, states for other individuals, and the filter's bias."""

from dataclasses import replace

import investments
import numpy as np
import pandas as pd
import panels
import pytest
import skillmodels_rs
from limited_cases import FAMILIES, reported
from models import Design
from panels import fit
from sections.policies import NOISY_SPEC, noisy
from skillmodels.common.decorators import register_params
from skillmodels.common.simulate_data import simulate_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DESIGN = Design(1500, ("linear", "linear"), n_periods=3, n_controls=1, n_observed=1)


def _design(**changes):
    design = replace(DESIGN, **changes)
    return design.spec(), design.simulate(), {}


def _mixture():
    spec, data, _ = _design(n_mixtures=2)
    return (
        spec,
        data + 2.5 * np.outer(data.index.codes[0] % 3 == 0, data.columns.str.contains("f0")),
        {},
    )


def _limited():
    spec, data, _ = _design()
    data = reported(data, FAMILIES).assign(f1_m1=(data["f1_m1"] + 1.5).round().clip(0, 3))
    return (
        spec,
        data,
        {"measurement_models": FAMILIES | {"f1_m1": skillmodels_rs.OrderedProbitMeasurement(4)}},
    )


def _corrected():
    constraints = skillmodels_rs.control_function_constraints(investments.spec())
    return investments.spec(), investments.simulate(1500), {"constraints": constraints}


KINDS = {
    "mixture": _mixture,
    "anchored": lambda: _design(anchored=True),
    "anchored translog": lambda: _design(anchored=True, transitions=("translog", "linear")),
    "endogenous": lambda: (investments.spec(is_corrected=False), investments.simulate(1500), {}),
    "control function": _corrected,
    "limited": _limited,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_to_a_simulated_panel_recovers_the_parameters(kind):
    spec, data, options = KINDS[kind]()
    truth = fit(spec, data, **options)
    table = fit(spec, truth.simulate(30_000), **options).summary("jacobian")
    gaps = ((table["value"] - truth.params["value"]) / table["standard_error"]).dropna()
    assert len(gaps) > 30
    assert gaps.abs().max() < 4
    assert gaps.std() < 1.4


def test_a_simulated_panel_has_the_datas_labels_and_follows_its_seed():
    data = panels.simulate(200).rename(index={0: "w9", 1: "w10", 2: "w11"}, level=1)
    result = fit(panels.spec(), data)
    found = result.simulate()
    assert found.index.equals(data.index)
    assert found.columns.tolist() == data.columns.tolist()
    assert found.equals(result.simulate())
    assert not found.equals(result.simulate(seed=1))
    with pytest.raises(ValueError, match="`n`"):
        result.simulate(0)


def test_skillmodels_simulates_an_anchored_linear_model_as_the_likelihood_has_it():
    spec, data, _ = _design(anchored=True, n_controls=0, n_observed=0)
    result = fit(spec, data.assign(outcome=5 * data["outcome"]))

    def sd():
        found = simulate_dataset(spec, result.params, n_obs=4000, seed=0)["unanchored_states"][
            "states"
        ]
        return found.query("period == 2")["f0"].std()

    with skillmodels_rs.accelerate():
        assert sd() == pytest.approx(result.simulate(20_000)["f0"][:, 2].std(), rel=0.04)
    assert sd() > 2


@pytest.mark.parametrize("smoothed", [False, True])
def test_states_of_a_single_other_individual(smoothed):
    data = panels.simulate(300).rename(index=lambda t: 2000 + 2 * t, level=1)
    result = fit(panels.spec(), data)
    pd.testing.assert_frame_equal(
        result.states(smoothed, data=data.loc[[7]]), result.states(smoothed).loc[[7]]
    )
    late = data.loc[[(7, 2002)]]
    padded = late.reindex(data.loc[[7]].index)
    pd.testing.assert_frame_equal(
        result.states(smoothed, data=late), result.states(smoothed, data=padded).loc[late.index]
    )


def test_the_bias_of_an_exact_likelihood_is_within_its_simulation_error():
    result = fit(
        panels.spec(), panels.simulate().mask(np.random.default_rng(1).random((2400, 8)) < 0.2)
    )
    table = result.bias()
    assert table["bias"].notna().equals(result.se().notna())
    assert (table["bias"] / table["simulation_error"]).abs().max() < 4
    np.testing.assert_allclose(table["corrected"], result.params["value"] - table["bias"].fillna(0))


def test_the_bias_of_a_strong_curve_with_noisy_measures_is_found():
    assert fit(NOISY_SPEC, noisy(17_000, 0)).bias()["in_errors"].abs().max() > 1.2


@pytest.mark.filterwarnings("ignore:Empty categories")
@pytest.mark.parametrize("codes", [[0, 1, 2, 3], [1, 2, 3, 4], [0, 1, 3, 4]])
def test_a_scale_is_simulated_in_the_codes_that_occur(codes):
    data = panels.simulate(600, 2)
    response = data["skill"] + np.random.default_rng(2).normal(size=len(data))
    data["b"] = np.array(codes)[np.searchsorted([-1, 0, 1], response)]
    models = {"b": skillmodels_rs.OrderedProbitMeasurement(5)}
    result = skillmodels_rs.fit(
        panels.spec(n_periods=2, items=("b",)), data, measurement_models=models
    )
    np.testing.assert_allclose(
        *(np.bincount(x["b"].astype(int), minlength=5) for x in (result.simulate(), data)), 0.2
    )


def test_a_shift_reaches_a_column_as_a_control_too():
    data = panels.simulate(600, 2).assign(x=np.random.default_rng(3).normal(size=1200))
    spec = panels.spec(n_periods=2, controls=("x",), observed_factors=("x",))
    result = panels.fit(spec, data.assign(skill1=data["skill1"] + data["x"]))
    change = (result.simulate(shifts={("x", 0): 1.0}) - result.simulate()).xs(0, level=1)
    np.testing.assert_allclose(
        change["skill1"], result.params["value"]["controls", 0, "skill1", "x"]
    )


@register_params(params=["skill", "inv", "constant"])
def _own_linear(skill, inv, params):
    return params["skill"] * skill + params["inv"] * inv + params["constant"]


@pytest.mark.parametrize("is_cobb_douglas", [False, True])
def test_skillmodels_simulator_follows_our_amended_transitions(is_cobb_douglas):
    if is_cobb_douglas:
        spec, data = panels.spec(panels.CES, n_periods=2), panels.simulate(600, 2)
        result = fit(spec, data, fixed_params={("transition", 0, "skill", "phi"): 0})
    else:
        functions = {"skill": _own_linear, "inv": "linear"}
        spec = investments.spec(False).with_transition_functions(functions)
        result = fit(spec, investments.simulate(500))
    with skillmodels_rs.accelerate():
        theirs = simulate_dataset(spec, result.params, 20_000, seed=0)["unanchored_states"][
            "states"
        ]
    ours = result.simulate(20_000)["skill"].groupby(level=1).std()
    np.testing.assert_allclose(theirs.groupby("period")["skill"].std(), ours, 0.03)
