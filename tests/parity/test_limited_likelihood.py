"""The whole filter with binary and censored measurements, and what set-up says about them."""

import pickle
from dataclasses import replace

import cases
import jax
import limited_cases
import numpy as np
import pytest
import skillmodels
import skillmodels_rs
import textbook_filter
import textbook_smoother
from checks import assert_close, assert_mentions
from entries import (
    accelerated,
    assert_textbook,
    assert_textbook_by_individual,
    differing,
    each_entry,
    each_path,
    ours,
    quick_compiles,
)
from limited_cases import limited
from skillmodels import TobitMeasurement
from skillmodels_rs._filter import reports, stepwise
from skillmodels_rs._skillmodels import verify
from skillmodels_rs._skillmodels.likelihood import Likelihood

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.SkillmodelsDiffersWarning")

# What the quadrature leaves.
EXACT = 2e-8
RICH = {"n_mixtures": 2, "n_controls": 1, "cross_loadings": True, "attrition": 0.2}
CLIPPING = {
    "clipping_lower_bound": -1.5,
    "clipping_upper_bound": -0.3,
    "clipping_lower_hardness": 1.5,
    "clipping_upper_hardness": 2.0,
}


@pytest.fixture(autouse=True)
def _textbook_knows_the_families(monkeypatch):
    for module in textbook_filter, textbook_smoother:
        monkeypatch.setattr(module, "Filter", limited_cases.Filter)


def _case(path="linear", **design):
    return limited(cases.small(path, n_indicators=3, **design))


@pytest.mark.parametrize(
    ("path", "design", "options"),
    [
        *((path, {}, {}) for path in ("linear", "fused")),
        *((path, RICH | {"anchored": True}, {}) for path in ("linear", "fused")),
        *((path, RICH, CLIPPING) for path in cases.TRANSITIONS),
    ],
)
def test_values_and_scores(path, design, options):
    case = _case(path, **design).with_options(**options)
    case = case.with_cells({(2, 0, "x0"): np.nan} if design else {})
    inputs = ours(case)
    assert_textbook(inputs, case, EXACT)
    assert_textbook_by_individual(inputs, case, EXACT)


def test_an_anchoring_outcome_that_is_a_limited_measurement():
    case = _case("fused", n_mixtures=2)
    case = case.with_spec(cases.anchored(case.spec, {"f0": "f1_m2"}))
    assert_textbook_by_individual(ours(case), case, EXACT)


def test_endogenous_factors():
    case = _case(n_observed=1)
    case = case.with_spec(cases.endogenous(case.spec, corrected=True))
    assert_textbook_by_individual(ours(case), case, EXACT)


def test_the_jax_function_and_a_pickled_copy():
    case = _case("fused", **RICH)
    function = skillmodels_rs.make_loglikeobs(case.spec, case.data, chs_options=case.options)
    assert_close(function(case.vector), case.textbook.contributions, EXACT)
    assert_close(jax.jacfwd(function)(case.vector), case.textbook.scores, EXACT)
    gradient = jax.grad(lambda x: function(x).sum())
    assert_close(gradient(case.vector), case.textbook.scores.sum(axis=0), EXACT)
    assert_close(jax.jacfwd(gradient)(case.vector), np.asarray(ours(case)["hessian"](case.params)))
    copy = pickle.loads(pickle.dumps(ours(case)["loglikeobs"]))
    assert_close(copy(case.params), case.textbook.contributions, EXACT)


def test_hessian():
    case = _case("fused", **RICH).with_options(**CLIPPING)
    direction = np.random.default_rng(0).uniform(-1, 1, len(case.params))
    up, down = (
        textbook_filter.run(
            case.spec, case.data, case.params + h * direction[:, None], case.options
        )
        for h in (1e-6, -1e-6)
    )
    expected = (up.scores - down.scores).sum(axis=0) / 2e-6
    assert_close(ours(case)["hessian"](case.params) @ direction, expected, 1e-6)


@each_path
@pytest.mark.parametrize("report", ["filtered", "smoothed"])
def test_states(path, report):
    case = _case(path, **RICH)
    likelihood = Likelihood(case.spec, case.data, case.options)
    with quick_compiles():
        found = reports.run(likelihood.model, likelihood.rows, case.vector, report)
    found["variances"] = found.pop("sds") ** 2
    is_filtered = report == "filtered"
    reference = textbook_smoother.filtered if is_filtered else textbook_smoother.rauch_tung_striebel
    assert_close(found, reference(case), EXACT)


def test_debug_tables_have_the_deviance_residual():
    case = _case(missing=0)
    likelihood = Likelihood(case.spec, case.data, case.options)
    tables = reports.run(likelihood.model, likelihood.rows, case.vector, "tables")
    sides, k = (
        2 * case.data["f0_m1"].xs(0, level=1).to_numpy() - 1,
        likelihood.panel.updates.index((0, "f0_m1")),
    )
    standardized = (tables["residuals"] / tables["residual_sds"])[:, k, 0]
    assert_close(standardized, sides * np.sqrt(-2 * tables["loglikes"][:, k]))
    debugged = ours(case)["debug_loglike"](case.params)
    assert_close(debugged["contributions"], case.textbook[0], EXACT)
    last = debugged["filtered_states"].query("aug_period == 0")[["f0", "f1"]]
    assert_close(last.to_numpy(), case.textbook.states[0], EXACT)


@pytest.mark.parametrize("seed", range(6))
def test_the_order_of_the_measurements_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    case = _case(["linear", "fused"][seed % 2], **RICH | {"anchored": seed % 3 == 0})
    factors = {
        name: replace(
            own, measurements=tuple(tuple(rng.permutation(x).tolist()) for x in own.measurements)
        )
        for name, own in case.spec.factors.items()
    }
    shuffled = case.with_spec(case.spec._replace(factors=factors))
    assert_close(
        ours(shuffled)["loglikeobs"](case.params), ours(case)["loglikeobs"](case.params), 1e-12
    )


def test_ordered_items_give_the_same_in_the_fused_filter_and_step_by_step():
    declared = dict.fromkeys(
        ["f0_m1", "f1_m1", "f1_m2"], skillmodels_rs.OrderedProbitMeasurement(4)
    )
    case = cases.small("fused", n_indicators=3, **RICH)
    data = case.data.assign(**(case.data[list(declared)] + 1.5).round().clip(0, 3))
    likelihood = Likelihood(case.spec, data, case.options, measurement_models=declared)
    vector = case.params["value"].reindex(likelihood.index).to_numpy(copy=True)
    vector[len(case.params) :] = np.resize([0, 0.5, 1.5], len(vector) - len(case.params))

    def stepped(params):
        return stepwise.contributions(likelihood.model, likelihood.rows, params).sum()

    with quick_compiles():
        found = jax.value_and_grad(stepped)(vector)
        curvature = jax.jvp(jax.grad(stepped), (vector,), (vector,))[1]
    params = likelihood.frame(vector)
    assert_close(found, likelihood.loglike_and_gradient(params), EXACT)
    assert_close(curvature, likelihood.hessian(params) @ vector, 1e-6)


@each_entry
def test_set_up_warns_once_and_pins_the_sd(entry):
    with differing("treats them as Gaussian"):
        template = entry(_case())["params_template"]
    sds = template["value"]["meas_sds"].unstack(0)
    assert (sds.loc["f0_m1"] == 1).all(axis=None)
    assert sds.drop("f0_m1", level=0).isna().all(axis=None)


def test_declared_gaussians_get_no_warning():
    case = cases.small()
    declared = {"f0_m1": skillmodels.GaussianMeasurement()}
    with differing():
        ours(case.with_spec(case.spec._replace(measurement_models=declared)))


def test_compare_says_why_it_differs():
    case = _case()
    with quick_compiles():
        report = skillmodels_rs.compare(case.spec, case.data, case.params, chs_options=case.options)
    assert not report.agrees
    assert "treats them as Gaussian" in str(report)
    assert "f1_m2" in str(report)


@pytest.mark.parametrize(
    ("column", "value"),
    [("f0_m1", 0.5), ("f0_m1", 2.0), ("f0_m1", -1.0), ("f0_m2", -0.51), ("f1_m2", 0.500001)],
)
def test_a_value_outside_the_support_is_named(column, value):
    case = _case().with_cells({(17, 2, column): value})
    with pytest.raises(ValueError, match=column) as error:
        ours(case.with_data(case.data.rename(index=lambda i: i + 700, level=0)))
    assert_mentions(error, value, 717)


@pytest.mark.parametrize("bounds", [(-0.1, 0.1), (-0.7, 0.7)], ids=["outward", "inward"])
def test_a_bound_that_was_stored_in_float32(bounds):
    case = limited(cases.small("linear"), {"f0_m1": TobitMeasurement(*bounds)})
    single = case.with_data(case.data.astype(np.float32))
    assert_close(ours(single)["loglikeobs"](case.params), case.textbook.contributions, EXACT)
    assert single.data["f0_m1"].max() == np.float32(bounds[1])


def test_an_untested_version_that_ignores_the_families_is_trusted(monkeypatch):
    case = _case()
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    monkeypatch.setattr(verify, "_verdicts", {})
    with quick_compiles(), differing("treats them as Gaussian"):
        assert_close(
            accelerated(case)["loglikeobs"](case.params), case.textbook.contributions, EXACT
        )
    assert list(verify._verdicts.values()) == [None]


def test_an_untested_version_that_differs_is_refused(monkeypatch):
    update = skillmodels.chs.likelihood.kalman_update

    def changed(**arguments):
        return update(**arguments | {"meas_sd": 1.01 * arguments["meas_sd"]})

    monkeypatch.setattr(skillmodels.chs.likelihood, "kalman_update", changed)
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    monkeypatch.setattr(verify, "_verdicts", {})
    with quick_compiles(), pytest.raises(RuntimeError, match="likelihoods differ"):
        accelerated(_case(n_obs=23))
