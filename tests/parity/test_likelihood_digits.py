"""Gradients keep their digits where variances differ by many orders of magnitude."""

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skillmodels_rs
from checks import assert_close
from entries import each_path, ours, value_and_gradient
from models import Design
from skillmodels.common.decorators import register_params


def _assert_slopes(inputs, params, tolerance):
    """Against central differences of our own values, which the covariance form cannot give."""
    values, slopes = params["value"].to_numpy(), []
    for step in np.diag(1e-4 * np.maximum(1, np.abs(values))):
        up, down = (inputs["loglike"](params.assign(value=values + s)) for s in (step, -step))
        slopes.append((up - down) / (2 * step.sum()))
    assert_close(value_and_gradient(inputs, params)[1], np.array(slopes), tolerance)


@each_path
@pytest.mark.parametrize("sd", [1e4, 1e8])
def test_wide_prior(path, sd):
    case = cases.small(path, missing=0)
    wide = {("initial_cholcovs", 0, "mixture_0", name): sd for name in ("f0-f0", "f1-f0", "f1-f1")}
    _assert_slopes(ours(case), case.with_values(wide).params, 1e-6)


def test_wide_prior_that_only_a_combination_narrows_before_the_predict():
    design = Design(19, ("linear",) * 2, n_periods=3, n_indicators=2, cross_loadings=True)
    case = cases.from_design(design)
    case = case.with_cells(
        {(i, 0, y): np.nan for i in range(15) for y in ("f0_m0", "f0_m1", "f1_m0")}
    )
    wide = {("initial_cholcovs", 0, "mixture_0", name): 1e6 for name in ("f0-f0", "f1-f1")}
    _assert_slopes(ours(case), case.with_values(wide).params, 1e-6)


@pytest.mark.parametrize("sd", [1.0, 1e4, 1e8])
def test_update_of_a_wide_prior(sd):
    def variance(loading):
        one, none = jnp.ones((1, 1, 1)), jnp.zeros((1, 0))
        arguments = one, sd * one[None], loading[None], none[0], 0.3, one[0, 0], none, one[0]
        return skillmodels_rs.kalman_update(*arguments)[1].sum() ** 2

    exact = -2 * 1.1 / 0.09 / (sd**-2 + 1.1**2 / 0.09) ** 2
    assert_close(jax.grad(variance)(jnp.array(1.1)), exact, 1e-13)


@each_path
def test_tiny_first_pivot_has_the_gradient_of_a_small_one(path):
    case = cases.small(path, missing=0)
    inputs, label = ours(case), ("initial_cholcovs", 0, "mixture_0", "f0-f0")
    _, expected = value_and_gradient(inputs, case.with_values({label: 1e-9}).params)
    for pivot in (1e-20, 1e-100):
        _, gradient = value_and_gradient(inputs, case.with_values({label: pivot}).params)
        assert_close(gradient, expected, 1e-6)


@register_params(params=["slope"])
def root(f0, params):
    return params["slope"] * jnp.sqrt(f0 + 20)


@pytest.mark.parametrize("n_obs", [16, 17, 18])
def test_leaver_outside_the_transitions_domain_spoils_no_gradient(n_obs):
    case = cases.from_design(Design(n_obs, (root, "linear"), n_periods=3, n_indicators=2))
    cells = {(0, t, column): np.nan for t in (1, 2) for column in case.data}
    case = case.with_cells(cells | {(0, 0, "f0_m0"): -500, (0, 0, "f0_m1"): -500})
    _assert_slopes(ours(case), case.params, 1e-6)
