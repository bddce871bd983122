"""`make_loglikeobs` under JAX's transformations, and `mesh`."""

import functools

import cases
import jax
import numpy as np
import pytest
import skillmodels_rs
from checks import assert_close, kernels, quick_jit
from entries import assert_textbook, assert_textbook_by_individual, differing, each_path, ours
from jax.sharding import AxisType, Mesh


@functools.cache
def _set_up(path):
    case = cases.small(path, n_periods=2, n_mixtures=2, n_observed=1)
    case = case.with_spec(cases.anchored(case.spec, {"f0": "outcome"}))
    case = case.with_options(clipping_lower_bound=-2.5, clipping_upper_bound=0.0)
    return case, skillmodels_rs.make_loglikeobs(case.spec, case.data, chs_options=case.options)


def _directions(case, n):
    return np.random.default_rng(0).uniform(-1, 1, (n, len(case.params)))


def _moved(case, step):
    return cases.Case(case.spec, case.data, case.params + step[:, None], case.options).textbook


@each_path
def test_each_transition_takes_its_path(path):
    case, loglikeobs = _set_up(path)
    assert ("filter" in kernels(loglikeobs, case.vector)) == (path != "unfused")


@each_path
def test_values_with_and_without_jit(path):
    case, loglikeobs = _set_up(path)
    for function in (loglikeobs, quick_jit(loglikeobs)):
        values = function(case.vector)
        assert isinstance(values, jax.Array)
        assert_close(values, case.textbook.contributions)


@each_path
def test_gradient_of_a_weighted_sum_and_jvp(path):
    case, loglikeobs = _set_up(path)
    weights, (direction,) = np.linspace(-1, 2, 19), _directions(case, 1)

    def both(vector):
        gradient = jax.grad(lambda x: weights @ loglikeobs(x))(vector)
        return gradient, jax.jvp(loglikeobs, (vector,), (direction,))[1]

    scores = case.textbook.scores
    assert_close(quick_jit(both)(case.vector), (weights @ scores, scores @ direction))


@each_path
def test_vmap_of_value_and_gradient(path):
    case, loglikeobs = _set_up(path)
    steps = 0.05 * _directions(case, 3)
    batched = jax.vmap(jax.value_and_grad(lambda x: loglikeobs(x).sum()))
    references = [_moved(case, step) for step in steps]
    expected = tuple(np.array([x[k].sum(axis=0) for x in references]) for k in range(2))
    assert_close(quick_jit(batched)(case.vector + steps), expected)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_jacobian_is_the_scores(jacobian):
    case, loglikeobs = _set_up("fused")
    assert_close(quick_jit(jacobian(loglikeobs))(case.vector), case.textbook.scores)


@each_path
def test_hessian(path):
    case, loglikeobs = _set_up(path)
    basis, h = _directions(case, 3), 1e-6
    hessian = jax.hessian(lambda x: loglikeobs(case.vector + x @ basis).sum())
    changes = [(_moved(case, h * d).scores - _moved(case, -h * d).scores).sum(0) for d in basis]
    assert_close(quick_jit(hessian)(np.zeros(3)), changes @ basis.T / (2 * h), 1e-7)


def test_built_inside_a_trace():
    case, kept = cases.small(), []

    def function(vector):
        kept.append(skillmodels_rs.make_loglikeobs(case.spec, case.data))
        return kept[0](vector)

    assert_close(quick_jit(function)(case.vector), case.textbook.contributions)
    assert_close(kept[0](case.vector), case.textbook.contributions)


def test_corrections_hold_and_warn():
    case = cases.small(n_periods=4)
    case = case.with_spec(cases.unmeasured(case.spec, 1))
    with differing("period 1"):
        loglikeobs = skillmodels_rs.make_loglikeobs(case.spec, case.data)
    assert_close(loglikeobs(case.vector), case.textbook.contributions)


def test_vector_of_the_wrong_length():
    case, loglikeobs = _set_up("fused")
    with pytest.raises(ValueError, match=rf"params.*\({len(case.vector)},\)"):
        loglikeobs(case.vector[1:])


@pytest.mark.parametrize(
    ("path", "n_obs"), [("linear", 2), ("fused", 19), ("fused", 98), ("unfused", 19)]
)
def test_mesh_of_three_devices(path, n_obs):
    gaps = {"missing": 0.15, "attrition": 0.3} if n_obs > 2 else {"missing": 0}
    case = cases.small(path, n_obs, n_mixtures=2, n_observed=1, n_controls=1, **gaps)
    # A padding row would now add to the value, if it were counted.
    case = case.with_options(clipping_upper_bound=-0.5)
    mesh = Mesh(jax.devices(), ("individuals",))
    assert mesh.size == 3
    inputs = ours(case, mesh=mesh)
    assert_textbook(inputs, case)
    assert_textbook_by_individual(inputs, case)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_mesh_with_two_axes(kind):
    case = cases.small(attrition=0.3)
    inputs = ours(case, mesh=jax.make_mesh((1, 3), ("hosts", "cards"), (kind, kind)))
    assert_textbook(inputs, case)
    assert_textbook_by_individual(inputs, case)
    assert_close(inputs["debug_loglike"](case.params)["contributions"], case.textbook.contributions)
