"""`get_maximization_inputs` with our predict, or with our whole likelihood."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh
from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.common.constraints import add_bounds, get_constraints

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._filter import reports
from skillmodels_rs._filter.model import Data
from skillmodels_rs._filter.passes import Passes
from skillmodels_rs._fit import progress
from skillmodels_rs._skillmodels import (
    ADVICE,
    amendments,
    families,
    given,
    known,
    original,
    predict,
    predict_only,
    tables,
    verify,
    version,
)
from skillmodels_rs._skillmodels import model as model_processing
from skillmodels_rs._skillmodels.constraints import selectable
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._skillmodels.task import Task
from skillmodels_rs._warnings import warn

_FUNCTIONS = "loglike", "loglikeobs", "debug_loglike", "loglike_and_gradient", "scores", "hessian"


def make_predict(spec: ModelSpec) -> predict.Predict:
    processed = predict.process(spec)
    for message in predict.differences(spec, processed):
        warn(message)
    return predict.Predict(spec, processed)


def with_our_predict(model_spec: ModelSpec, **arguments: Any) -> dict[str, Any]:
    _dispatch.require_jax()
    differences = predict.differences(model_spec, predict.process(model_spec))
    if not original.is_tested() and (found := verify.our_predict(model_spec, **arguments)):
        raise RuntimeError(" ".join([_untested(found), *differences, ADVICE]))
    for message in differences:
        warn(message)
    return predict_only.build(model_spec, **arguments)


def _untested(difference: str) -> str:
    return f"skillmodels-rs has not been tested with skillmodels {version()}, and {difference}."


def _refusal(reason: str, model_spec: ModelSpec, **arguments: Any) -> RuntimeError:
    """Recommends the swap of the predict alone only after it has worked on this very call."""
    sentences = [reason, ADVICE]
    with contextlib.suppress(Exception):
        _dispatch.require_jax()
        processed = predict.process(model_spec)
        model_processing.check(processed)
        # That mode would keep the faults which skillmodels has on this model.
        if differences := model_processing.differences(model_spec, processed):
            sentences[1:1] = differences
        elif verify.our_predict(model_spec, **arguments) is None:
            sentences.append(
                "skillmodels' own functions under `accelerate(predict_only=True)` also work "
                "for this model and these data."
            )
    return RuntimeError(" ".join(sentences))


def refuse_unknown(model_spec: ModelSpec, measurement_models: Any = None, **arguments: Any) -> None:
    fields = known.unknown_fields(model_spec, arguments["chs_options"], measurement_models)
    if unknown := fields + known.unknown_arguments(arguments):
        reason = f"skillmodels-rs does not know {' or '.join(unknown)} of skillmodels {version()}."
        raise _refusal(reason, model_spec, **arguments)


def checked_likelihood(
    spec: ModelSpec,
    data: pd.DataFrame,
    options: CHSEstimationOptions | None,
    mesh: Mesh | None = None,
    weights: Any = None,
    *,
    acts_once: bool = True,
    measurement_models: Any = None,
) -> Likelihood:
    refuse_unknown(spec, measurement_models, data=data, chs_options=options)
    likelihood = Likelihood(
        spec,
        data,
        options,
        mesh,
        weights,
        acts_once=acts_once,
        measurement_models=measurement_models,
    )
    if not original.is_tested() and (found := verify.whole_likelihood(likelihood)):
        raise _refusal(_untested(found), spec, data=data, chs_options=options)
    for message in likelihood.differences:
        warn(message)
    if (transition := likelihood.model.dynamics.transition) and transition.obstacle:
        warn(transition.warning, UserWarning)
    return likelihood


def _as_skillmodels_reads(likelihood: Likelihood) -> dict[str, Any]:
    """What `process_data` returns, but without JAX, so that it works after a fork."""
    arrays = likelihood.panel.arrays()._asdict()
    listed = np.argsort(families.order(likelihood.processed, likelihood.limited))
    arrays["measurements"] = arrays["measurements"][:, listed]
    return {name: x.swapaxes(0, 1).astype(np.float32, order="C") for name, x in arrays.items()}


def in_place_of_skillmodels(*, own_starts: bool, **arguments: Any) -> dict[str, Any]:
    """Takes whichever arguments this version's `get_maximization_inputs` has."""
    arguments = original.get_maximization_inputs.wanted(arguments)
    refuse_unknown(**arguments)
    return with_our_likelihood(**arguments, own_starts=own_starts)


def for_states(acts_once: bool, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """As much of `get_maximization_inputs` as skillmodels' extraction of states reads."""
    arguments = original.get_maximization_inputs.by_name(*args, **kwargs)
    refuse_unknown(**original.get_maximization_inputs.wanted(arguments))
    waiting = [
        checked_likelihood(
            arguments["model_spec"],
            arguments["data"],
            arguments["chs_options"],
            acts_once=acts_once,
        )
    ]

    def debug_loglike(params: pd.DataFrame) -> dict[str, Any]:
        likelihood = waiting.pop()
        vector = likelihood.vector(params)
        model = likelihood.at(vector).model
        means = reports.run(model, likelihood.rows, vector, "filtered", "means")["means"]
        # Our copy of the data is larger than the frames, and goes before they are built.
        del likelihood
        return {"filtered_states": tables.states_frame(model, means)}

    return {"params_template": pd.DataFrame(index=waiting[0].index), "debug_loglike": debug_loglike}


def template_and_constraints(
    likelihood: Likelihood, fixed_params: pd.DataFrame | None, *, own_starts: bool
) -> tuple[pd.DataFrame, list[Any]]:
    """skillmodels' own. With `own_starts`, the default strategy leaves the values open."""
    if own_starts:
        fixed_params = given.fixed_params(fixed_params, likelihood.index)
    # Whatever keeps the sample from loading is an error of the set-up.
    _ = likelihood.sample
    options, replaced = likelihood.options, {}
    if options.start_params_strategy == "amn":
        if own_starts:
            options = dataclasses.replace(options, start_params_strategy="none")
        else:
            _dispatch.require_jax()
    is_seeded = options.start_params_strategy in ("amn", "spearman")
    if not is_seeded:
        replaced["project_to_probability_constraints"] = lambda params_template, **_: (
            params_template
        )

    def with_fixed_values(params_template: pd.DataFrame, constraints: list[Any]) -> pd.DataFrame:
        return params_template.assign(value=likelihood.locate.fixed_values(constraints))

    pinned = families.constraints(likelihood.model, likelihood.index, likelihood.merged)
    if likelihood.acts_once:
        pinned += amendments.resting_constraints(likelihood.spec, likelihood.index)
    build = original.get_maximization_inputs(
        process_model=lambda _: likelihood.processed,
        get_params_index=lambda **_: likelihood.index,
        process_data=lambda **_: dict.fromkeys(Data._fields),
        create_parsing_info=lambda **_: None,
        calculate_sigma_scaling_factor_and_weights=lambda **_: (None, None),
        _partial_some_log_likelihood=lambda fun, **_: fun,
        get_constraints=lambda **arguments: get_constraints(**arguments) + pinned,
        # With one period there is no shock, and skillmodels appends a row for its bound.
        add_bounds=lambda **own: (
            add_bounds(**own).iloc[: len(likelihood.index)].set_axis(likelihood.index)
        ),
        enforce_fixed_constraints=with_fixed_values,
        get_spearman_start_params=original.get_spearman_start_params(
            process_data=lambda **_: _as_skillmodels_reads(likelihood)
        ),
        **replaced,
    )
    data = likelihood.data if is_seeded else None
    built = build(likelihood.spec, data, chs_options=options, fixed_params=fixed_params)
    return built["params_template"], list(map(selectable, built["constraints"]))


def with_our_likelihood(
    model_spec: ModelSpec,
    data: pd.DataFrame,
    split_dataset: int,
    *,
    chs_options: CHSEstimationOptions | None,
    fixed_params: pd.DataFrame | None,
    mesh: Mesh | None = None,
    weights: Any = None,
    own_starts: bool = True,
    measurement_models: Any = None,
) -> dict[str, Any]:
    if not isinstance(split_dataset, int):
        raise TypeError("`split_dataset` must be an integer.")
    likelihood = checked_likelihood(
        model_spec,
        data,
        chs_options,
        mesh,
        weights,
        acts_once=own_starts,
        measurement_models=measurement_models,
    )
    template, constraints = template_and_constraints(
        likelihood, fixed_params, own_starts=own_starts
    )
    if own_starts and likelihood.options.start_params_strategy == "amn":
        with progress.bar(None, "Start values", "passes") as report:
            template["value"] = Task(likelihood, template, constraints).best_start(report)
    functions = {name: getattr(likelihood, name) for name in _FUNCTIONS}
    return functions | {"constraints": constraints, "params_template": template}


def make_loglikeobs(
    spec: ModelSpec, data: pd.DataFrame, options: CHSEstimationOptions | None
) -> Callable[[Any], jax.Array]:
    _dispatch.require_jax()
    # The caller may be under `jit`, and skillmodels processes the model with JAX.
    with jax.core.eval_context():
        likelihood = checked_likelihood(spec, data, options)
        rows = Data(*(jax.device_put(_arguments.array("data", x)) for x in likelihood.rows))
    passes, n_params = Passes(likelihood.model), likelihood.model.n_params

    def loglikeobs(params: Any) -> jax.Array:
        vector = _arguments.shaped("params", params, (n_params,))
        values: jax.Array = passes.values(rows, vector)
        return values

    return loglikeobs
