"""When a transition function is traced, and that no cache serves a stale tape."""

import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import textbook
from checks import assert_close, assert_identical, assert_matches, quick_jit
from problems import after

each_interface = pytest.mark.parametrize("interface", ["numpy", "eager"])


def _assert_right(problem, interface):
    expected = quick_jit(problem.bind(textbook))(problem.arrays)
    assert_close(problem.run(interface), expected)


def _recording(traces):
    def transition(coeffs, points):
        traces.append(points.shape)
        return problems.curved(coeffs, points)

    return transition


def test_jitted_transition_is_traced_once_per_shape():
    traces = []
    transition = jax.jit(_recording(traces))
    for n_obs in (5, 9):
        problems.unscented(n_obs, transition=transition).run()
    assert traces
    traces.clear()
    for n_obs in (5, 9, 5):
        actual = problems.unscented(n_obs, transition=transition, seed=1).run()
        assert_close(actual, problems.unscented(n_obs, seed=1).run())
    assert not traces


def test_jitted_transition_freezes_what_it_closes_over():
    settings = {"slope": 0.5}
    transition = jax.jit(after(lambda x: jnp.sin(settings["slope"] * x)))
    problem = problems.unscented(transition=transition)
    before = problem.run()
    settings["slope"] = 2.0
    assert_identical(problem.run(), before)


def test_jitted_transition_sees_each_number_of_rows():
    transition = jax.jit(after(lambda x: x * len(x) / 50))
    for n_obs in (5, 9):
        _assert_right(problems.unscented(n_obs, transition=transition), "numpy")


def test_plain_transition_is_traced_on_each_call():
    traces = []
    problem = problems.unscented(transition=_recording(traces))
    problem.run()
    traces.clear()
    problem.run()
    assert traces


@each_interface
@pytest.mark.parametrize("build", [problems.unscented, problems.unfused])
@pytest.mark.parametrize(
    "change",
    [
        lambda cell: cell.update(scalar=0.5 + 1e-7),
        lambda cell: cell["numpy"].fill(2.0),
        lambda cell: cell.update(jax=jnp.arange(4.0)),
        lambda cell: cell.update(function=jnp.cos),
    ],
    ids=["scalar", "numpy_in_place", "jax_array", "function"],
)
def test_plain_transition_follows_what_it_closes_over(interface, build, change):
    cell = {"scalar": 0.5, "numpy": np.ones(4), "jax": jnp.ones(4), "function": jnp.sin}

    def function(x):
        return cell["function"](cell["scalar"] * x) * cell["numpy"] + cell["jax"]

    problem = build(transition=after(function))
    problem.run(interface)
    change(cell)
    _assert_right(problem, interface)


def _large_constant(middle):
    """A constant whose one odd entry is left out when NumPy prints it."""
    table = np.ones(2001)
    table[1000] = middle
    return jax.jit(lambda x: x * jnp.asarray(table)[1000])


@each_interface
@pytest.mark.parametrize(
    "make",
    [
        lambda k: lambda x: x**k,
        lambda k: lambda x: x * x[:, k, None],
        lambda k: lambda x: x * x[:, np.array([k, 0, 1, 1])],
        lambda k: jax.jit(lambda x: jnp.sin(k * x)),
        _large_constant,
    ],
    ids=["exponent", "slice", "gather", "inner_literal", "inner_array"],
)
def test_functions_that_differ_in_one_detail_do_not_share_a_tape(interface, make):
    problems.unscented(transition=after(make(2))).run(interface)
    _assert_right(problems.unscented(transition=after(make(3))), interface)


def test_functions_that_differ_in_their_derivative_do_not_share_a_tape():
    for slope in (2.0, 3.0):
        sine = jax.custom_jvp(lambda x: jnp.sin(x))
        sine.defjvps(lambda tangent, *_, slope=slope: slope * tangent)
        assert_matches(problems.unscented(transition=after(sine)), textbook)


def test_a_new_function_at_an_old_address_gets_its_own_tape():
    def mean(level):
        transition = jax.jit(lambda _, x: jnp.full((len(x), 3), level))
        return problems.unscented(transition=transition, anchored=False).run()[0]

    for level in range(10):
        assert_close(mean(float(level)), np.full((5, 2, 3), level))


def test_transition_that_cannot_be_hashed():
    class Transition(list):
        def __call__(self, coeffs, points):
            return problems.curved(coeffs, points)

    actual = problems.unscented(transition=Transition()).run()
    assert_close(actual, problems.unscented().run())


@pytest.mark.parametrize("build", [problems.unscented, problems.unfused])
def test_no_cache_keeps_a_tracer(build):
    def step(slope):
        return build(transition=after(lambda x: jnp.sin(slope * x))).run()

    with jax.checking_leaks():
        traced = jax.jit(step)(0.5)
    assert_close(traced, step(0.5))
