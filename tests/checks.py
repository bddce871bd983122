"""Comparisons of values and derivatives between implementations."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree


def assert_close(actual, expected, tolerance=1e-10):
    """Compare pytrees leaf by leaf, relative to the largest entry or to 1."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, got), wanted in pairs:
        where = jax.tree_util.keystr(path)
        assert np.shape(got) == np.shape(wanted), where
        assert np.isfinite(np.asarray(wanted)).all(), f"bad reference at {where}"
        bound = tolerance * np.abs(np.asarray(wanted)).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=bound, err_msg=where)


def assert_identical(actual, expected):
    assert_close(actual, expected, tolerance=0)


def assert_triangular(upper_chols):
    upper_chols = np.asarray(upper_chols)
    assert (np.tril(upper_chols, -1) == 0).all()
    assert (np.diagonal(upper_chols, axis1=-2, axis2=-1) >= 0).all()


def assert_mentions(error, *parts):
    """Check that the exception caught by `pytest.raises` prints each part."""
    for part in parts:
        assert str(part) in str(error.value)


def random_like(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: rng.uniform(-1, 1, np.shape(leaf)), tree)


def loss(outputs):
    """A scalar that weighs each entry differently, and has curvature in each."""
    terms = jax.tree.map(
        lambda weight, out: jnp.sum(weight * out * (1 + 0.1 * out)),
        random_like(outputs),
        outputs,
    )
    return sum(jax.tree.leaves(terms))


def with_gradient(step):
    """Make `step` return its outputs and the gradient of their `loss`."""

    def both(arrays):
        outputs, pull_back = jax.vjp(step, arrays)
        return outputs, pull_back(jax.grad(loss)(outputs))[0]

    return both


def quick_jit(function):
    """`jax.jit` for code that runs once on little data, where compiling is the cost."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def evaluate(step, arrays):
    """The outputs of `step`, and the gradient of their `loss` for every array."""
    return quick_jit(with_gradient(step))(arrays)


def assert_matches(problem, library, tolerance=1e-10):
    """Check our NumPy values, and our JAX values and gradients, against `library`."""
    expected = evaluate(problem.bind(library), problem.arrays)
    assert_close(problem.run(), expected[0], tolerance)
    assert_close(evaluate(problem.bind(), problem.arrays), expected, tolerance)


def along_directions(step, arrays, n_directions=2):
    """The `loss` as a function of the distances moved in a few random directions."""
    directions = [random_like(arrays, seed) for seed in range(n_directions)]
    basis = jax.tree.map(lambda *leaves: np.stack(leaves, axis=-1), *directions)

    def restricted(distances):
        moved = jax.tree.map(lambda x, d: x + (d * distances).sum(-1), arrays, basis)
        return loss(step(moved))

    return restricted


def finite_difference_gradient(step, arrays, h=1e-5):
    """The gradient of the `loss` by central differences."""
    flat, unravel = ravel_pytree(arrays)
    shifts = h * jnp.concatenate([jnp.eye(flat.size), -jnp.eye(flat.size)])
    losses = jax.vmap(lambda shift: loss(step(unravel(flat + shift))))(shifts)
    return unravel((losses[: flat.size] - losses[flat.size :]) / (2 * h))


def kernels(step, arrays):
    """The kernels that `step` calls: "unscented" is fused and "moments" is not."""
    return set(re.findall(r"kernel=(\w+)", str(jax.make_jaxpr(step)(arrays))))
