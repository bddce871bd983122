"""Which row of the user's frame goes to which individual and period."""

import datetime

import numpy as np
import pandas as pd
import pytest
from skillmodels.common.process_data import pre_process_data
from skillmodels_rs._data.layout import locate

N_OBS = 7
EACH = (1, 1, 1, 1)


def _index(labels, seed=0):
    """Shuffled, and with the levels that `set_index` gives."""
    labels = pd.Index(labels)
    rows = np.random.default_rng(seed).permutation(N_OBS * len(labels))
    return pd.MultiIndex.from_arrays([rows % N_OBS, labels[rows // N_OBS]], names=["id", "period"])


def _ordered(labels, categories):
    return pd.Categorical(labels, categories, ordered=True)


def _assert_read_as(index, is_measured, periods):
    found = locate(index, is_measured)
    assert found.periods == tuple(periods)
    position = {entry: row for row, entry in enumerate(index)}
    assert found.rows.tolist() == [[position.get((i, t), -1) for t in periods] for i in found.ids]


@pytest.mark.parametrize(
    "labels",
    [
        [1990, 1992, 1998, 2000],
        [-1.5, 0.25, 7.0],
        ["w9", "w10", "w11", "w100"],
        ["9", "10", "12"],
        ["-2", "-1", "0"],
        ["0.25", "0.5", "1"],
        ["wave-2", "wave-10", "wave-11"],
        ["age 0.5", "age 2", "age 10.5"],
        ["round 9 of 12", "round 10 of 12", "round 11 of 12"],
        ["2019-12-31", "2020-01-15", "2020-02-01"],
        pd.to_datetime(["2019-12-31", "2020-01-15", "2020-02-01"]),
        pd.period_range("2019Q4", periods=3, freq="Q"),
        [datetime.date(year, 1, 1) for year in (2000, 2004, 2005)],
        _ordered(["pre", "early", "late"], ["never", "pre", "early", "late"]),
        _ordered([3, 2, 1], [3, 2, 1]),
        pd.Categorical([1, 2, 3]),
        pd.Categorical(["w9", "w10", "w11"], ["w9", "w10", "w11"]),
        pd.array([1, 5, 6], "int64[pyarrow]"),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_the_first_labels_in_order(labels):
    _assert_read_as(_index(labels), (1, 1, 1), list(labels)[:3])


@pytest.mark.parametrize(
    "labels",
    [
        ["pre", "early", "late"],
        pd.Categorical(["pre", "early", "late"], ["pre", "early", "late"]),
        ["w1", "w01", "w2"],
        ["v1.9", "v1.10", "v1.11"],
        ["1.9", "1.10", "1.11"],
        ["t-3", "t-2", "t-1"],
        ["a1", "b2", "c3"],
        ["12/2019", "01/2020", "02/2020"],
        [0, "1", 2],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_without_a_clear_order_are_listed(labels):
    with pytest.raises(ValueError, match="ordered categorical") as error:
        locate(_index(labels), (1, 1, 1))
    assert all(repr(label) in str(error.value) for label in labels)


@pytest.mark.parametrize(
    ("periods", "is_measured"),
    [
        ([0, None, 2, 3], EACH),
        ([0, None, 2, None], EACH),
        ([0, 1, 2, None], (1, 0, 1, 1)),
        ([2001.0, None, None, 2004.0], EACH),
        (["w8", "w9", None, "w11"], EACH),
        ([1990, None, 1994, 1996], (1, 0, 1, 1)),
        ([None, 1, 2, 3], (0, 1, 1, 1)),
        (["2020-01-01", None, "2022-01-01", "2023-01-01"], (1, 0, 1, 1)),
    ],
    ids=str,
)
def test_absent_waves_are_placed(periods, is_measured):
    _assert_read_as(_index([t for t in periods if t is not None]), is_measured, periods)


def _without(index, label):
    return index[index.get_level_values(1) != label]


def test_levels_or_categories_place_an_absent_wave():
    years, stages = [1990, 1992, 1994, 1996], ["pre", "early", "mid", "late"]
    _assert_read_as(_without(_index(years), 1990), EACH, [None, *years[1:]])
    index = _without(_index(_ordered(stages, stages)), "early").remove_unused_levels()
    _assert_read_as(index, EACH, ["pre", None, "mid", "late"])


@pytest.mark.parametrize(
    ("index", "is_measured"),
    [
        (_index([1, 2, 3]), EACH),
        (_index([0, 2, 4]), EACH),
        (_index([1990, 1994, 1996]), (1, 0, 1, 0)),
        (_without(_index([1990, 1992, 1994, 1996]), 1990), (1, 0, 1, 1)),
        (_without(_without(_index([1, 3, 5, 7, 9]), 3), 9), EACH),
    ],
    ids=["first or last", "even", "two unmeasured", "levels against model", "too many levels"],
)
def test_absent_waves_that_cannot_be_placed(index, is_measured):
    labels = ", ".join(map(str, sorted(set(index.get_level_values(1)))))
    with pytest.raises(ValueError, match=f"{labels}.*Add a row"):
        locate(index, is_measured)


def test_the_advice_for_an_absent_wave_works():
    data = pd.DataFrame({"y": 1.0}, _index([1990, 1994, 1996]))
    data.loc[(3, 1992), :] = np.nan
    _assert_read_as(data.index, EACH, [1990, 1992, 1994, 1996])


@pytest.mark.parametrize(("level", "kind"), [(0, "id"), (1, "period label")])
def test_missing_entry_of_the_index(level, kind):
    columns = _index([0, 1, 2, 3]).to_frame(index=False).astype(float)
    columns.iloc[5, level] = np.nan
    with pytest.raises(ValueError, match=f"missing {kind}.*position 5"):
        locate(pd.MultiIndex.from_frame(columns), EACH)


@pytest.mark.parametrize(
    ("names", "shape", "is_swapped"),
    [
        (["wave", "caseid"], (4, 2), True),
        (["survey_year", None], (4, 5), True),
        ([None, None], (4, 30), True),
        (["id", "period"], (4, 500), True),
        (["id", "period"], (2, 30), False),
        ([None, None], (2, 6), False),
        (["family", "test_id"], (30, 4), False),
        (["child", "wave_id"], (3, 4), False),
    ],
    ids=str,
)
def test_period_before_individual(names, shape, is_swapped):
    index = pd.MultiIndex.from_product(map(range, shape), names=names)
    if is_swapped:
        with pytest.raises(ValueError, match="swaplevel"):
            locate(index, EACH)
    else:
        _assert_read_as(index, EACH, range(4))


@pytest.mark.parametrize(
    ("labels", "differs"),
    [
        ([0, 1, 2, 3], False),
        ([0, 1, 2], False),
        (["w1", "w2", "w3", "w4"], False),
        ([0, 2, 3], True),
        (["w8", "w9", "w10", "w11"], True),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "rename", [int, "child {}".format, lambda i: -i / 2], ids=["int", "text", "float"]
)
def test_a_difference_is_reported_where_skillmodels_reads_other_rows(labels, differs, rename):
    columns = _index(labels).to_frame(index=False)
    index = pd.MultiIndex.from_frame(columns.assign(id=columns["id"].map(rename)))
    theirs = pre_process_data(pd.DataFrame({"row": range(len(index))}, index), range(4))
    found = locate(index, EACH)
    assert np.array_equal(found.rows.ravel(), theirs["row"].fillna(-1)) != differs
    assert len(found.differences) == differs
    assert found.ids.tolist() == theirs["__old_id__"].dropna().unique().tolist()
