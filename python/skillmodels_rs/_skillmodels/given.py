"""Parameters as users give them: a frame, a Series or a dict."""

import difflib
from collections.abc import Mapping
from typing import Any

import pandas as pd

from skillmodels_rs._warnings import listed, warn

_MOST_NAMED = 5


def _frame(argument: str, given: Any, index: pd.MultiIndex) -> pd.DataFrame | None:
    if isinstance(given, Mapping) and all(isinstance(key, tuple) for key in given):
        given = pd.Series(list(given.values()), pd.Index(list(given)))
    if isinstance(given, pd.Series):
        given = given.to_frame("value")
    if given is None or (isinstance(given, pd.DataFrame) and not len(given)):
        return None
    if not (isinstance(given, pd.DataFrame) and "value" in given and given.index.nlevels == 4):
        raise TypeError(
            f'`{argument}` must be a DataFrame with the column "value", a Series or a dict, '
            f"and name each parameter by four entries, such as {index[0]}."
        )
    if given.index.has_duplicates:
        given = given[~given.reset_index(allow_duplicates=True).duplicated().to_numpy()]
    if len(repeated := given.index[given.index.duplicated()]):
        raise ValueError(f"`{argument}` has different values for {listed(repeated.tolist())}.")
    return given


def _strangers(argument: str, frame: pd.DataFrame | None, index: pd.MultiIndex) -> str | None:
    """The rows that name no parameter, each with those that it might mean."""
    known = set() if frame is None else set(index.tolist())
    if frame is None or not (rows := [row for row in frame.index.tolist() if row not in known]):
        return None
    names = list(map(str, index.tolist()))
    lines = [
        f"{row}. The nearest are {listed(difflib.get_close_matches(str(row), names, cutoff=0))}."
        for row in rows[:_MOST_NAMED]
    ]
    return "\n  ".join(
        [f"{len(rows)} rows of `{argument}` name no parameter of the model:", *lines]
    )


def fixed_params(given: Any, index: pd.MultiIndex) -> pd.DataFrame | None:
    frame = _frame("fixed_params", given, index)
    if message := _strangers("fixed_params", frame, index):
        raise ValueError(message)
    return frame


def start_params(given: Any, index: pd.MultiIndex) -> pd.DataFrame | None:
    """They may come from a larger model."""
    frame = _frame("start_params", given, index)
    if message := _strangers("start_params", frame, index):
        warn(f"{message}\nThey are ignored.", UserWarning)
    return frame
