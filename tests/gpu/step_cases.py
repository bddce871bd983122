"""The single steps that every back end must get right, each with its reference."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import problems
import textbook
from checks import evaluate, quick_jit, random_like, with_gradient
from edge_problems import SINGULARITIES, in_other_units, moment_steps, singular
from transformations import TRANSFORMATIONS

# More than the most threads of a launch.
MANY_ROWS = 2**18 + 33


class Case(NamedTuple):
    actual: Callable
    expected: Callable
    tolerance: float = 1e-10
    has_gpu_code: bool = True


def _elementary(x):
    smooth = jnp.tanh(x) + jnp.log1p(jnp.exp(x)) + jnp.expm1(-jnp.abs(x)) + jnp.log(2 + x**2)
    return x + 0.2 * (smooth + (1 + x**2) ** (0.3 * jnp.tanh(x)) + jnp.maximum(x, 0.1))


def _trigonometric(x):
    return x + jnp.cos(x) + jnp.arctan(x) + jnp.tan(jnp.sin(x))


def _quadratic(x):
    return x + 0.1 * x * x[:, ::-1]


linear, update = problems.linear, problems.update
elementary = partial(problems.unscented, transition=problems.after(_elementary))
quadratic = partial(problems.unscented, transition=problems.after(_quadratic))


def _reference(problem):
    if problem.step != "kalman_update":
        return problem.bind(textbook)
    # Only the parent process needs skillmodels, which is slow to import.
    import original

    return problem.bind(original)


def _under(transformation, problem, **settings):
    return Case(
        lambda: transformation(problem.bind(), problem.arrays),
        lambda: transformation(_reference(problem), problem.arrays),
        **settings,
    )


def _plain(step, arrays):
    return step(arrays)


def _in_numpy(problem, **settings):
    return _under(_plain, problem, **settings)._replace(
        expected=lambda: quick_jit(_reference(problem))(problem.arrays)
    )


def _singular(build):
    def run(which):
        step = quick_jit(with_gradient(moment_steps(build, "update")[which]))
        return {name: step(singular(build, name).arrays) for name in SINGULARITIES}

    return Case(partial(run, 0), partial(run, 1), 1e-8)


def _in_units(problem, scale):
    return _under(evaluate, problem)._replace(
        actual=lambda: evaluate(in_other_units(problem.bind(), scale), problem.arrays)
    )


def _with_spoilt_rows(problem):
    """The first three rows have a state that is not finite, which must not spread."""
    spoilt = problem.arrays["states"].copy()
    spoilt[:3, 0, 0] = np.nan, np.inf, -np.inf

    def run(step, states):
        outputs, pull_back = jax.vjp(step, problem.arrays | {"states": states})
        (gradient,) = pull_back(random_like(outputs))
        rows = *outputs, gradient["states"], gradient["upper_chols"]
        return [x[3:] for x in rows], jnp.isfinite(outputs[0][:3]).all(axis=(1, 2)).sum()

    def expected():
        return quick_jit(partial(run, _reference(problem)))(problem.arrays["states"])[0], 0

    return Case(lambda: quick_jit(partial(run, problem.bind()))(spoilt), expected)


def _far_out(problem):
    return problem.replace(states=100 * problem.arrays["states"])


_STEPS = {
    "linear": linear(33, constant=[1]),
    "elementary": elementary(33),
    "unfused": problems.unfused(33),
    "update": update(33, missing=[0, 7, 32]),
}
_SMALL = {"linear": linear(3, 2), "quadratic": quadratic(3, 2), "update": update(3, 2, missing=[1])}
_TRANSFORMED = [
    *(("jvp", name) for name in _SMALL),
    ("hessian", "quadratic"),
    ("vmap_of_gradient_over_data", "update"),
    ("gradient_of_nested_vmap", "linear"),
    ("gradient_of_scan_of_checkpoint_of_cond", "quadratic"),
]

CASES = {
    **{f"{name}_in_numpy": _in_numpy(problem) for name, problem in _STEPS.items()},
    **{f"{name}_gradient": _under(evaluate, problem) for name, problem in _STEPS.items()},
    **{
        f"{name}_{how}": _under(TRANSFORMATIONS[how], _SMALL[name], tolerance=1e-8)
        for how, name in _TRANSFORMED
    },
    **{
        f"{n_rows}_rows": _under(evaluate, linear(n_rows, 2, n_mixtures=1))
        for n_rows in (0, 1, MANY_ROWS)
    },
    "eight_factors": _under(evaluate, quadratic(3, 8, n_mixtures=1, n_observed=0)),
    "linear_singular": _singular(linear),
    "quadratic_singular": _singular(quadratic),
    "tiny_units": _in_units(linear(), 1e-200),
    "huge_units": _in_units(problems.unscented(transition=problems.affine), 1e200),
    "elementary_far_out": _under(evaluate, _far_out(_STEPS["elementary"])),
    "spoilt_rows": _with_spoilt_rows(_STEPS["elementary"]),
    "sine": _under(evaluate, problems.unscented(5, 2)),
    "trigonometry": _under(
        evaluate,
        _far_out(problems.unscented(5, 2, transition=problems.after(_trigonometric))),
        tolerance=1e-8,
    ),
    "erf": _under(
        lambda step, arrays: quick_jit(step)(arrays),
        problems.unscented(5, 2, transition=problems.after(jax.lax.erf)),
    ),
    "most_factors": _under(evaluate, linear(2, 64, n_mixtures=1), has_gpu_code=False),
}
