"""A fit's states, on the user's own rows."""

from dataclasses import replace

import cases
import numpy as np
import pandas as pd
import pytest
import textbook_smoother
from entries import quick_compiles
from skillmodels.chs.maximization_inputs import get_maximization_inputs
from skillmodels_rs import fit

pytestmark = [
    pytest.mark.filterwarnings("ignore:indexing past lexsort depth"),
    pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning"),
]

REFERENCES = {False: textbook_smoother.filtered, True: textbook_smoother.rauch_tung_striebel}


def _textbook(case, result, smoothed):
    """(n_obs, the filter's periods, columns)."""
    found = REFERENCES[smoothed](replace(case, params=result.params))
    return np.concatenate([found["means"], found["variances"] ** 0.5, found["probabilities"]], 2)


@pytest.mark.parametrize("smoothed", [False, True])
def test_states_follow_the_rows_of_an_untidy_frame(smoothed):
    case = cases.small(n_obs=300, n_mixtures=2, n_indicators=3, attrition=0.2)
    tidy = case.data.drop(columns=["outcome", "wage"])
    extra_wave = tidy.xs(0, level=1, drop_level=False).rename(index={0: 3}, level=1)
    # Leavers have no rows, apart from a few empty ones.
    is_kept = tidy.notna().any(axis=1) | (tidy.index.get_level_values(0) < 50)
    frame = pd.concat([tidy[is_kept], extra_wave]).sample(frac=1, random_state=0)
    labelled = frame.rename(index=lambda i: f"child {-i}", level=0)
    labelled = labelled.rename(index=lambda t: f"w{t + 8}", level=1).rename_axis(["who", "when"])

    result = fit(case.spec, labelled)
    states = result.states(smoothed)
    assert states.index.identical(labelled.index)
    assert list(states) == ["f0", "f1", "f0_sd", "f1_sd", "mixture_0", "mixture_1"]
    table = np.pad(
        _textbook(case, result, smoothed), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan
    )
    ids, periods = map(frame.index.get_level_values, (0, 1))
    np.testing.assert_allclose(states, table[ids, periods], atol=1e-7)


@pytest.mark.parametrize("smoothed", [False, True])
def test_an_endogenous_factor_is_from_the_half_period_that_measures_it(smoothed):
    case = cases.small(n_obs=300, n_observed=1, n_indicators=3)
    case = case.with_spec(cases.endogenous(case.spec))
    result = fit(case.spec, case.data)
    states, table = result.states(smoothed), _textbook(case, result, smoothed)
    np.testing.assert_allclose(
        states[["f0", "f0_sd"]], table[:, ::2, [0, 2]].reshape(-1, 2), atol=1e-7
    )
    invested = states[["f1", "f1_sd"]].to_numpy().reshape(-1, 3, 2)
    np.testing.assert_allclose(invested[:, :2], table[:, 1:4:2, [1, 3]], atol=1e-7)
    assert np.isnan(invested[:, 2]).all()


def test_filtered_means_are_skillmodels_unanchored_ones():
    case = cases.small(n_obs=200, n_indicators=3, anchored=True)
    result = fit(case.spec, case.data)
    theirs = get_maximization_inputs(case.spec, case.data, chs_options=case.options)
    with quick_compiles():
        expected = theirs["debug_loglike"](result.params)["filtered_states"]
    expected = expected.set_index(["id", "aug_period"]).sort_index()
    np.testing.assert_allclose(result.states()[["f0", "f1"]], expected[["f0", "f1"]], atol=1e-8)
    with pytest.raises(TypeError, match="`smoothed`"):
        result.states("smoothed")
