"""Predicts whose covariance is singular, or whose units are extreme."""

import functools

import jax
import numpy as np
import problems
import skillmodels_rs
import textbook


# Each of these edits, in place, the arguments and their table of coefficients.
def zero_variance(arrays, table, *, factors):
    for k in factors:
        arrays["upper_chols"][..., k] = 0
        arrays["shock_sds"][k] = 0
        table[k, :3] = np.eye(3)[k]


def constant_output(arrays, table, *, level):
    arrays["shock_sds"][1] = 0
    table[1] = [0, 0, 0, 0, level]


def duplicated(arrays, table, *, source, copy):
    arrays["shock_sds"][[source, copy]] = 0
    table[copy] = table[source]


def dependent(arrays, table):
    arrays["shock_sds"][:] = 0
    table[2] = 0.3 * table[0] - 1.7 * table[1]


def rank_one(arrays, table):
    arrays["shock_sds"][:] = 0
    table[1:] = np.outer([-0.7, 1.3], table[0])


def some_rows_only(arrays, table):
    arrays["shock_sds"][:] = 0
    arrays["upper_chols"][1, 0] = 0


SINGULARITIES = {
    "zero_variance_first": functools.partial(zero_variance, factors=[0]),
    "zero_variance_middle": functools.partial(zero_variance, factors=[1]),
    "zero_variance_last": functools.partial(zero_variance, factors=[2]),
    "zero_variance_twice": functools.partial(zero_variance, factors=[0, 1]),
    "zero_covariance": functools.partial(zero_variance, factors=[0, 1, 2]),
    "constant_output": functools.partial(constant_output, level=0.7),
    "zero_output": functools.partial(constant_output, level=0.0),
    "duplicated_neighbour": functools.partial(duplicated, source=0, copy=1),
    "duplicated_last": functools.partial(duplicated, source=0, copy=2),
    "dependent": dependent,
    "rank_one": rank_one,
    "some_rows_only": some_rows_only,
}

UPDATE = {
    name: value
    for name, value in problems.update(3, seed=1).arrays.items()
    if name not in ("states", "upper_chols")
}


def singular(build, singularity):
    problem = build(3)
    coeffs = problem.arrays["trans_coeffs"]
    table = np.stack(list(coeffs.values()))
    SINGULARITIES[singularity](problem.arrays, table)
    return problem.replace(trans_coeffs=dict(zip(coeffs, table, strict=True)))


def moment_steps(build, sequel=None):
    """Our moments and the textbook's after a predict and, if named, a second step."""
    problem, second = build(3), problems.linear(3, seed=1)
    moments = getattr(textbook, problem.step.replace("predict", "moments"))

    def ours(arrays):
        states, chols = problem.bind()(arrays)
        rest = ()
        if sequel == "update":
            states, chols, *rest = skillmodels_rs.kalman_update(states, chols, **UPDATE)
        if sequel == "predict":
            states, chols = second.replace(states=states, upper_chols=chols).run()
        return states, textbook.gram(chols), *rest

    def reference(arrays):
        states, covs = moments(**problem.static, **arrays)
        if sequel == "update":
            return textbook.update_moments(states=states, covs=covs, **UPDATE)
        if sequel == "predict":
            # The covariance is G P Gᵀ + noise, and the mean's slope is G.
            def linear(states):
                changes = {"states": states, "upper_chols": np.zeros((3, 3))}
                arguments = second.static | second.arrays | changes
                return textbook.linear_moments(**arguments)

            slopes = jax.jacfwd(lambda x: linear(x)[0][0, 0])(np.zeros(3))
            states, noise = linear(states)
            return states, slopes @ covs @ slopes.T + noise
        return states, covs

    return ours, reference


def in_other_units(step, scale):
    """An affine predict that converts its arguments to other units, and its results back."""
    in_units = "states", "upper_chols", "shock_sds", "anchoring_constants", "observed_factors"

    def converted(arrays):
        scaled = {name: arrays[name] * scale for name in in_units}
        scaled["trans_coeffs"] = jax.tree.map(
            lambda row: row * np.r_[np.ones(len(row) - 1), scale], arrays["trans_coeffs"]
        )
        return tuple(out / scale for out in step(arrays | scaled))

    return converted
