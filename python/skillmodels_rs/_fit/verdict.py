"""What a search has found, in words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skillmodels_rs import _native
from skillmodels_rs._filter.model import Positions

_FIXED, _AT_BOUND = -2, -3
_MESSAGES = {
    "Converged": "Converged: no feasible direction is worth more than 0.01 standard errors.",
    "NoStepImproves": (
        "Converged: no step improves the fit. Kinks or jumps of the likelihood prevent the "
        "test of the scores."
    ),
    "AtEdge": "Not converged: the likelihood rises towards parameters at which it is not finite.",
    "OutOfPasses": "Not converged: the likelihood was still rising when the search stopped.",
}


def listed(index: pd.Index, most: int = 12) -> str:
    more = f" and {len(index) - most} more" if len(index) > most else ""
    return ", ".join(map(str, index[:most])) + more


@dataclass(frozen=True)
class Verdict:
    fit: _native.Fit
    index: pd.MultiIndex

    def __post_init__(self) -> None:
        if self.fit.outcome not in _MESSAGES:
            raise ValueError(
                "The likelihood or its gradient is not finite at the start values. Give others "
                "in `start_params`."
            )

    @property
    def message(self) -> str:
        return _MESSAGES[self.fit.outcome]

    @cached_property
    def _standings(self) -> Positions:
        return np.array(self.fit.standings())

    @property
    def is_free(self) -> np.ndarray:
        return np.asarray(self._standings != _FIXED)

    @property
    def status(self) -> np.ndarray:
        names = np.array(["unidentified", "estimated", "fixed", "at bound"])
        return np.asarray(names[np.maximum(-self._standings, 0)])

    @property
    def at_bounds(self) -> pd.MultiIndex:
        return self.index[self._standings == _AT_BOUND]

    @property
    def unidentified(self) -> pd.MultiIndex:
        return self.index[self._standings >= 0]

    def caveats(self) -> list[str]:
        """Why some parameters have no standard error."""
        found, most = [], 8
        if len(groups := np.unique(self._standings[self._standings >= 0])):
            lines = [f"  {listed(self.index[self._standings == own], 40)}" for own in groups[:most]]
            found.append(
                "Some parameters are not identified, so their estimates are arbitrary and their "
                "standard errors NaN. Those in one line can move together without changing the "
                "likelihood:\n"
                + "\n".join(lines)
                + (f"\n  and {len(groups) - most} more groups" if len(groups) > most else "")
            )
        if len(self.at_bounds):
            found.append(
                "Some parameters are at a bound. Their standard errors are NaN, and those of the "
                f"others hold them fixed:\n  {listed(self.at_bounds)}"
            )
        return found
