"""`kalman_update` against skillmodels' function."""

import jax
import numpy as np
import original
import problems
import pytest
import textbook
from checks import (
    assert_close,
    assert_identical,
    assert_matches,
    assert_mentions,
    assert_triangular,
    evaluate,
    random_like,
)
from transformations import TRANSFORMATIONS, assert_same_under

each_interface = pytest.mark.parametrize("interface", ["numpy", "eager", "jit"])

CARRIED = "states", "upper_chols", "log_mixture_weights"


def _with_dense_factors(problem):
    noise = random_like(problem.arrays["upper_chols"])
    return problem.replace(upper_chols=problem.arrays["upper_chols"] + noise / 5)


def _with_covariances(step):
    def moments(arrays):
        states, upper_chols, *rest = step(arrays)
        return states, textbook.gram(upper_chols), *rest

    return moments


def _textbook_moments(arrays):
    rest = {name: x for name, x in arrays.items() if name != "upper_chols"}
    return textbook.update_moments(covs=textbook.gram(arrays["upper_chols"]), **rest)


@pytest.mark.parametrize(
    ("n_obs", "n_latent", "n_mixtures", "n_controls", "missing"),
    [
        (1, 1, 1, 1, []),
        (9, 2, 1, 0, [8]),
        (33, 8, 3, 2, range(0, 33, 3)),
        (2049, 3, 2, 1, range(100, 200)),
        (4, 3, 2, 2, range(4)),
    ],
)
def test_values_and_gradients(n_obs, n_latent, n_mixtures, n_controls, missing):
    problem = problems.update(
        n_obs, n_latent, n_mixtures=n_mixtures, n_controls=n_controls, missing=missing
    )
    assert_matches(problem, original)
    assert_triangular(problem.run()[1])


def test_non_triangular_factors():
    assert_matches(_with_dense_factors(problems.update(missing=[2])), original)


@pytest.mark.parametrize(
    "changes",
    [
        {"meas_sd": -0.7},
        {"loadings": np.array([0.0, 1.0, 0.0])},
        {"loadings": np.zeros(3)},
        {"measurements": np.array([1e3, -1e3, 0.0, np.inf, -np.inf])},
    ],
    ids=["negative_sd", "one_loading", "no_loading", "outliers"],
)
def test_odd_values(changes):
    assert_matches(problems.update().replace(**changes), original, 1e-9)


@pytest.mark.parametrize("n_mixtures", [1, 2])
def test_mixture_weights_that_do_not_sum_to_one(n_mixtures):
    problem = problems.update(n_mixtures=n_mixtures)
    problem.arrays["log_mixture_weights"] -= 0.3
    assert_matches(problem, original)


@each_interface
def test_rows_with_a_missing_measurement_are_untouched(interface):
    problem = _with_dense_factors(problems.update(missing=[0, 3]))
    problem.arrays["measurements"][3] = np.inf
    problem.arrays["upper_chols"] *= -1
    actual = [out[[0, 3]] for out in jax.device_get(problem.run(interface))]
    expected = [problem.arrays[name][[0, 3]] for name in CARRIED]
    assert_identical(actual, [*expected, np.zeros(2)])


@each_interface
def test_float32_data_is_computed_in_float64(interface):
    problem = problems.update(missing=[1])
    narrow = {
        name: problem.arrays[name].astype(np.float32) for name in ("measurements", "controls")
    }
    wide = jax.tree.map(lambda x: x.astype(np.float64), narrow)
    actual = problem.replace(**narrow).run(interface)
    kind = np.ndarray if interface == "numpy" else jax.Array
    assert all(isinstance(out, kind) and out.dtype == np.float64 for out in actual)
    assert_close(actual, problem.replace(**wide).run(), 1e-14)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: {"meas_sd": 0.0},
        lambda x: {"meas_sd": 0.0, "loadings": np.array([1.0, 0.0, 0.0])},
        lambda x: {"upper_chols": x["upper_chols"] * [0, 1, 1]},
        lambda x: {"upper_chols": x["upper_chols"] * 0},
    ],
    ids=["no_noise", "factor_measured_exactly", "zero_variance", "zero_covariance"],
)
def test_singular_result_has_skillmodels_values_and_the_true_gradient(change):
    problem = problems.update()
    arrays = problem.arrays | change(problem.arrays)
    ours = _with_covariances(problem.bind())
    values = jax.jit(_with_covariances(problem.bind(original)))(arrays)
    _, gradient = evaluate(_textbook_moments, arrays)
    assert_close(ours(arrays), values)
    assert_close(evaluate(ours, arrays), (values, gradient), 1e-9)


@each_interface
def test_nan_control_on_a_measured_row_spoils_only_that_row(interface):
    problem = problems.update()
    problem.arrays["controls"][0, 0] = np.nan
    actual = jax.device_get(problem.run(interface))
    assert np.isnan(actual[3][0])
    clean = problems.update().run()
    assert_close([out[1:] for out in actual], [out[1:] for out in clean])


@each_interface
def test_no_rows(interface):
    shapes = [out.shape for out in problems.update(0).run(interface)]
    assert shapes == [(0, 2, 3), (0, 2, 3, 3), (0, 2), (0,)]


@each_interface
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("upper_chols", (1, 2, 3, 3)),
        ("loadings", (4,)),
        ("meas_sd", (5,)),
        ("measurements", (1,)),
        ("measurements", (5, 1)),
        ("controls", (1, 2)),
        ("log_mixture_weights", (5, 1)),
        ("log_mixture_weights", (2,)),
    ],
    ids=str,
)
def test_wrong_shape(interface, name, shape):
    problem = problems.update()
    with pytest.raises(ValueError, match=name) as error:
        problem.replace(**{name: np.ones(shape)}).run(interface)
    assert_mentions(error, shape, problem.arrays[name].shape)


@each_interface
def test_controls_and_their_parameters_must_agree(interface):
    with pytest.raises(ValueError, match=r"control_params|controls"):
        problems.update().replace(control_params=np.ones(3)).run(interface)


@pytest.mark.parametrize("value", [np.ones(5, complex), np.array(["1"] * 5), None])
def test_wrong_type(value):
    with pytest.raises(TypeError, match="measurements"):
        problems.update().replace(measurements=value).run()


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
def test_transformation(transformation):
    assert_same_under(transformation, "update", original)
