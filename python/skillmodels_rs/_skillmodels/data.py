"""From the user's DataFrame, through skillmodels' processing, to the filter's arrays."""

from typing import Any

import numpy as np
import pandas as pd
from skillmodels.common.process_data import process_data

from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._filter.sample import last_measured


def _clean(index: pd.MultiIndex) -> pd.MultiIndex:
    columns = (pd.factorize(index.get_level_values(k), sort=True) for k in range(2))
    (ids, id_labels), (periods, period_labels) = columns
    return pd.MultiIndex([id_labels, period_labels], [ids, periods], names=index.names)


def with_clean_index(data: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """skillmodels reads the index's codes, so its levels must be sorted and all in use.

    Also returns why skillmodels is wrong on the index as it was.
    """
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"`data` must be a DataFrame, but is a {type(data).__name__}.")
    index = data.index
    if index.nlevels != 2:
        raise ValueError(
            f"`data` must be indexed by individual and period, but has {index.nlevels} levels."
        )
    if index.empty:
        raise ValueError("`data` has no rows.")
    if index.has_duplicates:
        raise ValueError(
            "`data` must have one row for each individual and period, but repeats "
            f"{index[index.duplicated()].tolist()[0]}."
        )
    cleaned = data.set_axis(_clean(index))
    # skillmodels sorts the rows first, which can put the levels in order.
    read = pd.DataFrame(index=index).sort_index().index
    ids, periods = _clean(read).codes
    same_order = np.array_equal(pd.factorize(read.codes[0], sort=True)[0], ids)
    if same_order and np.array_equal(read.codes[1], periods):
        return cleaned, []
    return cleaned, [
        "The index of `data` has unused or unordered levels. skillmodels-rs reads it as if "
        "it were clean; skillmodels shifts the rows, so its results differ."
    ]


def process(data: pd.DataFrame, processed: Any) -> dict[str, Any]:
    arrays: dict[str, Any] = process_data(
        df=data,
        has_endogenous_factors=processed.endogenous_factors_info.has_endogenous_factors,
        labels=processed.labels,
        update_info=processed.update_info,
        anchoring_info=processed.anchoring,
        purpose="estimation",
    )
    return arrays


def by_individual(arrays: dict[str, Any], model: Model) -> Data:
    """Views, still in float32."""
    measurements, controls, observed = (np.asarray(arrays[name]) for name in Data._fields)
    controls, observed = controls[: model.n_periods], observed[: model.n_periods - 1]
    return Data(*(array.swapaxes(0, 1) for array in (measurements, controls, observed)))


def _spreads_missing_factors(model: Model) -> bool:
    """Whether the predict gives NaN where the observed factors are NaN."""
    n, n_all = len(model.dynamics.latent_factors), model.dynamics.n_all_factors
    states, _ = model.dynamics(
        np.ones((2, 1, n)),
        np.zeros((2, 1, n, n)),
        model.sigma_scaling_factor,
        model.sigma_weights,
        {key: np.full(length, 0.5) for key, length in model.dynamics.lengths.items()},
        np.ones(n),
        np.ones((2, n_all)),
        np.zeros((2, n_all)),
        np.outer([1, np.nan], np.ones(n_all - n)),
    )
    return bool((np.isfinite(states[0]) & np.isnan(states[1])).any())


def without_gaps(arrays: Data, model: Model, data: pd.DataFrame, processed: Any) -> Data:
    """skillmodels blanks the observed factors of a row that lacks a control.

    Before a later measurement that is an error. After the last one any number will do,
    and unlike NaN it leaves the gradient finite.
    """
    observed = arrays.observed_factors
    blank = np.isnan(observed)
    if not blank.any() or not _spreads_missing_factors(model):
        return arrays
    is_read = np.arange(model.n_periods - 1) < last_measured(model, arrays)[:, None]
    if len(spoiled := np.argwhere(blank.any(axis=2) & is_read)):
        labels = processed.labels
        rows = {(row, labels.aug_periods_to_periods[aug_period]) for row, aug_period in spoiled}
        row, period = min(rows)
        ids, periods = data.index.levels
        case = data.loc[[(ids[row], periods[period])]]
        missing = [name for name in labels.controls[1:] if case[name].isna().any()]
        raise ValueError(
            f"`data` lacks the controls {missing} in period {periods[period]} for "
            f"individual {ids[row]}. skillmodels then drops that row's observed "
            f"factors, which the transition needs. Rows affected: {len(rows)}. Fill "
            "in the controls, or set those rows' measurements to NaN."
        )
    known = np.take_along_axis(observed, blank.argmin(axis=0)[None], axis=0)
    return arrays._replace(observed_factors=np.where(blank, known, observed))
