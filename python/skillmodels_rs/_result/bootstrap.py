"""The result of a bootstrap."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skillmodels_rs._arguments import require_level
from skillmodels_rs._imports import Deferred

if TYPE_CHECKING:
    import pandas as pd
else:
    pd = Deferred("pandas")

# It stands for infinity where quantiles are interpolated.
_HUGE = 1e300


Function = Callable[[Any], Any]
"""From a Series of parameters to a number or a Series."""


def evaluate(function: Function, params: pd.Series, index: pd.Index | None = None) -> pd.Series:
    """Its result as a Series, which must have the `index` if there is one."""
    if not callable(function):
        raise TypeError(f"`function` must be callable, but is a {type(function).__name__}.")
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        result = function(params)
    labelled = pd.Series(result) if isinstance(result, dict) else result
    numbers = np.atleast_1d(np.asarray(labelled))
    if numbers.dtype.kind not in "iuf" or numbers.ndim != 1 or not numbers.size:
        raise TypeError(
            f"`function` must return a number or a Series of numbers, but returns {result!r}."
        )
    found = pd.Series(numbers.astype(float), getattr(labelled, "axes", [None])[0])
    if index is not None and not found.index.equals(index):
        raise ValueError("`function` must return the same entries for all parameters.")
    return found


def _despite_gaps(
    function: Function, params: pd.Series, index: pd.Index | None = None
) -> pd.Series:
    """NaN for each result that reads a NaN. Fillings tell, as pandas' sums would skip it."""
    found = evaluate(function, params, index)
    for size in (1e3, -2e3) if params.hasnans else ():
        filled = params.where(params.notna(), size * (2 + np.sin(np.arange(len(params)))))
        found = found.where(evaluate(function, filled, found.index) == found)
    return found


def percentiles(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """Of each column. NaN draws are left out, and infinite ones stay in."""
    ends = draws.clip(-_HUGE, _HUGE).quantile([(1 - level) / 2, (1 + level) / 2]).T
    ends = ends.mask(ends.abs() > np.sqrt(_HUGE), np.copysign(np.inf, ends))
    return ends.set_axis(["ci_lower", "ci_upper"], axis=1)


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """Estimates from resampled data. `se` and `ci` use the draws that converged."""

    estimates: pd.DataFrame
    """A row for each draw, labelled with its number, and a column for each parameter. A parameter
    is NaN in a draw that does not identify it, and infinite in one where it diverges."""
    converged: pd.Series
    """Whether each draw passed the test of the fit."""
    has_error: pd.Series
    """Whether each parameter is estimated in the fit, and rests on more than one cluster."""
    has_interval: pd.Series
    """The same, but true also for a parameter at a bound."""
    seed: int
    n_units: int
    """How many individuals or clusters each draw takes."""
    loglikelihood: float
    """Of the fit to the whole sample."""
    params: pd.Series
    """Its estimates, with NaN for those that are arbitrary."""

    @staticmethod
    def join(parts: Iterable[Bootstrap]) -> Bootstrap:
        """One result from several ranges of draws.

        Args:
            parts: Results of `bootstrap`, from one fit and one seed.
        """
        parts = list(parts) if isinstance(parts, Iterable) else []
        if not parts or not all(isinstance(part, Bootstrap) for part in parts):
            raise TypeError("`parts` must be a list of one or more results of `bootstrap`.")
        if not all(map(parts[0]._is_like, parts)):
            raise ValueError("`parts` must come from one fit and one seed.")
        converged = pd.concat([part.converged for part in parts]).sort_index()
        if converged.index.has_duplicates:
            raise ValueError("`parts` must not share any draw.")
        estimates = pd.concat([part.estimates for part in parts]).sort_index()
        return replace(parts[0], estimates=estimates, converged=converged)

    def _is_like(self, other: Bootstrap) -> bool:
        """Each job of an array may repeat the fit, and its last digits depend on the machine."""
        return (
            (self.seed, self.n_units) == (other.seed, other.n_units)
            and self.has_error.equals(other.has_error)
            and abs(self.loglikelihood - other.loglikelihood) < 0.01
        )

    def se(self) -> pd.Series:
        """The standard deviation of each parameter's draws. NaN if it diverges in any."""
        draws = self.estimates[self.converged]
        is_finite = ~np.isinf(draws).any()
        return (
            draws.loc[:, self.has_error & is_finite]
            .std()
            .reindex(draws.columns)
            .rename("standard_error")
        )

    def ci(self, level: float = 0.95) -> pd.DataFrame:
        """The percentile interval, in the columns "ci_lower" and "ci_upper".

        Args:
            level: The share of the draws that it holds.
        """
        require_level(level)
        return percentiles(self.estimates[self.converged], level).where(self.has_interval, axis=0)

    def derive(self, function: Function, level: float = 0.95) -> pd.DataFrame:
        """A table of functions of the parameters, with their percentile intervals.

        Args:
            function: Takes the Series of values, and returns a number or a Series.
            level: The share of the draws that an interval holds.
        """
        require_level(level)
        with np.errstate(all="ignore"):
            values = _despite_gaps(function, self.params)
        # What has no interval is arbitrary in each draw, unless it is the same in all.
        draws = self.estimates[self.converged]
        draws = draws.loc[:, self.has_interval | (draws == self.params).all()].reindex(
            columns=draws.columns
        )
        with np.errstate(all="ignore"):
            rows = [
                _despite_gaps(function, row, values.index).to_numpy() for _, row in draws.iterrows()
            ]
            found = pd.DataFrame(np.reshape(rows, (-1, len(values))), columns=values.index)
            errors = found.std().mask(np.isinf(found).any())
        tails = pd.concat([(found <= 0).sum(), (found >= 0).sum()], axis=1).min(axis=1)
        table = pd.DataFrame({"value": values, "standard_error": errors})
        table[["ci_lower", "ci_upper"]] = percentiles(found, level).to_numpy()
        counts = found.count()
        return table.assign(
            p_value=(2 * (tails + 1) / (counts + 1)).clip(upper=1).where(counts > 0)
        )

    def __repr__(self) -> str:
        n_failed = int((~self.converged).sum())
        failures = f"{n_failed} did not converge, and `se` and `ci` leave them out"
        outcome = failures if n_failed else "all converged"
        return f"Bootstrap of {len(self.converged)} draws: {outcome}."
