"""How the likelihood treats data, anchoring, clipping and `params`, against the textbook."""

import cases
import numpy as np
import pytest
import textbook_filter
from checks import assert_close, assert_identical
from entries import (
    assert_textbook,
    assert_textbook_by_individual,
    differing,
    each_entry,
    each_nonlinear_path,
    each_path,
    ours,
    quick_compiles,
    value_and_gradient,
)
from models import Design
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

CLIPPING = {
    "clipping_lower_bound": -2.0,
    "clipping_lower_hardness": 3.0,
    "clipping_upper_bound": -0.8,
    "clipping_upper_hardness": 1.7,
}


@each_entry
@each_path
def test_data_keep_their_digits_and_non_finite_measurements_are_missing(entry, path):
    case = cases.small(path, n_observed=1, n_controls=1)
    # At this level, float32 would keep three decimals. The parameters take the level out again.
    data = case.data + 1e4 * case.data.columns.isin(["f0_m0", "x0", "z0"])
    data["x0"] = data["x0"] - 9e3
    levels = {("controls", t, "f0_m0", "constant"): 1e4 for t in range(3)}
    levels |= {k: 1e-4 for k in case.params.index if k[3] == "x0" or "z0" in k[3]}
    levels |= {k: 0.0 for k in case.params.index if k[3] == "z0 ** 2"}
    cells = {(0, 0, "f0_m1"): np.inf, (1, 1, "f1_m0"): -np.inf}
    case = case.with_data(data).with_values(levels).with_cells(cells)
    with differing():
        assert_textbook(entry(case), case)


@each_entry
@each_path
def test_anchoring_and_clipping_with_mixtures(entry, path):
    case = cases.small(path, n_mixtures=3, n_controls=1, n_observed=1, attrition=0.3)
    case = case.with_spec(cases.anchored(case.spec, {"f0": "outcome", "f1": "wage"}))
    clipped = case.with_options(**CLIPPING)
    with differing():
        inputs = entry(clipped)
    assert_textbook(inputs, clipped)
    if entry is ours:
        assert_textbook_by_individual(inputs, clipped)

    debug = inputs["debug_loglike"](case.params)
    updates = debug["all_contributions"]["contribution"]
    assert updates.min() < -3
    assert updates[updates != 0].max() > -1.1
    assert_close(debug["value"], textbook_filter.soft_clipping(updates, clipped.options).sum())
    states = debug["post_update_states"].set_index("measurement")[["f0", "f1"]]
    for anchor in ("outcome_f0", "wage_f1"):
        assert_identical(states.loc[anchor].to_numpy(), states.loc["f1_m1"].to_numpy())


@each_path
@pytest.mark.parametrize("ignore_constant", [False, True])
def test_anchoring_of_the_second_factor_only(path, ignore_constant):
    case = cases.small(path, n_mixtures=2)
    spec = cases.anchored(case.spec, {"f1": "wage"}, ignore_constant_when_anchoring=ignore_constant)
    case = case.with_spec(spec)
    assert_textbook_by_individual(ours(case), case)


@each_entry
@each_path
@pytest.mark.parametrize("is_clipped", [False, True])
def test_missing_update_contributes_the_clipped_zero(entry, path, is_clipped):
    case = cases.small(path, n_obs=45, n_mixtures=2, n_controls=1)
    ids, periods = (case.data.index.get_level_values(k) for k in range(2))
    # Enough leavers to fill whole tiles, and one individual who is never measured.
    data = case.data[(ids < 8) | (periods == 0)].copy()
    data.loc[3] = np.nan
    case = case.with_data(data).with_options(**CLIPPING if is_clipped else {})
    with quick_compiles():
        contributions = entry(case)["loglikeobs"](case.params)
    assert_close(contributions, case.textbook.contributions)
    expected = 12 * textbook_filter.soft_clipping(0.0, case.options)
    assert (expected != 0) == is_clipped
    assert contributions[3] == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("hardness", [0.01, 1000.0])
@each_nonlinear_path
def test_one_bound_of_any_hardness(path, side, hardness):
    options = {f"clipping_{side}_bound": -1.5, f"clipping_{side}_hardness": hardness}
    case = cases.small(path, n_mixtures=2).with_options(**options)
    assert_textbook_by_individual(ours(case), case)


@pytest.mark.parametrize("scale", [0, 0.5, 7])
@each_nonlinear_path
def test_sigma_points_scale(path, scale):
    case = cases.small(path).with_options(sigma_points_scale=scale)
    assert_textbook_by_individual(ours(case), case)


@each_entry
@each_path
def test_gradient_is_in_template_order_whatever_the_order_of_params(entry, path):
    case = cases.small(path, n_controls=1, attrition=0.2)
    # Leavers have no controls either.
    case = case.with_data(case.data.dropna(subset=["f0_m0", "f0_m1", "f1_m0", "f1_m1"], how="all"))
    inputs = entry(case)
    assert inputs["params_template"].index.equals(case.params.index)
    assert_textbook(inputs, case)
    expected = value_and_gradient(inputs, case.params)
    shuffled = case.params.sample(frac=1, random_state=0)
    for params in (shuffled, case.params[::-1], shuffled.sort_index(), shuffled.astype(object)):
        assert_identical(value_and_gradient(inputs, params), expected)


def test_params_that_change_in_place_are_read_again():
    case = cases.small()
    inputs, params = ours(case), case.params.copy()
    before = inputs["loglike"](params)
    params.sort_index(inplace=True)
    assert inputs["loglike"](params) == before
    label = "meas_sds", 1, "f0_m0", "-"
    params.loc[label, "value"] = 2.0
    expected = case.with_values({label: 2.0}).textbook.contributions
    assert_close(inputs["loglikeobs"](params), expected)


def test_results_share_no_memory_with_the_data_or_with_each_other():
    case = cases.small()
    expected, inputs = case.textbook, ours(case)
    case.data.iloc[:, :] = 1.0
    inputs["loglikeobs"](case.params)[:] = 0
    scores = inputs["scores"](case.params)
    inputs["scores"](case.params * 1.1)
    assert_close(scores, expected.scores)
    assert_close(inputs["loglikeobs"](case.params), expected.contributions)


def test_any_labels_row_order_and_types_of_data():
    case = cases.small(n_controls=2, n_observed=1)
    data = case.data.assign(x0=case.data["x0"] > 0, z0=(3 * case.data["z0"]).astype(int))
    data = data.rename(lambda i: f"child {7 * i % 19}", level=0)
    data = data.rename(lambda t: 1990 + 2 * t, level=1).rename_axis(["child", "year"])
    data = data.reset_index().sample(frac=1, random_state=0).set_index(["child", "year"])
    case = case.with_data(data)
    with differing():
        assert_textbook_by_individual(ours(case), case)


def test_periods_after_the_models_last_are_ignored():
    case = cases.small().with_data(cases.small(n_periods=5).data)
    assert_textbook_by_individual(ours(case), case)


def _statsmodels_loglike(case, individual, component):
    """Of a model with the factors f0 to f2, `z0` observed, and the control `x0`."""
    value = case.params["value"].to_dict()
    rows = case.data.loc[individual]
    factors, names = ("f0", "f1", "f2"), [c for c in rows if "_m" in c]
    name, periods = f"mixture_{component}", range(len(rows))

    def table(category, first, second):
        """(len(first), len(second), n_periods), with zeros where there is no parameter."""
        entries = [(category, t, a, b) for a in first for b in second for t in periods]
        return np.reshape([value.get(e, 0.0) for e in entries], (len(first), len(second), -1))

    def shift(category, first, column):
        constant, slope = table(category, first, ["constant", column]).swapaxes(0, 1)
        return constant + slope * rows[column].to_numpy()

    def variances(category, first):
        return np.eye(len(first))[:, :, None] * table(category, first, "-") ** 2

    kalman = KalmanFilter(len(names), 3, tolerance=0)
    kalman.bind(np.ascontiguousarray(rows[names]))
    kalman["design"] = table("loadings", names, factors)
    kalman["obs_intercept"] = shift("controls", names, "x0")
    kalman["obs_cov"] = variances("meas_sds", names)
    kalman["transition"] = table("transition", factors, factors) + np.diag([0, 0, 1])[:, :, None]
    kalman["state_intercept"] = shift("transition", factors, "z0")
    kalman["selection"] = np.eye(3)
    kalman["state_cov"] = variances("shock_sds", factors)
    pairs = [f"{a}-{b}" for a in factors for b in factors]
    root = table("initial_cholcovs", [name], pairs)[0, :, 0].reshape(3, 3)
    kalman.initialize_known(table("initial_states", [name], factors)[0, :, 0], root @ root.T)
    return kalman.loglike()


@each_entry
@pytest.mark.parametrize("n_mixtures", [1, 2])
def test_linear_model_against_statsmodels(entry, n_mixtures):
    design = Design(
        11,
        ("linear", "linear", "constant"),
        n_mixtures=n_mixtures,
        n_observed=1,
        n_controls=1,
        missing=0.2,
        cross_loadings=True,
    )
    case = cases.from_design(design)
    weights = case.params["value"].xs("mixture_weights").to_numpy() if n_mixtures > 1 else [1]
    loglikes = [[_statsmodels_loglike(case, i, m) for m in range(n_mixtures)] for i in range(11)]
    assert_close(entry(case)["loglikeobs"](case.params), np.log(np.exp(loglikes) @ weights))


def test_smallest_model():
    case = cases.from_design(Design(2, ("translog",), n_periods=2))
    assert_textbook_by_individual(ours(case), case)
