"""Reading and checking the user's DataFrame, in float64."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skillmodels_rs._data import layout
from skillmodels_rs._data.layout import Labels
from skillmodels_rs._data.panel import Floats, Mask, Panel, filled, is_followed
from skillmodels_rs._filter.model import Positions
from skillmodels_rs._warnings import warn

# Individuals to gather at once, so that their rows stay in cache from one period to the next.
_BLOCK = 2048


class Needs(NamedTuple):
    """What a model reads of a frame."""

    updates: tuple[tuple[int, str], ...]
    """The filter's period and the column, for each update."""
    period_of: Positions
    """The period of each of the filter's periods."""
    is_measured: list[bool]
    """For each period, whether the model has a measurement in it."""
    controls: tuple[str, ...]
    observed_factors: tuple[str, ...]
    n_categories: Mapping[str, int]
    """Of each binary or ordered measurement."""


def _numbers(frame: pd.DataFrame, name: str) -> Floats:
    """A column, followed by the NaN to which the position −1 leads."""
    column = frame[name]
    if column.ndim != 1:
        raise ValueError(f"`data` has more than one column {name!r}. Drop or rename the others.")
    if column.dtype.kind in "biuf":
        return np.append(column.to_numpy(np.float64, na_value=np.nan), np.nan)
    problem = f"The column {name!r} of `data` must hold numbers, but has the type {column.dtype}"
    if column.dtype.kind in "mMc":
        raise ValueError(f"{problem}. Convert it to real numbers, such as years since some date.")
    try:
        return np.append(
            np.where(column.isna(), np.nan, column.astype(object)).astype(float), np.nan
        )
    except (TypeError, ValueError) as error:
        advice = (
            "Use the codes in place of the labels, as `read_stata` does with "
            "`convert_categoricals=False`."
            if isinstance(column.dtype, pd.CategoricalDtype)
            else "Replace such entries with numbers, or with NaN where they mean missing."
        )
        raise ValueError(f"{problem} ({error}). {advice}") from None


def _codes(frame: pd.DataFrame, name: str, n_categories: int) -> Floats:
    """Like `_numbers`, but an ordered categorical of labels counts its categories."""
    kind = getattr(frame[name], "dtype", None)
    if not (isinstance(kind, pd.CategoricalDtype) and kind.ordered):
        return _numbers(frame, name)
    if len(kind.categories) == n_categories:
        codes = np.append(frame[name].cat.codes.to_numpy(), -1)
        return np.where(codes < 0, np.nan, codes)
    if not kind.categories.isin(range(n_categories)).all():
        raise ValueError(
            f"The column {name!r} of `data` must have {n_categories} categories, but has "
            f"{kind.categories.tolist()}. Recode it with `.cat.set_categories`."
        )
    return _numbers(frame, name)


def _gather(frame: pd.DataFrame, needs: Needs, periods_of_fit: Labels) -> Panel:
    updates, period_of, is_measured, controls, observed, n_categories = needs
    found = layout.locate(frame.index, is_measured, periods_of_fit)

    by_column = defaultdict(list)
    for k, (t, name) in enumerate(updates):
        by_column[name].append((k, period_of[t]))
    if absent := [x for x in dict.fromkeys([*by_column, *controls, *observed]) if x not in frame]:
        raise ValueError(f"The model uses variables that are missing from `data`: {absent}.")
    rows, measurements = found.rows.T.copy(), np.empty((len(updates), len(found.ids)))
    is_unread = np.ones(len(frame) + 1, bool)
    is_unread[rows] = False
    unread, lost = np.flatnonzero(is_unread[:-1]), set()
    for name, places in by_column.items():
        column = (
            _codes(frame, name, n_categories[name])
            if name in n_categories
            else _numbers(frame, name)
        )
        column[np.isinf(column)] = np.nan
        lost.update(unread[~np.isnan(column[unread])].tolist())
        targets, periods = map(list, zip(*places, strict=True))
        for start in range(0, len(found.ids), _BLOCK):
            block = slice(start, start + _BLOCK)
            measurements[targets, block] = column.take(rows[periods, block])
    if lost:
        warn(
            f"The model ends with the period {found.periods[-1]}, so {len(lost)} later rows of "
            "`data` that have measurements are not read.",
            UserWarning,
        )
    return Panel(
        *found,
        index=frame.index.copy(deep=True),
        period_of=period_of,
        updates=updates,
        measurements=measurements,
        controls={name: _numbers(frame, name).take(rows) for name in controls},
        observed_factors={name: _numbers(frame, name).take(rows) for name in observed},
        is_dropped=np.zeros((len(period_of), len(found.ids)), bool),
    )


def _constant_measurements(panel: Panel, needs: Needs) -> Iterator[str]:
    is_constant = np.fmin.reduce(panel.measurements, 1) == np.fmax.reduce(panel.measurements, 1)
    for k in np.flatnonzero(
        is_constant & [name not in needs.n_categories for _, name in panel.updates]
    ):
        t, name = panel.updates[k]
        where = panel.name_of_period(panel.period_of[t])
        yield f"The measurement {name!r} has no variance in {where}. Remove it from that period."


def _gaps(panel: Panel, is_measured: Mask) -> Iterator[str]:
    needs_controls = panel.by_period(is_measured).any(axis=1)
    for name, table in panel.controls.items():
        for period in np.flatnonzero(np.isnan(table).all(axis=1) & needs_controls).tolist():
            where = panel.name_of_period(period)
            yield f"The control {name!r} is missing for everyone in {where}. Fill it in."
    is_read = panel.by_period(is_followed(is_measured))
    for name, table in panel.observed_factors.items():
        if len(gaps := np.argwhere(np.isnan(table) & is_read)):
            yield (
                f"The observed factor {name!r} is missing in {len(gaps)} rows that a later "
                f"measurement follows, first in {panel.name_of_row(*gaps[0])}. Fill it in and add "
                "a dummy for the gaps. Or, if it is continuous, make it a latent factor, measured "
                "once if it never changes."
            )


def _drop_rows_without_controls(panel: Panel, is_measured: Mask) -> None:
    """skillmodels' rule: where a control is missing, so are the measurements."""
    for table in panel.controls.values():
        panel.is_dropped[np.isnan(table)[panel.period_of] & is_measured] = True
    if not len(dropped := np.argwhere(panel.by_period(panel.is_dropped).T)):
        return
    for (t, _), row in zip(panel.updates, panel.measurements, strict=True):
        row[panel.is_dropped[t]] = np.nan
    examples = ", ".join(panel.name_of_row(period, i) for i, period in dropped[:3].tolist())
    warn(
        f"Set measurements to NaN where a control is missing. Rows affected: {len(dropped)}, "
        f"such as {examples}.",
        UserWarning,
    )


def _remove_infinities(panel: Panel, columns: dict[str, Floats], is_read: Mask) -> None:
    """They are an error where the filter reads them. Elsewhere any number will do."""
    for name, table in columns.items():
        if not (is_infinite := np.isinf(table)).any():
            continue
        if len(read := np.argwhere(is_infinite & panel.by_period(is_read))):
            raise ValueError(
                f"The column {name!r} of `data` is infinite in {len(read)} rows, first in "
                f"{panel.name_of_row(*read[0])}. Give it finite values, or drop those individuals."
            )
        table[is_infinite] = filled(table, ~np.isfinite(table), axis=1)[is_infinite]


def read(frame: pd.DataFrame, needs: Needs, periods_of_fit: Labels = ()) -> Panel:
    """Check and copy what a model uses of `frame`. After a fit, no variable needs to vary."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"`data` must be a DataFrame, but is a {type(frame).__name__}.")
    panel = _gather(frame, needs, periods_of_fit)
    is_measured = panel.is_measured()
    constants = () if periods_of_fit else _constant_measurements(panel, needs)
    if problems := [*constants, *_gaps(panel, is_measured)]:
        raise ValueError("\n- ".join(["The model cannot use `data`.", *problems]))
    _drop_rows_without_controls(panel, is_measured)
    is_measured &= ~panel.is_dropped
    _remove_infinities(panel, panel.controls, is_measured)
    _remove_infinities(panel, panel.observed_factors, is_followed(is_measured))
    return panel


def by_individual(frame: pd.DataFrame, panel: Panel, argument: str, name: Any) -> pd.Series:
    """The column that `argument` names, with one entry for each individual. It may be blank in
    rows without measurements."""
    if not isinstance(name, Hashable) or isinstance(name, bool):
        raise TypeError(
            f"`{argument}` must name a column of `data`, but is a {type(name).__name__}."
        )
    if name not in frame and name not in frame.index.names:
        raise ValueError(f"`{argument}` names the column {name!r}, which `data` does not have.")
    column = frame[name] if name in frame else frame.index.get_level_values(name)
    if column.ndim != 1:
        raise ValueError(f"`data` has more than one column {name!r}. Drop or rename the others.")
    codes, labels = pd.factorize(column)
    table, problem = np.append(codes, -1)[panel.rows], f"The column {name!r} of `data`"
    if len(blank := np.argwhere((table < 0) & panel.by_period(panel.is_measured()).T)):
        where = panel.name_of_row(*blank[0, ::-1])
        raise ValueError(f"{problem}, named by `{argument}`, is missing in {where}.")
    own = table.max(axis=1)
    if len(varying := np.flatnonzero(((table >= 0) & (table != own[:, None])).any(axis=1))):
        raise ValueError(
            f"{problem}, named by `{argument}`, must be constant within an individual, but "
            f"varies for {len(varying)} of them, such as {panel.ids[varying[0]]}."
        )
    return pd.Series(labels).reindex(own).rename(name)


def weights(frame: pd.DataFrame, panel: Panel, name: Any) -> Floats:
    """An individual without any measurement needs none."""
    values = _numbers(by_individual(frame, panel, "weights", name).to_frame(), name)[:-1]
    values[np.isnan(values) & ~panel.is_measured().any(axis=0)] = 0
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise ValueError(
            f"The weights in the column {name!r} must be finite and not negative, but "
            f"individual {panel.ids[bad[0]]} has {values[bad[0]]}."
        )
    if not values.any():
        raise ValueError(f"The weights in the column {name!r} are all zero.")
    return values
