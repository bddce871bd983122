"""The first guess of a fit, judged by its likelihood."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import random_models
import workloads
from models import MODELS, Design, gated, saturating
from numpy.testing import assert_allclose, assert_array_equal
from skillmodels import Normalizations
from skillmodels.common.decorators import register_params
from skillmodels_rs import _start
from skillmodels_rs._skillmodels.likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Problem:
    """The arguments of `first_guess`, with what the model fixes and what its stages tie."""

    def __init__(self, spec, data):
        self.likelihood = Likelihood(spec, data, None)
        self.index, processed = self.likelihood.index, self.likelihood.processed
        functions = (factor.transition_function for factor in spec.factors.values())
        self.functions = [name if isinstance(name, str) else None for name in functions]
        fixed = random_models.fixed_values(processed)
        self.given = np.array([fixed.get(name, np.nan) for name in self.index], float)
        self.ties = pd.factorize(pd.Series(random_models.tied_names(processed, self.index)))[0]

    def guess(self):
        """Checks what holds for every guess."""
        model, rows = self.likelihood.model, self.likelihood.rows
        vector = _start.first_guess(model, rows, self.index, self.functions, self.given, self.ties)
        is_given = ~np.isnan(self.given)
        assert np.isfinite(vector).all()
        assert_array_equal(vector[is_given], self.given[is_given])
        assert (pd.Series(vector).groupby(self.ties).nunique() == 1).all()
        assert np.isfinite(self.loglike(vector))
        return vector

    def loglike(self, vector):
        return self.likelihood.sample.loglikes(np.asarray(vector)).sum()

    def loss(self, other):
        """How far the guess is below the log-likelihood `other`, for each measured value."""
        n_values = np.isfinite(self.likelihood.rows.measurements).sum()
        return (other - self.loglike(self.guess())) / n_values


def _own_loglike(spec, data):
    problem = Problem(spec, data)
    return problem.loglike(problem.guess())


def _with_first(spec, **changes):
    """Changes the first factor."""
    factors = dict(spec.factors) | {"f0": replace(spec.factors["f0"], **changes)}
    return spec._replace(factors=factors)


def _from_truth(spec):
    """A problem with data from the model, and the true values."""
    params = random_models.draw_params(spec, np.random.default_rng(0))
    problem = Problem(spec, random_models.simulate(spec, params, 2000, 0))
    return problem, params["value"].to_numpy()


@pytest.mark.parametrize("seed", range(25))
def test_random_model_starts_near_its_truth(seed):
    spec, data, params, *_ = random_models.draw(seed)
    problem = Problem(spec, data)
    truth = params["value"].to_numpy()
    assert problem.loss(problem.loglike(truth)) < (0.003 if spec.n_mixtures == 1 else 0.05)

    # The data do come from the model: no score has a mean far from zero.
    scores = problem.likelihood.sample.scores(truth)
    scores = scores[:, np.isnan(problem.given) & ~problem.index.isin(["mixture_weights"], level=0)]
    assert (np.abs(scores.sum(axis=0)) <= 5 * np.linalg.norm(scores, axis=0)).all()


@pytest.mark.parametrize(
    ("name", "maximum", "loss"),
    [("chs", -246272.303, 0.0005), ("cnlsy", -39587.052, 0.02), ("cnlsy_cf", -39536.018, 0.02)],
)
def test_workload_starts_near_its_maximum(name, maximum, loss):
    spec, data, _ = workloads.WORKLOADS[name]()
    assert Problem(spec, data).loss(maximum) < loss


@pytest.mark.parametrize("name", ["pilot2", "ces3", "custom3", "cross5", "sparse4", "wide16"])
def test_guess_repeats(name):
    problem = Problem(MODELS[name].spec(), MODELS[name].simulate())
    assert_array_equal(problem.guess(), problem.guess())


@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize("stagemap", [None, (0, 0, 0)])
def test_guess_moves_with_the_units(anchored, stagemap):
    design = Design(
        800,
        ("translog", "linear", "constant"),
        n_observed=1,
        n_controls=2,
        missing=0.2,
        cross_loadings=True,
        anchored=anchored,
    )
    spec, data = design.spec().with_stagemap(stagemap), design.simulate()
    rng = np.random.default_rng(0)
    scales = pd.Series(np.exp(rng.uniform(np.log(0.05), np.log(1e5), data.shape[1])), data.columns)
    scales *= rng.choice([-1, 1], len(scales))
    # A shift of a control changes the model, as the pinned intercepts stay.
    shifts = scales * rng.uniform(-1000, 1000, len(scales)) * ~data.columns.isin(spec.controls)
    measured = data.columns.difference([*spec.controls, *spec.observed_factors])
    jacobian = data[measured].count() @ np.log(scales[measured].abs())
    expected = _own_loglike(spec, data) - jacobian
    assert_allclose(_own_loglike(spec, data * scales + shifts), expected, atol=1)


@pytest.mark.parametrize("function", [*random_models.SHARES, "log_ces_general"])
@pytest.mark.parametrize(("scale", "shift"), [(0.05, 0), (1e5, 0), (100, 5e4)])
def test_ces_takes_any_common_unit(function, scale, shift):
    design = Design(800, (function, "linear"))
    spec, data = design.spec(), design.simulate()
    expected = _own_loglike(spec, data) - data.size * np.log(scale)
    assert Problem(spec, data * scale + shift).loss(expected) < 0.001


def test_shares_are_inside_the_simplex_beside_a_given_one():
    design = Design(500, ("log_ces", "linear", "linear"), n_mixtures=3)
    data = design.simulate()
    data[["f1_m0"]] *= -1
    problem = Problem(design.spec(), data)
    problem.given[problem.index.get_loc(("transition", 1, "f0", "f2"))] = 0.3
    problem.given[problem.index.get_loc(("mixture_weights", 0, "mixture_1", "-"))] = 0.5
    values = pd.Series(problem.guess(), problem.index).sort_index()
    shares = values["transition"].xs("f0", level="name1").unstack().drop(columns="phi")
    assert (shares > 0).all(axis=None)
    assert_allclose(shares.sum(axis=1), 1)
    assert_allclose(values["mixture_weights"], [0.25, 0.5, 0.25])


@pytest.mark.parametrize("stagemap", [None, (0, 0, 0)])
@pytest.mark.parametrize("function", ["log_ces", "linear"])
def test_scale_and_location_may_be_pinned_at_first_only(function, stagemap):
    spec = Design(1, (function, "linear")).spec().with_stagemap(stagemap)
    first = Normalizations(({"f0_m0": 1}, {}, {}, {}), ({"f0_m0": 0}, {}, {}, {}))
    problem, truth = _from_truth(_with_first(spec, normalizations=first))
    assert problem.loss(problem.loglike(truth)) < 0.003


def test_input_of_a_ces_needs_no_location():
    design = Design(1000, ("linear", "log_ces"))
    spec, data = design.spec(), design.simulate() + 500
    unlocated = Normalizations(({"f0_m0": 1},) * 4, ({},) * 4)
    problem = Problem(_with_first(spec, normalizations=unlocated), data)
    assert problem.loss(_own_loglike(spec, data)) < 0.003


@pytest.mark.parametrize("phi", [-0.8, 0.8])
def test_exponent_of_a_ces_is_read_from_the_means(phi):
    spec = Design(1, ("log_ces", "linear")).spec().with_stagemap((0, 0, 0))
    params = random_models.draw_params(spec, np.random.default_rng(0))
    is_exponent = params.index.isin(["phi"], level="name2")
    params.loc[is_exponent, "value"] = phi
    samples = (random_models.simulate(spec, params, 4000, seed) for seed in range(5))
    found = np.array([Problem(spec, data).guess()[is_exponent] for data in samples])
    assert (found * phi > 0).all()
    assert_allclose(found.mean(), phi, atol=0.3)


def test_tied_measurements_pass_on_scale_and_location():
    first = Normalizations(({"f0_m0": 1}, {}, {}, {}), ({"f0_m0": 0}, {}, {}, {}))
    design = Design(2000, ("linear",))
    data = design.simulate()
    periods = data.index.get_level_values("period").to_numpy()[:, None]
    expected = _own_loglike(design.spec(), data)
    growing = data * (1 + periods) + 3 * periods
    problem = Problem(_with_first(design.spec(), normalizations=first), growing)
    for kind, second in ("loadings", "f0"), ("controls", "constant"):
        rows = [problem.index.get_loc((kind, t, "f0_m1", second)) for t in range(4)]
        problem.ties[rows] = problem.ties[rows[0]]
    assert problem.loss(expected - 3 * np.log(1 + periods).sum()) < 0.001


@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize("function", ["log_ces", "linear"])
def test_control_may_be_far_from_zero(function, anchored):
    design = Design(1, (function, "linear"), n_controls=2, anchored=anchored)
    spec = design.spec().with_stagemap((0, 0, 0))
    params = random_models.draw_params(spec, np.random.default_rng(0))
    params.loc[params.index.isin(["x0"], level="name2"), "value"] = 0.0
    data = random_models.simulate(spec, params, 2000, 0)
    problem = Problem(spec, data.assign(x0=1980 + 5 * data["x0"]))
    assert problem.loss(problem.loglike(params["value"])) < 0.003


@pytest.mark.parametrize("n_indicators", [1, 2])
def test_few_measurements_suffice(n_indicators):
    problem, truth = _from_truth(Design(1, ("linear",) * 2, n_indicators=n_indicators).spec())
    assert problem.loss(problem.loglike(truth)) < 0.01


def test_cross_loadings_are_found():
    problem, truth = _from_truth(
        Design(1, ("linear",) * 3, n_indicators=4, cross_loadings=True).spec()
    )
    assert problem.loss(problem.loglike(truth)) < 0.002


def _never_together(data):
    is_odd = data.index.get_level_values("id") % 2 == 1
    data.loc[is_odd, "f0_m0"] = data.loc[~is_odd, "f0_m1"] = np.nan


def _rare(data):
    data.loc[data.index.get_level_values("id") % 200 != 1, "f0_m0"] = np.nan


def _blank(columns, periods):
    def damage(data):
        data.loc[data.index.isin(periods, level="period"), data.filter(regex=columns).columns] = (
            np.nan
        )

    return damage


def _collinear(data):
    data["x1"] = 3 * data["x0"] + 1


DAMAGES = {
    "never together": _never_together,
    "rare": _rare,
    "pinned measurement": _blank("f0_m0", [1]),
    "outcome": _blank("outcome", [0, 2]),
    "first period": _blank("f1_m", [0]),
    "middle period": _blank("_m|outcome", [1]),
    "last period": _blank("f0_m", [3]),
    "whole factor": _blank("f1_m", range(4)),
    "collinear": _collinear,
}


@pytest.mark.parametrize("stagemap", [None, (0, 0, 0)])
@pytest.mark.parametrize("damage", DAMAGES)
def test_missing_information_is_borne(damage, stagemap):
    design = Design(1, ("translog", "linear"), n_controls=2, n_observed=1, anchored=True)
    spec = design.spec().with_stagemap(stagemap)
    params = random_models.draw_params(spec, np.random.default_rng(0))
    data = random_models.simulate(spec, params, 12_000, 0)
    DAMAGES[damage](data)
    problem = Problem(spec, data)
    assert problem.loss(problem.loglike(params["value"])) < 0.02


@pytest.mark.parametrize("n_obs", [2, 3, 8])
@pytest.mark.parametrize("function", ["linear", "translog", "log_ces", "log_ces_general", gated])
def test_tiny_sample_has_a_finite_start(n_obs, function):
    design = Design(n_obs, (function, "linear", "constant"), 3, 2, 2, 1, 2, anchored=True)
    data = design.simulate().assign(x1=0.1)
    Problem(design.spec(), data).guess()


@register_params(params=["level", "share", "rho"])
def _own_ces(f0, f1, params):
    inner = params["share"] * jnp.exp(params["rho"] * f0)
    inner += (1 - params["share"]) * jnp.exp(params["rho"] * f1)
    return params["level"] + jnp.log(inner) / params["rho"]


@register_params(params=["a", "b", "c", "d", "e"])
def _own_polynomial(f0, f1, f2, params):
    return params["a"] + params["b"] * f0 + params["c"] * f1 + (params["d"] + params["e"] * f0) * f2


@pytest.mark.parametrize("stagemap", [None, (0, 0, 0)])
@pytest.mark.parametrize(
    ("function", "scale", "shift", "loss"),
    [
        (_own_polynomial, 1, 0, 0.001),
        (_own_polynomial, 1e4, 3e5, 0.001),
        (saturating, 1, 0, 0.003),
        (saturating, 1e4, 0, 0.003),
        (_own_ces, 1, 0, 0.01),
        (_own_ces, 100, 500, 0.01),
    ],
)
def test_own_function_comes_close_to_a_linear_one(function, scale, shift, loss, stagemap):
    linear, own = (Design(1000, (f, "linear", "linear")) for f in ("linear", function))
    data = linear.simulate() * scale + shift
    expected = _own_loglike(linear.spec().with_stagemap(stagemap), data)
    assert Problem(own.spec().with_stagemap(stagemap), data).loss(expected) < loss


def test_constant_factor_takes_its_pins_from_any_period():
    spec = Design(1, ("constant", "linear")).spec()
    late = Normalizations(({}, {}, {"f0_m0": 1}, {}), ({}, {}, {"f0_m0": 0}, {}))
    problem, truth = _from_truth(_with_first(spec, normalizations=late))
    assert problem.loss(problem.loglike(truth)) < 0.001


def test_any_true_values_may_be_given():
    problem, truth = _from_truth(Design(1, ("translog", "log_ces"), n_controls=1).spec())
    is_given = np.random.default_rng(0).random(len(truth)) < 0.4
    problem.given[is_given] = truth[is_given]
    assert problem.loss(problem.loglike(truth)) < 0.003


def test_first_stage_is_the_regression_on_its_predictors():
    spec, _, _ = workloads.cnlsy_cf()
    spec = spec._replace(n_mixtures=1)
    params = random_models.draw_params(spec, np.random.default_rng(0))
    problem = Problem(spec, random_models.simulate(spec, params, 4000, 0))
    values = pd.Series(problem.guess(), problem.index).sort_index()
    assert (values["kappa"] == 0).all()
    # The first investment's own past is unmeasured, so that its equation is the first stage.
    stage = values["investment_eq", 1, "investment"]
    truth = params["value"].sort_index()["transition", 0, "investment"]
    assert_allclose(stage["log_income_observed"], truth["log_income_observed"], atol=0.04)
