"""Second and third derivatives of the whole likelihood."""

import functools

import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import skillmodels_rs
from checks import assert_close, kernels, quick_jit
from entries import each_nonlinear_path, each_path, ours, quick_compiles, theirs
from jax.sharding import Mesh
from models import Design
from skillmodels.chs import maximization_inputs
from skillmodels.common.decorators import register_params

MODES = [jax.jacfwd, jax.jacrev]
BOUNDARIES = [("mixture_weights", 0, "mixture_0", "-"), ("meas_sds", 1, "f0_m0", "-")]


@jax.custom_jvp
def _cube(x):
    return x**3


_cube.defjvps(lambda dx, _, x: 3 * x**2 * dx)


@jax.custom_jvp
def _with_another_slope(x):
    return jnp.tanh(x)


_with_another_slope.defjvps(lambda dx, y, x: dx * jnp.cos(x) / (2 + y))

SMOOTH = {
    "softplus": lambda x, y: jax.nn.softplus(x) * jax.nn.sigmoid(y),
    "logsumexp": lambda x, y: jax.nn.logsumexp(jnp.stack([x, 2 * y])) + jnp.logaddexp(x, y),
    "softmax": lambda x, y: jax.nn.softmax(jnp.stack([x, y]))[0],
    "normal": lambda x, y: jax.scipy.stats.norm.logcdf(x) * jax.scipy.stats.norm.cdf(y),
    "power": lambda x, y: (1 + x**2) ** jnp.tanh(y) + jnp.hypot(x, 2.0),
    "custom_jvp": lambda x, y: 0.1 * _cube(jnp.sin(x) + _cube(jnp.tanh(y))),
}
# What JAX calls their derivatives is not the slope of their values.
REDEFINED = {
    "custom_jvp": lambda x, y: _with_another_slope(x * y),
    "stop_gradient": lambda x, y: jnp.sin(x * jax.lax.stop_gradient(y)) * y,
}


def _with_body(body, *, is_fused=True):
    @register_params(params=["slope", "shift"])
    def transition(f0, f1, params):
        same = f0 if is_fused else jnp.sort(jnp.stack([f0, f0]))[0]
        return body(params["slope"] * same, f1 + params["shift"])

    case = cases.small(attrition=0.2)
    return case.with_spec(cases.with_transition(case.spec, f0=transition))


def _rich(path, **design):
    case = cases.small(path, n_mixtures=2, n_observed=1, attrition=0.25, **design)
    case = case.with_spec(cases.anchored(case.spec, {"f0": "outcome"}))
    return case.with_options(clipping_lower_bound=-2.5, clipping_upper_bound=0.0)


def _directions(case, n=3):
    return np.random.default_rng(0).uniform(-1, 1, (n, len(case.params)))


def _hessian(case, **arguments):
    with quick_compiles():
        return ours(case, **arguments)["hessian"](case.params)


def _differences(function, case, directions, h=1e-6):
    def at(step):
        return function(case.params + step[:, None])

    with quick_compiles():
        return np.array([(at(h * d) - at(-h * d)) / (2 * h) for d in directions])


def _assert_slope_of_the_gradient(case, directions):
    inputs = ours(case)
    expected = _differences(lambda x: inputs["loglike_and_gradient"](x)[1], case, directions)
    with quick_compiles():
        hessian = inputs["hessian"](case.params)
    assert (hessian == hessian.T).all()
    assert_close(directions @ hessian, expected, 1e-7)


def _loglikeobs(case):
    return skillmodels_rs.make_loglikeobs(case.spec, case.data, chs_options=case.options)


@each_path
def test_hessian_equals_skillmodels(path, monkeypatch):
    case, kept = _rich(path, n_periods=2), []
    bind = maximization_inputs._partial_some_log_likelihood
    monkeypatch.setattr(
        maximization_inputs,
        "_partial_some_log_likelihood",
        lambda **arguments: kept.append(bind(**arguments)) or kept[-1],
    )
    theirs(case)
    expected = quick_jit(jax.hessian(lambda x: kept[0](x).sum()))(case.vector)
    assert_close(_hessian(case), np.asarray(expected), 1e-8)


@each_path
@pytest.mark.parametrize("scale", [2, 0])
def test_hessian_with_mixtures_anchoring_clipping_and_leavers(path, scale):
    case = _rich(path).with_options(sigma_points_scale=scale)
    _assert_slope_of_the_gradient(case, _directions(case))


@pytest.mark.parametrize("name", ["log_ces", "log_ces_general", "robust_translog", "linear"])
@pytest.mark.parametrize("n", [1, 3, 7])
def test_hessian_of_built_in_functions(name, n):
    design = Design(17, (name,) * n, n_periods=3, n_indicators=2, missing=0.2, cross_loadings=True)
    case = cases.from_design(design)
    _assert_slope_of_the_gradient(case, _directions(case))


@pytest.mark.parametrize("name", SMOOTH)
def test_hessian_of_users_functions(name):
    case = _with_body(SMOOTH[name])
    assert "filter" in kernels(_loglikeobs(case), case.vector)
    _assert_slope_of_the_gradient(case, _directions(case))


@pytest.mark.parametrize("name", REDEFINED)
def test_redefined_derivatives_are_those_of_jax(name):
    case, twin = (_with_body(REDEFINED[name], is_fused=x) for x in (True, False))
    assert "filter" in kernels(_loglikeobs(case), case.vector)
    assert_close(_hessian(case), _hessian(twin), 1e-9)


@each_path
@pytest.mark.parametrize("label", BOUNDARIES)
def test_hessian_at_a_boundary_is_right_or_nan(path, label):
    case = cases.small(path, n_mixtures=2).with_values({label: 0})
    inputs, is_other = ours(case), np.array([x != label for x in case.params.index])
    directions = np.eye(len(is_other))[is_other][::5]
    expected = _differences(lambda x: inputs["loglike_and_gradient"](x)[1], case, directions)
    actual = _hessian(case)[is_other][::5]
    if label[0] == "mixture_weights":
        assert np.isfinite(actual[:, is_other]).all()
    assert_close(np.where(np.isnan(actual), expected, actual), expected, 1e-7)


@each_path
def test_forward_mode_at_singular_points_gives_the_scores(path):
    case = cases.small(path, n_mixtures=2)
    case = case.with_spec(cases.with_transition(case.spec, f1="constant"))
    (direction,), loglikeobs = _directions(case, 1), _loglikeobs(case)
    forward = quick_jit(lambda x: jax.jvp(loglikeobs, (x,), (direction,))[1])
    scores, points = ours(case)["scores"], [case.with_values({label: 0}) for label in BOUNDARIES]
    for singular in cases.with_known_factor(case, "f1"), *points:
        with quick_compiles():
            assert_close(forward(singular.vector), scores(singular.params) @ direction, 1e-9)


@pytest.mark.parametrize("name", ["f0", "f1", "f2"])
def test_hessian_at_a_dropped_pivot_is_right_or_nan(name):
    case = cases.from_design(Design(19, ("linear",) * 3, n_periods=3, n_indicators=2))
    case = case.with_spec(cases.with_transition(case.spec, **{name: "constant"}))
    case = cases.with_known_factor(case, name)
    inputs, directions = ours(case), np.eye(len(case.params))
    expected = _differences(lambda x: inputs["loglike_and_gradient"](x)[1], case, directions)
    actual = inputs["hessian"](case.params)
    assert_close(np.where(np.isnan(actual), expected, actual), expected, 1e-7)


@each_nonlinear_path
def test_hessian_over_a_mesh(path):
    case = _rich(path, n_periods=2)
    assert_close(_hessian(case, mesh=Mesh(jax.devices(), ("individuals",))), _hessian(case))


@functools.cache
def _restricted(path):
    """A function of three numbers that is not linear in the contributions, and its Hessian."""
    case = _rich(path, n_periods=2)
    basis, loglikeobs, scores = _directions(case), _loglikeobs(case), ours(case)["scores"]

    def function(x):
        return jnp.sin(loglikeobs(case.vector + x @ basis)).sum()

    def gradient(params):
        slopes = np.cos(loglikeobs(params["value"].to_numpy()))
        return basis @ (slopes @ scores(params))

    return function, _differences(gradient, case, basis)


@each_path
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("outer", MODES)
def test_each_order_of_the_modes(path, inner, outer):
    function, expected = _restricted(path)
    assert_close(quick_jit(outer(inner(function)))(np.zeros(3)), expected, 1e-7)


def test_second_derivatives_run_fused():
    function, _ = _restricted("fused")
    for derivative in jax.jacfwd(function), jax.hessian(function):
        program = jax.jit(derivative).lower(np.zeros(3)).as_text()
        assert "filter" in program
        assert "unscented_part" not in program


@pytest.mark.parametrize("name", ["translog", "softplus", "unfused"])
@pytest.mark.parametrize("modes", ["ffr", "rrr", "fff"])
def test_third_derivative(name, modes):
    if name == "softplus":
        case = _with_body(SMOOTH[name])
    else:
        case = cases.small("fused" if name == "translog" else name, n_periods=2)
    (direction,), loglikeobs, h = _directions(case, 1), _loglikeobs(case), 1e-6
    chain = [lambda x: loglikeobs(case.vector + x * direction).sum()]
    for mode in modes[::-1]:
        chain.append(MODES[mode == "r"](chain[-1]))
    second = quick_jit(chain[2])
    assert_close(quick_jit(chain[3])(0.0), (second(h) - second(-h)) / (2 * h), 1e-6)
