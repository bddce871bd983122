"""Any transition function gives JAX's values and gradients, fused where it can be."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import skillmodels_rs
import textbook
from checks import assert_close, assert_matches, evaluate, kernels, quick_jit
from jax import lax, nn
from jax.scipy import special, stats
from problems import after
from skillmodels_rs._tracing import Frozen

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


def signbit(x):
    """Has the name of a function of JAX's that is replaced."""
    return jnp.sin(x)


def _scanned(x):
    def step(carry, given):
        column, weight = given
        return jnp.sin(weight * carry) + column * x[:, 0], carry

    last, earlier = lax.scan(step, jnp.ones(len(x)), (x.T, WEIGHTS), reverse=True)
    return earlier.T + last[:, None]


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
    "own_function_with_jaxs_name": jax.jit(signbit),
    "integer_products": lambda x: (
        (x > 0) * 2 * x - ((x < 1) * 3 - 1) ** 2 * (x > 0).sum(1)[:, None]
    ),
    "integer_division": lambda x: x * (((x > 0) * 9 - 4) // 2 + ((x > 1) * 9 - 4) % 3),
    "integer_zero_has_no_sign": lambda x: x * jnp.tanh(1 / (-(x > 0).astype(int) * 1.0)),
    "booleans": lambda x: x * ((x > 0) ^ (x > 1)) + ((x > 0) + (x < -1)) + (x > 0) @ np.eye(4),
    "normal": lambda x: stats.norm.cdf(x, 1, 2) + stats.norm.pdf(x) + stats.norm.logpdf(x, 1, 3),
    "activations": lambda x: (
        nn.elu(x) + nn.gelu(x) + nn.gelu(x, False) + nn.silu(x) * nn.softmax(x)
    ),
    "two_arguments": lambda x: (
        jnp.hypot(x, x[:, ::-1]) + jnp.logaddexp(x, 1) + jnp.copysign(x, x - 1)
    ),
    "heaviside": lambda x: x * jnp.heaviside(x, 0.5),
    "polyval": lambda x: jnp.polyval(WEIGHTS, x) / 9 + jnp.polyval(x.T, x[:, 0])[:, None] / 9,
    "einsum": lambda x: jnp.einsum("ri,rj,j->ri", x, x, WEIGHTS),
    "outer": jax.vmap(lambda x: jnp.triu(jnp.outer(x, x)).sum(0) + jnp.diag(x) @ WEIGHTS),
    "moments": lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
    "pad_and_diff": lambda x: jnp.diff(jnp.pad(x, ((0, 0), (1, 0)), constant_values=0.5)),
    "pad_inside": lambda x: lax.pad(x, 2.0, ((0, 0, 0), (-2, -1, 1))),
    "tile": lambda x: jnp.tile(x[:, :2], (1, 2)) * jnp.repeat(x[:, 2:], 2, axis=1),
    "reordered": jax.vmap(lambda x: x.reshape(2, 2).ravel(order="F")),
    "cumprod": lambda x: jnp.cumprod(x, axis=1),
    "scaled_entries": lambda x: x.at[:, 1].multiply(x[:, 0]).at[:, 2].subtract(x[:, 3]),
    "select": lambda x: jnp.select([x < -1, x < 0, x < 1], [-x, x**2, jnp.sin(x)], 0.3),
    "piecewise": lambda x: jnp.piecewise(x, [x < 0, x > 1], [jnp.sin, jnp.square, 0.5]),
    "cond": jax.vmap(lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.square, x)),
    "switch": jax.vmap(lambda x: lax.switch(jnp.argmin(x), [jnp.sin, jnp.cos, jnp.tanh], x)),
    "scan": _scanned,
    "fori_loop": lambda x: lax.fori_loop(0, 3, lambda i, y: jnp.sin(y) + i * x[:, i, None], x),
    "loop_that_fills": jax.vmap(
        lambda x: lax.fori_loop(1, 4, lambda i, y: y.at[i].set(y[i - 1] * x[i]), x)
    ),
    "update_slice": lambda x: lax.dynamic_update_slice(x, x[:, :2] ** 2, (0, 3)),
    "empty_arrays": lambda x: jnp.hstack([x, x[:, :0]]) + (x[:, :0] @ jnp.zeros(0))[:, None],
}
# Each is checked point by point, at the edges of its formula's branches.
ELEMENTARY = {
    **{
        name: getattr(jnp, name)
        for name in (
            "floor",
            "ceil",
            "trunc",
            "round",
            "log2",
            "log10",
            "cbrt",
            "sinh",
            "cosh",
            "signbit",
        )
    },
    **{name: getattr(jnp, name) for name in ("asin", "acos", "asinh", "acosh", "atanh")},
    "round_away": lax.round,
    "to_int32": lambda x: x.astype(jnp.int32),
    "to_int64": lambda x: x.astype(jnp.int64),
    "clamp": lambda x: lax.clamp(-1.0, x, 1.5),
    "cdf": stats.norm.cdf,
    "logcdf": stats.norm.logcdf,
}
UNFUSED = {
    "centred": lambda x: x - x.mean(axis=0),
    "relative_to_first_row": lambda x: x - x[0],
    "reversed_rows": lambda x: x[::-1],
    "running_sum": lambda x: jnp.cumsum(x, axis=0) / 9,
    "sort": lambda x: jnp.sort(x, axis=1),
    "scan_over_rows": lambda x: lax.scan(lambda y, row: (row, y), x[0], x)[1],
    "long_loop": lambda x: lax.fori_loop(0, 500, lambda _, y: 0.999 * y, x),
    "while": _halve_until_small,
    "special": lambda x: special.gammaln(1 + x**2) + special.i0e(x),
    "custom_vjp": sine_with_own_adjoint,
    "closed_over_key": lambda x: x + jax.random.normal(KEY, (4,)),
    "integer_exponent": lambda x: jax.nn.relu(x) ** jnp.where(x > 0, 2, 0),
    "wrapping_integers": lambda x: x + (x > 0).astype(jnp.int32) * 100_000 * 100_000 / 1e9,
    "narrowed_integers": lambda x: x + ((x > 0) * 2**32 + 1).astype(jnp.int32),
    "integers_beyond_float64": lambda x: x + ((x > 0) * 2**60 + 1 - 2**60 * (x > 0)),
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


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_function_keeps_its_digits(name):
    sizes = [0, 1e-100, 1e-9, 0.3, 0.5 - 2**-54, 0.5, 1 - 1e-12, 1, 1 + 1e-12, 1.5, 2.5, 7, 19.9]
    sizes += [20.1, 30, 600, 2**28 - 1, 2**31 + 0.5, 2**52 - 0.5, 2**52 + 1, 1e100, np.inf, np.nan]
    points = np.outer([1, -1], sizes).ravel()[: -(name == "signbit") or None]

    def function(x):
        return ELEMENTARY[name](x).astype(float)

    def fused(x):
        """With no spread, the predicted mean is the function's value."""
        states, none = x[:, None, None], np.zeros((len(x), 0))
        rest = 1.0, np.array([0.5, 0.25, 0.25]), {}, np.ones(1), np.ones((2, 1)), np.zeros((2, 1))
        chols = np.zeros((len(x), 1, 1, 1))
        step = skillmodels_rs.unscented_predict(
            lambda _, x: function(x), states, chols, *rest, none
        )
        return step[0].ravel()

    def with_slopes(function):
        values, pull_back = jax.vjp(function, points)
        return np.array([values, *pull_back(np.ones(len(points)))])

    # Anchoring adds a zero, which takes the sign from −0.
    points = points + 0.0
    actual, expected = with_slopes(fused), with_slopes(function)
    assert kernels(fused, points) == {"unscented"}
    assert (np.isfinite(actual[0]) == np.isfinite(expected[0])).all()
    is_finite = np.isfinite(expected).all(axis=0) & np.isfinite(points)
    np.testing.assert_allclose(actual[:, is_finite], expected[:, is_finite], rtol=1e-12)


@pytest.mark.parametrize("sign", [-1, 1])
def test_branch_on_a_parameter_keeps_the_other_branchs_nan_out(sign):
    def transition(coeffs, x):
        level = sign * (1 + coeffs["f00"][0] ** 2)
        x = lax.cond(level > 0, lambda: x * jnp.sqrt(level), lambda: x + jnp.sqrt(-level))
        return problems.affine(coeffs, x)

    problem = problems.unscented(transition=transition)
    assert_matches(problem, textbook)
    assert _kernels(problem) == {"unscented"}


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (UNFUSED["sort"], "`sort`"),
        (UNFUSED["centred"], "`reduce_sum`.*mixes rows"),
        (UNFUSED["while"], "`while`"),
        (UNFUSED["long_loop"], "`scan`.*500 steps"),
        (UNFUSED["custom_vjp"], "`custom_vjp"),
        (UNFUSED["wrapping_integers"], "`mul`.*overflow"),
        (EITHER["computed_index"], "`gather`"),
        (lambda x: x * jnp.median(x, axis=1, keepdims=True), "`sort` .in `median`"),
        (lambda x: x.astype(jnp.float32).astype(float), "`convert_element_type`.*float32"),
    ],
)
def test_obstacle_names_the_operation(function, reason):
    frozen = Frozen(lambda _, x: function(x), None, {}, n_latent=4, n_all=4)
    assert re.search(reason, frozen.obstacle), frozen.obstacle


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
