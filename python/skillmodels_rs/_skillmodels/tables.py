"""skillmodels' debug tables and its frames of states, from our filter."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import ModelSpec
from skillmodels.chs.process_debug_data import process_debug_data
from skillmodels.common.state_ranges import create_state_ranges

from skillmodels_rs._filter import reports
from skillmodels_rs._filter.model import FIXED, Data, Model
from skillmodels_rs._skillmodels import model as model_processing
from skillmodels_rs._skillmodels import predict


def debug_tables(model: Model, data: Data, params: Any, processed: Any) -> dict[str, Any]:
    wanted = "states", "log_mixture_weights", "loglikes", "residuals", "residual_sds"
    found = reports.run(model, data, params, "tables", *wanted)
    states, log_weights, loglikes, residuals, sds = (x.swapaxes(0, 1) for x in found.values())
    present = np.isfinite(data.measurements.T)[:, :, None]
    arrays = {
        "all_contributions": loglikes,
        "filtered_states": states,
        "log_mixture_weights": log_weights,
        "residuals": np.where(present, residuals, np.nan),
        "residual_sds": np.where(present, sds, np.nan),
    }
    # skillmodels reports each period's last measurement, and fails if there is none.
    info, periods = processed.update_info.copy(), model.periods
    only_anchors = ~np.isin(periods, periods[~model.is_anchoring])
    info.loc[only_anchors, "purpose"] = "measurement"
    tables: dict[str, Any] = process_debug_data(
        debug_data=arrays, model=replace(processed, update_info=info)
    )
    # It also numbers the periods that have measurements from zero.
    measured, filtered = np.unique(periods), tables["filtered_states"]
    filtered["aug_period"] = measured[filtered["aug_period"]]
    tables["state_ranges"] = create_state_ranges(filtered, processed.labels.latent_factors)
    return tables


def states_frame(model: Model, means: Any) -> pd.DataFrame:
    """The debug table "filtered_states". `means` is (n_obs, n_periods, n)."""
    measured, (n_obs, _, n) = np.unique(model.periods), means.shape
    ids, values = np.tile(np.arange(n_obs), len(measured)), means.swapaxes(0, 1)[measured]
    frame = pd.DataFrame(values.reshape(-1, n), ids, model.dynamics.latent_factors, copy=False)
    return frame.assign(aug_period=measured.repeat(n_obs), id=ids)


def anchor_states_df(
    *, states_df: pd.DataFrame, model_spec: ModelSpec, params: pd.DataFrame, use_aug_period: bool
) -> pd.DataFrame:
    """Unlike skillmodels' function, it gives each factor its own scale and constant."""
    processed, anchored = predict.process(model_spec), states_df.copy(deep=False)
    if not processed.anchoring.factors:
        return anchored
    index = model_processing.params_index(processed)
    values = np.append(params["value"].loc[index].to_numpy(float), FIXED)
    scales, constants = model_processing.anchoring(processed, index)
    # A model with anchoring has no augmented periods.
    periods = states_df["aug_period" if use_aug_period else "period"].to_numpy()
    for j, factor in enumerate(processed.labels.latent_factors):
        scale, constant = values[scales[periods, j]], values[constants[periods, j]]
        anchored[factor] = states_df[factor] * scale + constant
    return anchored
