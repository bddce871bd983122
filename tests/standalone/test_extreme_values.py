"""Huge, tiny, ill-conditioned and non-finite input to the predicts."""

import jax
import mpmath
import numpy as np
import problems
import pytest
import textbook
from checks import assert_close, assert_identical, evaluate, quick_jit, random_like
from edge_problems import in_other_units

pytestmark = pytest.mark.parametrize("build", problems.PREDICTS)
each_interface = pytest.mark.parametrize("interface", ["numpy", "jit"])


def _random_walk(build, n=3, **arrays):
    """A problem whose predicted covariance is RᵀR + diag(shock_sds²)."""
    problem = build(5, n, anchored=False, transition=problems.affine)
    identity = dict(zip(problem.arrays["trans_coeffs"], np.eye(n, n + 2), strict=True))
    return problem.replace(trans_coeffs=identity, **arrays)


def _exact_factors(problem):
    """The predicted factors of a `_random_walk`, computed with 80 digits."""
    upper_chols = problem.arrays["upper_chols"]
    exact = np.empty_like(upper_chols)
    with mpmath.workdps(80):
        shocks = mpmath.diag(problem.arrays["shock_sds"].tolist())
        for index in np.ndindex(upper_chols.shape[:2]):
            factor = mpmath.matrix(upper_chols[index].tolist())
            exact[index] = mpmath.cholesky(factor.T * factor + shocks**2).T.tolist()
    return exact


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_change_of_units_changes_nothing_else(build, scale):
    problem = build(transition=problems.affine)
    step = in_other_units(problem.bind(), scale)
    expected = evaluate(problem.bind(textbook), problem.arrays)
    assert_close(step(problem.arrays), expected[0])
    assert_close(evaluate(step, problem.arrays), expected)


@each_interface
def test_huge_and_tiny_factors_side_by_side(build, interface):
    problem = _random_walk(build)
    units = np.array([1e200, 1.0, 1e-200])
    names = "states", "upper_chols", "shock_sds"
    scaled = problem.replace(**{name: problem.arrays[name] * units for name in names})
    states, upper_chols = jax.device_get(scaled.run(interface))
    assert_close(states / units, problem.arrays["states"])
    assert_close(upper_chols / units, _exact_factors(problem))


@each_interface
@pytest.mark.parametrize("condition", [1e4, 1e8, 1e12])
def test_ill_conditioned_factor(build, interface, condition):
    rng = np.random.default_rng(1)
    left, right = np.linalg.qr(rng.normal(size=(2, 5, 2, 4, 4))).Q
    problem = _random_walk(
        build,
        4,
        states=np.zeros((5, 2, 4)),
        upper_chols=left * np.geomspace(1, 1 / condition, 4) @ right,
        shock_sds=np.zeros(4),
    )
    actual, exact = problem.run(interface)[1], _exact_factors(problem)
    diagonals = [np.diagonal(factor, axis1=2, axis2=3) for factor in (actual, exact)]
    np.testing.assert_allclose(*diagonals, rtol=1e-16 * condition)
    assert_close(textbook.gram(actual), textbook.gram(exact), 1e-14)


@each_interface
def test_large_mean_with_a_small_spread(build, interface):
    arrays = build().arrays
    problem = _random_walk(
        build,
        states=1e8 + arrays["states"],
        upper_chols=1e-4 * arrays["upper_chols"] / 0.6,
        shock_sds=np.full(3, 1e-4),
    )
    states, upper_chols = problem.run(interface)
    exact = textbook.gram(_exact_factors(problem) / 1e-4)
    assert_close(states, problem.arrays["states"], 1e-15)
    assert_close(textbook.gram(upper_chols / 1e-4), exact, 5e-5)


def test_non_finite_input_stays_in_its_row(build):
    problem = build(19)
    others = np.arange(19) != 2

    @quick_jit
    def with_row_gradients(arrays):
        outputs, pull_back = jax.vjp(problem.bind(), arrays)
        (gradient,) = pull_back(random_like(outputs))
        return *outputs, gradient["states"], gradient["upper_chols"]

    for step in (problem.bind(), with_row_gradients):
        clean = [np.asarray(out)[others] for out in step(problem.arrays)]
        for name, output in (
            ("states", 0),
            ("observed_factors", 0),
            ("upper_chols", 1),
        ):
            for value in (np.nan, np.inf, -np.inf):
                spoilt = problem.arrays[name].copy()
                spoilt[2].flat[0] = value
                actual = jax.device_get(step(problem.arrays | {name: spoilt}))
                assert not np.isfinite(actual[output][2]).all(), (name, value)
                assert_identical([out[others] for out in actual], clean)


@each_interface
def test_nan_shock_is_not_mistaken_for_a_zero_pivot(build, interface):
    problem = build().replace(shock_sds=np.array([0.5, np.nan, 0.5]))
    states, upper_chols = problem.run(interface)
    assert np.isnan(upper_chols[..., 1, 1]).all()
    assert_close(states, build().run()[0])


@each_interface
@pytest.mark.filterwarnings("error")
def test_zero_output_scale_spoils_its_factor_without_an_exception(build, interface):
    problem = build()
    problem.arrays["anchoring_scaling_factors"][1, 2] = 0
    states, upper_chols = jax.device_get(problem.run(interface))
    assert not np.isfinite(states[..., 2]).any()
    assert not np.isfinite(upper_chols[..., 2, 2]).any()
    assert_close(states[..., :2], build().run()[0][..., :2])
