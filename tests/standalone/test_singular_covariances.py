"""Where the predicted covariance is singular, functions of RᵀR keep their slope."""

import functools

import jax
import numpy as np
import problems
import pytest
import textbook
from checks import (
    along_directions,
    assert_close,
    assert_triangular,
    finite_difference_gradient,
    loss,
    quick_jit,
    random_like,
    with_gradient,
)
from edge_problems import SINGULARITIES, moment_steps, singular

each_predict = pytest.mark.parametrize("build", problems.PREDICTS)
each_singularity = pytest.mark.parametrize("singularity", SINGULARITIES)


@functools.cache
def _first_order(build, sequel):
    """One compiled comparison, which serves every kind of singularity."""
    ours, reference = moment_steps(build, sequel)

    @quick_jit
    def compare(arrays):
        direction = random_like(arrays)
        _, slope = jax.jvp(lambda x: loss(ours(x)), (arrays,), (direction,))
        gradient = finite_difference_gradient(reference, arrays)
        terms = jax.tree.map(lambda g, d: (g * d).sum(), gradient, direction)
        expected = reference(arrays), gradient, sum(jax.tree.leaves(terms))
        return (*with_gradient(ours)(arrays), slope), expected

    return compare


@functools.cache
def _second_order(build):
    ours, reference = moment_steps(build)

    @quick_jit
    def compare(arrays):
        restricted, origin = along_directions(ours, arrays), np.zeros(2)
        actual = [outer(jax.grad(restricted))(origin) for outer in (jax.jacfwd, jax.jacrev)]
        return actual, jax.hessian(along_directions(reference, arrays))(origin)

    return compare


@each_predict
@each_singularity
def test_values_through_numpy(build, singularity):
    problem = singular(build, singularity)
    _, (expected, *_) = _first_order(build, None)(problem.arrays)
    states, upper_chols = problem.run()
    assert np.linalg.eigvalsh(expected[1]).min() < 1e-14
    assert_triangular(upper_chols)
    assert_close((states, textbook.gram(upper_chols)), expected, 1e-12)


@each_predict
@each_singularity
@pytest.mark.parametrize("sequel", [None, "update", "predict"])
def test_first_derivatives_match_finite_differences(build, singularity, sequel):
    arrays = singular(build, singularity).arrays
    assert_close(*_first_order(build, sequel)(arrays), 1e-6)


@each_predict
@each_singularity
def test_second_derivatives_are_right_or_nan(build, singularity):
    hessians, expected = _second_order(build)(singular(build, singularity).arrays)
    for actual in hessians:
        assert_close(np.where(np.isnan(actual), expected, actual), expected, 1e-7)


@each_predict
@pytest.mark.parametrize(
    ("singularity", "row"),
    [("zero_variance_first", 0), ("constant_output", 1), ("duplicated_neighbour", 1)],
)
def test_a_dropped_pivot_leaves_a_zero_row(build, singularity, row):
    _, upper_chols = singular(build, singularity).run()
    assert (upper_chols[:, :, row] == 0).all()
