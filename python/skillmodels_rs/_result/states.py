"""The filtered or smoothed factors, as a frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter import reports
from skillmodels_rs._filter.model import FIXED, Model


def by_row(
    model: Model,
    is_endogenous: Sequence[bool],
    panel: Panel,
    params: Any,
    smoothed: bool,
    anchored: bool,
) -> pd.DataFrame:
    """On the user's own index, with NaN in the rows that the model does not read.

    With endogenous factors, a period has two of the filter's. They are measured in the second.
    """
    found = reports.run(model, panel.arrays(), params, "smoothed" if smoothed else "filtered")
    if anchored:
        values, n = np.append(params, FIXED), len(is_endogenous)
        scales = values[model.anchoring_scaling_factors[:, :n]]
        found["means"] = found["means"] * scales + values[model.anchoring_constants[:, :n]]
        found["sds"] = found["sds"] * np.abs(scales)
    periods, is_there = np.arange(len(panel.periods)), panel.rows >= 0
    first = np.searchsorted(panel.period_of, periods)
    last = np.searchsorted(panel.period_of, periods, side="right") - 1

    def column(table: Any, places: Any) -> Any:
        values = np.full(len(panel.index), np.nan)
        values[panel.rows[is_there]] = np.where(places >= 0, table[:, places], np.nan)[is_there]
        return values

    factors, columns = model.dynamics.latent_factors, []
    second = np.where(last > first, last, -1)
    for suffix, table in (("", found["means"]), ("_sd", found["sds"])):
        for j, name in enumerate(factors):
            places = second if is_endogenous[j] else first
            columns.append((name + suffix, column(table[..., j], places)))
    for k in range(len(model.weights)):
        columns.append((f"mixture_{k}", column(found["probabilities"][..., k], last)))
    names, values = zip(*columns, strict=True)
    return pd.DataFrame(np.column_stack(values), panel.index, list(names))
