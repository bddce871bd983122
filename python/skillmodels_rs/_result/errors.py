"""Standard errors by each method, and tables of them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from skillmodels_rs import _native
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._fit.clusters import Design
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._native import Gap, Method
from skillmodels_rs._warnings import FitWarning, listed, warn

_METHODS = {"jacobian": Method.Jacobian, "hessian": Method.Hessian}
_GAPS = {
    Gap.FewIndividuals: (
        "Too few individuals inform them for the outer product of the scores. The methods "
        '"robust" and "hessian" have their errors'
    ),
    Gap.NotConcave: "The Hessian does not curve down in every direction",
    Gap.OneUnit: "They rest on a single {unit}, without which they would not be identified",
}


def covariance(
    verdict: Verdict, method: str, design: Design | None, report: Progress
) -> _native.Covariance:
    """With a `design`, it is the sandwich by cluster."""
    return verdict.estimate.covariance(_METHODS.get(method, Method.Robust), design, report)


def warn_of_gaps(gaps: list[Gap | None], method: str, is_clustered: bool, index: pd.Index) -> None:
    """Of NaN errors that the parameters' statuses do not explain."""
    for gap, reason in _GAPS.items():
        if gap in gaps:
            names = listed(index[[own == gap for own in gaps]])
            reason = reason.format(unit="cluster" if is_clustered else "individual")
            warn(
                f"Some estimates have no {method} standard error. {reason}:\n  {names}", FitWarning
            )


class Errors:
    """An estimate's covariance by one method."""

    def __init__(
        self, verdict: Verdict, method: str, design: Design | None, report: Progress
    ) -> None:
        self.verdict, self.method, self._is_clustered = verdict, method, design is not None
        self.native = covariance(verdict, method, design, report)

    def warn(self, gaps: list[Gap | None], index: pd.Index) -> None:
        warn_of_gaps(gaps, self.method, self._is_clustered, index)

    @cached_property
    def _matrix(self) -> Vector:
        return self.native.matrix()

    @cached_property
    def n_clusters(self) -> list[float] | None:
        return self.native.n_clusters()

    def matrix(self) -> Vector:
        """Of the parameters. It warns."""
        self.warn(self.native.gaps, self.verdict.index)
        return self._matrix


def degrees_of_freedom(n_clusters: Any) -> Any:
    """One less than a value's effective number of clusters."""
    return np.inf if n_clusters is None else np.fmax(np.asarray(n_clusters) - 1, 1)


def table(values: pd.Series, errors: Vector, n_clusters: Any, level: float) -> pd.DataFrame:
    degrees = degrees_of_freedom(n_clusters)
    reach = special.stdtrit(degrees, (1 + level) / 2) * errors
    with np.errstate(divide="ignore", invalid="ignore"):
        p_values = 2 * special.stdtr(degrees, -np.abs(values.to_numpy()) / errors)
    columns = {
        "value": values,
        "standard_error": errors,
        "ci_lower": values - reach,
        "ci_upper": values + reach,
    }
    return pd.DataFrame(columns | {"p_value": p_values}, values.index)
