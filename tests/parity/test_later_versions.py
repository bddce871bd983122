"""Patched copies of the installed skillmodels, which stand in for its later versions."""

import os
import shutil
import sys
import textwrap
from functools import partial
from pathlib import Path

import cases
import numpy as np
import pytest
import skillmodels
import skillmodels_rs
from checks import assert_close
from child_process import run_python
from entries import accelerated, quick_compiles, with_our_predict
from skillmodels.common import individual_states
from skillmodels_rs._skillmodels import verify

CASE = cases.small("linear", 200, missing=0)
# One individual dwarfs all others, and one has the value that a later version treats apart.
MARKED = CASE.with_cells({(3, 0, "f0_m1"): 1e9, (197, 1, "f1_m1"): 0.125})

_PRELUDE = """
    from dataclasses import replace
    import jax, skillmodels as sm, skillmodels_rs as rs

    jax.config.update("jax_disable_most_optimizations", True)
    case = given

    def outcome(case=case, predict_only=False, **arguments):
        arguments = {"chs_options": case.options} | arguments
        try:
            with rs.accelerate(predict_only):
                inputs = sm.get_maximization_inputs(case.spec, case.data, **arguments)
            return inputs["loglikeobs"](case.params)
        except RuntimeError as error:
            return str(error)
"""


def _run_patched(folder, patches, script, given):
    """Each patch is a file of skillmodels, a text in it, and what takes that text's place."""
    package = shutil.copytree(Path(skillmodels.__file__).parent, folder / "skillmodels")
    for name, old, new in [("_version.py", "'0.1.2'", "'9.0'"), *patches]:
        text = (package / name).read_text(encoding="utf-8")
        assert old in text, (name, old)
        (package / name).write_text(text.replace(old, new, 1), encoding="utf-8")
    script = textwrap.dedent(_PRELUDE) + textwrap.dedent(script)
    return run_python(script, given, PYTHONPATH=os.pathsep.join([str(folder), *sys.path]))


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """The likelihood changes in the way that `CHANGE` names."""
    file, update = "chs/likelihood.py", "    return kalman_update(**kwargs)"
    predict = "    new_states, new_upper_chols = predict_func("
    total = "    ).sum()\n"
    patches = [
        (file, "import functools\n", "import functools\nCHANGE, TRACED = None, []\n"),
        (
            file,
            update,
            "    TRACED.append(len(kwargs['states']))\n"
            "    if CHANGE == 'update':\n"
            "        y = kwargs['measurements']\n"
            "        kwargs['measurements'] = jnp.where(y == 0.125, 0.126, y)\n" + update,
        ),
        (file, total, "    ).sum() + (CHANGE == 'total')\n"),
        (
            file,
            predict,
            "    if CHANGE == 'argument':\n        kwargs['is_observed'] = None\n" + predict,
        ),
        (
            "chs/kalman_filters.py",
            "def _build_f_and_c(",
            "def _build_f_and_c(*args, **kwargs):\n"
            "    from skillmodels.chs.likelihood import CHANGE\n"
            "    f, c = _old_f_and_c(*args, **kwargs)\n"
            "    return f, c + (CHANGE == 'predict') * 1e-3\n"
            "def _old_f_and_c(",
        ),
        (
            "chs/kalman_filters.py",
            "    n_all_factors: int,\n",
            "    n_all_factors: int,\n    is_observed: None = None,\n",
        ),
    ]
    script = """
        from skillmodels.chs import likelihood
        from skillmodels_rs._skillmodels import verify

        case, marked = given
        verify._MOST_INDIVIDUALS = 150
        result = {"same": outcome(case), "sizes": set(likelihood.TRACED)}
        likelihood.TRACED.clear()
        outcome(case.with_data(case.data.copy()).with_options(start_params_strategy="constant"))
        result["traced again"] = list(likelihood.TRACED)

        # The verdict on the first data must not be taken for these.
        likelihood.CHANGE = "update"
        result["update"] = outcome(marked), outcome(marked, predict_only=True)
        result["their update"] = sm.get_maximization_inputs(
            marked.spec, marked.data, chs_options=marked.options
        )["loglikeobs"](marked.params)
        few = case.with_data(case.data.iloc[:30])
        for likelihood.CHANGE in ("total", "predict", "argument"):
            sm.__version__ = f"9.0+{likelihood.CHANGE}"
            result[likelihood.CHANGE] = outcome(few), outcome(few, predict_only=True)
    """
    return _run_patched(tmp_path_factory.mktemp("changed"), patches, script, (CASE, MARKED))


def test_a_version_that_agrees_is_checked_in_pieces_and_only_once(changed):
    assert_close(changed["same"], CASE.textbook.contributions)
    assert max(changed["sizes"]) <= 150
    assert changed["traced again"] == []


def test_one_changed_individual_is_found_and_the_advice_works(changed):
    refusal, advised = changed["update"]
    for part in ("9.0", "differ", "predict_only"):
        assert part in refusal
    np.testing.assert_allclose(advised, changed["their update"], 1e-10)


def test_a_changed_total_is_found(changed):
    assert "differ" in changed["total"][0]


def test_a_changed_predict_is_refused_in_both_modes(changed):
    for refusal in changed["predict"]:
        assert "differ" in refusal
        assert "predict_only" not in refusal


def test_an_unknown_predict_argument_is_named(changed):
    assert "is_observed" in changed["argument"][1]
    assert "Upgrade" in changed["argument"][1]


def test_unknown_fields_and_arguments_are_only_accepted_at_their_defaults(tmp_path):
    def field(file, after):
        return file, after, f"{after}    novel: int = 0\n"

    spec, inputs = "common/model_spec.py", "chs/maximization_inputs.py"
    argument = "    fixed_params: pd.DataFrame | None = None,\n"
    patches = [
        field(spec, "    n_mixtures: int = 1\n"),
        field(spec, "    is_endogenous: bool = False\n"),
        field(spec, "    free_loadings: bool = False\n"),
        field(spec, "    kappa_degree: int | None = None\n"),
        field("common/types.py", "    intercepts: tuple[Mapping[str, float], ...]\n"),
        field("common/measurement_models.py", "class GaussianMeasurement:\n"),
        field("chs/options.py", "    robust_bounds: bool = True\n"),
        field("common/measurement_models.py", "    upper: float | None = None\n"),
        ("chs/estimate.py", argument, argument + "    lower_bounds: object = None,\n"),
        (inputs, argument, argument + "    weights: object = 1,\n"),
        (inputs, "_jitted_loglikeobs(params_vec))", "_jitted_loglikeobs(params_vec)) * weights"),
    ]
    script = """
        import cases
        weights = case.data["f0_m0"].to_numpy()[::3]
        result = {"weights": weights, "refusal": outcome(weights=weights)}
        result["advised"] = outcome(predict_only=True, weights=weights)

        from skillmodels_rs._skillmodels import known, verify

        # A checkout keeps the number of the last release.
        sm.__version__ = "0.1.2"
        verify._verdicts.clear()
        result["defaults"], result["compared"] = outcome(), list(verify._verdicts.values())
        with rs.accelerate():
            fit = lambda **more: sm.estimate_chs(case.spec, case.data, **more).success
            result["fits"] = fit()
            try:
                fit(lower_bounds=0)
            except RuntimeError as error:
                result["bounds"] = str(error)

        spec = cases.anchored(cases.endogenous(case.spec, corrected=True), {"f0": "wage"})
        models = {"f0_m0": sm.GaussianMeasurement(), "f0_m1": sm.TobitMeasurement()}
        spec, options = spec._replace(measurement_models=models), replace(case.options)
        for part in filter(None, (*known._parts(spec), options)):
            object.__setattr__(part, "novel", 1)
        try:
            rs.make_loglikeobs(spec, case.data, chs_options=options)
        except RuntimeError as error:
            result["fields"] = str(error)
    """
    case = cases.small("linear", n_observed=1, missing=0)
    result = _run_patched(tmp_path, patches, script, case)
    for part in ("`weights`", "predict_only"):
        assert part in result["refusal"]
    assert_close(result["advised"], case.textbook.contributions * result["weights"])
    assert_close(result["defaults"], case.textbook.contributions)
    assert result["compared"] == [None]
    assert result["fits"]
    assert "`lower_bounds`" in result["bounds"]
    kinds = "ModelSpec", "FactorSpec", "AnchoringSpec", "CorrectionSpec", "Normalizations"
    for kind in (*kinds, "GaussianMeasurement", "TobitMeasurement", "CHSEstimationOptions"):
        assert f"`{kind}.novel`" in result["fields"]
    assert "predict_only" not in result["fields"]


def test_pieces_hold_everybody_and_pass_skillmodels_checks():
    case = cases.small("linear", 120, n_controls=1)
    data = case.data.copy()
    ids = data.index.get_level_values(0)
    data["f0_m1"] = (ids == 7) * 1.0
    data.loc[ids > 20, ["f1_m1"]] = np.nan
    data.loc[ids == 100, "f1_m1"] = 2.0
    pieces = list(verify._pieces(data, 60))
    assert {k for individuals, _ in pieces for k in individuals} == set(range(120))
    for individuals, piece in pieces:
        assert len(individuals) <= 60
        assert piece.index.levels[0].tolist() == individuals.tolist()
        skillmodels.get_maximization_inputs(case.spec, piece, chs_options=case.options)


@pytest.mark.parametrize("entry", [accelerated, with_our_predict])
def test_a_version_that_agrees_is_trusted_in_any_units(monkeypatch, entry):
    case = cases.small("fused", 30, n_periods=6, n_observed=1, n_controls=1)
    case = case.with_data(case.data * 1e4 + np.pi)
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    monkeypatch.setattr(verify, "_verdicts", {})
    with quick_compiles():
        entry(case)
    assert list(verify._verdicts.values()) == [None]


@pytest.mark.parametrize(
    "change",
    [lambda spec: cases.anchored(spec, {"f1": "wage"}), partial(cases.endogenous, corrected=True)],
)
def test_a_version_that_agrees_is_trusted_on_other_models(monkeypatch, change):
    case = cases.small(n_observed=1, n_controls=1, n_mixtures=2, attrition=0.2)
    case = case.with_spec(change(case.spec))
    monkeypatch.setattr(skillmodels, "__version__", "9.0", raising=False)
    with quick_compiles():
        assert_close(accelerated(case)["loglikeobs"](case.params), case.textbook.contributions)


def test_compare_rounds_both_sides_and_says_when_that_matters():
    case = CASE.with_data(CASE.data.assign(f0_m1=CASE.data["f0_m1"] + 2e7))
    case = case.with_values({("controls", t, "f0_m1", "constant"): 2e7 for t in range(3)})
    with quick_compiles():
        report = skillmodels_rs.compare(case.spec, case.data, case.params, chs_options=case.options)
    assert report.loglike_difference < 1e-8
    (note,) = report.notes
    assert "float32" in note
    assert f"{accelerated(case)['loglike'](case.params):.6f}" in note


def test_state_extraction_passes_on_its_options():
    case = cases.small().with_options(sigma_points_scale=7.0, start_params_strategy="amn")
    with skillmodels_rs.accelerate():
        inputs = individual_states.get_maximization_inputs(
            model_spec=case.spec, data=case.data, chs_options=case.options
        )
    states = inputs["debug_loglike"](case.params)["filtered_states"][["f0", "f1"]]
    assert_close(states.to_numpy(), np.concatenate(list(case.textbook.states.values())))


def test_predict_only_passes_on_missing_observed_factors(tmp_path):
    """This version binds the indices to its predict, and passes the variances in each call."""
    predict = "    new_states, new_upper_chols = predict_func("
    bind = "    return functools.partial(\n        fun,"
    result = "def _build_f_and_c("
    patches = [
        (
            "chs/likelihood.py",
            predict,
            "    kwargs['observed_factor_vars'] = kwargs['observed_factors'][:, 1:] ** 2\n"
            + predict,
        ),
        (
            "chs/maximization_inputs.py",
            bind,
            "    predict_func = functools.partial(predict_func, missing_observed_indices=(1,))\n"
            + bind,
        ),
        (
            "chs/kalman_filters.py",
            result,
            "_seen = linear_kalman_predict\n"
            "def linear_kalman_predict(f, observed_factor_vars, missing_observed_indices, **k):\n"
            "    states, root = _seen(f, **k)\n"
            "    at = 2 + missing_observed_indices[0]\n"
            "    slopes = jnp.stack([k['trans_coeffs'][x][at] for x in k['latent_factors']])\n"
            "    added = observed_factor_vars[:, :, None, None] * jnp.outer(slopes, slopes)\n"
            "    return states, jnp.linalg.cholesky(root.mT @ root + added).mT\n" + result,
        ),
    ]
    script = """
        theirs = sm.get_maximization_inputs(case.spec, case.data, chs_options=case.options)
        result = outcome(predict_only=True), theirs["loglikeobs"](case.params)
    """
    case = cases.small("linear", n_observed=2)
    actual, expected = _run_patched(tmp_path, patches, script, case)
    assert_close(actual, expected)
    assert np.abs(actual - case.textbook.contributions).max() > 1e-3
