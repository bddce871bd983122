"""skillmodels' `simulate_dataset`, from the model that its likelihood describes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import ModelSpec
from skillmodels.common import simulate_data

from skillmodels_rs._filter.model import FIXED, SWITCHES
from skillmodels_rs._skillmodels import amendments, model, original, predict


def _with_amendments(spec: ModelSpec, acts_once: bool, **arguments: Any) -> Any:
    info, parsed = arguments["transition_info"], arguments["parsed_params"]
    switched = amendments.switched(spec) if acts_once else ()
    function = amendments.Amendments(switched, amendments.ces_factors(spec)).of(info.func)
    steps, names = np.arange(len(parsed.shock_sds)), list(spec.factors)
    switches = 1.0 * np.array([amendments.is_resting(spec, names[j], steps) for j in switched]).T
    coefficients = dict(parsed.transition) | ({SWITCHES: switches} if switched else {})
    arguments["transition_info"] = replace(info, func=function)
    arguments["parsed_params"] = replace(parsed, transition=coefficients)
    return simulate_data._simulate_dataset(**arguments)


def simulate_dataset(
    acts_once: bool, /, model_spec: ModelSpec, params: pd.DataFrame, **arguments: Any
) -> Any:
    """The linear predict takes the shocks to be anchored, and the simulation does not."""
    if model_spec.anchoring and predict.is_linear(model_spec):
        processed = predict.process(model_spec)
        index = model.params_index(processed)
        values = np.append(params["value"].reindex(index).to_numpy(float), FIXED)
        scales = values[model.anchoring(processed, index)[0][1:, : len(model_spec.factors)]]
        values[np.flatnonzero(index.isin(["shock_sds"], level=0))] /= np.abs(scales).ravel()
        params = pd.DataFrame({"value": values[: len(index)]}, index)
    return original.simulate_dataset(
        _simulate_dataset=partial(_with_amendments, model_spec, acts_once)
    )(model_spec, params, **arguments)
