"""The filter for transitions that cannot be fused: leavers, its history and its size."""

from types import SimpleNamespace

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skillmodels_rs
from checks import assert_close, kernels, quick_jit
from entries import each_path, ours, quick_compiles, theirs
from models import Design
from skillmodels.common.decorators import register_params
from skillmodels_rs._filter import reports, stepwise
from skillmodels_rs._skillmodels.likelihood import Likelihood

BODIES = {
    # The one predict after the leaver's last measurement is NaN.
    "root": lambda x: jnp.sqrt(x + 20),
    # It is finite, but its slope is not.
    "edge": lambda x: jnp.sqrt(jnp.maximum(x + 20, 0)),
    # It is finite, and later ones overflow.
    "square": lambda x: x - 0.05 * x**2,
}


def _transition(body, *, is_fused):
    @register_params(params=["slope", "shift"])
    def transition(f0, params):
        same = f0 if is_fused else jnp.sort(jnp.stack([f0, f0]))[0]
        return params["slope"] * body(same + params["shift"])

    return transition


def _with_leavers(body, leavers, *, is_fused=False):
    """They are measured in the first period only, far below the others."""
    design = Design(5, (_transition(body, is_fused=is_fused),), n_periods=12, n_indicators=2)
    case = cases.from_design(design)
    ids, periods = (case.data.index.get_level_values(k) for k in range(2))
    data = case.data.copy()
    data.loc[ids.isin(leavers)] = -500.0
    data.loc[ids.isin(leavers) & (periods > 0)] = np.nan
    return case.with_data(data)


@pytest.mark.parametrize("name", BODIES)
def test_leavers_have_the_fused_filters_values_and_scores(name):
    case, twin = (_with_leavers(BODIES[name], [0, 3], is_fused=x) for x in (False, True))
    inputs, scores = ours(case), ours(twin)["scores"](case.params)
    assert np.isfinite(scores).all()
    with quick_compiles():
        value, gradient = inputs["loglike_and_gradient"](case.params)
        assert_close(inputs["scores"](case.params), scores, 1e-9)
    assert_close(value, ours(twin)["loglike"](case.params))
    assert_close(gradient, scores.sum(axis=0), 1e-9)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("name", ["root", "square"])
def test_leavers_leave_second_derivatives_right(name, outer):
    case, twin = (_with_leavers(BODIES[name], [0], is_fused=x) for x in (False, True))
    loglikeobs = skillmodels_rs.make_loglikeobs(case.spec, case.data)
    assert "moments" in kernels(loglikeobs, case.vector)
    direction, h = np.random.default_rng(0).uniform(-1, 1, len(case.vector)), 1e-6
    gradient = jax.grad(lambda x: loglikeobs(x).sum())
    actual = quick_jit(outer(lambda x: gradient(x) @ direction))
    fused = ours(twin)["loglike_and_gradient"]
    up, down = (fused(case.params + s * direction[:, None])[1] for s in (h, -h))
    assert_close(actual(case.vector), (up - down) / (2 * h), 1e-6)


def test_predict_is_skipped_once_all_have_left():
    case = _with_leavers(BODIES["root"], [0, 3])
    likelihood = Likelihood(case.spec, case.data, case.options)
    leavers = jax.tree.map(lambda x: x[[0, 3]], likelihood.rows)
    expected = ours(_with_leavers(BODIES["root"], [0, 3], is_fused=True))["scores"](case.params)

    def total(params, data):
        return stepwise.contributions(likelihood.model, data, params).sum()

    def one_by_one(params, data):
        return jax.vmap(total, (None, 0))(params, jax.tree.map(lambda x: x[:, None], data)).sum()

    for function in (total, one_by_one):
        gradient = quick_jit(jax.grad(function))(case.vector, leavers)
        assert_close(gradient, expected[[0, 3]].sum(axis=0), 1e-9)


@each_path
def test_history_is_that_of_skillmodels(path):
    case = cases.small(path, n_mixtures=2, n_observed=1, n_controls=1, attrition=0.3)
    case = case.with_spec(cases.anchored(cases.unmeasured(case.spec, 1, ["f1"]), {"f0": "outcome"}))
    likelihood = Likelihood(case.spec, case.data, case.options)
    model, rows = likelihood.model, likelihood.panel.arrays()
    with quick_compiles():
        found = SimpleNamespace(**reports.run(model, rows, case.vector, "tables"))
        tables = theirs(case)["debug_loglike"](case.params)

    def column(table, *names):
        values = tables[table][list(names)].to_numpy()
        return values.reshape(len(model.periods), 19, -1).swapaxes(0, 1)

    assert_close(found.states.reshape(19, -1, 4), column("post_update_states", "f0", "f1"))
    weights, last = np.exp(found.log_mixture_weights), [model.updates(t)[-1] for t in range(3)]
    assert_close(weights.sum(axis=2), np.ones(weights.shape[:2]))
    means = (weights[..., None] * found.states).sum(axis=2)
    assert_close(means[:, last[1] - 1], case.textbook.states[1])
    assert_close(found.loglikes, column("all_contributions", "contribution")[..., 0])
    is_missing = np.isnan(rows.measurements)
    assert (found.residuals[is_missing] == 0).all()
    assert (found.residual_sds[is_missing] == 1).all()
    # Period 0 ends with its anchor, whose residual has the variance λ² P₀₀ + σ².
    loadings, sd = (case.vector[x[last[0]]] for x in (model.loadings[:, 0], model.meas_sds))
    variances = (found.upper_chols[:, 0, :, 0, 0] * loadings) ** 2 + sd**2
    seen = ~is_missing[:, last[0]]
    assert_close(found.residual_sds[seen, last[0]] ** 2, variances[seen])


def test_program_does_not_grow_with_the_periods_or_the_measurements():
    def n_kernels(**design):
        case = cases.small("unfused", **design)
        loglikeobs = skillmodels_rs.make_loglikeobs(case.spec, case.data)
        gradient = jax.jit(jax.grad(lambda x: loglikeobs(x).sum()))
        return gradient.lower(case.vector).as_text().count("stablehlo.custom_call")

    assert 0 < n_kernels(n_periods=3) == n_kernels(n_periods=9, n_indicators=4)
