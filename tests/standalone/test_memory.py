"""The fused predicts need no scratch memory that grows with the rows."""

import tracemalloc

import jax
import numpy as np
import problems
import pytest

pytestmark = pytest.mark.parametrize("build", problems.FUSED)


def _scratch_bytes(function, *arguments):
    compiled = jax.jit(function).lower(*arguments).compile()
    return compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("backward", [False, True])
def test_compiled_scratch_does_not_grow_with_the_rows(build, backward):
    def scratch(n_obs):
        problem = build(n_obs)
        step, arrays = problem.bind(), problem.arrays
        if not backward:
            return _scratch_bytes(step, arrays)
        adjoints = arrays["states"], arrays["upper_chols"]
        return _scratch_bytes(lambda x, bar: jax.vjp(step, x)[1](bar), arrays, adjoints)

    # Anything kept for each row would take at least 8 bytes of it.
    assert scratch(51_000) - scratch(1000) < 50_000


def test_backward_pass_saves_only_the_inputs(build):
    def size(tree):
        return sum(leaf.size for leaf in jax.tree.leaves(tree))

    problem = build(1000)
    saved = jax.eval_shape(lambda x: jax.vjp(problem.bind(), x)[1], problem.arrays)
    assert size(saved) < size(problem.arrays) + 1000


def test_vmap_over_parameters_does_not_copy_the_data(build):
    problem = build(10_000)

    def batched(arrays, shock_sds):
        step = problem.bind()
        return jax.vmap(lambda sds: step(arrays | {"shock_sds": sds}))(shock_sds)

    scratch = _scratch_bytes(batched, problem.arrays, np.ones((50, 3)))
    assert scratch < 3 * problem.arrays["upper_chols"].nbytes


def test_contiguous_numpy_input_is_not_copied(build):
    problem = build(50_000, 4)
    problem.run()
    tracemalloc.start()
    try:
        states, _upper_chols = problem.run()
        with_outputs, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - with_outputs < states.nbytes / 2
