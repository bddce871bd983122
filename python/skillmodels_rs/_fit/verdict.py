"""What a search has found, in words."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from skillmodels_rs import _native
from skillmodels_rs._native import Outcome, Status
from skillmodels_rs._warnings import listed

_STATUSES = {
    Status.Estimated: "estimated",
    Status.Fixed: "fixed",
    Status.Unused: "unused",
    Status.AtBound: "at bound",
    Status.Unidentified: "unidentified",
    Status.Diverges: "diverges",
}
_MESSAGES = {
    Outcome.Converged: "Converged: the maximum is less than 0.01 standard errors away.",
    Outcome.NoStepImproves: (
        "Converged: no step improves the fit. Kinks or jumps of the likelihood prevent the "
        "score test."
    ),
    Outcome.AtEdge: (
        "Not converged: the likelihood rises towards parameters at which it is not finite."
    ),
    Outcome.OutOfPasses: "Not converged: the likelihood was still rising when the search stopped.",
    Outcome.Stalled: (
        "Not converged: the search stalled where the score test fails. Restrict the model, or "
        "centre variables that lie very far from zero."
    ),
    Outcome.Saddle: "Not converged: this is a saddle point, from which the likelihood rises.",
}
_MOST_GROUPS = 8


@dataclass(frozen=True)
class Verdict:
    estimate: _native.Estimate
    index: pd.MultiIndex

    @property
    def message(self) -> str:
        estimate = self.estimate
        if estimate.outcome != Outcome.Collapsed:
            return _MESSAGES[estimate.outcome]
        if estimate.collapsed_sd is None:
            return (
                f"Not converged: mixture_{estimate.small_component} holds fewer individuals than "
                "it has parameters. Use fewer components."
            )
        _, period, name, _ = self.index[estimate.collapsed_sd]
        return (
            f"Not converged: a mixture component has collapsed on one value of {name!r} in period "
            f"{period}, where the likelihood has no maximum. Declare that measurement ordered or "
            "censored, or use fewer components."
        )

    @cached_property
    def status(self) -> np.ndarray:
        return np.array([_STATUSES[own] for own in self.estimate.statuses])

    def having(self, status: str) -> pd.MultiIndex:
        return self.index[self.status == status]

    def caveats(self, advice: str) -> list[str]:
        """Why some parameters have no standard error. The `advice` is for unidentified ones."""
        found, groups = [], np.array(self.estimate.groups, float)
        if len(labels := np.unique(groups[self.status == "unidentified"])):
            lines = [listed(self.index[groups == own], 40) for own in labels[:_MOST_GROUPS]]
            lines += [f"and {len(labels) - _MOST_GROUPS} more groups"] * (len(labels) > len(lines))
            found.append(
                "Some parameters are not identified, so their estimates are arbitrary and their "
                "standard errors NaN. Those in one line can move together without changing the "
                "likelihood:\n  " + "\n  ".join(lines) + advice
            )
        if len(diverging := self.having("diverges")):
            is_technology = diverging.isin(["transition", "kappa", "investment_eq"], level=0)
            causes = {
                "A transition function is best in its limit, as when a CES function turns into a "
                "minimum. Fix one of these, or choose a simpler function": diverging[is_technology],
                "A measurement is predicted perfectly, as when all who have a dummy give the same "
                "answer. Drop that control or that measurement": diverging[~is_technology],
            }
            found.append(
                "Some parameters diverge: the likelihood rises without end as they grow. Their "
                "values are arbitrary and their standard errors NaN."
                + "".join(
                    f"\n{cause}:\n  {listed(own)}" for cause, own in causes.items() if len(own)
                )
            )
        if len(at_bounds := self.having("at bound")):
            found.append(
                "Some parameters are at a bound. Their standard errors are NaN, and those of the "
                f"others hold them fixed:\n  {listed(at_bounds)}"
            )
        return found
