"""When `accelerate` is in force, and what it does with a skillmodels that it does not know."""

import inspect

import cases
import jax.numpy as jnp
import pandas as pd
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close, assert_mentions
from entries import (
    accelerated,
    assert_textbook,
    each_entry,
    ours,
    quick_compiles,
    theirs,
    with_our_predict,
)
from skillmodels import get_maximization_inputs as imported_early
from skillmodels.chs import estimate, kalman_filters, likelihood
from skillmodels.common import individual_states
from skillmodels_rs._skillmodels import swaps

CASE = cases.small("linear")


class ReachedError(Exception):
    """One of skillmodels' own steps was called."""


@pytest.fixture(autouse=True)
def _undone_afterwards():
    yield
    swaps.switch("off")


@pytest.fixture
def mode(monkeypatch):
    """Tells from the steps of skillmodels that a likelihood calls which mode built it."""

    def reached(name):
        def step(*_, **__):
            raise ReachedError(name)

        return step

    monkeypatch.setattr(kalman_filters, "_build_f_and_c", reached("off"))
    monkeypatch.setattr(likelihood, "soft_clipping", reached("predict"))

    def find(inputs=None):
        inputs = inputs or imported_early(CASE.spec, CASE.data, chs_options=CASE.options)
        try:
            with quick_compiles():
                inputs["loglike"](CASE.params)
        except ReachedError as error:
            return str(error)
        return "likelihood"

    return find


def test_takes_effect_at_once_for_names_imported_before(mode):
    assert mode() == "off"
    skillmodels_rs.accelerate()
    assert mode() == "likelihood"
    skillmodels_rs.accelerate()
    assert mode() == "likelihood"
    with skillmodels_rs.accelerate():
        pass
    assert mode() == "likelihood"


def test_blocks_nest_and_undo_themselves(mode):
    modules = skillmodels, estimate, individual_states
    before = [dict(vars(module)) for module in modules]
    with skillmodels_rs.accelerate():
        with skillmodels_rs.accelerate(predict_only=True):
            assert mode() == "predict"
            skillmodels_rs.accelerate()
        assert mode() == "likelihood"
    assert mode() == "off"
    assert [vars(module) for module in modules] == before


def test_block_undoes_itself_after_an_error(mode):
    with pytest.raises(KeyError), skillmodels_rs.accelerate():
        raise KeyError
    assert mode() == "off"


def test_functions_keep_the_mode_that_built_them(mode):
    built = {
        "off": theirs(CASE),
        "predict": with_our_predict(CASE),
        "likelihood": accelerated(CASE),
    }
    assert [mode(built[name]) for name in ("predict", "likelihood")] == ["predict", "likelihood"]
    with skillmodels_rs.accelerate():
        assert mode(built["off"]) == "off"
    with skillmodels_rs.accelerate(predict_only=True):
        assert mode(ours(CASE)) == "likelihood"


def test_our_function_has_skillmodels_parameters_and_mesh():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found]

    mesh = "mesh", inspect.Parameter.KEYWORD_ONLY, None
    assert parameters(skillmodels_rs.get_maximization_inputs) == [*parameters(imported_early), mesh]


@each_entry
def test_template_and_constraints_are_skillmodels(entry):
    case = cases.small(n_obs=200).with_options(start_params_strategy="spearman")
    fixed = case.params.iloc[[-1, -4]]
    actual, expected = (f(case, split_dataset=3, fixed_params=fixed) for f in (entry, theirs))
    assert actual.keys() == {*expected, "scores"}
    pd.testing.assert_frame_equal(actual["params_template"], expected["params_template"])
    described = [
        [(type(c), getattr(c, "loc", None), getattr(c, "value", None)) for c in x["constraints"]]
        for x in (actual, expected)
    ]
    assert described[0] == described[1]
    assert_textbook(actual, case)


@each_entry
def test_bad_params(entry):
    inputs, params = entry(CASE), CASE.params
    extra = params.iloc[:1].rename({"f0_m0": "typo"})
    bad = [
        (ValueError, "missing.*f1.*constant", params.iloc[:-1]),
        (ValueError, "additional.*typo", pd.concat([params, extra])),
        (ValueError, "additional.*typo.*missing.*f0_m0", pd.concat([extra, params.iloc[1:]])),
        (ValueError, "repeated.*f0_m0", pd.concat([params, params.iloc[:1]])),
        (ValueError, "missing", params.reset_index(drop=True)),
        (TypeError, "DataFrame", CASE.vector),
        (TypeError, "DataFrame", params["value"]),
        (TypeError, "value", params.rename(columns={"value": "estimate"})),
        (TypeError, "real numbers", params.assign(value="high")),
        (TypeError, "real numbers", params + 1j),
    ]
    for name in ("loglike", "loglikeobs", "loglike_and_gradient", "scores", "debug_loglike"):
        for kind, cause, argument in bad:
            # The second call must not be answered from what the first remembered.
            for _ in range(2):
                with pytest.raises(kind, match=cause):
                    inputs[name](argument)
    assert_textbook(inputs, CASE)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (TypeError, "model_spec", {"factors": {}}),
        (TypeError, "data", CASE.data.to_numpy()),
        (ValueError, "data", CASE.data.reset_index()),
        (ValueError, "data", CASE.data.iloc[:0]),
        (ValueError, "data", pd.concat([CASE.data, CASE.data.iloc[:1]])),
        (TypeError, "split_dataset", "2"),
        (TypeError, "chs_options", {}),
        (TypeError, "fixed_params", {}),
        (TypeError, "mesh", 3),
        (TypeError, "unknown", 1),
    ],
)
def test_bad_arguments(kind, name, value):
    arguments = {"model_spec": CASE.spec, "data": CASE.data, "chs_options": CASE.options}
    with pytest.raises(kind, match=f"[`']{name}[`']"):
        skillmodels_rs.get_maximization_inputs(**arguments | {name: value})


@pytest.mark.parametrize(
    "options",
    [
        {"clipping_lower_hardness": 0},
        {"clipping_upper_hardness": -1, "clipping_upper_bound": 0},
        {"clipping_lower_bound": float("nan")},
        {"sigma_points_scale": float("inf")},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ours(CASE.with_options(**options))


def test_mode_must_be_a_boolean(mode):
    with pytest.raises(TypeError, match="predict_only"):
        skillmodels_rs.accelerate(CASE.spec)
    assert mode() == "off"


def test_untested_version_is_trusted_if_it_agrees(monkeypatch):
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    case = cases.small("linear", n_obs=300, attrition=0.2)
    with quick_compiles():
        assert_textbook(accelerated(case), case)


def test_untested_version_is_refused_if_its_likelihood_changed(monkeypatch):
    clip = likelihood.soft_clipping
    monkeypatch.setattr(likelihood, "soft_clipping", lambda **x: clip(**x) * (1 + 1e-6))
    assert_textbook(ours(CASE), CASE)
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    with pytest.raises(RuntimeError, match="differ") as error, quick_compiles():
        accelerated(CASE)
    assert_mentions(error, "9.0", "predict_only")


def test_unknown_predict_argument_is_an_error(monkeypatch):
    predict = likelihood._one_arg_predict

    def with_new_argument(kwargs, predict_func):
        return predict(kwargs | {"is_observed": jnp.ones(1)}, predict_func)

    monkeypatch.setattr(likelihood, "_one_arg_predict", with_new_argument)
    with pytest.raises(TypeError, match="is_observed"):
        with_our_predict(CASE)["loglike"](CASE.params)


def test_unknown_parameter_of_get_maximization_inputs_is_an_error(monkeypatch, mode):
    monkeypatch.setattr(swaps, "_PARAMETERS", [*swaps._PARAMETERS, "weights"])
    with pytest.raises(RuntimeError, match="weights"):
        skillmodels_rs.accelerate()
    assert mode() == "off"


def test_functions_of_two_set_ups_do_not_mix():
    other = cases.small("linear", seed=1)
    with skillmodels_rs.accelerate():
        first, second = theirs(CASE), theirs(other)
    for inputs, case in ((first, CASE), (second, other), (first, CASE)):
        assert_close(inputs["loglikeobs"](case.params), case.textbook.contributions)
