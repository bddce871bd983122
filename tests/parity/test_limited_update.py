"""One binary or censored update, far into both tails."""

import jax
import mpmath
import numpy as np
import pandas as pd
import problems
import pytest
from cases import random_params
from checks import assert_close, evaluate, finite_difference_gradient
from skillmodels import ModelSpec, ProbitMeasurement, TobitMeasurement
from skillmodels_rs._filter import reports
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._update import update_with_residuals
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


@each_loading
@each_sd
def test_the_step_matches_mpmath(loadings, sd):
    n_obs, thresholds = len(SIDES), 0.5 * SIDES
    new = update_with_residuals(
        np.tile(STATE, (n_obs, 1, 1)),
        _shifts(loadings, sd, thresholds)[:, None],
        upper_chols=np.tile(UPPER_CHOL, (n_obs, 1, 1, 1)),
        log_mixture_weights=np.zeros((n_obs, 1)),
        measurements=thresholds,
        sides=SIDES,
        loadings=np.array(loadings),
        control_params=np.ones(1),
        meas_sd=sd,
    )
    found = new["loglikes"], new["states"][:, 0], new["upper_chols"][:, 0]
    _assert_exact(*found, loadings, sd, thresholds)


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


@pytest.mark.parametrize("distance", [0, 3, 8, 40, 1000])
def test_the_steps_derivatives(distance):
    arrays = problems.update(6, 2).arrays
    arrays["measurements"] += distance * np.array([1, 1, -1, -1, 0, 0])
    sides = np.array([1.0, -1, 1, -1, 0, 1])

    def step(arrays):
        new = update_with_residuals(**arrays, sides=sides)
        logs = [new[name] / (1 + distance) ** 2 for name in ("loglikes", "log_mixture_weights")]
        return new["states"] / (1 + distance), new["upper_chols"], logs

    expected = jax.jit(lambda x: finite_difference_gradient(step, x))(arrays)
    assert_close(evaluate(step, arrays)[1], expected, 1e-7)
