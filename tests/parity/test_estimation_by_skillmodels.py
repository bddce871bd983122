"""The modes that leave the start values, the optimiser and the errors to skillmodels."""

import functools
from dataclasses import replace
from unittest import mock

import cloudpickle
import numpy as np
import optimagic as om
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close
from child_process import run_python
from entries import quick_compiles
from models import Design
from skillmodels.chs import maximization_inputs
from skillmodels.common.constraints import FixedConstraintWithValue
from skillmodels_rs._skillmodels.likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")

DESIGN = Design(400, ("linear_and_squares",), n_periods=3, n_observed=1, missing=0.1)
OPTIONS = skillmodels.CHSEstimationOptions(
    start_params_strategy="spearman",
    optimizer_options={"convergence_ftol_rel": 1e-14, "convergence_gtol_abs": 1e-7},
)
FIXED = "transition", 1, "f0", "z0 ** 2"
CONSTRAINED = "controls", 0, "f0_m1", "constant"
EQUAL = [("meas_sds", t, "f0_m2", "-") for t in range(3)]

model = functools.cache(DESIGN)


def _fit(**estimate_ml_options):
    spec, data, params = model()
    return skillmodels.estimate_chs(
        spec,
        data,
        replace(OPTIONS, estimate_ml_options=estimate_ml_options),
        start_params=params.loc[EQUAL, ["value"]].assign(value=0.6),
        fixed_params=params.loc[[FIXED], ["value"]].assign(value=0.03),
        constraints=[
            FixedConstraintWithValue(loc=CONSTRAINED, value=0.05),
            om.EqualityConstraint(selector=lambda p: p.loc[EQUAL]),
        ],
    )


def _standard_errors(fit):
    return np.asarray(fit.likelihood_result.se(seed=0), float).ravel()


@pytest.fixture(scope="module")
def expected():
    with quick_compiles():
        return _fit()


@pytest.fixture
def calls(monkeypatch):
    """The names of our passes, in the order in which they are called."""
    names = []

    def record(name, method):
        def recorded(self, params):
            names.append(name)
            return method(self, params)

        monkeypatch.setattr(Likelihood, name, functools.wraps(method)(recorded))

    for name in ("loglikeobs", "loglike_and_gradient", "scores"):
        record(name, getattr(Likelihood, name))
    return names


@pytest.mark.parametrize("predict_only", [False, True])
def test_same_optimum_and_standard_errors(expected, calls, predict_only):
    with skillmodels_rs.accelerate(predict_only, filter_only=not predict_only), quick_compiles():
        fit = _fit()
    assert fit.success
    assert expected.success
    assert_close(fit.loglikelihood, expected.loglikelihood, 1e-10)
    assert_close(fit.params["value"].to_numpy(), expected.params["value"].to_numpy(), 1e-5)
    np.testing.assert_allclose(_standard_errors(fit), _standard_errors(expected), 1e-4, 1e-12)

    value = fit.params["value"].to_dict()
    assert (value[FIXED], value[CONSTRAINED]) == (0.03, 0.05)
    assert len({value[label] for label in EQUAL}) == 1
    if predict_only:
        assert not calls
    else:
        # Finite differences would follow the optimiser with two calls for each parameter.
        assert calls.count("scores") == 1
        assert calls[::-1].index("loglike_and_gradient") < 10


def test_users_jacobian_is_used(expected, calls):
    spec, data, _ = model()
    scores = skillmodels_rs.get_maximization_inputs(spec, data, chs_options=OPTIONS)["scores"]
    with skillmodels_rs.accelerate(filter_only=True):
        fit = _fit(jacobian=lambda params: 2 * scores(params))
    assert calls.count("scores") == 1
    np.testing.assert_allclose(2 * _standard_errors(fit), _standard_errors(expected), 1e-4, 1e-12)


def test_user_can_ask_for_finite_differences(expected, calls):
    with skillmodels_rs.accelerate(filter_only=True):
        fit = _fit(jacobian=None)
    assert "scores" not in calls
    np.testing.assert_allclose(_standard_errors(fit), _standard_errors(expected), 1e-4, 1e-12)


def test_simulated_covariance_is_estimagics_own_and_a_stored_fit_needs_none_of_our_code():
    spec, data, _ = Design(400, ("linear",), n_periods=3, n_mixtures=2)()
    with skillmodels_rs.accelerate(filter_only=True):
        result = skillmodels.estimate_chs(spec, data, OPTIONS).likelihood_result
    convert, x = result._converter.params_from_internal, result._internal_estimates.values
    assert result._converter.has_transforming_constraints
    assert (convert(x, "flat") == convert(x, "tree_and_flat")[1]).all()
    # The draws for the covariance build no DataFrame.
    with mock.patch("optimagic.parameters.tree_conversion.tree_unflatten") as unflatten:
        result._get_free_cov("jacobian", n_samples=100, bounds_handling="clip", seed=0)
    unflatten.assert_not_called()

    script = """
        import pickle, sys

        sys.modules["skillmodels_rs"] = None
        result = pickle.loads(given).se(seed=0, n_samples=100)["value"].dropna().to_numpy()
    """
    expected = result.se(seed=0, n_samples=100)["value"].dropna().to_numpy()
    assert_close(run_python(script, cloudpickle.dumps(result)), expected, 1e-6)


def test_filter_only_keeps_skillmodels_start_values():
    spec, data, _ = Design(200, ("linear",), n_periods=2)()

    def start():
        return maximization_inputs.get_maximization_inputs(spec, data)["params_template"]["value"]

    with quick_compiles():
        expected = start()
        with skillmodels_rs.accelerate(filter_only=True):
            np.testing.assert_allclose(start(), expected, 1e-9)
    with skillmodels_rs.accelerate():
        assert not np.allclose(start(), expected, 1e-3)
