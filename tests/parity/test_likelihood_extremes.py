"""The likelihood at extreme parameters, where skillmodels' gradient is often NaN."""

import cases
import numpy as np
import pytest
from checks import assert_close
from entries import (
    assert_same_likelihood,
    assert_textbook,
    assert_textbook_by_individual,
    each_entry,
    each_path,
    ours,
    quick_compiles,
    theirs,
    value_and_gradient,
)
from models import Design

LOWER_BOUND = -1e30
SMOOTH = {
    "exact first factor": {("meas_sds", t, "f0_m0", "-"): 0 for t in range(3)},
    "exact last factor": {("meas_sds", 0, "f1_m1", "-"): 0},
    "all but exact": {("meas_sds", 0, "f0_m1", "-"): 1e-160},
    "singular start": {("initial_cholcovs", 0, "mixture_1", "f1-f1"): 0},
    "no shocks": {("shock_sds", t, f, "-"): 0 for t in range(2) for f in ("f0", "f1")},
    "zero weight": {("mixture_weights", 0, "mixture_0", "-"): 0},
}


def _case(path, values):
    return cases.small(path, n_mixtures=2).with_values(values)


def _without_spread(case):
    """The second factor moves to a known point, so its variance is zero from then on."""
    values = {k: 0 for k in case.params.index if k[:3] == ("transition", 0, "f1")}
    return case.with_values(values | {("shock_sds", 0, "f1", "-"): 0})


@each_entry
@each_path
def test_true_gradient_at_zero_sds_and_weights(entry, path):
    inputs = entry(_case(path, {}))
    for values in SMOOTH.values():
        assert_textbook(inputs, _case(path, values))
    assert_textbook(inputs, _without_spread(_case(path, {})))


@each_path
def test_true_scores_at_zero_sds_and_weights(path):
    inputs = ours(_case(path, {}))
    for values in SMOOTH.values():
        assert_textbook_by_individual(inputs, _case(path, values))


def test_same_values_as_skillmodels_in_a_linear_model():
    mine, reference = (entry(_case("linear", {}))["loglikeobs"] for entry in (ours, theirs))
    huge = {("controls", 2, "f1_m1", "constant"): 1e200}
    for values in [*SMOOTH.values(), huge]:
        params = _case("linear", values).params
        with quick_compiles():
            np.testing.assert_allclose(mine(params), reference(params), rtol=1e-10)


@each_entry
@each_path
def test_first_factor_without_initial_variance(entry, path):
    # The first update makes the root triangular, with a row of zeros.
    zeros = {("initial_cholcovs", 0, "mixture_0", "f0-f0"): 0}
    case = cases.small(path, missing=0).with_values(zeros)
    inputs = entry(case)
    value, gradient = value_and_gradient(inputs, case.params)
    assert np.isfinite(gradient).all()
    # The sigma points jump as that entry leaves zero, so only a linear model has a slope.
    smooth = ~case.params.index.isin(list(zeros)) | (path == "linear")
    expected = case.textbook.contributions.sum(), case.textbook.scores.sum(axis=0)[smooth]
    assert_same_likelihood((value, gradient[smooth]), expected)


@each_entry
@each_path
@pytest.mark.parametrize("n_mixtures", [1, 2])
def test_residual_of_1e200_is_clipped_and_has_no_slope(entry, path, n_mixtures):
    case = cases.small(path, n_mixtures=n_mixtures)
    inputs = entry(case)
    periods = case.data.index.get_level_values("period")
    for names in (["f1_m1"], ["f1_m0", "f1_m1"]):
        # An individual with the first of these updates is clipped from there on.
        is_hit = case.data[names[0]].notna() & (periods == 2)
        n_clipped = case.data.loc[is_hit, names].notna().sum().sum()
        rest = case.data.copy()
        rest.loc[is_hit, names] = np.nan
        huge = case.with_values({("controls", 2, names[0], "constant"): 1e200})
        value, gradient = value_and_gradient(inputs, huge.params)
        assert value == pytest.approx(n_clipped * LOWER_BOUND, rel=1e-12)
        assert_close(gradient, case.with_data(rest).textbook.scores.sum(axis=0), 1e-9)


@each_entry
def test_residual_of_1e200_before_a_linear_predict(entry):
    case = cases.small("linear", missing=0)
    rest = case.data.copy()
    rest.loc[rest.index.get_level_values("period") > 0] = np.nan
    huge = case.with_values({("controls", 1, "f0_m0", "constant"): 1e200})
    value, gradient = entry(case)["loglike_and_gradient"](huge.params)
    assert value == pytest.approx(19 * 8 * LOWER_BOUND, rel=1e-12)
    assert_close(gradient, case.with_data(rest).textbook.scores.sum(axis=0), 1e-9)


@each_path
def test_mixture_weights_keep_their_digits_after_a_large_residual(path):
    # An outcome in dollars gives such residuals at start values. skillmodels is right here.
    case = cases.small(path, n_mixtures=2, n_controls=1)
    case = case.with_spec(cases.anchored(case.spec, {"f0": "outcome"}))
    inputs = ours(case)
    label = "controls", 0, "outcome_f0", "x0"
    for size in (1e4, 1e6, 1e8):
        assert_textbook(inputs, case.with_values({label: size}))
    # Once the update is clipped and has chosen a component, its size no longer matters.
    far, farther = (case.with_values({label: size}).params for size in (1e20, 1e100))
    assert_same_likelihood(value_and_gradient(inputs, farther), value_and_gradient(inputs, far))


@each_path
def test_components_far_apart(path):
    # The far component's weight falls below the smallest float.
    values = {("initial_states", 0, "mixture_1", "f1"): 60.0}
    case = _case(path, values)
    assert_textbook(ours(case), case)


@each_path
def test_signs_of_sds_and_roots_are_ignored(path):
    case = _case(path, {})
    categories = case.params.index.get_level_values(0)
    flipped = case.params[categories.isin(["meas_sds", "shock_sds", "initial_cholcovs"])][::2]
    case = case.with_values(-flipped["value"])
    assert_textbook_by_individual(ours(case), case)


@each_path
def test_nan_in_any_parameter_that_is_read_gives_nan(path):
    case = cases.small(path, n_mixtures=2, n_controls=1, n_observed=1)
    loglike = ours(case)["loglike"]
    with quick_compiles():
        for label in case.params.index:
            assert np.isnan(loglike(case.with_values({label: np.nan}).params)), label


@pytest.mark.parametrize("seed", range(4))
def test_true_gradient_at_random_zeros_with_cross_loadings(seed):
    sizes = {"n_periods": 3, "n_indicators": 2, "n_mixtures": 1 + seed % 2, "seed": seed}
    design = Design(19, ("linear", "constant", "linear"), cross_loadings=True, missing=0.2, **sizes)
    case, rng = cases.from_design(design), np.random.default_rng(seed)
    inputs, labels = ours(case), case.params.index
    spreads = [label for label in labels if label[0] in ("shock_sds", "initial_cholcovs")]
    noises = [label for label in labels if label[0] == "meas_sds"]
    for count in (2, 5, 9):
        zeros = {spreads[k]: 0 for k in rng.choice(len(spreads), count, replace=False)}
        assert_textbook(inputs, case.with_values(zeros))
        assert_textbook(inputs, case.with_values({noises[rng.integers(len(noises))]: 0}))
