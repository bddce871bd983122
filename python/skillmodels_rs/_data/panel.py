"""A data set as the filter reads it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skillmodels_rs._filter.model import Data, Model, Positions

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Panel:
    """What a model of T periods reads of a frame. It shares no memory with the frame.

    The filter's periods are the augmented ones: endogenous factors split each period in two.
    """

    ids: pd.Index
    periods: tuple[Any, ...]
    """The user's label for each of the T periods, or None for a wave without rows."""
    rows: Positions
    """(n_obs, T): positions in the user's frame, or −1."""
    differences: tuple[str, ...]
    """Why skillmodels would read the frame otherwise."""
    index: pd.MultiIndex
    """The user's own."""
    period_of: Positions
    """The period of each of the filter's periods."""
    updates: tuple[tuple[int, str], ...]
    """The filter's period and the column, for each update."""
    measurements: Floats
    """(n_updates, n_obs), finite or NaN."""
    controls: dict[str, Floats]
    """(T, n_obs) for each column, like the observed factors."""
    observed_factors: dict[str, Floats]
    is_dropped: Mask
    """Where a control is missing, so that the measurements are too; by the filter's period."""

    def arrays(self) -> Data:
        """As in skillmodels, a row that was dropped has no observed factors either."""
        ones = np.ones(self.rows.T.shape)
        # The observed factors are stacked behind the ones too, as there may be none.
        controls, observed = (
            np.stack([ones, *columns.values()], axis=2).take(self.period_of, 0)
            for columns in (self.controls, self.observed_factors)
        )
        observed[self.is_dropped] = np.nan
        return Data(
            self.measurements.T, controls.swapaxes(0, 1), observed[:-1, :, 1:].swapaxes(0, 1)
        )

    def frame(self) -> pd.DataFrame:
        """A balanced frame that skillmodels reads rightly. Ids and periods count from zero."""
        covariates = self.controls | self.observed_factors
        names = dict.fromkeys([*(name for _, name in self.updates), *covariates])
        values = np.full((len(names), *self.rows.shape), np.nan)
        columns = dict(zip(names, values.swapaxes(1, 2), strict=True))
        for (t, name), measured in zip(self.updates, self.measurements, strict=True):
            column = columns[name][self.period_of[t]]
            np.fmax(column, measured, out=column)
        for name, table in covariates.items():
            # skillmodels asks for controls in a wave without measurements, and for all observed
            # factors, also where the filter reads none.
            is_unread = np.isnan(table).all(axis=1, keepdims=True) | (name in self.observed_factors)
            columns[name][:] = np.where(np.isnan(table) & is_unread, 0, table)
        index = pd.MultiIndex.from_product(map(range, self.rows.shape), names=["id", "period"])
        return pd.DataFrame(values.reshape(len(names), -1).T, index, list(names), copy=False)

    def name_of_period(self, period: int) -> str:
        label = self.periods[period]
        return f"the model's period {period} (no rows)" if label is None else f"period {label}"

    def name_of_row(self, period: int, individual: int) -> str:
        return f"{self.name_of_period(period)} for individual {self.ids[individual]}"

    def is_measured(self) -> Mask:
        """Whether an individual has any measurement; a row for each of the filter's periods."""
        result = np.zeros_like(self.is_dropped)
        for (t, _), row in zip(self.updates, self.measurements, strict=True):
            result[t] |= ~np.isnan(row)
        return result

    def by_period(self, mask: Mask) -> Mask:
        """From a row for each of the filter's periods to one for each of the T."""
        return np.stack([mask[self.period_of == t].any(axis=0) for t in range(len(self.periods))])


def is_followed(is_measured: Mask) -> Mask:
    """Whether a later period has a measurement, so that this one's transition matters."""
    result = np.zeros_like(is_measured)
    result[:-1] = np.logical_or.accumulate(is_measured[:0:-1])[::-1]
    return result


def filled(values: Floats, is_gap: Mask, axis: int) -> Floats:
    """Gaps take another individual's value. `axis` is that of the individuals."""
    return np.where(
        is_gap, np.take_along_axis(values, is_gap.argmin(axis, keepdims=True), axis), values
    )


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


def check_observed_factors(panel: Panel, model: Model) -> None:
    """They are blank where a control is missing. Before a later measurement that is an error."""
    if not (panel.observed_factors and panel.is_dropped.any() and _spreads_missing_factors(model)):
        return
    is_spoilt = panel.by_period(panel.is_dropped & is_followed(panel.is_measured()))
    if len(spoilt := np.argwhere(is_spoilt.T)):
        individual, period = spoilt[0].tolist()
        missing = [name for name, x in panel.controls.items() if np.isnan(x[period, individual])]
        raise ValueError(
            f"`data` lacks the controls {missing} in {panel.name_of_row(period, individual)}. "
            "skillmodels then drops that row's observed factors, which the transition needs. "
            f"Rows affected: {len(spoilt)}. Fill in the controls, or set those rows' "
            "measurements to NaN."
        )
