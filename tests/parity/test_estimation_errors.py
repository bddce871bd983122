"""The standard errors of `estimate_chs`, against estimagic's formulas."""

from dataclasses import replace

import numpy as np
import optimagic as om
import pandas as pd
import pytest
import skillmodels_rs
from child_process import run_python
from estimagic import ml_covs
from fits import (
    CROSS,
    DESIGN,
    SDS,
    SLOPE,
    default_fit,
    errors,
    estimate,
    inputs_of,
    model,
    optimagics_jacobian,
    quietly,
)

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")

_PSU = np.random.default_rng(0).integers(81, size=DESIGN.n_obs)
# The last stratum has a single cluster.
SURVEY = pd.DataFrame({"psu": _PSU, "strata": _PSU // 20, "fpc": 1 - 0.1 * (_PSU // 20)})
FORMULAS = {
    "jacobian": lambda scores, _: ml_covs.cov_jacobian(scores),
    "hessian": lambda _, hessian: ml_covs.cov_hessian(hessian),
    "robust": ml_covs.cov_robust,
    "cluster_robust": lambda *both: ml_covs.cov_cluster_robust(*both, SURVEY),
    "strata_robust": lambda *both: ml_covs.cov_strata_robust(*both, SURVEY),
}
TIES = [
    om.EqualityConstraint(lambda params: params.loc[SDS]),
    om.LinearConstraint(lambda params: params.loc[[SLOPE, CROSS]], weights=1, value=0.8),
]


@pytest.mark.parametrize("hessian", [True, None])
def test_each_method_is_estimagics_formula_and_the_delta_method(hessian):
    options = {"hessian": hessian, "design_info": SURVEY}
    result = estimate(*model(), constraints=TIES, estimate_ml_options=options)
    inputs, params = inputs_of(*model()), result.params
    jacobian = optimagics_jacobian(inputs, params, TIES)
    scores = np.asarray(inputs["scores"](params)) @ jacobian
    curvature = jacobian.T @ np.asarray(inputs["hessian"](params)) @ jacobian
    for method, formula in FORMULAS.items():
        expected = np.sqrt(np.diag(jacobian @ formula(scores, curvature) @ jacobian.T))
        # Off the very maximum, a Hessian depends a little on the coordinates.
        tolerance = 1e-6 if method == "jacobian" else 1e-3
        np.testing.assert_allclose(errors(result, method).fillna(0), expected, tolerance, 1e-9)


def test_a_method_that_needs_the_hessian_is_refused_without_it():
    with pytest.raises(ValueError, match="robust"):
        errors(default_fit(), "robust")


def test_a_weight_in_the_design_changes_nothing_and_warns():
    options = {"design_info": pd.DataFrame({"weight": 1.0 + _PSU})}
    with pytest.warns(UserWarning, match="skillmodels_rs.fit"):
        result = estimate(*model(), estimate_ml_options=options)
    pd.testing.assert_series_equal(errors(result), errors(default_fit()))


def test_a_design_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"design_info.*400"):
        estimate(*model(), estimate_ml_options={"design_info": SURVEY[:10]})


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_collinear_controls_have_no_errors_and_leave_the_others_right(unit):
    spec, data = model(replace(DESIGN, n_controls=1))
    options = {"hessian": True}
    expected = estimate(spec, data, estimate_ml_options=options)
    doubled = spec.with_controls(("x0", "twin")), data.assign(twin=unit * data["x0"])
    with pytest.warns(skillmodels_rs.FitWarning, match=r"'f0_m0', 'x0'\), .*'f0_m0', 'twin'"):
        result = estimate(*doubled, estimate_ml_options=options)
    assert result.success
    for method in ("jacobian", "hessian", "robust"):
        found = errors(result, method)
        is_twin = found.index.isin(["x0", "twin"], level="name2")
        assert found[is_twin].isna().all()
        others = found[~is_twin]
        np.testing.assert_allclose(others, errors(expected, method)[others.index], 0.01)


def test_too_few_individuals_give_no_errors_from_the_scores():
    with pytest.warns(skillmodels_rs.FitWarning) as caught:
        result = estimate(*model(replace(DESIGN, n_obs=20)))
    said = str([warning.message for warning in caught])
    assert "Too few individuals" in said
    assert "not identified" not in said
    assert errors(result).isna().all()


def test_a_parameter_at_its_bound_has_no_error_and_the_others_hold_it_fixed():
    start = default_fit().params.loc[SDS[:1], ["value"]].assign(value=0.9, lower_bound=0.8)
    with pytest.warns(skillmodels_rs.FitWarning, match="(?s)at a bound.*f0_m0"):
        result = estimate(*model(), start)
    held = estimate(*model(), fixed_params=start[["value"]].assign(value=0.8))
    assert np.isnan(errors(result)[SDS[0]])
    np.testing.assert_allclose(errors(result), errors(held), 0.01)


@pytest.mark.parametrize("options", [{}, {"optimizer_algorithm": "scipy_slsqp"}])
@pytest.mark.parametrize("inside", [0, 1e-15, 1e-10])
def test_an_inequality_still_binds_after_a_restart(options, inside):
    limit = [om.LinearConstraint(TIES[1].selector, weights=1, upper_bound=0.5)]
    first = quietly(*model(), constraints=limit)
    start = first.params.copy()
    start.loc[SLOPE, "value"] -= inside + 1e-16
    again = quietly(*model(), start, None, limit, **options)
    assert errors(again)[[SLOPE, CROSS]].isna().all()
    np.testing.assert_allclose(errors(again), errors(first), 0.01)


def test_a_measurement_without_noise_ends_at_its_bound():
    spec, data = model()
    result = quietly(spec, data.assign(f0_m0=data.filter(like="f0").mean(axis=1)))
    is_bound = result.params["value"]["meas_sds"] < 1.001e-3
    assert result.success
    assert is_bound.any()
    assert (errors(result)["meas_sds"].isna() == is_bound).all()


def test_a_stored_result_needs_none_of_our_code(tmp_path):
    result = default_fit().likelihood_result
    result.to_pickle(tmp_path / "fit.pickle")
    script = """
        sys.modules["skillmodels_rs"] = None
        import pandas as pd

        stored = pd.read_pickle(given)
        result = [stored.se(), stored.cov(return_type="dataframe"), *stored.ci(), stored.p_values()]
        result.append(stored.summary())
    """
    expected = [result.se(), result.cov(return_type="dataframe"), *result.ci(), result.p_values()]
    found = run_python(script, tmp_path / "fit.pickle")
    for got, wanted in zip(found, [*expected, result.summary()], strict=True):
        pd.testing.assert_frame_equal(got, wanted)
    assert found[-1]["standard_error"][SLOPE] == errors(default_fit())[SLOPE] > 0
