"""Both predicts with observed factors that are only known as normal variables."""

import cases
import jax
import jax.numpy as jnp
import numpy as np
import problems
import pytest
import skillmodels_rs
import textbook
from checks import (
    assert_close,
    evaluate,
    finite_difference_gradient,
    kernels,
    quick_jit,
    random_like,
)
from skillmodels.common.process_model import process_model

INDICES = (2, 0)
each_predict = pytest.mark.parametrize("build", problems.PREDICTS)


def _problem(build, indices=INDICES):
    plain = build(5, 2, n_observed=3)
    variances = np.random.default_rng(1).uniform(0.2, 1, (5, len(indices)))
    arrays = plain.arrays | problems.sigma_arguments(2 + len(indices))
    return problems.Problem(
        plain.step,
        arrays | {"observed_factor_vars": variances},
        plain.static | {"missing_observed_indices": indices},
    )


def _linear_moments(observed_factor_vars, missing_observed_indices, **rest):
    mean, cov = textbook.linear_moments(**rest)
    n = mean.shape[-1]
    table = jnp.stack([rest["trans_coeffs"][name] for name in rest["latent_factors"]])
    slopes = table[:, n + np.array(missing_observed_indices)].T
    slopes /= rest["anchoring_scaling_factors"][1, :n]
    return mean, cov + jnp.einsum("ok,ki,kj->oij", observed_factor_vars, slopes, slopes)[:, None]


def _unscented_moments(observed_factor_vars, missing_observed_indices, **rest):
    (n_obs, n_mixtures, n), k = rest["states"].shape, len(missing_observed_indices)
    observed = rest["observed_factors"][:, None].repeat(n_mixtures, axis=1)
    centre = jnp.concatenate([rest["states"], observed], axis=2)[:, :, None]
    root = jnp.zeros((n_obs, n_mixtures, n + k, centre.shape[-1]))
    root = root.at[..., :n, :n].set(rest["upper_chols"])
    for j, index in enumerate(missing_observed_indices):
        root = root.at[..., n + j, n + index].set(jnp.sqrt(observed_factor_vars[:, j, None]))
    spread, weights = rest["sigma_scaling_factor"] * root, rest["sigma_weights"]
    scales, constants = rest["anchoring_scaling_factors"], rest["anchoring_constants"]
    points = jnp.concatenate([centre, centre + spread, centre - spread], axis=2)
    points = points * scales[0] + constants[0]
    moved = rest["transition_func"](rest["trans_coeffs"], points.reshape(-1, points.shape[-1]))
    moved = (moved.reshape(*points.shape[:3], n) - constants[1, :n]) / scales[1, :n]
    mean = weights @ moved
    deviations = moved - mean[:, :, None]
    return mean, (deviations.mT * weights) @ deviations + jnp.diag(rest["shock_sds"] ** 2)


def _reference(problem):
    moments = _linear_moments if problem.step == "linear_predict" else _unscented_moments

    def step(arrays):
        mean, cov = moments(**problem.static, **arrays)
        return mean, jnp.linalg.cholesky(cov).mT

    return step


@each_predict
@pytest.mark.parametrize("indices", [(1,), INDICES], ids=str)
def test_values_and_gradients(build, indices):
    problem = _problem(build, indices)
    expected = evaluate(_reference(problem), problem.arrays)
    assert isinstance(problem.run()[0], np.ndarray)
    assert_close(problem.run(), expected[0])
    assert_close(evaluate(problem.bind(), problem.arrays), expected)
    assert ("moments" in kernels(problem.bind(), problem.arrays)) == (build is problems.unfused)


@each_predict
def test_forward_mode(build):
    problem = _problem(build)

    def tangents(step):
        return quick_jit(lambda x: jax.jvp(step, (x,), (random_like(x),)))(problem.arrays)

    assert_close(tangents(problem.bind()), tangents(_reference(problem)))


@each_predict
def test_a_variance_of_zero(build):
    problem = _problem(build)
    variances = problem.arrays.pop("observed_factor_vars")
    variances[0] = variances[1, 0] = 0

    def with_variances(step):
        return lambda arrays: step(arrays | {"observed_factor_vars": variances})

    values, gradient = evaluate(
        problem.bind(), problem.arrays | {"observed_factor_vars": variances}
    )
    assert np.isfinite(gradient.pop("observed_factor_vars")).all()
    assert_close((values, gradient), evaluate(with_variances(_reference(problem)), problem.arrays))
    expected = finite_difference_gradient(with_variances(problem.bind()), problem.arrays)
    assert_close(gradient, expected, 1e-7)


@pytest.mark.parametrize("path", cases.TRANSITIONS)
def test_a_models_predict(path):
    spec = cases.small(path, n_observed=3).spec
    info, rng = process_model(spec).transition_info, np.random.default_rng(2)
    problem = _problem(problems.linear if path == "linear" else problems.unscented).replace(
        transition_func=info.func,
        trans_coeffs={f: rng.uniform(0.1, 0.4, len(x)) for f, x in info.param_names.items()},
    )
    if path == "linear":
        problem = problem.replace(latent_factors=("f0", "f1"))
    predict = skillmodels_rs.make_predict(spec)

    def step(arrays):
        return predict(**arrays, missing_observed_indices=INDICES)

    expected = evaluate(_reference(problem), problem.arrays)
    assert_close(step(problem.arrays), expected[0])
    assert_close(evaluate(step, problem.arrays), expected)


@each_predict
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("missing_observed_indices", (0, 3), ValueError),
        ("missing_observed_indices", (-1, 0), ValueError),
        ("missing_observed_indices", (1, 1), ValueError),
        ("missing_observed_indices", (0.0, 1.0), TypeError),
        ("missing_observed_indices", (True, False), TypeError),
        ("missing_observed_indices", {2, 0}, TypeError),
        ("missing_observed_indices", 1, TypeError),
        ("observed_factor_vars", None, ValueError),
        ("observed_factor_vars", np.ones((5, 3)), ValueError),
        ("observed_factor_vars", np.ones(2), ValueError),
        ("observed_factor_vars", -np.eye(5, 2), ValueError),
        ("observed_factor_vars", -jnp.eye(5, 2), ValueError),
    ],
)
def test_bad_input_is_named(build, name, value, error):
    with pytest.raises(error, match=f"`{name}`"):
        _problem(build).replace(**{name: value}).run()


@each_predict
def test_a_traced_negative_variance_spoils_its_row(build):
    problem = _problem(build)
    problem.arrays["observed_factor_vars"][3, 1] = -0.1
    is_finite = np.isfinite(problem.run("jit")[1]).all(axis=(1, 2, 3))
    assert is_finite.tolist() == [True, True, True, False, True]


def test_the_weights_must_count_the_added_points():
    with pytest.raises(ValueError, match="`sigma_weights`"):
        _problem(problems.unscented).replace(**problems.sigma_arguments(2)).run()
