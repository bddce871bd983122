"""The benchmark's workloads as kernels and their operands, with soft clipping that bites."""

import functools
from dataclasses import replace

import numpy as np
import skillmodels
from skillmodels_rs import _dispatch
from skillmodels_rs._filter.passes import Passes
from skillmodels_rs._skillmodels.likelihood import Likelihood
from workloads import NO_SEEDING, WORKLOADS

# More than a warp.
FEW = 35
_OPTIONS = replace(
    NO_SEEDING,
    clipping_lower_bound=-3.0,
    clipping_upper_bound=-0.5,
    clipping_lower_hardness=1.5,
    clipping_upper_hardness=2.0,
)


@functools.cache
def _workload(name):
    return WORKLOADS[name]()


@functools.cache
def _likelihood(name, n_obs):
    spec, data, _ = _workload(name)
    ids = data.index.get_level_values(0)
    return Likelihood(spec, data[ids.isin(ids.unique()[:n_obs])], _OPTIONS)


def arguments(name, n_obs):
    """The kernels, the data, the parameters and a weight for each of the first individuals."""
    ours = _likelihood(name, n_obs)
    kernels = {key: kernel.native_part() for key, kernel in Passes(ours.model).kernels.items()}
    rows = [np.ascontiguousarray(x, np.float64) for x in ours.rows]
    weights = np.random.default_rng(0).uniform(-1, 1, len(rows[0]))
    return kernels, rows, ours.vector(_workload(name)[2]), weights


def expected(name, n_obs):
    """Each pass's results, and skillmodels' value.

    The gradient is skillmodels'. It has no scores, so each row's results are our CPU's.
    """
    ours, params = _likelihood(name, n_obs), _workload(name)[2]
    theirs = skillmodels.get_maximization_inputs(ours.spec, ours.data, chs_options=_OPTIONS)
    value, gradient = theirs["loglike_and_gradient"](params)
    kernels, rows, vector, weights = arguments(name, n_obs)
    (values,), (scores,) = (
        _dispatch.run(kernels[key], [*rows, vector]) for key in ("values", "scores")
    )
    passes = {"values": [values], "gradient": [values, gradient], "scores": [scores]}
    return passes | {"adjoint": weights @ scores}, value
