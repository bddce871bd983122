"""The layouts, types and unusual values that the predicts accept."""

import jax
import numpy as np
import problems
import pytest
import textbook
from checks import (
    assert_close,
    assert_identical,
    assert_matches,
    assert_triangular,
    evaluate,
    quick_jit,
    random_like,
    with_gradient,
)

each_predict = pytest.mark.parametrize("build", problems.PREDICTS)
each_interface = pytest.mark.parametrize("interface", ["numpy", "jit"])


def _read_only(x):
    return np.broadcast_to(x, x.shape)


def _unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "read_only": _read_only,
    "unaligned": _unaligned,
    "byte_swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
ODD_VALUES = {
    "non_triangular": lambda x: {"upper_chols": random_like(x["upper_chols"])},
    "singular_factor": lambda x: {"upper_chols": x["upper_chols"] * [1, 0, 1]},
    "zero_factor": lambda x: {"upper_chols": 0 * x["upper_chols"]},
    "zero_shocks": lambda x: {"shock_sds": 0 * x["shock_sds"]},
    "negative_shocks": lambda x: {"shock_sds": x["shock_sds"] * [-1, 1, -1]},
    "negative_scales": lambda x: {
        "anchoring_scaling_factors": x["anchoring_scaling_factors"]
        * [[-1, 1, 1, -1], [1, -1, 1, 1]],
        "sigma_scaling_factor": -x["sigma_scaling_factor"],
    },
    "unnormalised_weights": lambda x: {"sigma_weights": np.arange(1, 8) / 20},
}


@each_predict
@pytest.mark.parametrize(
    ("interface", "kind"),
    [("numpy", np.ndarray), ("eager", jax.Array), ("jit", jax.Array)],
)
def test_outputs_are_arrays_of_the_kind_passed_in(build, interface, kind):
    states, upper_chols = build().run(interface)
    for output in (states, upper_chols):
        assert isinstance(output, kind)
        assert output.dtype == np.float64
    assert_triangular(upper_chols)


@each_predict
def test_inputs_are_left_unchanged(build):
    problem = build()
    problem.run()
    assert_identical(problem.arrays, build().arrays)


@each_predict
@pytest.mark.parametrize("layout", LAYOUTS)
def test_numpy_layout_does_not_matter(build, layout):
    problem = build()
    arrays = jax.tree.map(lambda x: LAYOUTS[layout](x) if x.ndim else x, problem.arrays)
    assert_identical(problem.replace(**arrays).run(), problem.run())


@each_predict
def test_broadcast_rows_and_a_python_scalar(build):
    problem = build()
    shared = np.broadcast_to(problem.arrays["upper_chols"][0, 0], (5, 2, 3, 3))
    actual = problem.replace(upper_chols=shared, sigma_scaling_factor=2)
    dense = problem.replace(upper_chols=shared.copy(), sigma_scaling_factor=2.0)
    assert_identical(actual.run(), dense.run())


@each_predict
@each_interface
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_narrow_types_are_computed_in_float64(build, interface, dtype):
    problem = build()
    narrow = jax.tree.map(lambda x: (20 * x).astype(dtype), problem.arrays)
    narrow["sigma_weights"] = np.ones(7, dtype)
    wide = jax.tree.map(lambda x: x.astype(np.float64), narrow)
    actual = problem.replace(**narrow).run(interface)
    assert [output.dtype for output in actual] == [np.float64] * 2
    assert_close(actual, problem.replace(**wide).run(), 1e-12)


@each_predict
def test_gradient_with_float32_observed_factors(build):
    problem = build()
    observed = problem.arrays["observed_factors"].astype(np.float32)
    assert_matches(problem.replace(observed_factors=observed), textbook, 1e-6)


@each_predict
def test_numpy_calls_do_not_need_64_bit_mode(build):
    with jax.enable_x64(False):
        actual = build().run()
    assert_close(actual, build().run(), 1e-14)


def test_linear_predict_takes_anchoring_of_the_latent_factors_alone():
    problem = problems.linear()
    names = "anchoring_scaling_factors", "anchoring_constants"
    narrow = problem.replace(**{name: problem.arrays[name][:, :3] for name in names})
    assert_identical(narrow.run(), problem.run())
    assert_matches(narrow, textbook)


@each_interface
def test_linear_predict_does_not_read_what_it_does_not_need(interface):
    problem = problems.linear(constant=[1])
    noisy = problem.replace(
        trans_coeffs=problem.arrays["trans_coeffs"] | {"f01": np.full(5, np.nan)},
        sigma_scaling_factor=None,
        sigma_weights=None,
    )
    assert_close(noisy.run(interface), problem.run(), 1e-14)


@pytest.fixture(scope="module", params=problems.PREDICTS)
def compiled(request):
    """A problem, with our step and the textbook's compiled once for its shapes."""
    problem = request.param()
    steps = problem.bind(), problem.bind(textbook)
    return problem, *(quick_jit(with_gradient(step)) for step in steps)


@pytest.mark.parametrize("case", ODD_VALUES)
def test_odd_values_are_right(compiled, case):
    problem, ours, reference = compiled
    problem = problem.replace(**ODD_VALUES[case](problem.arrays))
    expected = reference(problem.arrays)
    actual = problem.run()
    assert_triangular(actual[1])
    assert_close(actual, expected[0])
    assert_close(ours(problem.arrays), expected)


def test_a_sigma_weight_may_be_zero(compiled):
    problem, ours, reference = compiled
    problem = problem.replace(**problems.sigma_arguments(3, kappa=0.0))
    actual, expected = ours(problem.arrays), reference(problem.arrays)
    # At the edge of their domain the weights have only a one-sided derivative.
    del actual[1]["sigma_weights"], expected[1]["sigma_weights"]
    assert_close(problem.run(), expected[0])
    assert_close(actual, expected)


@each_predict
def test_no_rows(build):
    problem = build(0)
    empty = np.zeros((0, 2, 3)), np.zeros((0, 2, 3, 3))
    zeros = jax.tree.map(np.zeros_like, problem.arrays)
    assert_identical(problem.run(), empty)
    assert_identical(evaluate(problem.bind(), problem.arrays), (empty, zeros))
