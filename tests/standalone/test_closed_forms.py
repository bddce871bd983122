"""Terms that need no sigma points give what sigma points would, also at and beyond their limits."""

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import textbook
from checks import assert_close, assert_matches, evaluate, kernels
from jax.scipy.special import logsumexp


def _ces(c, x):
    a = x * c[-1]
    return (a.max(1) + jnp.log(jnp.exp(a - a.max(1, keepdims=True)) @ c[:-1] ** 2)) / c[-1]


# Each maps a row of coefficients and the points, whose last column is observed, to one factor.
TERMS = {
    "translog": lambda c, x: (
        x @ c[:-1]
        + c[-1] * (jnp.triu(jnp.outer(c, c)[1:, 1:]) * x[..., None] * x[:, None]).sum((1, 2))
    ),
    "star": lambda c, x: x[:, 1] * c[0] * x[:, 0] - x[:, 1] * x[:, 2] / 3 + x[:, 3] ** 2,
    "observed_alone": lambda c, x: c[0] * x[:, 3] * x[:, 3] - c[1],
    "no_factor": lambda c, x: jnp.broadcast_to(c[0] ** 2, len(x)),
    "product_of_sums": lambda c, x: x[:, 0] + (x @ c[:-1]) * (x[:, 1] - c[-1]),
    "cubic": lambda c, x: x[:, 0] ** 2 + c[0] * x[:, 1] ** 2 * x[:, 2],
    "clipped": lambda c, x: jnp.clip(x, -1e6, 1e6) ** 2 @ c[:-1],
    "ces": _ces,
    "plain_ces": lambda c, x: jnp.log(jnp.exp(x[:, 0] * c[0]) + 2 * jnp.exp(c[1] - x[:, 2])) / 3,
    "logsumexp": lambda c, x: c[0] * logsumexp(x * c[:-1] + c[1:], axis=1),
    "nested_ces": lambda c, x: jnp.logaddexp(logsumexp(x[:, :2] * c[0], axis=1), x[:, 2]),
    "all_kinds": lambda c, x: (
        x[:, 0] * x[:, 2] - _ces(c, x) + logsumexp(x, axis=1) + jnp.tanh(x[:, 1])
    ),
    "frozen_shift": lambda c, x: (
        x[:, 0] + jnp.log(jnp.exp(x - jax.lax.stop_gradient(x[:, :1])).sum(1))
    ),
}


def _problem(name, curved=(0, 1, 2), **options):
    def transition(coeffs, x):
        result = problems.affine(coeffs, x)
        for j in curved:
            result = result.at[:, j].set(TERMS[name](coeffs[f"f{j:02}"], x))
        return result

    return problems.unscented(19, transition=transition, **options)


@pytest.mark.parametrize("curved", [(1,), (0, 1, 2)], ids=["one", "all"])
@pytest.mark.parametrize("name", TERMS)
def test_values_and_gradients(name, curved):
    problem = _problem(name, curved)
    assert kernels(problem.bind(), problem.arrays) == {"unscented"}
    assert_matches(problem, textbook)


@pytest.mark.parametrize("name", ["translog", "all_kinds"])
def test_full_roots_and_uneven_weights(name):
    problem, rng = _problem(name, (1,)), np.random.default_rng(1)
    roots = problem.arrays["upper_chols"]
    assert_matches(
        problem.replace(upper_chols=roots + rng.uniform(-0.2, 0.2, roots.shape)), textbook
    )
    for weights in rng.dirichlet(np.ones(7)), 1.1 * problem.arrays["sigma_weights"]:
        assert_matches(problem.replace(sigma_weights=weights), textbook)


@pytest.mark.parametrize(("name", "scale"), [("clipped", 2e6), ("ces", 1e5), ("logsumexp", 1e5)])
def test_one_row_beyond_the_limits(name, scale):
    problem = _problem(name, (0,))
    roots = problem.arrays["upper_chols"].copy()
    roots[3] *= scale
    problem = problem.replace(upper_chols=roots)
    actual, expected = (
        evaluate(problem.bind(*library), problem.arrays) for library in [(), (textbook,)]
    )
    assert_close(actual, expected, 1e-8)
    for row in 2, 3, 18:
        assert_close([x[row] for x in problem.run()], [x[row] for x in expected[0]], 1e-9)


def _moments(function, mean, sd):
    """The predicted mean and sd of one factor without a shock."""
    problem = problems.unscented(
        1, 1, n_mixtures=1, n_observed=0, anchored=False, transition=lambda _, x: function(x)
    )
    arrays = {"states": np.full((1, 1, 1), mean), "upper_chols": np.full((1, 1, 1, 1), sd)}
    return [x.item() for x in problem.replace(**arrays, shock_sds=np.zeros(1)).run()]


def test_a_centred_square_keeps_its_digits():
    np.testing.assert_allclose(_moments(lambda x: (x - 1e7) ** 2, 1e7, 1.0), [1, 2**0.5], 1e-8)


def test_a_sum_that_rounds_still_rounds():
    assert _moments(lambda x: (x + 1.5 * 2.0**52) - 1.5 * 2.0**52, 2.3, 0.01) == [2, 0]


@pytest.mark.parametrize("sd", [1e-100, 1e100])
def test_a_square_beyond_the_range_of_its_variance(sd):
    np.testing.assert_allclose(_moments(lambda x: x * x, 0.0, sd), [sd**2, 2**0.5 * sd**2], 1e-14)


def test_a_known_factor_stays_known():
    assert _moments(lambda x: jnp.log(0.3 * jnp.exp(x) + 0.7 * jnp.exp(-2 * x)), 0.0, 0.0)[1] == 0


@pytest.mark.parametrize("name", ["translog", "ces"])
def test_an_unread_observed_factor_may_be_nan(name):
    problem = _problem(name)
    transition, arrays = problem.static["transition_func"], problem.arrays
    wider = problem.replace(
        transition_func=lambda coeffs, x: transition(coeffs, x[:, :-1]),
        observed_factors=np.c_[arrays["observed_factors"], np.full(19, np.nan)],
        anchoring_scaling_factors=np.c_[arrays["anchoring_scaling_factors"], [1, 1]],
        anchoring_constants=np.c_[arrays["anchoring_constants"], [0, 0]],
    )
    assert_close(wider.run(), problem.run(), 1e-14)


@pytest.mark.parametrize("gap", [37.0, 40.0])
def test_the_largest_exponent_may_have_no_weight(gap):
    def function(x):
        return jnp.log(0.0 * jnp.exp(-10 * x) + jnp.exp(10 * x)) / 10

    np.testing.assert_allclose(_moments(function, -gap, 0.1), [-gap, 0.1], 1e-12)


@pytest.mark.parametrize("unit", [1e-170, 1e160, 1e170])
def test_coefficients_whose_product_leaves_the_range_of_floats(unit):
    np.testing.assert_allclose(_moments(lambda x: (x / unit) ** 2, 0.0, unit), [1, 2**0.5], 1e-14)
