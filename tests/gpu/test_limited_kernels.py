"""A model with binary and censored measurements and the normal distribution, on each back end."""

import functools

import cases
import jax.scipy.special
import jax.scipy.stats
import numpy as np
import pytest
import stand_in
from back_ends import CPU, HARDWARE, STAND_IN, _passes
from checks import assert_close
from limited_cases import limited
from skillmodels.common.decorators import register_params
from skillmodels_rs._filter.passes import Passes
from skillmodels_rs._skillmodels.likelihood import Likelihood
from test_ptx import assemble  # noqa: F401


@register_params(params=["own", "other"])
def bounded(f0, f1, params):
    return params["own"] * jax.scipy.special.erf(f0) + params["other"] * jax.scipy.stats.norm.cdf(
        f1
    )


@functools.cache
def _arguments():
    case = cases.small(n_obs=35, n_indicators=3, n_mixtures=2, n_controls=1, cross_loadings=True)
    case = limited(case.with_spec(cases.with_transition(case.spec, f0=bounded)))
    # These two are far out in the tails.
    case = case.with_cells({(0, 0, "x0"): 100.0, (1, 0, "x0"): -100.0})
    ours = Likelihood(case.spec, case.data, case.options)
    kernels = {key: kernel.native_part() for key, kernel in Passes(ours.model).kernels.items()}
    rows = [np.ascontiguousarray(x, np.float64) for x in ours.rows]
    return kernels, rows, case.vector, np.linspace(-1, 1, 35)


@pytest.mark.parametrize("back_end", [*CPU, *STAND_IN, *HARDWARE], ids=str)
def test_every_pass_agrees_with_this_process(back_end):
    task = functools.partial(_passes, *_arguments())
    if back_end in STAND_IN:
        actual, work = back_end.run(stand_in.counted, task)
        assert "launches" in work
        assert not {"refusals", "leaks"} & set(work)
    else:
        actual = back_end.run(task)
    assert_close(actual, task(), 1e-9)


@pytest.mark.parametrize("name", ["values", "gradient"])
def test_it_assembles(assemble, name):  # noqa: F811
    assemble(_arguments()[0][name])
