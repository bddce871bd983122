"""Tables of functions of the parameters; see `src/estimate/delta.rs`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result import errors
from skillmodels_rs._result.bootstrap import Function, evaluate
from skillmodels_rs._warnings import FitWarning, listed, warn

# The step of a difference, in a parameter's standard errors given the others.
_STEP = 1e-3


class Derived(NamedTuple):
    values: pd.Series
    """NaN for one that the data do not determine."""
    covariance: Vector
    """NaN for one that has no error."""
    n_clusters: Any
    gradients: Vector

    @property
    def errors(self) -> Vector:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def table(self, level: float) -> pd.DataFrame:
        return errors.table(self.values, self.errors, self.n_clusters, level)


def _difference(function: Function, params: pd.Series, labels: pd.Index, move: Vector) -> Any:
    """A central one along `move`, with the change of the parameters as it was rounded."""
    sizes, lengths = np.abs(params.to_numpy()[move != 0]), np.abs(move[move != 0])
    step = move * min(
        max(_STEP, 1e-9 * (sizes / lengths).min()), _STEP * ((1 + sizes) / lengths).min()
    )
    low, high = params - step, params + step
    ends = [evaluate(function, own, labels).to_numpy() for own in (low, high)]
    return ends[1] - ends[0], (high - low).to_numpy()


def gradients(function: Function, verdict: Verdict) -> tuple[pd.Series, Vector]:
    """Its values, and their derivatives.

    A parameter's own difference says whether it is read. The derivatives come from differences
    along the coordinates, as an intercept and the slope of a distant control belong together.
    """
    estimate, status = verdict.estimate, verdict.status
    params = pd.Series(estimate.params, verdict.index, name="value")
    values, units = evaluate(function, params), np.array(estimate.units)
    found, positions = np.zeros((len(values), len(params))), np.arange(len(params))
    with np.errstate(all="ignore"):
        for at in np.flatnonzero((status != "fixed") & (units > 0)):
            move = (positions == at) * units
            found[:, at] = _difference(function, params, values.index, move)[0]
        is_read = (found != 0) & (status != "at bound")
        read = np.flatnonzero(is_read.any(axis=0))
        moves = estimate.moves(read.tolist())
        rises, runs = [], []
        for column in moves.T[moves.any(axis=0)]:
            move = np.bincount(read, column, len(params))
            rise, run = _difference(function, params, values.index, move)
            size = np.abs(run[read] / units[read]).max()
            rises.append(rise / size)
            runs.append(run / size)
    changes, steps = np.reshape(rises, (-1, len(values))), np.reshape(runs, (-1, len(params)))
    for own, is_own, change in zip(found, is_read, changes.T, strict=True):
        matrix = steps[:, is_own]
        if np.isfinite(change).all():
            scales = np.abs(matrix).max(axis=0, initial=1e-300)
            own[is_own] = np.linalg.lstsq(matrix / scales, change, 1e-14)[0] / scales
        else:
            own[is_own] = np.nan
    return values, found


def method(values: pd.Series, slopes: Vector, source: errors.Errors) -> Derived:
    """Fixed parameters and those at a bound count as constants. It warns of each NaN."""
    status, index = source.verdict.status, values.index
    reads_bound = (slopes[:, status == "at bound"] != 0).any(axis=1)
    slopes = np.where(np.isin(status, ["fixed", "at bound"]), 0, slopes)
    is_broken = ~(np.isfinite(slopes).all(axis=1) & np.isfinite(values.to_numpy()))
    found = source.native.delta(np.where(is_broken[:, None], 0, slopes))
    is_lost, covariance = np.array(found.is_lost, bool), found.covariance
    is_held = reads_bound & (covariance.diagonal() == 0) & ~is_lost & ~is_broken
    causes = {
        "change with an unidentified, unused or diverging parameter, so they are NaN": is_lost,
        "or their derivatives are not finite, so they have no error": is_broken,
        "only move with parameters at a bound, so they have no error": is_held,
    }
    for cause, is_among in causes.items():
        if is_among.any():
            warn(f"Some quantities {cause}:\n  {listed(index[is_among])}", FitWarning)
    gaps = [None if lost else gap for gap, lost in zip(found.gaps, is_lost, strict=True)]
    source.warn(gaps, index)
    is_blank = is_lost | is_broken | is_held | np.array([gap is not None for gap in gaps], bool)
    covariance[is_blank] = covariance[:, is_blank] = np.nan
    return Derived(values.mask(is_lost), covariance, found.n_clusters, slopes)
