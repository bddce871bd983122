"""A default `estimate_chs` reaches the maximum, and says whether it did."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import random_models
import skillmodels
import skillmodels_rs
import workloads
from fits import (
    CROSS,
    DESIGN,
    SAME,
    SDS,
    SLOPE,
    default_fit,
    errors,
    estimate,
    inputs_of,
    model,
    quietly,
    tight_restart,
)
from jax.sharding import Mesh
from skillmodels.common.decorators import register_params

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")


def _assert_maximum(result, spec, data):
    assert result.success
    inputs = inputs_of(spec, data)
    assert inputs["loglike"](result.params) == pytest.approx(result.loglikelihood, abs=1e-6)
    assert tight_restart(inputs, result.params).fun < result.loglikelihood + SAME


@pytest.mark.filterwarnings("error::skillmodels_rs.FitWarning")
@pytest.mark.parametrize("strategy", ["amn", "spearman"])
def test_no_direction_is_worth_a_hundredth_of_a_standard_error(strategy):
    result = estimate(*model(), start_params_strategy=strategy)
    scores = np.asarray(inputs_of(*model())["scores"](result.params))[:, errors(result).notna()]
    gradient = scores.sum(axis=0)
    assert result.success
    assert gradient @ np.linalg.solve(scores.T @ scores, gradient) < 0.01**2


@pytest.mark.parametrize(
    ("name", "record"),
    [("chs", -246272.303), ("cnlsy", -39555.249), ("cnlsy_cf", -39536.018)],
    ids=["chs", "cnlsy", "cnlsy_cf"],
)
def test_the_packaged_models_reach_their_records(name, record):
    spec, data, _ = getattr(workloads, name)()
    with skillmodels_rs.accelerate():
        result = skillmodels.estimate_chs(spec, data, require_initial_anchors=False)
    assert result.success
    assert result.loglikelihood > record - 0.01


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_random_models_end_at_a_maximum_above_the_truth(seed):
    drawn = random_models.draw(seed)
    result = quietly(drawn.spec, drawn.data)
    assert result.success
    assert result.loglikelihood > inputs_of(drawn.spec, drawn.data)["loglike"](drawn.params)


@pytest.mark.parametrize("strategy", ["amn", "spearman"])
@pytest.mark.parametrize(("like", "scale", "shift"), [("_m", 0.05, 7), ("f1", 2e4, 5e4)])
def test_other_units_give_the_same_maximum(strategy, like, scale, shift):
    (spec, data), expected = model(), default_fit()
    moved = data.filter(like=like) * scale + shift
    result = estimate(spec, data.assign(**moved), start_params_strategy=strategy)
    assert result.success
    assert result.loglikelihood + moved.size * np.log(scale) == pytest.approx(
        expected.loglikelihood, abs=SAME
    )
    assert errors(result)[SLOPE] == pytest.approx(errors(expected)[SLOPE], rel=0.01)


def test_robust_bounds_can_be_off():
    result = estimate(*model(), robust_bounds=False)
    assert result.success
    assert result.loglikelihood == pytest.approx(default_fit().loglikelihood, abs=SAME)

    spec, data = model()
    exact = data.assign(f0_m0=data.filter(like="f0").mean(axis=1))
    result = quietly(spec, exact, robust_bounds=False)
    assert result.success
    assert 0 <= result.params["value"][SDS[0]] < 1e-6
    assert np.isnan(errors(result)[SDS[0]])


def test_the_users_start_values_are_used_as_given():
    start = default_fit().params.loc[[SLOPE, *SDS], ["value"]].assign(value=0.3)
    result = estimate(*model(), start)
    assert (result.optimize_result.start_params["value"][start.index] == 0.3).all()
    assert result.loglikelihood == pytest.approx(default_fit().loglikelihood, abs=SAME)


@pytest.mark.parametrize(
    ("value", "strategy", "problem"),
    [(np.nan, "none", "must give"), (np.inf, "amn", "not finite"), (-1.0, "amn", "outside")],
)
def test_bad_start_values_are_named(value, strategy, problem):
    start = default_fit().params.copy()
    start.loc[SDS[1], "value"] = value
    with pytest.raises(ValueError, match=f"start_params.*{problem}.*f0_m1"):
        estimate(*model(), start, start_params_strategy=strategy)


@pytest.mark.parametrize(("side", "bound"), [("lower_bound", 0.5), ("upper_bound", -0.2)])
def test_bounds_in_the_start_params_hold(side, bound):
    start = (
        default_fit().params.loc[[CROSS], ["value"]].assign(**{"value": 1.1 * bound, side: bound})
    )
    with pytest.warns(skillmodels_rs.FitWarning, match="at a bound"):
        result = estimate(*model(), start)
    held = estimate(*model(), fixed_params=start[["value"]].assign(value=bound))
    assert result.success
    assert result.params["value"][CROSS] == bound
    assert result.loglikelihood == pytest.approx(held.loglikelihood, abs=SAME)


@register_params(params=["f0", "constant"])
def root_of_a_slope(f0, params):
    return params["constant"] + jnp.sqrt(params["f0"]) * f0


@register_params(params=["low", "high", "knot", "constant"])
def kinked(f0, params):
    above = jnp.maximum(f0 - params["knot"], 0)
    return params["constant"] + params["low"] * f0 + params["high"] * above


@register_params(params=["f0", "constant"])
def unfused(f0, params):
    return params["constant"] + params["f0"] * jnp.sort(jnp.stack([f0, f0 + 1]))[0]


def _one_factor(transition):
    return model(replace(DESIGN, transitions=(transition,)))


def _transition(**values):
    rows = [("transition", 0, "f0", name) for name in values]
    return pd.DataFrame({"value": values.values()}, pd.MultiIndex.from_tuples(rows))


def test_trial_points_that_are_not_finite_shorten_the_step():
    result = estimate(*_one_factor(root_of_a_slope), _transition(f0=400.0))
    assert result.success
    expected = estimate(*_one_factor("linear")).loglikelihood
    assert result.loglikelihood == pytest.approx(expected, abs=SAME)


def test_a_start_that_is_not_finite_is_an_error():
    with pytest.raises(ValueError, match="not finite at the start"):
        estimate(*_one_factor(root_of_a_slope), _transition(f0=-1.0))


def test_a_kinked_transition_ends_where_no_step_improves():
    spec, data = _one_factor(kinked)
    data = data.copy()
    before = data.xs(0, level=1).mean(axis=1).to_numpy()
    data.iloc[1::2] += 0.8 * np.maximum(before, 0)[:, None]
    _assert_maximum(quietly(spec, data), spec, data)


def test_an_unfused_transition_gives_the_fit_of_its_fused_twin():
    with pytest.warns(UserWarning, match="cannot be fused"):
        result = estimate(*_one_factor(unfused))
    expected = estimate(*_one_factor("linear"))
    assert result.success
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)
    np.testing.assert_allclose(errors(result), errors(expected), 0.01)


def test_a_mesh_gives_the_same_fit():
    result = skillmodels_rs.fit(*model(), mesh=Mesh(jax.devices(), ("individuals",)))
    assert result.converged
    assert result.loglikelihood == pytest.approx(default_fit().loglikelihood, abs=SAME)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_general_ces_finds_its_curvature(seed):
    spec = replace(DESIGN, transitions=("log_ces_general", "linear")).spec()
    truth = random_models.draw_params(spec, np.random.default_rng(seed))
    data = random_models.simulate(spec, truth, 2000, seed)
    result = quietly(spec, data)
    _assert_maximum(result, spec, data)
    assert result.loglikelihood > inputs_of(spec, data)["loglike"](truth)
