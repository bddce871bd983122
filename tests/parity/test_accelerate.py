"""When `accelerate` is in force, and what its entry points accept."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cases
import estimagic
import pandas as pd
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close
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
from skillmodels_rs import _modes, _warnings

CASE = cases.small("linear")


class ReachedError(Exception):
    """One of skillmodels' own steps was called."""


@pytest.fixture(autouse=True)
def _undone_afterwards():
    yield
    _modes._remove(lambda _: True)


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


def test_our_function_has_skillmodels_parameters_and_three_more():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found]

    more = [
        (name, inspect.Parameter.KEYWORD_ONLY, None)
        for name in ("measurement_models", "weights", "mesh")
    ]
    assert parameters(skillmodels_rs.get_maximization_inputs) == [
        *parameters(imported_early),
        *more,
    ]


@each_entry
def test_template_and_constraints_are_skillmodels(entry):
    case = cases.small(n_obs=200).with_options(start_params_strategy="spearman")
    fixed = case.params.iloc[[-1, -4]]
    actual, expected = (f(case, split_dataset=3, fixed_params=fixed) for f in (entry, theirs))
    assert actual.keys() == {*expected, "scores", "hessian"}
    pd.testing.assert_frame_equal(actual["params_template"], expected["params_template"])
    described = [
        [(type(c), getattr(c, "loc", None), getattr(c, "value", None)) for c in x["constraints"]]
        for x in (actual, expected)
    ]
    assert described[0] == described[1]
    assert_textbook(actual, case)


@pytest.mark.filterwarnings("ignore:indexing past lexsort depth", "ignore:Set measurements to NaN")
@pytest.mark.parametrize(
    "change",
    [lambda spec: cases.anchored(spec, {"f1": "wage"}), partial(cases.endogenous, corrected=True)],
)
def test_spearman_start_values_are_skillmodels(change):
    case = cases.small(n_obs=200, n_observed=1, n_controls=1, n_mixtures=2, attrition=0.1)
    case = case.with_spec(change(case.spec)).with_options(start_params_strategy="spearman")
    actual, expected = (entry(case)["params_template"] for entry in (ours, theirs))
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)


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
        (TypeError, "fixed_params", [1.0]),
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


def test_blocks_that_overlap_in_threads_end_in_any_order(mode):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        blocks = {first: ExitStack(), second: ExitStack()}

        def begin(thread, **how):
            block = blocks[thread]
            thread.submit(lambda: block.enter_context(skillmodels_rs.accelerate(**how))).result()

        def end(thread):
            thread.submit(blocks[thread].close).result()

        for early, late, left in ((first, second, "predict"), (second, first, "likelihood")):
            begin(first)
            begin(second, predict_only=True)
            end(early)
            assert mode() == left
            end(late)
            assert mode() == "off"

        # Another thread's bare call is no part of the block.
        begin(first, predict_only=True)
        second.submit(skillmodels_rs.accelerate).result()
        end(first)
        assert mode() == "likelihood"


def test_swapped_function_keeps_its_signature():
    before = inspect.signature(imported_early)
    with skillmodels_rs.accelerate():
        assert inspect.signature(imported_early) == before
        with pytest.raises(TypeError, match="typo"):
            theirs(CASE, typo=1)
        assert_textbook(imported_early(CASE.spec, CASE.data, 2, chs_options=CASE.options), CASE)
    assert inspect.signature(imported_early) == before


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_warning_points_at_the_users_line(monkeypatch, separator):
    monkeypatch.setattr(_warnings, "os", SimpleNamespace(sep=separator))
    package = Path(skillmodels.__file__).parent
    in_skillmodels = compile("warn('Note', RuntimeWarning)", f"{package}{separator}x.py", "exec")
    # Our own file's name has this system's separator.
    warn = _warnings.warn
    name = f"{Path(skillmodels_rs.__file__).parent}{separator}y.py"
    monkeypatch.setattr(warn, "__code__", warn.__code__.replace(co_filename=name))
    with pytest.warns(RuntimeWarning, match="Note") as caught:
        exec(in_skillmodels, {"warn": warn})
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "result",
    [
        SimpleNamespace(),
        SimpleNamespace(_converter=SimpleNamespace(params_from_internal=len)),
        SimpleNamespace(_converter=SimpleNamespace(params_from_internal=lambda x: x)),
    ],
)
def test_a_fit_survives_changes_in_optimagics_private_parts(monkeypatch, result):
    monkeypatch.setattr(estimagic, "estimate_ml", lambda **_: result)
    with skillmodels_rs.accelerate(filter_only=True):
        assert estimate.estimate_ml(loglike=len) is result


def test_functions_of_two_set_ups_do_not_mix():
    other = cases.small("linear", seed=1)
    with skillmodels_rs.accelerate():
        first, second = theirs(CASE), theirs(other)
    for inputs, case in ((first, CASE), (second, other), (first, CASE)):
        assert_close(inputs["loglikeobs"](case.params), case.textbook.contributions)
