"""Filtered and smoothed states, with their sds and the components' probabilities."""

import cases
import jax.numpy as jnp
import numpy as np
import pytest
import textbook_smoother
from checks import assert_close
from entries import each_nonlinear_path, each_path, quick_compiles
from models import Design
from skillmodels.common.decorators import register_params
from skillmodels_rs._filter import reports
from skillmodels_rs._skillmodels.likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")


def _report(case, report):
    likelihood = Likelihood(case.spec, case.data, case.options)
    with quick_compiles():
        found = reports.run(likelihood.model, likelihood.rows, case.vector, report)
    sds = found.pop("sds")
    assert not (sds < 0).any()
    return found | {"variances": sds**2}


def _rich(path, **more):
    case = cases.small(path, n_periods=4, n_mixtures=2, n_observed=1, attrition=0.25, **more)
    return case.with_spec(cases.anchored(case.spec, {"f0": "outcome"}))


@each_path
def test_filtered_states(path):
    case = _rich(path)
    assert_close(_report(case, "filtered"), textbook_smoother.filtered(case))


@pytest.mark.parametrize("n", [1, 2, 3, 5, 7])
@pytest.mark.parametrize("is_anchored", [False, True])
def test_linear_smoother_is_the_joint_normal(n, is_anchored):
    transitions = ("linear", "constant", *["linear"] * 5)[:n]
    gaps = {"missing": 0.2, "attrition": 0.25, "cross_loadings": True, "anchored": is_anchored}
    design = Design(21, transitions, n_mixtures=1 + n % 3, n_observed=1, n_controls=1, **gaps)
    case = cases.from_design(design)
    assert_close(_report(case, "smoothed"), textbook_smoother.joint_normal(case))


@pytest.mark.parametrize("name", ["f0", "f1", "f2"])
@pytest.mark.parametrize("is_known", [False, True])
def test_linear_smoother_with_a_factor_that_has_no_shock(name, is_known):
    case = cases.from_design(Design(19, ("linear",) * 3, missing=0.2))
    case = case.with_spec(cases.with_transition(case.spec, **{name: "constant"}))
    case = case.with_values({("shock_sds", t, name, "-"): 0 for t in range(3)})
    case = cases.with_known_factor(case, name) if is_known else case
    assert_close(_report(case, "smoothed"), textbook_smoother.joint_normal(case))


@each_nonlinear_path
@pytest.mark.parametrize("scale", [2, 0])
def test_unscented_smoother_is_the_textbooks(path, scale):
    case = _rich(path).with_options(sigma_points_scale=scale)
    assert_close(_report(case, "smoothed"), textbook_smoother.rauch_tung_striebel(case))


@each_nonlinear_path
def test_unscented_smoother_with_a_singular_covariance(path):
    case = cases.small(path)
    case = cases.with_known_factor(
        case.with_spec(cases.with_transition(case.spec, f1="constant")), "f1"
    )
    assert_close(_report(case, "smoothed"), textbook_smoother.rauch_tung_striebel(case))


@each_path
@pytest.mark.parametrize("period", [0, 1])
def test_a_period_without_measurements(path, period):
    case = cases.small(path, n_periods=4, n_mixtures=2)
    case = case.with_spec(cases.unmeasured(case.spec, period))
    assert_close(_report(case, "filtered"), textbook_smoother.filtered(case))
    assert_close(_report(case, "smoothed"), textbook_smoother.rauch_tung_striebel(case))


@each_nonlinear_path
def test_endogenous_factors(path):
    case = cases.small(path, n_observed=1)
    case = case.with_spec(cases.endogenous(case.spec, corrected=True))
    assert_close(_report(case, "smoothed"), textbook_smoother.rauch_tung_striebel(case))


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_leavers_undefined_future_leaves_their_past_alone(is_fused):
    @register_params(params=["slope"])
    def root(f0, params):
        same = f0 if is_fused else jnp.sort(jnp.stack([f0, f0]))[0]
        return params["slope"] * jnp.sqrt(same + 20)

    case = cases.from_design(Design(5, (root,), n_periods=3, n_indicators=2))
    values = [-500.0, np.nan, np.nan]
    case = case.with_cells({(0, t, f"f0_m{j}"): values[t] for t in range(3) for j in range(2)})
    filtered, smoothed = (_report(case, report)["means"] for report in ("filtered", "smoothed"))
    assert np.isnan(filtered[0, 1:]).all()
    assert smoothed[0, 0] == filtered[0, 0]
    assert np.isfinite(smoothed[1:]).all()


def test_pieces_of_the_sample_are_put_together(monkeypatch):
    case = _rich("fused", n_obs=600)
    monkeypatch.setattr(reports, "_PIECE", 1)
    assert_close(_report(case, "smoothed"), textbook_smoother.rauch_tung_striebel(case))
