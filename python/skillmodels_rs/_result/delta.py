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

    @property
    def errors(self) -> Vector:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def table(self, level: float) -> pd.DataFrame:
        return errors.table(self.values, self.errors, self.n_clusters, level)


def gradients(function: Function, verdict: Verdict) -> tuple[pd.Series, Vector]:
    """Its values, and their central differences."""
    params, index = verdict.estimate.params, verdict.index
    values = evaluate(function, pd.Series(params, index, name="value"))
    steps = np.clip(
        _STEP * np.array(verdict.estimate.units),
        1e-9 * np.abs(params),
        _STEP * (1 + np.abs(params)),
    )
    found = np.zeros((len(values), len(params)))

    def moved(at: int, to: float) -> Any:
        own = pd.Series(np.where(np.arange(len(params)) == at, to, params), index, name="value")
        return evaluate(function, own, values.index).to_numpy()

    for at in np.flatnonzero(verdict.status != "fixed").tolist():
        low, high = params[at] - steps[at], params[at] + steps[at]
        with np.errstate(all="ignore"):
            found[:, at] = (moved(at, high) - moved(at, low)) / (high - low)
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
    return Derived(values.mask(is_lost), covariance, found.n_clusters)
