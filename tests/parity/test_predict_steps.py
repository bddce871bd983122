"""Both predicts against skillmodels' functions."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import original
import problems
import pytest
import skillmodels_rs
from checks import assert_identical, assert_matches, kernels, random_like
from skillmodels.chs import kalman_filters
from skillmodels.common import transition_functions
from transformations import TRANSFORMATIONS, assert_same_under

each_predict = pytest.mark.parametrize("build", problems.FUSED)

BUILT_INS = sorted(
    name.removeprefix("params_")
    for name in vars(transition_functions)
    if name.startswith("params_")
)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("linear_predict", "linear_kalman_predict"),
        ("unscented_predict", "kalman_predict"),
        ("kalman_update", "kalman_update"),
    ],
)
def test_signature(ours, theirs):
    def parameters(function):
        signature = inspect.signature(function)
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    expected = parameters(getattr(kalman_filters, theirs))
    if ours != "kalman_update":
        # skillmodels' development branch adds these two.
        after = [name for name, *_ in expected].index("observed_factors") + 1
        expected.insert(after, ("observed_factor_vars", expected[0][1], None))
        expected.append(("missing_observed_indices", inspect.Parameter.KEYWORD_ONLY, ()))
    assert parameters(getattr(skillmodels_rs, ours)) == expected


@each_predict
@pytest.mark.parametrize(
    ("n_latent", "n_observed", "n_mixtures", "anchored"),
    [(1, 0, 1, False), (2, 0, 1, True), (4, 2, 3, True)],
)
def test_values_and_gradients(build, n_latent, n_observed, n_mixtures, anchored):
    problem = build(11, n_latent, n_observed=n_observed, n_mixtures=n_mixtures, anchored=anchored)
    assert_matches(problem, original)


@each_predict
def test_non_triangular_factors(build):
    problem = build()
    dense = random_like(problem.arrays["upper_chols"])
    assert_matches(problem.replace(upper_chols=dense), original)


@pytest.mark.parametrize("constant", [[0], [1, 2], [0, 1, 2]], ids=str)
def test_constant_factors(constant):
    problem = problems.linear(constant=constant)
    problem.arrays["shock_sds"][constant] = 0
    assert_matches(problem, original)


def test_linear_coefficients_follow_latent_factors_and_not_the_dict():
    problem = problems.linear().replace(latent_factors=("f02", "f00", "f01"))
    assert_matches(problem, original)


@each_predict
def test_positional_call(build):
    problem = build()
    step = getattr(skillmodels_rs, problem.step)
    arguments = problem.static | problem.arrays
    names = inspect.signature(kalman_filters.kalman_predict).parameters
    positional = [arguments.pop(name) for name in names]
    assert_identical(step(*positional, **arguments), problem.run())


@pytest.mark.parametrize("name", BUILT_INS)
def test_built_in_transition_is_right_and_fused(name):
    function = getattr(transition_functions, name)
    n_params = len(getattr(transition_functions, f"params_{name}")(("a", "b", "c")))

    def one_point(coeffs, point):
        return jnp.array(
            [
                function(point[i] if name == "constant" else point, coeffs[factor])
                for i, factor in enumerate("ab")
            ]
        )

    rng = np.random.default_rng(0)
    problem = problems.unscented(5, 2, transition=jax.vmap(one_point, (None, 0)))
    problem = problem.replace(
        trans_coeffs={factor: rng.uniform(0.1, 0.6, n_params) for factor in "ab"}
    )
    assert_matches(problem, original)
    assert kernels(problem.bind(), problem.arrays) == {"unscented"}


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("case", ["linear", "unscented"])
def test_transformation(case, transformation):
    assert_same_under(transformation, case, original)
