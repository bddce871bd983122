"""Fits that run optimagic, and are then tested and finished."""

import numpy as np
import optimagic as om
import pytest
import skillmodels_rs
from fits import CROSS, SAME, SLOPE, default_fit, errors, estimate, model, quietly

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")

LOOSE = {"convergence_ftol_rel": 1e-2}


def _assert_default_maximum(result):
    assert result.success
    assert result.loglikelihood == pytest.approx(default_fit().loglikelihood, abs=SAME)
    assert errors(result)[SLOPE] == pytest.approx(errors(default_fit())[SLOPE], rel=0.01)


@pytest.mark.parametrize("algorithm", ["scipy_slsqp", "scipy_truncated_newton"])
def test_another_algorithm_runs(algorithm):
    result = estimate(*model(), optimizer_algorithm=algorithm)
    assert result.optimize_result.algorithm == algorithm
    _assert_default_maximum(result)


def test_a_success_short_of_the_maximum_is_finished():
    result = estimate(*model(), optimizer_options=LOOSE)
    assert "short of a maximum" in result.optimize_result.message
    _assert_default_maximum(result)


def test_a_limit_that_is_not_reached_changes_nothing():
    _assert_default_maximum(estimate(*model(), optimizer_options=LOOSE | {"stopping_maxiter": 500}))


@pytest.mark.parametrize("limit", ["stopping_maxiter", "stopping.maxiter", "stopping_maxfun"])
def test_a_stop_that_the_user_asked_for_stands(limit):
    with pytest.warns(skillmodels_rs.FitWarning, match="Not converged"):
        result = estimate(*model(), optimizer_options={limit: 2})
    assert not result.success
    assert result.loglikelihood < default_fit().loglikelihood - 0.1


def test_the_log_is_written(tmp_path):
    logging = om.SQLiteLogOptions(tmp_path / "log.db")
    _assert_default_maximum(estimate(*model(), estimate_ml_options={"logging": logging}))
    assert len(om.SQLiteLogReader(tmp_path / "log.db").read_history().fun) > 3


def test_bounds_in_the_start_params_hold():
    start = default_fit().params.loc[[CROSS], ["value"]].assign(value=0.6, lower_bound=0.5)
    result = quietly(*model(), start, optimizer_options={"convergence_ftol_rel": 1e-14})
    assert result.success
    assert "short of" not in result.optimize_result.message
    assert result.params["value"][CROSS] == 0.5


@pytest.mark.parametrize("side", ["value", "upper_bound"])
@pytest.mark.parametrize("options", [{}, {"convergence_ftol_abs": 0.5}])
def test_a_nonlinear_constraint_holds_at_the_maximum(side, options):
    cube = om.NonlinearConstraint(
        lambda params: params.loc[[SLOPE, CROSS], "value"],
        func=lambda slopes: slopes.sum() ** 3,
        **{side: 0.5**3},
    )
    start = default_fit().params.loc[[SLOPE, CROSS], ["value"]].assign(value=0.25)
    result = quietly(
        *model(), start, None, [cube], optimizer_algorithm="scipy_slsqp", optimizer_options=options
    )
    plain = om.LinearConstraint(cube.selector, weights=1, **{side: 0.5})
    expected = quietly(*model(), constraints=[plain])
    assert result.success
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)
    np.testing.assert_allclose(errors(result), errors(expected), 0.01)


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match=r"estimate_ml_options.*hesian"):
        estimate(*model(), estimate_ml_options={"hesian": True})


def test_a_hessian_that_does_not_curve_down_is_reported():
    start = default_fit().params[["value"]].copy()
    start[start.index.get_level_values(0) == "meas_sds"] *= 30
    with pytest.warns(skillmodels_rs.FitWarning) as caught:
        estimate(
            *model(),
            start,
            optimizer_options={"stopping_maxiter": 1},
            estimate_ml_options={"hessian": True},
        )
    assert any("does not curve down" in str(warning.message) for warning in caught)
