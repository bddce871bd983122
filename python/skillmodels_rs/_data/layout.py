"""Where each individual's row for each period is in the user's frame."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skillmodels_rs._data import periods as period_labels
from skillmodels_rs._filter.model import Positions
from skillmodels_rs._warnings import listed

_TIME = re.compile(r"\b(t|period|wave|year|time|date|age|round|month|quarter|grade|visit)s?\b")
_INDIVIDUAL = re.compile(r"id\b|\b(i|individual|person|child|subject|respondent|student|case)\b")


Labels = tuple[Any, ...]
"""One for each period of a model, or None for a wave without rows."""


class Layout(NamedTuple):
    ids: pd.Index
    periods: Labels
    rows: Positions
    differences: tuple[str, ...]


def _check(index: pd.Index) -> None:
    if index.nlevels != 2:
        raise ValueError(
            f"`data` must be indexed by individual and period, but has {index.nlevels} levels."
        )
    if index.empty:
        raise ValueError("`data` has no rows.")
    for kind, level, codes in zip(("id", "period label"), index.levels, index.codes, strict=True):
        if (is_missing := np.append(level.isna(), True)[codes]).any():
            raise ValueError(
                f"The index of `data` has a missing {kind} in {is_missing.sum()} rows, first at "
                f"position {is_missing.argmax()}. Fill it in, or drop those rows."
            )


def _sounds_like_time(name: Any) -> int:
    """1 for a name like "wave", −1 for one like "caseid", and otherwise 0."""
    words = re.sub(r"[^a-z]", " ", str(name).lower())
    return 1 if _TIME.search(words) else -bool(_INDIVIDUAL.search(words))


def _check_order_of_levels(names: Sequence[Any], n_ids: int, n_labels: int, n_periods: int) -> None:
    """The more the names point to (period, individual), the less the counts need to."""
    evidence = _sounds_like_time(names[0]) - _sounds_like_time(names[1])
    plausible = max(n_ids, n_periods)
    most_labels = {2: 0, 1: n_ids, 0: 2 * plausible}.get(evidence, 10 * plausible)
    if n_labels > most_labels:
        raise ValueError(
            f"`data` must be indexed by (individual, period), but its index {tuple(names)} looks "
            f"like (period, individual): it has {n_ids} and {n_labels} labels, for a model of "
            f"{n_periods} periods. Use `data.swaplevel()`. If the order is right, name the levels "
            '"id" and "period", and drop the periods after the model\'s last.'
        )


def _used(codes: Positions) -> Positions:
    return np.flatnonzero(np.bincount(codes))


def _table(ids: Positions, periods: Positions, rows: Positions, n_periods: int) -> Positions:
    """`rows` by individual and period. Later periods are left out."""
    table = np.full((ids.max() + 1, n_periods + 1), -1)
    table[ids, np.minimum(periods, n_periods, dtype=np.intp)] = rows
    return table[:, :n_periods].copy()


def _as_skillmodels_reads(index: pd.MultiIndex, n_periods: int) -> Positions:
    """It sorts the rows, and then takes the index's codes for the periods."""
    rows = pd.Series(np.arange(len(index)), index).sort_index()
    ids, periods = rows.index.codes
    return _table(np.cumsum(np.bincount(ids) > 0)[ids] - 1, periods, rows.to_numpy(), n_periods)


def locate(index: pd.Index, is_measured: Sequence[bool], of_fit: Labels = ()) -> Layout:
    """`is_measured` says for each period whether the model has a measurement in it. Labels mean
    what they meant in a fit, if it had them."""
    _check(index)
    n_periods = len(is_measured)
    (id_level, period_level), (id_codes, period_codes) = index.levels, index.codes
    used_ids, used_periods = _used(id_codes), _used(period_codes)
    _check_order_of_levels(index.names, len(used_ids), len(used_periods), n_periods)
    if index.has_duplicates:
        raise ValueError(
            "`data` must have one row for each individual and period, but repeats "
            f"{index[index.duplicated()].tolist()[0]}."
        )
    id_of_code = np.zeros(len(id_level), np.intp)
    id_of_code[used_ids], ids = id_level.take(used_ids).factorize(sort=True)
    used = period_level.take(used_periods)
    periods = (
        of_fit if set(used) <= set(of_fit) else period_labels.place(used, period_level, is_measured)
    )
    known = {label: t for t, label in enumerate(periods) if label is not None}
    period_of_code = np.array([known.get(label, n_periods) for label in period_level.tolist()])
    positions = np.arange(len(index))
    rows = _table(id_of_code[id_codes], period_of_code[period_codes], positions, n_periods)

    ids = ids.rename(index.names[0])
    if len(used_periods) > n_periods >= np.bincount(id_codes).max():
        raise ValueError(
            f"`data` has {len(used_periods)} period labels, and the model {n_periods} periods. No "
            "individual has more rows than that, so the labels are not the model's periods, as "
            "with cohorts that are labelled by the year of the survey. Label each row with the "
            "individual's own period, or drop the rows that the model should not read."
        )
    if np.array_equal(rows, _as_skillmodels_reads(index, n_periods)):
        return Layout(ids, periods, rows, ())
    labels = listed(["(no rows)" if label is None else label for label in periods])
    message = (
        f"skillmodels-rs reads the index of `data` as the periods {labels}, with the individuals "
        "sorted. skillmodels is misled by absent waves, by numbers in text, and by unused or "
        "unordered levels, and puts these rows elsewhere, so its results differ."
    )
    return Layout(ids, periods, rows, (message,))
