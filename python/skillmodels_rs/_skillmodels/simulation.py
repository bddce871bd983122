"""skillmodels' `simulate_dataset`, from the model that its likelihood describes."""

from typing import Any

import numpy as np
import pandas as pd
from skillmodels import ModelSpec

from skillmodels_rs._filter.model import FIXED
from skillmodels_rs._skillmodels import model, original, predict


def simulate_dataset(model_spec: ModelSpec, params: pd.DataFrame, **arguments: Any) -> Any:
    """The linear predict takes the shocks to be anchored, and the simulation does not."""
    if model_spec.anchoring and predict.is_linear(model_spec):
        processed = predict.process(model_spec)
        index = model.params_index(processed)
        values = np.append(params["value"].reindex(index).to_numpy(float), FIXED)
        scales = values[model.anchoring(processed, index)[0][1:, : len(model_spec.factors)]]
        values[np.flatnonzero(index.isin(["shock_sds"], level=0))] /= np.abs(scales).ravel()
        params = pd.DataFrame({"value": values[: len(index)]}, index)
    return original.simulate_dataset()(model_spec, params, **arguments)
