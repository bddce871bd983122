"""Seeded random sizes and transition functions, against the textbook."""

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import textbook
from checks import (
    assert_close,
    assert_matches,
    assert_triangular,
    kernels,
    quick_jit,
    random_like,
)
from jax.scipy import special

# Row counts lie around the widths of lanes and tiles, and past the start of threads.
ROWS = (4099, 2047, 33, 32, 31, 17, 16, 15, 9, 8, 7, 1)

# Each operation keeps moderate values moderate, so that any composition is tame.
UNARY = (
    jnp.negative,
    jnp.abs,
    jnp.tanh,
    jnp.sin,
    jnp.cos,
    jax.nn.sigmoid,
    special.erf,
    jax.lax.stop_gradient,
    lambda a: jnp.exp(-(a**2)),
    lambda a: jnp.log1p(a * a),
    lambda a: jnp.sqrt(1 + a**2),
    lambda a: jnp.clip(a, -0.5, 0.8),
    lambda a: 0.7 * a - 0.2,
)
BINARY = (
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    jnp.maximum,
    jnp.minimum,
    lambda a, b: a / (1 + b**2),
    lambda a, b: (1.5 + jnp.sin(a)) ** jnp.tanh(b),
    lambda a, b: jnp.where(a > 0.1, a * b, b),
    lambda a, b: special.logsumexp(jnp.stack([a, b])),
)


def _random_transition(seed, n_latent, n_operations=20):
    """A random expression graph, with shared, unused and parameter-only nodes."""

    def one_point(coeffs, point):
        rng = np.random.default_rng(seed)
        nodes = [*coeffs["f00"], *point]
        for _ in range(n_operations):
            a, b = (nodes[i] for i in rng.integers(len(nodes), size=2))
            if rng.random() < 0.4:
                nodes.append(rng.choice(UNARY)(a))
            else:
                nodes.append(rng.choice(BINARY)(a, b))
        recent = jnp.stack(nodes[-n_operations // 2 :])
        return rng.normal(size=(n_latent, len(recent))) @ recent / 3

    return jax.vmap(one_point, in_axes=(None, 0))


def _random_sizes(seed):
    rng = np.random.default_rng(seed)
    return {"n_mixtures": rng.integers(1, 4), "n_observed": rng.integers(3)}


def _inner(left, right):
    return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, left, right)))


@pytest.mark.parametrize("build", problems.FUSED)
@pytest.mark.parametrize(("n_latent", "n_obs"), list(enumerate(ROWS, start=1)))
def test_sizes(build, n_latent, n_obs):
    problem = build(n_obs, n_latent, seed=n_obs, **_random_sizes(n_obs))
    assert_matches(problem, textbook)
    assert_triangular(problem.run()[1])


@pytest.mark.parametrize("build", problems.FUSED)
def test_64_factors(build):
    assert_matches(build(3, 64, n_mixtures=1), textbook)


def test_unfused_path_with_thousands_of_rows():
    assert_matches(problems.unfused(3001), textbook)


@pytest.mark.parametrize("build", problems.FUSED)
def test_a_row_does_not_depend_on_the_size_of_its_batch(build):
    problem = build(4100)
    whole = problem.run()
    for n_obs in (*range(1, 35), 63, 64, 65, 127, 128, 129, 1023, 1025, 4095):
        last_rows = {
            name: problem.arrays[name][-n_obs:]
            for name in problems.ROW_ARGUMENTS & set(problem.arrays)
        }
        expected = tuple(output[-n_obs:] for output in whole)
        assert_close(problem.replace(**last_rows).run(), expected, 1e-13)


@pytest.mark.parametrize("seed", range(10))
def test_random_transition(seed):
    n_latent = 1 + seed % 4
    transition = _random_transition(seed, n_latent)
    problem = problems.unscented(
        9, n_latent, transition=transition, seed=seed, **_random_sizes(seed)
    )
    assert_matches(problem, textbook, 1e-9)
    assert kernels(problem.bind(), problem.arrays) == {"unscented"}


@pytest.mark.parametrize("build", problems.PREDICTS)
@pytest.mark.parametrize(("n_obs", "n_latent"), [(1, 1), (17, 5), (2049, 3)])
def test_adjoint_is_the_transpose_of_the_tangent(build, n_obs, n_latent):
    transition = _random_transition(n_obs, n_latent)
    problem = build(n_obs, n_latent, transition=transition, **_random_sizes(n_obs))

    @quick_jit
    def both_ways(arrays):
        direction = random_like(arrays)
        outputs, tangents = jax.jvp(problem.bind(), (arrays,), (direction,))
        adjoints = random_like(outputs, seed=1)
        (gradient,) = jax.vjp(problem.bind(), arrays)[1](adjoints)
        return _inner(adjoints, tangents), _inner(gradient, direction)

    assert_close(*both_ways(problem.arrays))
