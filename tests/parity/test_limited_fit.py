"""Fits of a model with binary and censored measurements."""

import functools

import fits
import numpy as np
import pandas as pd
import pytest
import skillmodels_rs
from entries import differing
from limited_cases import FAMILIES, reported
from models import Design

pytestmark = [
    pytest.mark.filterwarnings("ignore::skillmodels_rs.SkillmodelsDiffersWarning"),
    pytest.mark.filterwarnings("ignore:indexing past lexsort depth"),
]

PINNED = [("meas_sds", t, "f0_m1", "-") for t in range(2)]
DESIGN = Design(3000, ("linear", "linear"), n_periods=2, missing=0.05)
SPEC = DESIGN.spec()._replace(measurement_models=FAMILIES)
DATA = reported(DESIGN.simulate(), FAMILIES)


@functools.cache
def _fit():
    return skillmodels_rs.fit(SPEC, DATA)


def test_the_truth_is_recovered():
    result = _fit()
    assert result.converged
    assert result.unidentified.empty
    table = result.summary().loc[["loadings", "meas_sds"]].dropna(subset="standard_error")
    # The probit's response is divided by its sd of 0.6.
    truth = [0.6 if x[0] == "meas_sds" else 1 / 0.6 if x[2] == "f0_m1" else 1 for x in table.index]
    assert len(table) == 18
    assert (np.abs(table["value"] - truth) < 3.5 * table["standard_error"]).all()


def test_estimate_chs_agrees_and_warns_once():
    with differing("treats them as Gaussian"):
        result = fits.estimate(SPEC, DATA)
    assert result.loglikelihood == pytest.approx(_fit().loglikelihood, abs=fits.SAME)
    assert (result.params.loc[PINNED, "value"] == 1).all()
    np.testing.assert_allclose(fits.errors(result), _fit().se("jacobian"), rtol=0.01)
    assert _fit().se().loc[PINNED].isna().all()


def test_start_values_are_near_the_maximum():
    start = skillmodels_rs.get_maximization_inputs(SPEC, DATA)["params_template"]["value"]
    assert (start.loc[PINNED] == 1).all()
    np.testing.assert_allclose(start, _fit().params["value"], rtol=0.3, atol=0.1)


def test_spearmans_start_values_keep_the_pinned_sd():
    result = fits.estimate(SPEC, DATA, start_params_strategy="spearman")
    assert (result.params.loc[PINNED, "value"] == 1).all()
    assert result.loglikelihood == pytest.approx(_fit().loglikelihood, abs=fits.SAME)


def test_a_start_from_a_gaussian_fit_keeps_the_pinned_sd():
    start = skillmodels_rs.fit(DESIGN.spec(), DATA).params[["value"]]
    result = skillmodels_rs.fit(SPEC, DATA, start_params=start)
    assert (result.params.loc[PINNED, "value"] == 1).all()
    assert result.loglikelihood == pytest.approx(_fit().loglikelihood, abs=fits.SAME)


def _fixed(value):
    index = pd.MultiIndex.from_tuples(PINNED, names=_fit().params.index.names)
    return pd.DataFrame({"value": value}, index)


@pytest.mark.parametrize("sd", [1.0, 2.0])
def test_the_users_own_pin_only_sets_the_scale(sd):
    result = fits.estimate(SPEC, DATA, fixed_params=_fixed(sd))
    loading = "loadings", 0, "f0_m1", "f0"
    expected = sd * _fit().params["value"][loading]
    assert result.params["value"][loading] == pytest.approx(expected, rel=0.01)
    assert result.loglikelihood == pytest.approx(_fit().loglikelihood, abs=fits.SAME)


def test_the_bootstrap_agrees_with_the_errors():
    draws = _fit().bootstrap(40)
    assert draws.converged.all()
    assert (draws.estimates[PINNED] == 1).all(axis=None)
    assert (draws.se() / _fit().se()).dropna().between(0.6, 1.5).all()
