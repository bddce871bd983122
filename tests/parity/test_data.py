"""Our reader of the data, against skillmodels' `process_data`."""

import pickle
import warnings
from decimal import Decimal

import cases
import numpy as np
import pandas as pd
import pytest
import skillmodels_rs
from checks import assert_identical, assert_mentions
from entries import assert_textbook_by_individual, differing, each_entry, ours
from numpy.testing import assert_array_equal
from skillmodels.common.process_data import process_data
from skillmodels.common.process_model import process_model
from skillmodels_rs._data.reader import read
from skillmodels_rs._skillmodels import model
from skillmodels_rs._skillmodels.likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("ignore:Set measurements to NaN")

CASE = cases.small(n_controls=2, n_observed=1, missing=0)
PROCESSED = process_model(CASE.spec)
MEASURES = "f0_m0", "f0_m1", "f1_m0", "f1_m1"


def _read(data, processed):
    return read(data, model.needs(processed))


def _assert_like_skillmodels(panel, data, processed, *, blanks=True):
    expected = process_data(
        data,
        has_endogenous_factors=processed.endogenous_factors_info.has_endogenous_factors,
        labels=processed.labels,
        update_info=processed.update_info,
        anchoring_info=processed.anchoring,
    )
    measurements, controls, observed = (x.swapaxes(0, 1) for x in panel.arrays())
    assert {x.dtype for x in panel.arrays()} == {np.dtype(float)}
    assert_array_equal(measurements, expected["measurements"])
    is_read = panel.is_measured()
    assert_array_equal(controls[is_read], expected["controls"][: len(controls)][is_read])
    is_kept = ~panel.is_dropped[:-1] | blanks
    assert_array_equal(observed[is_kept], expected["observed_factors"][: len(observed)][is_kept])


@pytest.mark.parametrize("seed", range(12))
def test_random_panels(seed):
    rng = np.random.default_rng(seed)
    sizes = {"n_periods": 3 + seed % 2, "n_controls": seed % 4, "n_observed": seed // 6}
    case = cases.small(n_obs=30, missing=0.3, attrition=0.1, seed=seed, **sizes)
    changes = (
        lambda spec: spec,
        lambda spec: cases.anchored(spec, {"f0": "outcome", "f1": "outcome"}),
        cases.endogenous,
    )
    processed = process_model(changes[seed % 3](case.spec))
    is_control = case.data.columns.str.startswith("x")
    data = case.data.mask((rng.random(case.data.shape) < 0.1) & is_control)
    data = data.sample(frac=1 if sizes["n_observed"] else 0.8, random_state=seed)
    panel = _read(data, processed)
    assert panel.is_dropped.any() == is_control.any()
    assert not panel.differences
    _assert_like_skillmodels(panel, data, processed)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Set measurements")
        _assert_like_skillmodels(panel, panel.frame(), processed, blanks=False)


FORMATS = {
    "csv": ("to_csv", lambda path: pd.read_csv(path, float_precision="round_trip")),
    "csv as text": ("to_csv", lambda path: pd.read_csv(path, dtype=str).astype({"id": int})),
    "stata": ("to_stata", pd.read_stata),
    "parquet": ("to_parquet", pd.read_parquet),
    "arrow": ("to_parquet", lambda path: pd.read_parquet(path, dtype_backend="pyarrow")),
    "nullable": ("to_parquet", lambda path: pd.read_parquet(path, dtype_backend="numpy_nullable")),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "labels",
    [[0, 1, 2], ["w9", "w10", "w11"], pd.to_datetime(["2019-12-31", "2020-01-15", "2021-02-01"])],
    ids=["numbers", "text", "dates"],
)
def test_round_trip_through_a_file(form, labels, tmp_path):
    data = CASE.with_cells({(2, 1, "f0_m0"): np.nan, (3, 2, "x1"): np.nan}).data
    data = data.assign(x0=(data["x0"] > 0).astype(int), note="unused")
    write, load = FORMATS[form]
    getattr(data.rename(dict(enumerate(labels)), level=1).reset_index(), write)(tmp_path / "file")
    loaded = load(tmp_path / "file").set_index(["id", "period"])
    _assert_like_skillmodels(_read(loaded, PROCESSED), data, PROCESSED)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype("boolean"),
        lambda x: x.astype("Int8"),
        lambda x: x.astype("bool[pyarrow]"),
        lambda x: x.astype(pd.CategoricalDtype([1, 5, 0])),
        lambda x: x.astype("Int8").astype("string"),
        lambda x: x.astype("boolean").astype(object),
        lambda x: x.map(Decimal, na_action="ignore"),
        lambda x: x.astype("Sparse[float]"),
    ],
)
def test_types_of_columns(convert):
    column = (CASE.data["f0_m1"] > 0).astype(float).mask(CASE.data["x0"] > 0.5)
    panel = _read(CASE.data.assign(f0_m1=convert(column)), PROCESSED)
    assert_array_equal(panel.frame()["f0_m1"], column)


def _cell(*place, value):
    return lambda _: CASE.with_cells({place: value}).data


def _in_period_1(name, value):
    return lambda data: data.assign(**{name: data[name].mask(data.index.codes[1] == 1, value)})


@pytest.mark.parametrize(
    ("change", "mentions"),
    [
        (lambda data: data.drop(columns=["f1_m0", "z0"]), ["f1_m0", "z0", "missing"]),
        (lambda data: pd.concat([data, data["x1"]], axis=1), ["x1", "more than one"]),
        (
            lambda data: data.assign(x0=pd.cut(data["x0"], 2, labels=["no", "yes"])),
            ["x0", "convert_categoricals"],
        ),
        (lambda data: data.assign(x0=pd.Timestamp("2020")), ["x0", "real numbers"]),
        (lambda data: data.assign(x0=pd.Timestamp("2020").date()), ["x0", "date"]),
        (lambda data: data.assign(x0=data["x0"] + 1j), ["x0", "real numbers"]),
        (
            lambda data: _in_period_1("f0_m0", "refused")(data.astype(str)),
            ["f0_m0", "refused", "NaN"],
        ),
        (_in_period_1("f0_m1", 3.0), ["f0_m1", "no variance", "period 2001"]),
        (_in_period_1("x1", np.nan), ["x1", "missing", "period 2001"]),
        (_cell(4, 1, "z0", value=np.nan), ["z0", "missing", "period 2001 for individual 4"]),
        (_cell(4, 2, "x1", value=np.inf), ["x1", "infinite", "period 2002 for individual 4"]),
        (_cell(4, 1, "z0", value=-np.inf), ["z0", "infinite", "period 2001 for individual 4"]),
    ],
)
def test_unusable_variable_is_named(change, mentions):
    with pytest.raises(ValueError, match="`data`") as error:
        _read(change(CASE.data).rename(lambda t: 2000 + t, level=1), PROCESSED)
    assert_mentions(error, *mentions)


def test_infinities_that_are_never_read():
    case = CASE.with_cells({(4, 2, name): np.nan for name in MEASURES})
    cells = dict.fromkeys([(4, 2, "x0"), (4, 1, "z0"), (5, 2, "z0"), (4, 2, "f0_m0")], np.inf)
    assert_textbook_by_individual(ours(case.with_cells(cells)), case)


@each_entry
def test_wave_without_rows_needs_no_controls(entry):
    case = cases.small(n_periods=4, n_controls=1)
    blank = case.with_cells({(i, 1, name): np.nan for i in range(19) for name in MEASURES})
    data = case.data.reset_index().query("period != 1").set_index(["id", "period"])
    with differing("0, (no rows), 2, 3"):
        assert_textbook_by_individual(entry(case.with_data(data)), blank)
    processed = process_model(case.spec)
    panel = _read(data, processed)
    _assert_like_skillmodels(panel, panel.frame(), processed)


def test_missing_controls_give_one_warning_at_the_callers_line():
    case = cases.small(n_obs=60, n_controls=1, missing=0)
    case = case.with_cells({(i, 2, "x0"): np.nan for i in range(5, 15)})
    case = case.with_options(start_params_strategy="spearman")
    with pytest.warns(UserWarning, match="Set measurements to NaN") as caught:
        skillmodels_rs.get_maximization_inputs(case.spec, case.data, chs_options=case.options)
    (warning,) = (w for w in caught if "Set measurements" in str(w.message))
    assert (warning.category, warning.filename) == (UserWarning, __file__)
    assert "10, such as period 2 for individual 5," in str(warning.message)
    assert "individual 14" not in str(warning.message)


def test_the_frame_is_neither_changed_nor_kept():
    data = CASE.with_cells({(0, 0, "f0_m0"): np.inf, (1, 2, "x0"): np.nan}).data
    before, panel = data.copy(), _read(data, PROCESSED)
    pd.testing.assert_frame_equal(data, before)
    expected = panel.frame()
    data.iloc[:, :], data.index.names = 0.0, ["a", "b"]
    pd.testing.assert_frame_equal(panel.frame(), expected)
    assert panel.index.names == before.index.names


def test_pickle_carries_the_model_and_the_panel_but_not_the_frame(monkeypatch):
    data = CASE.with_cells({(1, 2, "x0"): np.nan}).data.assign(note="confidential")
    likelihood = Likelihood(CASE.spec, data, CASE.options)
    stored = pickle.dumps(likelihood)
    assert b"confidential" not in stored
    monkeypatch.delattr(model, "build")
    copy = pickle.loads(stored)
    assert_identical(copy.scores(CASE.params), likelihood.scores(CASE.params))
    assert copy.debug_loglike(CASE.params)["value"] == likelihood.loglike(CASE.params)
