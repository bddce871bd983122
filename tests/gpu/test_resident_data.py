"""The likelihood's data stay on the card, and its scratch memory shrinks to what is free."""

import os

import numpy as np
import pytest
import stand_in
from back_ends import STAND_IN
from models import Design
from numpy.testing import assert_allclose
from skillmodels_rs._filter.passes import Passes
from skillmodels_rs._skillmodels.likelihood import Likelihood

DESIGN = Design(1100, ("translog",), n_periods=2, n_indicators=2, missing=0.1)


def _likelihood():
    spec, data, params = DESIGN()
    return Likelihood(spec, data, None), params


def _story():
    likelihood, params = _likelihood()
    calls = [stand_in.counted(lambda: likelihood.loglike_and_gradient(params)) for _ in range(2)]
    scratch = Passes(likelihood.model).kernels["gradient"].runner().scratch_length(DESIGN.n_obs)
    os.environ["STAND_IN_LARGEST_ALLOCATION"] = str(8 * scratch // 5)
    cramped = _likelihood()[0].loglike_and_gradient(params)
    del likelihood.sample
    return calls, cramped, stand_in.counts()


@pytest.fixture(scope="module")
def story():
    return STAND_IN[0].run(_story)


def test_a_later_call_only_moves_its_arguments_and_results(story):
    (first, _), (second, work) = story[0]
    assert work["copies"] == 4
    assert "allocations" not in work
    assert np.array_equal(np.append(*first), np.append(*second))


def test_a_cramped_card_gives_the_results_of_the_cpu(story):
    likelihood, params = _likelihood()
    for found in story[0][0][0], story[1]:
        assert_allclose(
            np.append(*found), np.append(*likelihood.loglike_and_gradient(params)), 1e-10
        )


def test_the_memory_goes_with_the_data(story):
    assert (story[2]["leaks"], story[2]["refusals"]) == (0, 0)
