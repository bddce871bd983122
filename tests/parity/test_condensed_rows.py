"""A linear model's sum and gradient come from a few weighted rows, and equal those of all rows."""

from dataclasses import replace

import numpy as np
import pytest
import skillmodels_rs
from models import Design
from numpy.testing import assert_allclose
from workloads import NO_SEEDING

LINEAR = Design(3000, ("linear", "linear"), n_periods=3)
DESIGNS = {
    "complete": LINEAR,
    "attrition": replace(LINEAR, attrition=0.2),
    "few gaps": replace(LINEAR, missing=0.01),
    "covariates": replace(LINEAR, n_controls=2, n_observed=1, cross_loadings=True),
    "anchored": replace(LINEAR, transitions=("linear", "constant"), anchored=True),
}


def _assert_sums(spec, data, params, options=NO_SEEDING, rounding=1e-12):
    inputs = skillmodels_rs.get_maximization_inputs(spec, data, chs_options=options)
    value, gradient = inputs["loglike_and_gradient"](params)
    scores = inputs["scores"](params)
    assert value == pytest.approx(inputs["loglikeobs"](params).sum(), rel=1e-12)
    assert_allclose(gradient, scores.sum(axis=0), rtol=0, atol=rounding * np.abs(scores).sum())


@pytest.mark.parametrize("name", DESIGNS)
def test_the_sums_are_those_of_the_individuals(name):
    _assert_sums(*DESIGNS[name]())


def test_a_nearly_exact_measurement_keeps_its_digits():
    spec, data, params = LINEAR()
    data["f0_m1"] = data["f0_m0"] + 1e-4 * data["f0_m1"]
    for t in range(3):
        for name in "f0_m0", "f0_m1":
            params.loc[("meas_sds", t, name, "-"), "value"] = 1e-4
            params.loc[("loadings", t, name, "f0"), "value"] = 1
            params.loc[("controls", t, name, "constant"), "value"] = 0
    # The last digit of a mean is already 1e-12 of this noise. Cross-products would lose 1e-8.
    _assert_sums(spec, data, params, rounding=1e-11)


@pytest.mark.parametrize("side", [{"clipping_lower_bound": -3.0}, {"clipping_upper_bound": -1.0}])
def test_clipping_applies_to_each_individual(side):
    _assert_sums(*LINEAR(), replace(NO_SEEDING, **side))


def test_an_outlier_meets_the_default_clipping():
    spec, data, params = LINEAR()
    data.iloc[5, 0] = 1e20
    _assert_sums(spec, data, params)
