"""`get_maximization_inputs` with our predict, or with our whole likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import pandas as pd
from jax.sharding import Mesh
from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.chs import maximization_inputs

from skillmodels_rs import _arguments
from skillmodels_rs._filter.model import Data
from skillmodels_rs._skillmodels import TESTED_VERSIONS, original, predict, verify, version, warn
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._skillmodels.model import check_sigma_points_scale

_FUNCTIONS = "loglike", "loglikeobs", "debug_loglike", "loglike_and_gradient", "scores"


def make_predict(spec: ModelSpec) -> predict.Predict:
    processed = predict.process(spec)
    for message in predict.differences(spec, processed):
        warn(message)
    return predict.Predict(spec, processed)


def with_our_predict(model_spec: ModelSpec, **arguments: Any) -> dict[str, Any]:
    check_sigma_points_scale(arguments["chs_options"] or CHSEstimationOptions())
    ours = make_predict(model_spec)

    def bind(**own: Any) -> Callable[..., Any]:
        function = maximization_inputs._partial_some_log_likelihood(**own)
        if "predict_func" not in function.keywords:
            raise RuntimeError("skillmodels-rs cannot find this version's predict step.")
        return partial(function, predict_func=ours)

    build = original.get_maximization_inputs(_partial_some_log_likelihood=bind)
    return build(model_spec, **arguments)


def _likelihood(*arguments: Any) -> Likelihood:
    likelihood = Likelihood(*arguments)
    if version() not in TESTED_VERSIONS:
        verify.on_a_few_individuals(likelihood)
    for message in likelihood.differences:
        warn(message)
    return likelihood


def with_our_likelihood(
    model_spec: ModelSpec,
    data: pd.DataFrame,
    split_dataset: int,
    chs_options: CHSEstimationOptions | None,
    fixed_params: pd.DataFrame | None,
    mesh: Mesh | None = None,
) -> dict[str, Any]:
    if not isinstance(split_dataset, int):
        raise TypeError("`split_dataset` must be an integer.")
    if not isinstance(fixed_params, pd.DataFrame | None):
        raise TypeError("`fixed_params` must be a DataFrame or None.")
    likelihood = _likelihood(model_spec, data, chs_options, mesh)
    # The constraints, the template and the start values stay skillmodels'.
    build = original.get_maximization_inputs(
        process_model=lambda _: likelihood.processed,
        process_data=lambda **_: dict.fromkeys(Data._fields),
        create_parsing_info=lambda **_: None,
        calculate_sigma_scaling_factor_and_weights=lambda **_: (None, None),
        _partial_some_log_likelihood=lambda fun, **_: fun,
    )
    inputs = build(model_spec, likelihood.data, chs_options=chs_options, fixed_params=fixed_params)
    return inputs | {name: getattr(likelihood, name) for name in _FUNCTIONS}


def make_loglikeobs(
    spec: ModelSpec, data: pd.DataFrame, options: CHSEstimationOptions | None
) -> Callable[[Any], jax.Array]:
    # The caller may be under `jit`, and skillmodels processes the data with JAX.
    with jax.core.eval_context():
        likelihood = _likelihood(spec, data, options)
        rows = Data(*(jax.device_put(_arguments.array("data", x)) for x in likelihood.rows))
    passes, n_params = likelihood.sample.passes, likelihood.model.n_params

    def loglikeobs(params: Any) -> jax.Array:
        vector = _arguments.shaped("params", params, (n_params,))
        values: jax.Array = passes.run("values", rows, vector)[0]
        return values

    return loglikeobs
