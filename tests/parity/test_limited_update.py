"""The limited values of one period, far into both tails."""

from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from cases import random_params
from checks import assert_close
from scipy.special import log_ndtr, logsumexp, softmax
from scipy.stats import norm
from skillmodels import FactorSpec, ModelSpec, ProbitMeasurement, TobitMeasurement
from skillmodels_rs import OrderedProbitMeasurement
from skillmodels_rs._filter import reports
from skillmodels_rs._skillmodels.likelihood import Likelihood
from workloads import NO_SEEDING, factor

_SIZES = np.r_[np.geomspace(1e-3, 1000, 37), np.linspace(0.25, 9, 15)]
DISTANCES = np.tile(np.r_[-_SIZES, 0, _SIZES], 2)
SIDES = np.repeat([1.0, -1.0], len(DISTANCES) // 2)
STATE, UPPER_CHOL = np.array([0.25, -0.5]), np.array([[0.9, 0.4], [0.0, 0.7]])

each_loading = pytest.mark.parametrize("loadings", [(1.3, 0.0), (1.3, -0.6)], ids=str)
# A small sd leaves a small variance, which a difference would lose.
each_sd = pytest.mark.parametrize("sd", [1.0, 1e-3])


def _shifts(loadings, sd, thresholds):
    """The controls' part that gives each row its t."""
    spread = np.hypot(sd, np.linalg.norm(UPPER_CHOL @ loadings))
    return SIDES * DISTANCES * spread + thresholds - STATE @ loadings


@mpmath.workdps(60)
def _exact(loadings, sd, threshold, shift, side):
    x, root, h = (mpmath.matrix(np.array(a).tolist()) for a in (STATE, UPPER_CHOL, loadings))
    cov = root.T * root
    cross = cov * h
    s = mpmath.sqrt((h.T * cross)[0] + mpmath.mpf(sd) ** 2)
    t = side * ((h.T * x)[0] + shift - threshold) / s
    log = mpmath.log(mpmath.ncdf(t)) if t < 0 else mpmath.log1p(-mpmath.ncdf(-t))
    r = mpmath.npdf(t) / mpmath.ncdf(t)
    mean, cov = x + cross * (side * r / s), cov - cross * cross.T * (r * (r + t) / s**2)
    return float(log), np.array(mean.tolist(), float)[:, 0], np.array(cov.tolist(), float)


def _assert_exact(logs, means, upper_chols, loadings, sd, thresholds):
    rows = zip(
        thresholds.tolist(), _shifts(loadings, sd, thresholds).tolist(), SIDES.tolist(), strict=True
    )
    log, mean, cov = map(np.array, zip(*(_exact(loadings, sd, *x) for x in rows), strict=True))
    # An error in the logarithm is a relative one in the probability.
    np.testing.assert_allclose(logs, log, rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(means, mean, rtol=1e-10)
    np.testing.assert_allclose(upper_chols.mT @ upper_chols, cov, rtol=1e-10)


def _model(family, loadings, sd):
    """Its first period has the one measurement. Returns the likelihood, params and thresholds."""
    is_probit = isinstance(family, ProbitMeasurement)
    thresholds = 0 * SIDES if is_probit else 0.5 * SIDES
    factors = {
        name: factor([("y",) if loading else (), (f"{name}_later",)], "linear")
        for name, loading in zip("ab", loadings, strict=True)
    }
    spec = ModelSpec(factors, controls=("x",), measurement_models={"y": family})
    index = pd.MultiIndex.from_product([range(len(SIDES)), range(2)])
    noise = np.random.default_rng(0).normal(size=(len(index), 4))
    data = pd.DataFrame(noise, index, ["y", "x", "a_later", "b_later"])
    data["y"] = np.repeat(1.0 * (SIDES > 0) if is_probit else thresholds, 2)
    data.iloc[::2, 1] = _shifts(loadings, sd, thresholds)
    given = {("controls", 0, "y", "constant"): 0, ("controls", 0, "y", "x"): 1}
    given["meas_sds", 0, "y", "-"] = sd
    for j, name in enumerate("ab"):
        given["loadings", 0, "y", name] = loadings[j]
        given["initial_states", 0, "mixture_0", name] = STATE[j]
        for i, other in enumerate("ab"):
            given["initial_cholcovs", 0, "mixture_0", f"{name}-{other}"] = UPPER_CHOL[i, j]
    params = random_params(spec)
    params["value"] = [given.get(label, value) for label, value in params["value"].items()]
    return Likelihood(spec, data, NO_SEEDING), params, thresholds


each_family = pytest.mark.parametrize(
    "family", [ProbitMeasurement(), TobitMeasurement(-0.5, 0.5)], ids=["probit", "tobit"]
)


@each_family
@each_loading
@each_sd
def test_the_fused_filter_matches_mpmath(family, loadings, sd):
    likelihood, params, thresholds = _model(family, loadings, sd)
    tables = reports.run(likelihood.model, likelihood.rows, likelihood.vector(params), "tables")
    found = tables["loglikes"][:, 0], tables["states"][:, 0, 0], tables["upper_chols"][:, 0, 0]
    _assert_exact(*found, loadings, sd, thresholds)


def _central_differences(function, params, h=1e-5):
    def moved(step):
        return function(params.assign(value=params["value"] + step))

    # Each step is small beside what the parameter multiplies.
    sizes = [h / 1000 if label == ("controls", 0, "y", "x") else h for label in params.index]
    return np.stack([(moved(x) - moved(-x)) / (2 * x.sum()) for x in np.diag(sizes)], axis=-1)


@each_family
@each_loading
def test_the_fused_filters_derivatives_in_the_tails(family, loadings):
    likelihood, params, _ = _model(family, loadings, 0.8)
    expected = _central_differences(likelihood.loglikeobs, params)
    sizes = np.abs(expected).max(axis=1, keepdims=True)
    assert_close(likelihood.scores(params) / sizes, expected / sizes, 1e-6)
    curvature = _central_differences(lambda x: likelihood.loglike_and_gradient(x)[1], params)
    sizes = np.abs(curvature).max(axis=0, initial=1)
    assert_close(likelihood.hessian(params) / sizes, curvature / sizes, 1e-5)


def _items(loadings, intercepts, answers):
    """One standard normal factor, and a row for each pattern of answers on scales from 0 to 2."""
    names = [f"y{k}" for k in range(len(loadings))]
    spec = ModelSpec({"f": FactorSpec((tuple(names),), transition_function="constant")})
    data = pd.DataFrame(answers, pd.MultiIndex.from_product([range(len(answers)), [0]]), names)
    declared = dict.fromkeys(names, OrderedProbitMeasurement(3))
    likelihood = Likelihood(spec, data, NO_SEEDING, measurement_models=declared)

    def value(category, _, name, term):
        if category in ("loadings", "controls"):
            return (loadings if category == "loadings" else intercepts)[names.index(name)]
        return float(category != "initial_states" and term != "cutpoint_0")

    return likelihood, likelihood.frame([value(*entry) for entry in likelihood.index])


@pytest.mark.parametrize(
    ("loadings", "intercepts"),
    [
        ([1.3], [30]),
        ([10], [-40]),
        ([1e-4, 1e-3], [0, 1]),
        ([10, 1], [3, 0]),
        ([6, 3], [-8, 0]),
        ([25, 2], [8, -1]),
        ([10, -10, 0.5], [-4, 2, 0]),
        ([1, 1.5, 0.7], [30, 25, -12]),
    ],
    ids=str,
)
def test_ordered_items_that_are_steep_or_far_in_a_tail(loadings, intercepts):
    answers = np.array(list(product(range(3), repeat=len(loadings))))
    likelihood, params = _items(loadings, intercepts, answers)
    z, width = np.linspace(-40, 40, 32001, retstep=True)
    means, cuts = np.outer(z, loadings) + intercepts, np.array([-np.inf, 0, 1, np.inf])
    lower, upper = cuts[answers, None] - means.T, cuts[answers + 1, None] - means.T
    near, far = np.maximum(lower, -upper), np.maximum(upper, -lower)
    logs = log_ndtr(-near) + np.log(-np.expm1(log_ndtr(-far) - log_ndtr(-near)))
    logs = logs.sum(axis=1) + norm.logpdf(z) + np.log(width)
    assert_close(likelihood.loglikeobs(params), logsumexp(logs, axis=1), 1e-8)
    states = reports.run(likelihood.model, likelihood.rows, likelihood.vector(params), "filtered")
    weights = softmax(logs, axis=1)
    assert_close(states["means"].ravel(), weights @ z, 1e-7)
    np.testing.assert_allclose(
        states["sds"].ravel() ** 2, weights @ z**2 - (weights @ z) ** 2, 1e-6
    )
    assert_close(
        likelihood.scores(params), _central_differences(likelihood.loglikeobs, params), 1e-6
    )
    curvature = _central_differences(lambda x: likelihood.loglike_and_gradient(x)[1], params)
    assert_close(likelihood.hessian(params), curvature, 1e-5)
