"""`fit`: its estimates and errors, what must not change them, and its tables."""

import io
import math
import warnings
from dataclasses import replace

import joint_normal
import numpy as np
import optimagic as om
import pandas as pd
import pytest
import surveys
from skillmodels import CHSEstimationOptions
from skillmodels.common.simulate_data import simulate_dataset
from skillmodels_rs import FitWarning, fit
from surveys import DESIGN, fitted

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")

METHODS = "jacobian", "hessian", "robust", "cluster_robust"
SLOPE = "transition", 0, "skill", "skill"


def _table(result):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* not valid with `weights`")
        return result.params.assign(**{method: result.se(method) for method in METHODS})


def _assert_same(result, expected, tolerance):
    np.testing.assert_allclose(_table(result), _table(expected), rtol=0, atol=tolerance)
    assert (result.loglikelihood, result.bic) == pytest.approx(
        (expected.loglikelihood, expected.bic), abs=1e-4
    )


@pytest.mark.parametrize("n_mixtures", [1, 2])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_estimates_and_errors_are_the_joint_normals(n_mixtures, weights):
    result, data = fitted(n_mixtures, weights=weights, cluster="cluster"), surveys.data(n_mixtures)
    table = _table(result)
    maximum, expected = joint_normal.fit(data, table["value"].round(2), n_mixtures, bool(weights))
    assert result.converged
    np.testing.assert_allclose(table.reindex(expected.index), expected, rtol=0, atol=1e-4)
    assert result.loglikelihood == pytest.approx(maximum, abs=1e-4)
    assert result.aic == pytest.approx(2 * len(expected) - 2 * maximum, abs=1e-3)
    penalty = len(expected) * math.log(len(data) / 3)
    assert result.bic == pytest.approx(penalty - 2 * maximum, abs=1e-3)
    # The second transition is tied to the first, and the components' weights sum to 1.
    assert result.cov().loc[SLOPE, ("transition", 1, *SLOPE[2:])] == result.cov().loc[SLOPE, SLOPE]
    if n_mixtures > 1:
        assert np.ptp(result.se()["mixture_weights"].to_numpy()) < 1e-12


def test_the_default_is_robust_and_by_cluster_if_there_is_one():
    assert fitted().se().equals(fitted().se("robust"))
    assert fitted(**DESIGN).se().equals(fitted(**DESIGN).se("cluster_robust"))


@pytest.mark.parametrize("scale", [1e-200, 3, 1e200])
def test_the_scale_of_the_weights_changes_nothing(scale):
    data = surveys.data().assign(weight=lambda frame: scale * frame["weight"])
    _assert_same(fit(surveys.spec(), data, **DESIGN), fitted(**DESIGN), 1e-9)


@pytest.mark.parametrize(
    "emptied",
    [{"weight": 0.0}, dict.fromkeys(surveys.data().columns[:6], np.nan)],
    ids=["weight", "measurements"],
)
def test_no_weight_or_no_measurement_is_like_no_rows(emptied):
    data = surveys.data()
    is_out = (data["cluster"] == 0) | (data["weight"] > 4)
    dropped = fit(surveys.spec(), data[~is_out], **DESIGN)
    data.loc[is_out, list(emptied)] = list(emptied.values())
    result = fit(surveys.spec(), data, **DESIGN)
    _assert_same(result, dropped, 1e-4)
    np.testing.assert_allclose(
        result.bootstrap(2).estimates, dropped.bootstrap(2).estimates, atol=1e-3
    )


def test_those_without_weight_may_hold_anything():
    data = surveys.data()
    is_out = data["cluster"] < 8
    data.loc[is_out, "weight"] = 0
    data.loc[is_out, ["skill1", "home0"]] *= -1e6
    dropped = fit(surveys.spec(), data[~is_out], **DESIGN)
    result = fit(surveys.spec(), data, **DESIGN)
    _assert_same(result, dropped, 1e-4)
    # Their states still follow their own measurements.
    assert result.states().loc[is_out, "skill"].std() > 1e4


def test_row_order_and_labels_change_nothing():
    data = surveys.data().sample(frac=1, random_state=0)
    data = data.rename(index="child {:03}".format, level=0)
    data = data.rename(index={0: "w9", 1: "w10", 2: "w11"}, level=1)
    data["cluster"] = data["cluster"].map(lambda code: f"school {99 - code}").astype("category")
    result, expected = fit(surveys.spec(), data, **DESIGN), fitted(**DESIGN)
    _assert_same(result, expected, 0)
    assert result.bootstrap(2).estimates.equals(expected.bootstrap(2).estimates)


def test_further_starts_are_counted_and_never_lose():
    result = fitted(2, n_starts=6, seed=1)
    assert result.maxima["n_starts"].sum() == 6
    assert result.maxima["loglikelihood"].is_monotonic_decreasing
    assert result.maxima.loc[0, "loglikelihood"] == result.loglikelihood
    assert result.loglikelihood > fitted(2).loglikelihood - 1e-4


def test_further_starts_without_a_mixture():
    assert fitted(n_starts=4).maxima[["n_starts", "converged"]].to_numpy().tolist() == [[4, True]]


def test_no_search_ends_at_equal_components():
    """With equal components, the fit of one component is a stationary point."""
    single = fit(surveys.spec(), surveys.data(2))
    own = single.params.query("name1 == 'mixture_0'")
    start = pd.concat([single.params, own.rename(index={"mixture_0": "mixture_1"})])
    start.loc["mixture_weights"] = 0.5
    result = fit(surveys.spec(2), surveys.data(2), start_params=start, n_starts=4)
    assert result.loglikelihood == pytest.approx(fitted(2).loglikelihood, abs=1e-3)
    assert result.maxima["loglikelihood"].min() > single.loglikelihood + 1


def test_summary_and_report_name_what_has_no_error():
    bound = "meas_sds", 0, "skill0", "-"
    start = fitted().params.assign(lower_bound=-np.inf)
    start.loc[bound, :] = 0.8
    free = replace(surveys.spec().factors["home"], normalizations=None)
    spec = surveys.spec().with_added_factor("home", free)
    with pytest.warns(FitWarning) as caught:
        result = fit(spec, surveys.data(), start_params=start)
    assert "not identified" in (warned := str([w.message for w in caught]))
    assert "at a bound" in warned
    table = result.summary()
    assert result.at_bounds.tolist() == [bound]
    assert table.query("status == 'unidentified'").index.equals(result.unidentified)
    assert table["standard_error"].notna().equals(table["status"] == "estimated")
    assert table.loc[SLOPE, "status"] == "estimated"
    assert f"At a bound: {bound}" in repr(result)
    assert f"Unidentified: {result.unidentified.tolist()[0]}" in repr(result)
    assert result.bootstrap(3).se().notna().equals(table["status"] == "estimated")


def test_summary_exports():
    table = fitted().summary()
    value, error, lower, upper, p_value, _ = table.loc["transition", 0, "home", "constant"]
    assert (lower, upper) == pytest.approx((value - 1.959964 * error, value + 1.959964 * error))
    assert p_value == pytest.approx(math.erfc(abs(value) / error / math.sqrt(2)))
    read = pd.read_csv(io.StringIO(table.to_csv()), index_col=[0, 1, 2, 3])
    pd.testing.assert_frame_equal(read, table)
    assert f"{value:.3f} & {error:.3f}" in table.to_latex(float_format="%.3f", escape=True)
    again = fit(surveys.spec(), surveys.data(), start_params=read, **DESIGN)
    _assert_same(again, fitted(**DESIGN), 1e-4)


def test_editing_a_returned_frame_leaves_the_result_alone():
    result = fit(surveys.spec(), surveys.data())
    for frame in (result.params, result.cov(), result.se(), result.summary()):
        frame.iloc[:] = frame.iloc[::-1].to_numpy()
    assert result.summary().equals(fitted().summary())


def test_skillmodels_simulates_from_the_estimates():
    simulated = simulate_dataset(surveys.spec(), fitted().params, n_obs=4000, seed=0)
    states = simulated["unanchored_states"]["states"].groupby("period")[["skill", "home"]]
    measured = surveys.data().groupby(level=1)[["skill0", "home0"]]
    np.testing.assert_allclose(states.mean(), measured.mean(), atol=0.06)


def _with(**columns):
    return {"data": surveys.data().assign(**columns)}


NONLINEAR = om.NonlinearConstraint(lambda p: p.loc[[SLOPE], "value"], func=np.sum, upper_bound=9)
BAD_ARGUMENTS = [
    ({"weights": "absent"}, ValueError, "`weights`.*'absent'"),
    ({"weights": np.ones(3)}, TypeError, "`weights`"),
    ({"weights": "skill0"}, ValueError, "'skill0'.*constant within"),
    ({"weights": "w"} | _with(w=-1), ValueError, "'w'.*negative"),
    ({"weights": "w"} | _with(w=0), ValueError, "'w'.*zero"),
    ({"weights": "w"} | _with(w="one"), (TypeError, ValueError), "'w'"),
    ({"cluster": "absent"}, ValueError, "`cluster`.*'absent'"),
    ({"cluster": ["cluster"]}, TypeError, "`cluster`"),
    ({"cluster": "skill0"}, ValueError, "'skill0'.*constant within"),
    ({"cluster": "c"} | _with(c=1), ValueError, "'c'.*single cluster"),
    ({"cluster": "c"} | _with(c=None), ValueError, "'c'.*missing"),
    ({"n_starts": 0}, ValueError, "`n_starts`"),
    ({"n_starts": 2.0}, TypeError, "`n_starts`"),
    ({"n_starts": 2, "constraints": [NONLINEAR]}, ValueError, "`n_starts`"),
    ({"seed": -1}, ValueError, "`seed`"),
    ({"seed": None}, TypeError, "`seed`"),
    ({"progress": "yes"}, TypeError, "`progress`"),
    ({"constraints": NONLINEAR}, TypeError, "`constraints`"),
    ({"start_params": [1.0]}, TypeError, "`start_params`"),
    ({"fixed_params": {"slope": 1.0}}, TypeError, "`fixed_params`"),
    ({"chs_options": {}}, TypeError, "`chs_options`"),
    (
        {"chs_options": CHSEstimationOptions(estimate_ml_options={"design_info": None})},
        ValueError,
        "`design_info`",
    ),
    ({"mesh": 2}, TypeError, "`mesh`"),
    ({"model_spec": {}}, TypeError, "`model_spec`"),
    ({"data": None}, TypeError, "`data`"),
]


@pytest.mark.parametrize(("arguments", "kind", "message"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named(arguments, kind, message):
    with pytest.raises(kind, match=message):
        fit(**{"model_spec": surveys.spec(), "data": surveys.data()} | arguments)


@pytest.mark.parametrize("method", ["sandwich", "cluster_robust", 1])
def test_a_bad_method_is_named(method):
    with pytest.raises(ValueError, match="`method`"):
        fitted().se(method)
