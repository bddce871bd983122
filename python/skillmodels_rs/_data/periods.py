"""Which of the user's period labels belongs to which period of the model."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import Any

import pandas as pd

from skillmodels_rs._warnings import listed

_NUMBER = re.compile(r"((?:^-)?\d+(?:\.\d+)?)")
_MINUS = re.compile(r"(\b[tT]\s*|[\W_])[-−]\s*$")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T].+)?)?")


def _order(keys: Sequence[Any]) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__)


def _numbers_in(labels: list[str]) -> list[Decimal] | None:
    """The one number in which the labels differ, if it orders them beyond doubt."""
    pieces = [_NUMBER.split(label) for label in labels]
    if len({tuple(piece[::2]) for piece in pieces}) > 1 or len(pieces[0]) == 1:
        return None
    varying = [k for k in range(1, len(pieces[0]), 2) if len({piece[k] for piece in pieces}) > 1]
    k = varying[0] if varying else 1
    # "wave-2" follows "wave-1", but "t-2" and "wave -2" may well precede their "-1".
    if len(varying) > 1 or _MINUS.search(pieces[0][k - 1]):
        return None
    numbers = [Decimal(piece[k]) for piece in pieces]
    # "w98" may precede "w00", if they are years.
    if 0 <= min(numbers) <= max(numbers) < 100 and any(
        b - a > 50 for a, b in pairwise(sorted(numbers))
    ):
        return None
    # "v1.10" precedes "v1.9" as a decimal, and follows it as a version.
    as_versions = [tuple(map(int, piece[k].split("."))) for piece in pieces]
    are_plain_numbers = labels == [f"{number.normalize():f}" for number in numbers]
    return numbers if are_plain_numbers or _order(numbers) == _order(as_versions) else None


def _values(labels: list[Any]) -> list[Any] | None:
    """The numbers or dates that the labels stand for, if they are such and all differ."""
    values: list[Any] | None = labels
    if all(isinstance(label, str) for label in labels):
        dates = pd.to_datetime(labels, format="ISO8601", utc=True, errors="coerce")
        are_dates = all(map(_ISO_DATE.fullmatch, labels)) and not dates.hasnans
        values = dates.tolist() if are_dates else _numbers_in(labels)
    if values is None or len(set(values)) < len(values):
        return None
    try:
        sorted(values)
    except TypeError:
        return None
    return values


def _in_order(labels: pd.Index) -> list[Any] | None:
    if isinstance(labels, pd.CategoricalIndex) and labels.ordered:
        return list(labels.sort_values())
    items = labels.tolist()
    values = _values(items)
    return None if values is None else [items[k] for k in _order(values)]


def _by_counting(labels: list[Any], n_periods: int) -> list[int] | None:
    """Whole numbers count the periods if they fit in no other way, or start at zero."""
    values = _values(labels)
    if values is None or not all(isinstance(x, Real | Decimal) and x % 1 == 0 for x in values):
        return None
    periods = [int(x - values[0]) for x in values]
    fits = periods[-1] == n_periods - 1 or (values[0] == 0 and periods[-1] < n_periods)
    return periods if fits and periods == sorted(periods) else None


def _by_elimination(
    labels: list[Any], level: pd.Index, is_measured: Sequence[bool]
) -> list[int] | None:
    """The periods on which the index's full list of labels and the model's schedule agree."""
    readings = set()
    if isinstance(level, pd.CategoricalIndex) and len(level.categories) == len(is_measured):
        level = pd.CategoricalIndex(level.categories, dtype=level.dtype)
    if len(level) == len(is_measured) and not level.hasnans and (full := _in_order(level)):
        readings.add(tuple(map(full.index, labels)))
    if sum(is_measured) == len(labels):
        readings.add(tuple(t for t, measured in enumerate(is_measured) if measured))
    return list(readings.pop()) if len(readings) == 1 else None


def place(used: pd.Index, level: pd.Index, is_measured: Sequence[bool]) -> tuple[Any, ...]:
    """The label of each period of the model, or None for a wave without rows.

    `used` has the labels that occur in the data, and `level` all that the index knows.
    """
    n_periods, labels = len(is_measured), _in_order(used)
    if labels is None:
        raise ValueError(
            f"The period labels of `data` have no clear order: {listed(list(map(repr, used)))}. "
            "Use numbers, dates or an ordered categorical, as in "
            "`pd.Categorical(column, categories=[first, second, ...], ordered=True)`."
        )
    if isinstance(used, pd.CategoricalIndex) and labels != (own := list(used.sort_values())):
        raise ValueError(
            f"The period labels of `data` have two orders: their categories run {listed(own)}, and "
            f"their values {listed(labels)}. Make them an ordered categorical, as in "
            "`pd.Categorical(column, categories=[first, second, ...], ordered=True)`."
        )
    if len(labels) >= n_periods:
        return tuple(labels[:n_periods])
    periods = _by_counting(labels, n_periods) or _by_elimination(labels, level, is_measured)
    if periods is None:
        raise ValueError(
            f"The model has {n_periods} periods, but `data` has only the period labels "
            f"{listed(labels)}, and it is not clear which waves are absent. Add a row of missing "
            "values for each absent wave, as in `data.loc[(some_id, absent_label), :] = np.nan`."
        )
    return tuple(map(dict(zip(periods, labels, strict=True)).get, range(n_periods)))
