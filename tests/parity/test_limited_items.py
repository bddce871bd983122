"""Fits of binary and ordered items: against exact maximum likelihood, and on awkward data."""

import numpy as np
import pandas as pd
import panels
import pytest
import skillmodels_rs
from exact_items import Scale
from panels import fit, ids, said
from skillmodels import ProbitMeasurement, TobitMeasurement
from skillmodels_rs import OrderedProbitMeasurement

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")

RATED = {"rating": OrderedProbitMeasurement(4)}
LABELS = "never", "rarely", "often", "always"


@pytest.mark.parametrize(
    ("scale", "limit"),
    [
        (Scale(10, 1, 1.5), 0.1),
        (Scale(4, 1, 1.5, n_categories=4), 0.1),
        (Scale(3, 3, 1.5, 0.8), 0.5),
    ],
    ids=str,
)
def test_estimates_are_those_of_exact_maximum_likelihood(scale, limit):
    assert scale.distance(2000) < limit


def _rated(codes=(0, 1, 2, 3), n=1500):
    data = panels.simulate(n)
    response = np.random.default_rng(1).normal(0.5 + 1.2 * data["skill"])
    return data.assign(rating=np.array(codes)[np.digitize(response, [0, 0.8, 2])])


def _fit(data):
    return said(skillmodels_rs.fit, panels.spec(items=("rating",)), data, measurement_models=RATED)


def test_an_ordered_item_has_errors_draws_and_states():
    result, warned = _fit(_rated())
    table = result.summary().xs((0, "rating"), level=[1, 2])
    assert result.converged
    assert not warned
    assert table["status"].tolist() == ["estimated"] * 2 + ["fixed"] * 2 + ["estimated"] * 2
    assert (
        (table["value"] - [0.5, 1.2, 1, 0, 0.8, 2]).abs() <= 3 * table["standard_error"].fillna(0)
    ).all()
    assert (result.bootstrap(60).se() / result.se())["cutpoints"].dropna().between(0.7, 1.3).all()
    assert (
        result.states()["skill_sd"].mean()
        < fit(panels.spec(), _rated()).states()["skill_sd"].mean()
    )


def test_an_ordered_categorical_is_its_codes():
    data = _rated(LABELS).astype({"rating": pd.CategoricalDtype(LABELS, ordered=True)})
    assert _fit(data)[0].params.equals(_fit(_rated())[0].params)


@pytest.mark.parametrize("codes", [(1, 2, 3, 4), (-99, 1, 2, 3), (0, 1, 1.5, 3)])
def test_a_code_outside_the_categories_says_how_to_recode(codes):
    with pytest.raises(ValueError, match=r"'rating' must be a whole number from 0 to 3.*Recode"):
        _fit(_rated(codes))


@pytest.mark.parametrize("codes", [(1, 1, 2, 3), (0, 0, 2, 3), (0, 0, 1, 2), (0, 0, 1, 3)])
def test_an_empty_category_is_merged(codes):
    result, warned = _fit(_rated(codes))
    declared = {"rating": OrderedProbitMeasurement(3)}
    expected = fit(
        panels.spec(items=("rating",)), _rated((0, 0, 1, 2)), measurement_models=declared
    )
    assert "Empty categories" in warned
    assert result.converged
    assert (result.loglikelihood, result.aic) == pytest.approx(
        (expected.loglikelihood, expected.aic), abs=1e-3
    )


@pytest.mark.parametrize(
    "family", [ProbitMeasurement(), OrderedProbitMeasurement(3)], ids=["binary", "ordered"]
)
def test_an_item_that_is_constant_in_a_period_diverges_there(family):
    data, top = _rated(), getattr(family, "n_categories", 2) - 1
    data["rating"] = data["rating"].clip(0, top).mask(data.index.get_level_values(1) == 0, top)
    result = fit(panels.spec(items=("rating",)), data, measurement_models={"rating": family})
    status = result.summary()["status"].xs("rating", level=2)
    assert result.converged
    assert status["controls", 0, "constant"] == status["loadings", 0, "skill"] == "diverges"
    assert status["loadings", 1, "skill"] == "estimated"


def test_an_item_without_noise_diverges_beside_another():
    data = panels.simulate(200, 1)
    data = data.assign(rating=1.0 * (data["skill0"] > 0))
    declared = {"rating": ProbitMeasurement(), "low": TobitMeasurement(0.0, None)}
    spec = panels.spec(n_periods=1, items=("rating", "low"), measurement_models=declared)
    result = fit(spec, data.assign(low=np.random.default_rng(0).normal(data["skill"]).clip(0)))
    assert result.converged
    assert ("loadings", 0, "rating", "skill") in result.diverging


@pytest.mark.parametrize("cases", [(5, 17), (3, 250), (40, 41, 42)])
def test_a_rare_item_starts_at_a_moderate_loading(cases):
    data = panels.simulate(300, 1).assign(rare=lambda own: 1.0 * np.isin(ids(own), cases))
    spec = panels.spec(
        n_periods=1, items=("rare",), measurement_models={"rare": ProbitMeasurement()}
    )
    start = said(skillmodels_rs.get_maximization_inputs, spec, data)[0]["params_template"]
    assert abs(start["value"]["loadings", 0, "rare", "skill"]) < 2
    unrelated = fit(spec, data, fixed_params={("loadings", 0, "rare", "skill"): 0})
    assert fit(spec, data).loglikelihood > unrelated.loglikelihood - 1e-4


@pytest.mark.parametrize(
    ("declared", "kind"),
    [({"absent": ProbitMeasurement()}, ValueError), ({"rating": 4}, TypeError)],
)
def test_a_bad_declaration_is_named(declared, kind):
    with pytest.raises(kind, match="`measurement_models`"):
        fit(panels.spec(items=("rating",)), _rated(), measurement_models=declared)


def test_a_cutpoint_diverges_in_the_draws_that_lose_the_top_category():
    data = panels.simulate(600, 2)
    response = data["skill"] + np.random.default_rng(2).normal(size=len(data))
    data["b"] = np.searchsorted([-1, 0, 1, 3.6], response)
    models = {"b": skillmodels_rs.OrderedProbitMeasurement(5)}
    result = panels.fit(panels.spec(n_periods=2, items=("b",)), data, measurement_models=models)
    top = np.flatnonzero(data["b"].xs(1, level=1) == 4)
    samples = [np.random.default_rng([0, k]).integers(600, size=600) for k in range(20)]
    is_lost = [not np.isin(sample, top).any() for sample in samples]
    draws, _ = panels.said(result.bootstrap, 20)
    assert any(is_lost)
    assert (draws.estimates["cutpoints", 1, "b", "cutpoint_3"] == np.inf).tolist() == is_lost
