"""The predict that `make_predict` and `accelerate` choose for a model."""

import functools
import warnings

import jax.numpy as jnp
import numpy as np
import original
import problems
import pytest
import skillmodels
import skillmodels_rs
import workloads
from checks import assert_close, assert_identical, assert_mentions, evaluate, kernels
from child_process import run_python
from skillmodels.chs import kalman_filters
from skillmodels.common.decorators import register_params
from skillmodels.common.process_model import process_model

workload = functools.cache(lambda name: workloads.WORKLOADS[name]())


def _model(**transitions):
    """Two periods of the given factors, and one observed factor."""

    def factor(name, transition):
        return skillmodels.FactorSpec(
            measurements=((f"{name}_1", f"{name}_2"),) * 2,
            normalizations=skillmodels.Normalizations(
                loadings=({f"{name}_1": 1},) * 2, intercepts=({},) * 2
            ),
            transition_function=transition,
        )

    return skillmodels.ModelSpec(
        factors={name: factor(name, t) for name, t in transitions.items()},
        observed_factors=("income",),
    )


def _arrays(spec, seed=0):
    model = process_model(spec)
    n_latent, n_all = model.dimensions.n_latent_factors, model.dimensions.n_all_factors
    arrays = problems.unscented(5, n_latent, n_observed=n_all - n_latent, seed=seed).arrays
    rng = np.random.default_rng(seed)
    coeffs = {
        factor: rng.uniform(0.1, 0.6, len(names))
        for factor, names in model.transition_info.param_names.items()
    }
    return arrays | {"trans_coeffs": coeffs}


def _unscented_reference(spec):
    transition = process_model(spec).transition_info.func
    return lambda x: original.unscented_predict(transition_func=transition, **x)


def _assert_predicts_like(predict, reference, arrays):
    expected = evaluate(reference, arrays)
    assert_close(predict(**arrays), expected[0])
    assert_close(evaluate(lambda x: predict(**x), arrays), expected)


def _named(name):
    """A user's nonlinear transition function."""

    def function(skill, params):
        return params["slope"] * jnp.sin(skill)

    function.__name__ = name
    return register_params(function, params=["slope"])


def test_linear_and_constant_factors_get_the_linear_predict():
    # With anchoring the two predicts differ, so the values show which one ran.
    spec = _model(skill="linear", health="constant")

    def reference(arrays):
        return original.linear_predict(
            transition_func=None,
            **arrays,
            latent_factors=("skill", "health"),
            constant_factor_indices=frozenset({1}),
            n_all_factors=3,
        )

    _assert_predicts_like(skillmodels_rs.make_predict(spec), reference, _arrays(spec))


@pytest.mark.parametrize(
    "transition",
    ["translog", "log_ces", _named("wave")],
    ids=["translog", "ces", "own"],
)
def test_one_nonlinear_factor_gets_the_fused_unscented_predict(transition):
    spec = _model(skill=transition, health="constant", effort="linear")
    predict, arrays = skillmodels_rs.make_predict(spec), _arrays(spec)
    _assert_predicts_like(predict, _unscented_reference(spec), arrays)
    assert kernels(lambda x: predict(**x), arrays) == {"unscented"}


def test_control_function_gets_the_fused_unscented_predict_in_a_linear_model():
    spec, _, params = workload("cnlsy_cf")
    spec = spec.with_transition_functions(
        {"skills": "linear", "mc": "constant", "mn": "constant", "investment": "linear"}
    )
    assert kalman_filters.is_all_linear(process_model(spec).transition_info.function_names)
    predict, arrays = skillmodels_rs.make_predict(spec), _arrays(spec)
    keys = {"investment_eq": "__first_stage_investment__", "kappa": "__kappa_skills__"}
    for category, key in keys.items():
        values = params["value"].xs(category)
        arrays["trans_coeffs"][key] = values.xs(values.index[0][0]).to_numpy()
    _assert_predicts_like(predict, _unscented_reference(spec), arrays)
    assert kernels(lambda x: predict(**x), arrays) == {"unscented"}


@pytest.mark.parametrize("name", ["linear", "constant"])
def test_users_function_with_a_built_in_name_is_run_with_one_warning(name):
    spec = _model(skill=_named(name), health="linear")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predict = skillmodels_rs.make_predict(spec)
        _assert_predicts_like(predict, _unscented_reference(spec), _arrays(spec))
    messages = [str(warning.message) for warning in caught]
    assert sum("skillmodels" in text and name in text for text in messages) == 1


@pytest.mark.parametrize("transition", ["linear", "translog", _named("wave")])
@pytest.mark.parametrize("excess", [-1, 1])
def test_coefficients_of_the_wrong_length(transition, excess):
    spec = _model(skill=transition, health="linear")
    arrays = _arrays(spec)
    length = len(arrays["trans_coeffs"]["skill"])
    arrays["trans_coeffs"]["skill"] = np.ones(length + excess)
    with pytest.raises(ValueError, match="trans_coeffs") as error:
        skillmodels_rs.make_predict(spec)(**arrays)
    assert_mentions(error, "skill", (length,), (length + excess,))


def test_numpy_calls_trace_once_and_freeze_closed_over_values():
    settings, traces = {"frequency": 0.5}, []

    @register_params(params=["slope"])
    def wave(skill, params):
        traces.append(None)
        return params["slope"] * jnp.sin(settings["frequency"] * skill)

    spec = _model(skill=wave, health="linear")
    predict = skillmodels_rs.make_predict(spec)
    first, second = _arrays(spec, seed=0), _arrays(spec, seed=1)
    expected, _ = evaluate(_unscented_reference(spec), second)
    predict(**first)
    traces.clear()
    settings["frequency"] = 2.0
    assert_close(predict(**second), expected)
    assert not traces


def test_bound_predicts_pickle_into_a_new_process():
    specs = [_model(skill=name, health="constant") for name in ("linear", "translog")]
    calls = [(skillmodels_rs.make_predict(spec), _arrays(spec)) for spec in specs]
    # Calling them first fills whatever they cache.
    expected = [predict(**arrays) for predict, arrays in calls]
    script = "result = [predict(**arrays) for predict, arrays in given]"
    assert_identical(run_python(script, calls), expected)


@pytest.mark.parametrize("name", ["chs_linear", "cnlsy_cf"])
def test_likelihood_with_our_predict(name, monkeypatch):
    spec, data, params = workload(name)
    individuals = data.index.get_level_values(0)
    data = data[individuals.isin(individuals.unique()[:50])]

    def likelihood():
        inputs = skillmodels.get_maximization_inputs(spec, data, chs_options=workloads.NO_SEEDING)
        return inputs["loglike_and_gradient"]

    value, gradient = likelihood()(params)
    # Each of skillmodels' predicts calls one of these, so neither can run now.
    monkeypatch.delattr(kalman_filters, "_build_f_and_c")
    monkeypatch.delattr(kalman_filters, "_calculate_sigma_points")
    with skillmodels_rs.accelerate(predict_only=True):
        accelerated = likelihood()
    actual_value, actual_gradient = accelerated(params)
    assert_close(actual_value, value, 1e-10)
    assert_close(actual_gradient, gradient, 1e-8)


@pytest.mark.parametrize("predict_only", [False, True])
def test_negative_sigma_points_scale_is_refused_at_set_up(predict_only):
    spec, data, _ = workload("cnlsy_cf")
    options = skillmodels.CHSEstimationOptions(
        start_params_strategy="none", sigma_points_scale=-0.5
    )
    with (
        skillmodels_rs.accelerate(predict_only=predict_only),
        pytest.raises(ValueError, match="sigma_points_scale"),
    ):
        skillmodels.get_maximization_inputs(spec, data, chs_options=options)
