"""Both predicts, fused and unfused, under JAX's transformations."""

import jax
import numpy as np
import problems
import pytest
import textbook
from checks import assert_close, evaluate
from transformations import TRANSFORMATIONS, assert_same_under


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("case", ["linear", "unscented", "row_mixing"])
def test_transformation_matches_the_textbook(case, transformation):
    assert_same_under(transformation, case, textbook)


@pytest.mark.parametrize("build", problems.FUSED)
def test_one_traced_argument_among_numpy_arrays(build):
    problem = build()
    _, gradient = evaluate(problem.bind(textbook), problem.arrays)
    for name in ("shock_sds", "trans_coeffs", "observed_factors"):
        _, actual = evaluate(
            lambda some: problem.bind()(problem.arrays | some),
            {name: problem.arrays[name]},
        )
        assert_close(actual[name], gradient[name])


@pytest.mark.parametrize("build", problems.FUSED)
def test_gradient_of_one_output_alone(build):
    problem = build()

    def gradients(step):
        return [evaluate(lambda x, i=i: step(x)[i], problem.arrays) for i in (0, 1)]

    assert_close(gradients(problem.bind()), gradients(problem.bind(textbook)))


@pytest.mark.parametrize("build", problems.FUSED)
def test_vmap_over_an_empty_batch(build):
    problem = build()
    mapped = jax.vmap(lambda sds: problem.replace(shock_sds=sds).run())
    states, upper_chols = jax.jit(mapped)(np.ones((0, 3)))
    assert states.shape == (0, 5, 2, 3)
    assert upper_chols.shape == (0, 5, 2, 3, 3)
