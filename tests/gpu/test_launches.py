"""What launches save, by branches, teams, many vectors and linking, and when a GPU is used."""

from dataclasses import replace

import numpy as np
import pytest
import skillmodels_rs
import stand_in
from back_ends import HARDWARE, STAND_IN, BackEnd
from models import Design
from numpy.testing import assert_allclose
from skillmodels_rs._skillmodels.likelihood import Likelihood
from workloads import NO_SEEDING

DIRECT = STAND_IN[0]
each_gpu = pytest.mark.parametrize("back_end", [DIRECT, HARDWARE[0]], ids=str)
SMALL = Design(70, ("translog", "linear"), n_periods=2, n_indicators=2, missing=0.1)


def _work(function):
    """The result of a second call, and on the stand-in its work."""
    function()
    if skillmodels_rs.info()["device"] != "Stand-in":
        return function(), None
    return stand_in.counted(function, stand_in.details)


def _branches():
    spec, data, params = Design(96, ("translog",) * 3, n_periods=5, n_mixtures=2)()
    person, period = (data.index.get_level_values(level) for level in (0, 1))
    left, far = data.copy(), data.copy()
    left[period > np.where(person < 30, person % 5, 0)] = np.nan
    far.iloc[::100, 0] = 1e3
    # Only the far values come near this bound.
    options = replace(NO_SEEDING, clipping_lower_bound=-1000.0)
    frames = {"plain": data, "leavers": left, "outliers": far}
    likelihoods = {name: Likelihood(spec, frame, options) for name, frame in frames.items()}
    return {
        name: _work(lambda own=own: np.append(*own.loglike_and_gradient(params)))
        for name, own in likelihoods.items()
    }


@each_gpu
def test_warps_skip_rare_paths_and_the_predicts_of_leavers(back_end):
    found, expected = back_end.run(_branches), _branches()
    for name, (result, _) in found.items():
        assert_allclose(result, expected[name][0], 1e-9, 1e-9)
    if back_end == DIRECT:
        counts = {name: work["instructions"] for name, (_, work) in found.items()}
        assert counts["leavers"] < 0.85 * counts["plain"]
        assert counts["plain"] < 0.9 * counts["outliers"]


def _teams():
    spec, data, params = Design(16_500, ("translog",), n_periods=2, n_mixtures=2)()
    parts = data, data[data.index.get_level_values(0) < 50]
    likelihoods = [Likelihood(spec, part, None) for part in parts]
    return [_work(lambda own=own: own.scores(params)[:50]) for own in likelihoods]


@each_gpu
def test_a_team_of_warps_gives_the_bits_of_one(back_end):
    (alone, alone_work), (team, team_work) = back_end.run(_teams)
    assert np.array_equal(alone, team)
    if back_end == DIRECT:
        assert ("teams" in alone_work, "teams" in team_work) == (False, True)


def _hessian():
    spec, data, params = SMALL()
    likelihood = Likelihood(spec, data, None)
    return _work(lambda: likelihood.hessian(params))


@each_gpu
def test_columns_of_a_hessian_share_launches(back_end):
    single, _ = back_end.run(_hessian, RAYON_NUM_THREADS=1)
    shared, work = back_end.run(_hessian, RAYON_NUM_THREADS=8, STAND_IN_FAULT="slow_card")
    assert np.array_equal(single, shared)
    assert_allclose(shared, _hessian()[0], 1e-8, 1e-8)
    if back_end == DIRECT:
        assert work["vectors"] > 2 * work["cuLaunchKernel"]


def _long_code():
    spec, data, params = Design(33, ("translog",) * 6, n_periods=3)()
    return np.append(*Likelihood(spec, data, None).loglike_and_gradient(params))


@pytest.mark.parametrize(("fault", "n_links"), [(None, 1), ("no_linker", 0), ("failing_link", 1)])
def test_long_code_is_linked_in_parts_where_the_driver_can(fault, n_links):
    result, work = DIRECT.run(stand_in.counted, _long_code, stand_in.details, STAND_IN_FAULT=fault)
    assert_allclose(result, _long_code(), 1e-9, 1e-9)
    assert work.get("cuLinkCreate", 0) == work.get("cuLinkDestroy", 0) == n_links


def _jobs():
    spec, data, _ = replace(SMALL, n_obs=300)()
    result = skillmodels_rs.fit(spec, data)
    result.se()
    result.bootstrap(4)
    return stand_in.counts()


def test_the_driver_is_not_started_unless_a_gpu_is_asked_for():
    assert not any(BackEnd("stand_in", "default").run(_jobs).values())


def _draws():
    spec, data, _ = replace(SMALL, n_obs=100, transitions=("translog",), n_indicators=3)()
    result = skillmodels_rs.fit(spec, data)
    return [result.bootstrap(n_draws).estimates.to_numpy()[:2] for n_draws in (2, 6)]


@each_gpu
def test_a_draw_does_not_depend_on_the_draws_that_share_its_launches(back_end):
    assert np.array_equal(*back_end.run(_draws, RAYON_NUM_THREADS=4), equal_nan=True)
