"""Any transition function gives JAX's values and gradients, fused where it can be."""

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import textbook
from checks import assert_close, assert_matches, evaluate, kernels, quick_jit
from jax import lax
from jax.scipy import special
from problems import after

WEIGHTS = np.array([0.5, -1.0, 1.5, 0.25])
KEY = jax.random.key(0)
N_POINTS = 5 * 2 * 7


# The custom rules are deliberately not the true derivatives, so that they show.
@jax.custom_jvp
def sine_with_own_tangent(x):
    return jnp.sin(x)


sine_with_own_tangent.defjvps(lambda tangent, _, x: tangent * (2 + x))


@jax.custom_vjp
def sine_with_own_adjoint(x):
    return jnp.sin(x)


sine_with_own_adjoint.defvjp(
    lambda x: (jnp.sin(x), x), lambda x, adjoint: (jnp.clip(adjoint * x, -0.1, 0.1),)
)


@jax.custom_jvp
def identity_whose_tangent_mixes_rows(x):
    return x


identity_whose_tangent_mixes_rows.defjvps(lambda tangent, *_: tangent - tangent.mean(0))


def _halve_until_small(x):
    divisor = lax.while_loop(
        lambda d: jnp.abs(lax.stop_gradient(x) / d).max() > 1, lambda d: 2 * d, 1.0
    )
    return x / divisor


# Each maps the points, of shape (rows, 4), to an array of the same shape.
FUSED = {
    "arithmetic": lambda x: (1 - x) * -x / (2 + x * x) + 3,
    "powers": lambda x: x**3 / 9 + (1 + x**2) ** -2 + (1 + x**2) ** (x / 9) + 1.2**x,
    "exp_and_log": lambda x: jnp.log(1 + jnp.exp(x)) + jnp.log1p(jnp.expm1(x) ** 2),
    "roots": lambda x: jnp.sqrt(1 + jnp.square(x)) + lax.rsqrt(2 + x * x),
    "sigmoids": lambda x: jnp.tanh(x) + jax.nn.sigmoid(3 * x) + special.erf(x),
    "waves": lambda x: jnp.sin(9 * x) + jnp.cos(x),
    "kinks": lambda x: jnp.abs(x) + jnp.maximum(x, 0.2) * jnp.minimum(x, x[:, ::-1]),
    "branches": lambda x: jnp.where((x > 0) & ~(x >= 1), x**2, jnp.clip(x, -1, 2)),
    "dots": lambda x: x @ np.outer(WEIGHTS, WEIGHTS) + jnp.vecdot(x, x)[:, None] * x,
    "reductions": lambda x: x.sum(1)[:, None] * x + (x.prod(1) + x.var(1))[:, None],
    "cumsum": lambda x: jnp.cumsum(x**2, axis=1),
    "logsumexp": lambda x: x * special.logsumexp(x, axis=1, keepdims=True),
    "indexing": lambda x: x[:, ::-1] * x[:, np.array([2, 2, 0, 1])] + jnp.roll(x, 1, 1),
    "updates": lambda x: x.at[:, 0].set(x[:, 1] ** 2).at[:, np.array([2, 2])].add(0.5),
    "per_row": jax.vmap(lambda x: jnp.array([x[0] * x[3], 1.0, *jnp.sin(x[1:3])])),
    "stop_gradient": lambda x: x * lax.stop_gradient(x),
    "custom_jvp": sine_with_own_tangent,
    "library_custom_jvps": lambda x: jax.nn.relu(x) + jax.nn.softplus(x),
    "nested_jit": jax.jit(lambda x: x * jax.jit(lambda y: jnp.cos(y * WEIGHTS))(x)),
    "closed_over_arrays": lambda x: jnp.sin(x * WEIGHTS) + jnp.asarray(WEIGHTS),
}
UNFUSED = {
    "centred": lambda x: x - x.mean(axis=0),
    "relative_to_first_row": lambda x: x - x[0],
    "reversed_rows": lambda x: x[::-1],
    "running_sum": lambda x: jnp.cumsum(x, axis=0) / 9,
    "sort": lambda x: jnp.sort(x, axis=1),
    "scan": lambda x: lax.scan(lambda y, w: (jnp.sin(w * y) + x, None), x, WEIGHTS)[0],
    "while": _halve_until_small,
    "special": lambda x: special.gammaln(1 + x**2) + special.i0e(x),
    "custom_vjp": sine_with_own_adjoint,
    "closed_over_key": lambda x: x + jax.random.normal(KEY, (4,)),
    "integer_zero_has_no_sign": lambda x: x * jnp.tanh(1 / (-(x > 0).astype(int) * 1.0)),
    "integer_exponent": lambda x: jax.nn.relu(x) ** jnp.where(x > 0, 2, 0),
    "wrapping_integers": lambda x: x + (x > 0).astype(jnp.int32) * 100_000 * 100_000 / 1e9,
}
# These may run either way. Tracing fewer rows than the call has would mislead.
EITHER = {
    "row_count": lambda x: x * len(x) / 50,
    "row_count_branch": lambda x: jnp.sin(x) if len(x) == N_POINTS else x,
    "row_position": lambda x: x * jnp.cos(jnp.arange(len(x)))[:, None],
    "row_position_in_numpy": lambda x: x + (np.arange(len(x)) > 40)[:, None],
    "one_late_row": lambda x: x.at[50].multiply(2),
    "array_with_a_row_per_point": lambda x: x * np.linspace(1, 2, N_POINTS)[:, None],
    "reshaped_across_rows": lambda x: x.T.reshape(x.shape),
    "rule_that_mixes_rows": identity_whose_tangent_mixes_rows,
    "computed_index": jax.vmap(lambda x: x * x[jnp.argmax(x)]),
    "cond": jax.vmap(lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.square, x)),
    "integers": lambda x: x * ((3 * x).astype(int) // 2) + jnp.floor(x),
    "checkpoint": jax.checkpoint(jnp.sin),
}
TIES = {
    "max_and_min": lambda x: jnp.maximum(x, 0) + 3 * jnp.minimum(x, x[:, :1]),
    "abs": lambda x: jnp.abs(x) + jnp.sign(x),
    "clip": lambda x: jnp.clip(x, 0, 1) + 3 * jnp.clip(x, -1, 0) + jax.nn.relu(x),
    "reductions": lambda x: x + (x.max(axis=1) + 3 * x.min(axis=1))[:, None],
    "zero_in_powers_and_products": lambda x: x**2.0 + x**1 + x.prod(1)[:, None],
}


def _kernels(problem):
    return kernels(problem.bind(), problem.arrays)


@pytest.mark.parametrize("name", FUSED)
def test_fused_function(name):
    problem = problems.unscented(transition=after(FUSED[name]))
    assert_matches(problem, textbook)
    assert _kernels(problem) == {"unscented"}


@pytest.mark.parametrize("name", UNFUSED)
def test_unfused_function(name):
    problem = problems.unscented(transition=after(UNFUSED[name]))
    assert_matches(problem, textbook)
    assert _kernels(problem) == {"sigma_points", "moments"}


@pytest.mark.parametrize("name", EITHER)
def test_awkward_function(name):
    assert_matches(problems.unscented(transition=after(EITHER[name])), textbook)


@pytest.mark.parametrize("name", TIES)
def test_ties_follow_jax(name):
    problem = problems.unscented(transition=after(TIES[name]), anchored=False)
    zeros = {"states": np.zeros((5, 2, 3)), "observed_factors": np.zeros((5, 1))}
    assert_matches(problem.replace(**zeros), textbook)
    assert _kernels(problem) == {"unscented"}


def test_the_shared_problems_take_the_paths_that_their_names_say():
    assert _kernels(problems.unscented()) == {"unscented"}
    assert _kernels(problems.unfused()) == {"sigma_points", "moments"}


def test_float32_intermediates_keep_their_rounding():
    transition = after(lambda x: (x.astype(jnp.float32) + 2**20).astype(float) - 2**20)
    problem = problems.unscented(transition=transition)
    assert_matches(problem, textbook, 1e-6)
    assert _kernels(problem) == {"sigma_points", "moments"}


def test_derivative_rule_that_fails_does_not_stop_the_values():
    def rule(*_):
        raise NotImplementedError

    sine = jax.custom_jvp(jnp.sin)
    sine.defjvp(rule)
    expected = problems.unscented(transition=after(jnp.sin)).run()
    assert_close(problems.unscented(transition=after(sine)).run(), expected)


def test_function_applied_at_an_index():
    problem = problems.unscented(transition=after(lambda x: x.at[:, 0].apply(jnp.exp)))
    assert_close(problem.run(), quick_jit(problem.bind(textbook))(problem.arrays))


def test_closed_over_reference_is_read():
    reference = jax.new_ref(jnp.asarray(WEIGHTS))
    actual = problems.unscented(transition=after(lambda x: x * reference[...])).run()
    assert_close(actual, problems.unscented(transition=after(lambda x: x * WEIGHTS)).run())


def test_nan_in_a_branch_not_taken_does_not_reach_the_values():
    transition = after(lambda x: jnp.where(x > 0, jnp.sqrt(x), x))
    problem = problems.unscented(transition=transition)
    assert_close(problem.run(), quick_jit(problem.bind(textbook))(problem.arrays))


@pytest.mark.parametrize(
    "transition",
    [
        lambda _, x: x[:, :3],
        lambda _, x: jnp.ones((len(x), 3)),
        lambda coeffs, x: jnp.broadcast_to(jnp.exp(coeffs["f01"][:3]), (len(x), 3)),
    ],
    ids=["identity", "constant", "parameters_only"],
)
def test_function_that_ignores_an_argument(transition):
    assert_matches(problems.unscented(transition=transition), textbook)


@pytest.mark.parametrize("name", ["stop_gradient", "custom_jvp"])
def test_derivative_rules_hold_in_forward_mode_and_at_second_order(name):
    problem = problems.unscented(3, 2, n_observed=2, transition=after(FUSED[name]))

    def derivatives(step):
        def total(scale):
            states, upper_chols = step(jax.tree.map(scale.__mul__, problem.arrays))
            return states.sum() + upper_chols.sum()

        return quick_jit(lambda x: (jax.jacfwd(total)(x), jax.hessian(total)(x)))(1.0)

    assert_close(derivatives(problem.bind()), derivatives(problem.bind(textbook)), 1e-8)


@pytest.mark.parametrize(
    ("build", "kernel"),
    [(problems.unscented, "unscented"), (problems.unfused, "moments")],
)
def test_closed_over_tracers_get_gradients_and_batches(build, kernel):
    def step(extra, **library):
        transition = after(lambda x: jnp.tanh(x * extra["slopes"]) * extra["level"])
        problem = build(transition=transition)
        return problem.bind(**library)(problem.arrays)

    def batched(**library):
        return jax.vmap(lambda extra: step(extra, **library))

    batch = {"slopes": np.stack([WEIGHTS, WEIGHTS + 1]), "level": np.array([0.5, 2.0])}
    expected = evaluate(batched(library=textbook), batch)
    assert_close(evaluate(batched(), batch), expected)
    assert kernels(step, {"slopes": WEIGHTS, "level": 0.5}) == {kernel}
