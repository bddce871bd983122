"""Period labels that are not the model's periods, and observed factors of those who leave."""

import numpy as np
import pandas as pd
import panels
import pytest
import skillmodels_rs
from panels import fit, ids, said


def _labelled(labels):
    flat = panels.simulate(200).reset_index()
    return flat.assign(period=labels(flat)).set_index(["id", "period"])


@pytest.mark.parametrize(
    "labels", [["w98", "w00", "w02"], ["98", "00", "02"], ["wave -3", "wave -2", "wave -1"]]
)
def test_text_that_may_have_wrapped_or_be_negative(labels):
    with pytest.raises(ValueError, match=f"no clear order.*{labels[0]}"):
        fit(panels.spec(), _labelled(lambda flat: np.array(labels)[flat["period"]]))


def test_categories_that_run_against_their_values():
    def labels(is_ordered):
        return lambda flat: pd.Categorical.from_codes(flat["period"], [98, 0, 2], is_ordered)

    with pytest.raises(ValueError, match="categories run 98, 0, 2, and their values 0, 2, 98"):
        fit(panels.spec(), _labelled(labels(False)))
    expected = fit(panels.spec(), panels.simulate(200))
    assert fit(panels.spec(), _labelled(labels(True))).params.equals(expected.params)


def test_cohorts_labelled_by_the_year_of_the_survey():
    with pytest.raises(ValueError, match="individual's own period"):
        fit(panels.spec(), _labelled(lambda flat: 2000 + flat["period"] + flat["id"] % 2))


def test_later_rows_are_counted():
    _, warned = said(skillmodels_rs.fit, panels.spec(n_periods=2), panels.simulate(200))
    assert "200 later rows" in warned


def test_an_observed_factor_is_only_needed_where_it_is_read():
    data = panels.simulate(400).rename(columns={"home": "income"})
    spec, periods = panels.spec(observed_factors=("income",)), data.index.get_level_values(1)
    last = ids(data) % 3
    padded = data.mask(np.outer(periods > last, data.columns != "income"))
    short = data.assign(income=data["income"].where(periods < last))[periods <= last]
    assert fit(spec, short).loglikelihood == pytest.approx(
        fit(spec, padded).loglikelihood, abs=1e-4
    )
    with pytest.raises(ValueError, match=r"'income' is missing in 1 rows.*dummy for the gaps"):
        fit(spec, short.drop((2, 1)))
