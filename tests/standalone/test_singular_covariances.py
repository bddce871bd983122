"""Where the predicted covariance is singular, functions of RᵀR keep their slope."""

import functools

import jax
import numpy as np
import problems
import pytest
import skillmodels_rs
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

each_predict = pytest.mark.parametrize("build", problems.PREDICTS)


# Each of these edits, in place, the arguments and their table of coefficients.
def zero_variance(arrays, table, *, factors):
    for k in factors:
        arrays["upper_chols"][..., k] = 0
        arrays["shock_sds"][k] = 0
        table[k, :3] = np.eye(3)[k]


def constant_output(arrays, table, *, level):
    arrays["shock_sds"][1] = 0
    table[1] = [0, 0, 0, 0, level]


def duplicated(arrays, table, *, source, copy):
    arrays["shock_sds"][[source, copy]] = 0
    table[copy] = table[source]


def dependent(arrays, table):
    arrays["shock_sds"][:] = 0
    table[2] = 0.3 * table[0] - 1.7 * table[1]


def rank_one(arrays, table):
    arrays["shock_sds"][:] = 0
    table[1:] = np.outer([-0.7, 1.3], table[0])


def some_rows_only(arrays, table):
    arrays["shock_sds"][:] = 0
    arrays["upper_chols"][1, 0] = 0


SINGULARITIES = {
    "zero_variance_first": functools.partial(zero_variance, factors=[0]),
    "zero_variance_middle": functools.partial(zero_variance, factors=[1]),
    "zero_variance_last": functools.partial(zero_variance, factors=[2]),
    "zero_variance_twice": functools.partial(zero_variance, factors=[0, 1]),
    "zero_covariance": functools.partial(zero_variance, factors=[0, 1, 2]),
    "constant_output": functools.partial(constant_output, level=0.7),
    "zero_output": functools.partial(constant_output, level=0.0),
    "duplicated_neighbour": functools.partial(duplicated, source=0, copy=1),
    "duplicated_last": functools.partial(duplicated, source=0, copy=2),
    "dependent": dependent,
    "rank_one": rank_one,
    "some_rows_only": some_rows_only,
}
each_singularity = pytest.mark.parametrize("singularity", SINGULARITIES)

UPDATE = {
    name: value
    for name, value in problems.update(3, seed=1).arrays.items()
    if name not in ("states", "upper_chols")
}


def _singular(build, singularity):
    problem = build(3)
    coeffs = problem.arrays["trans_coeffs"]
    table = np.stack(list(coeffs.values()))
    SINGULARITIES[singularity](problem.arrays, table)
    return problem.replace(trans_coeffs=dict(zip(coeffs, table, strict=True)))


def _steps(build, sequel=None):
    """Our moments and the textbook's after a predict and, if named, a second step."""
    problem, second = build(3), problems.linear(3, seed=1)
    moments = getattr(textbook, problem.step.replace("predict", "moments"))

    def ours(arrays):
        states, chols = problem.bind()(arrays)
        rest = ()
        if sequel == "update":
            states, chols, *rest = skillmodels_rs.kalman_update(states, chols, **UPDATE)
        if sequel == "predict":
            states, chols = second.replace(states=states, upper_chols=chols).run()
        return states, textbook.gram(chols), *rest

    def reference(arrays):
        states, covs = moments(**problem.static, **arrays)
        if sequel == "update":
            return textbook.update_moments(states=states, covs=covs, **UPDATE)
        if sequel == "predict":
            # The covariance is G P Gᵀ + noise, and the mean's slope is G.
            def linear(states):
                changes = {"states": states, "upper_chols": np.zeros((3, 3))}
                arguments = second.static | second.arrays | changes
                return textbook.linear_moments(**arguments)

            slopes = jax.jacfwd(lambda x: linear(x)[0][0, 0])(np.zeros(3))
            states, noise = linear(states)
            return states, slopes @ covs @ slopes.T + noise
        return states, covs

    return ours, reference


@functools.cache
def _first_order(build, sequel):
    """One compiled comparison, which serves every kind of singularity."""
    ours, reference = _steps(build, sequel)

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
    ours, reference = _steps(build)

    @quick_jit
    def compare(arrays):
        restricted, origin = along_directions(ours, arrays), np.zeros(2)
        actual = [outer(jax.grad(restricted))(origin) for outer in (jax.jacfwd, jax.jacrev)]
        return actual, jax.hessian(along_directions(reference, arrays))(origin)

    return compare


@each_predict
@each_singularity
def test_values_through_numpy(build, singularity):
    problem = _singular(build, singularity)
    _, (expected, *_) = _first_order(build, None)(problem.arrays)
    states, upper_chols = problem.run()
    assert np.linalg.eigvalsh(expected[1]).min() < 1e-14
    assert_triangular(upper_chols)
    assert_close((states, textbook.gram(upper_chols)), expected, 1e-12)


@each_predict
@each_singularity
@pytest.mark.parametrize("sequel", [None, "update", "predict"])
def test_first_derivatives_match_finite_differences(build, singularity, sequel):
    arrays = _singular(build, singularity).arrays
    assert_close(*_first_order(build, sequel)(arrays), 1e-6)


@each_predict
@each_singularity
def test_second_derivatives_are_right_or_nan(build, singularity):
    hessians, expected = _second_order(build)(_singular(build, singularity).arrays)
    for actual in hessians:
        assert_close(np.where(np.isnan(actual), expected, actual), expected, 1e-7)


@each_predict
@pytest.mark.parametrize(
    ("singularity", "row"),
    [("zero_variance_first", 0), ("constant_output", 1), ("duplicated_neighbour", 1)],
)
def test_a_dropped_pivot_leaves_a_zero_row(build, singularity, row):
    _, upper_chols = _singular(build, singularity).run()
    assert (upper_chols[:, :, row] == 0).all()
