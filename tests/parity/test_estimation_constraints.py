"""Our reading of each kind of constraint, against optimagic's own."""

from dataclasses import replace

import numpy as np
import optimagic as om
import pandas as pd
import pytest
import random_models
import skillmodels_rs
from fits import (
    CROSS,
    DESIGN,
    SAME,
    SDS,
    SLOPE,
    default_fit,
    estimate,
    inputs_of,
    model,
    quietly,
    tight_restart,
)
from skillmodels import AnchoringSpec, ModelSpec
from skillmodels.common.constraints import FixedConstraintWithValue
from workloads import factor

pytestmark = pytest.mark.filterwarnings("ignore:indexing past lexsort depth")

SLOPES = [SLOPE, CROSS]
OTHER_SDS = [("meas_sds", 1, f"f1_m{j}", "-") for j in range(3)]
MIXTURE = replace(DESIGN, n_mixtures=2)
MEANS = [("initial_states", 0, f"mixture_{k}", "f0") for k in range(2)]


def _rows(rows):
    return lambda params: params.loc[rows]


def _frame(rows, values):
    names = ["category", "aug_period", "name1", "name2"]
    return pd.DataFrame({"value": values}, pd.MultiIndex.from_tuples(rows, names=names))


def _assert_as_optimagic(spec, data, constraints=(), fixed_params=None, start_params=None):
    result = quietly(spec, data, start_params, fixed_params, list(constraints))
    theirs = tight_restart(inputs_of(spec, data, fixed_params), result.params, constraints)
    assert result.success
    assert result.optimize_result.n_free == theirs.n_free
    assert result.loglikelihood == pytest.approx(theirs.fun, abs=SAME)
    return result.params["value"]


CONSTRAINTS = {
    "equality": om.EqualityConstraint(_rows(SDS)),
    "a column": om.EqualityConstraint(lambda params: params["value"]["shock_sds"]),
    "pairwise": om.PairwiseEqualityConstraint([_rows(SDS), _rows(OTHER_SDS)]),
    "increasing": om.IncreasingConstraint(_rows(SLOPES)),
    "decreasing": om.DecreasingConstraint(_rows(SLOPES[::-1])),
    "probability": om.ProbabilityConstraint(_rows(SLOPES)),
    "equation": om.LinearConstraint(_rows(SLOPES), weights=np.array([1.0, -2.0]), value=0.1),
    "lower side": om.LinearConstraint(_rows(SLOPES), weights=1, lower_bound=1.2),
    "both sides": om.LinearConstraint(_rows(SLOPES), weights=2, lower_bound=0, upper_bound=1),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_a_users_constraint(name):
    values = _assert_as_optimagic(*model(), [CONSTRAINTS[name]])
    assert np.abs(values - default_fit().params["value"]).max() > 0.005


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_optimagic_gets_a_start_that_meets_a_users_constraint(name):
    constraints = [CONSTRAINTS[name]]
    result = quietly(*model(), constraints=constraints, optimizer_algorithm="scipy_slsqp")
    expected = quietly(*model(), constraints=constraints)
    assert result.success
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)


def test_the_template_completes_fixed_shares():
    spec, data = model(replace(DESIGN, transitions=("log_ces", "linear", "linear"), n_mixtures=3))
    fixed = _frame([CROSS, ("mixture_weights", 0, "mixture_1", "-")], 0.6)
    inputs = skillmodels_rs.get_maximization_inputs(spec, data, fixed_params=fixed)
    om.check_constraints(inputs["params_template"], inputs["constraints"])
    assert (inputs["params_template"]["value"][fixed.index] == 0.6).all()


def test_each_way_to_fix_a_parameter():
    constraints = [om.FixedConstraint(_rows([SLOPE])), FixedConstraintWithValue(loc=CROSS, value=0)]
    values = _assert_as_optimagic(
        *model(), constraints, _frame(SDS[:1], 0.7), start_params=_frame([SLOPE], 0.4)
    )
    assert list(values[[SLOPE, CROSS, SDS[0]]]) == [0.4, 0, 0.7]


def test_a_fixed_value_reaches_the_parameters_that_equal_it():
    values = _assert_as_optimagic(*model(), [CONSTRAINTS["equality"]], _frame(SDS[:1], 0.7))
    assert (values[SDS] == 0.7).all()


def _spec(*transitions, **changes):
    return ModelSpec(
        replace(DESIGN, transitions=transitions, n_periods=3).spec().factors, **changes
    )


def _endogenous():
    spec, names = _spec("linear"), ("i0", "i1", "i2")
    investment = factor([names, names, ()], "linear", is_endogenous=True)
    return ModelSpec({**spec.factors, "f1": investment})


SPECS = {
    "stages": lambda: _spec("translog", "constant", stagemap=(0, 0)),
    "shares": lambda: _spec("log_ces", "linear"),
    "fixed anchoring": lambda: _spec("linear", anchoring=AnchoringSpec({"f0": "outcome"})),
    "free anchoring": lambda: replace(DESIGN, anchored=True).spec(),
    "endogenous": _endogenous,
    "mixture": lambda: _spec("linear", n_mixtures=3),
}


@pytest.mark.parametrize("name", SPECS)
def test_what_a_model_implies(name):
    spec = SPECS[name]()
    truth = random_models.draw_params(spec, np.random.default_rng(0))
    data = random_models.simulate(spec, truth, 500, 0)
    _assert_as_optimagic(spec, data)
    assert quietly(spec, data, optimizer_options={"convergence_ftol_rel": 1e-3}).success

    inputs = skillmodels_rs.get_maximization_inputs(spec, data)
    template = inputs["params_template"]
    om.check_constraints(template, inputs["constraints"])
    # skillmodels fixes the shock of a constant factor at 0, below its bound.
    assert template.query("value != 0 and not lower_bound <= value <= upper_bound").empty
    assert np.isfinite(inputs["loglike"](template))


def _two_types(seed):
    """They differ in the second factor alone, and the order of components goes by the first."""
    is_high = np.random.default_rng(seed + 9).random(MIXTURE.n_obs) < 0.3
    data = replace(DESIGN, seed=seed).simulate()
    return MIXTURE.spec(), data.assign(
        **data.filter(like="f1").add(3.0 * is_high.repeat(2), axis=0)
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_the_order_of_components_costs_no_likelihood(seed):
    spec, data = _two_types(seed)
    result = estimate(spec, data)
    start = result.params.rename({"mixture_0": "mixture_1", "mixture_1": "mixture_0"}).copy()
    start.loc[MEANS, "value"] = result.params["value"][MEANS]
    other = estimate(spec, data, start)
    assert other.loglikelihood == pytest.approx(result.loglikelihood, abs=SAME)
    assert other.params["value"][MEANS].is_monotonic_increasing


@pytest.mark.parametrize("component", [0, 1])
def test_a_restriction_stays_with_the_component_that_it_names(component):
    row = "mixture_weights", 0, f"mixture_{component}", "-"
    result = quietly(*_two_types(0), fixed_params=_frame([row], 0.3))
    values = result.params["value"]
    assert result.success
    assert values[row] == 0.3
    assert values["mixture_weights"].sum() == pytest.approx(1)
    assert values[MEANS[0]] <= values[MEANS[1]]
    assert values["initial_states", 0, row[2], "f1"] > 2


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fixed_params": _frame([SLOPE], np.nan)}, ValueError, "must be finite.*transition"),
        (
            {
                "fixed_params": _frame(SDS, [0.5, 0.6, 0.7]),
                "constraints": [CONSTRAINTS["equality"]],
            },
            ValueError,
            "no value.*f0_m0",
        ),
        (
            {"constraints": [om.EqualityConstraint(_rows("no such"))]},
            om.exceptions.InvalidConstraintError,
            "selects what is not there",
        ),
        ({"start_params": pd.DataFrame({"value": [0.0]})}, TypeError, "`start_params`"),
    ],
)
def test_bad_restrictions_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        estimate(*model(), **arguments)


def test_a_start_that_breaks_an_inequality_is_moved():
    constraints = [CONSTRAINTS["increasing"]]
    result = quietly(*model(), start_params=_frame(SLOPES, [0.7, 0.1]), constraints=constraints)
    expected = quietly(*model(), constraints=constraints)
    assert result.loglikelihood == pytest.approx(expected.loglikelihood, abs=SAME)
