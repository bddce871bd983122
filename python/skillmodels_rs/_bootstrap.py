"""The result of a bootstrap."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap:
    """Estimates from resampled data. `se` and `ci` use the draws that converged."""

    estimates: pd.DataFrame
    """A row for each draw, labelled with its number, and a column for each parameter."""
    converged: pd.Series
    """Whether each draw passed the test of the fit."""
    has_error: pd.Series
    """False for the parameters that are fixed, unidentified or at a bound in the fit."""
    seed: int

    @staticmethod
    def join(parts: Iterable[Bootstrap]) -> Bootstrap:
        """One result from several ranges of draws."""
        import pandas as pd

        first, *_ = parts = list(parts)
        if not all(p.seed == first.seed and p.has_error.equals(first.has_error) for p in parts):
            raise ValueError("`parts` must come from one fit and one seed.")
        converged = pd.concat([part.converged for part in parts]).sort_index()
        if converged.index.has_duplicates:
            raise ValueError("`parts` must not share any draw.")
        estimates = pd.concat([part.estimates for part in parts]).sort_index()
        return Bootstrap(estimates, converged, first.has_error, first.seed)

    def se(self) -> pd.Series:
        """The standard deviation of each parameter's draws."""
        return self.estimates[self.converged].std().where(self.has_error).rename("standard_error")

    def ci(self, level: float = 0.95) -> pd.DataFrame:
        """The percentile interval, in the columns "ci_lower" and "ci_upper"."""
        if not 0 < level < 1:
            raise ValueError(f"`level` must lie between 0 and 1, but is {level}.")
        ends = self.estimates[self.converged].quantile([(1 - level) / 2, (1 + level) / 2]).T
        return ends.set_axis(["ci_lower", "ci_upper"], axis=1).where(self.has_error, axis=0)

    def __repr__(self) -> str:
        n_failed = int((~self.converged).sum())
        failures = f"{n_failed} did not converge, and `se` and `ci` leave them out"
        outcome = failures if n_failed else "all converged"
        return f"Bootstrap of {len(self.converged)} draws: {outcome}."
