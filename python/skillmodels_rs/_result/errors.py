"""Standard errors by each method, and tables of them."""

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


def warn_of_gaps(found: _native.Covariance, method: str, index: pd.MultiIndex) -> None:
    """Of NaN errors that the parameters' statuses do not explain."""
    gaps, unit = found.gaps, "individual" if found.n_clusters is None else "cluster"
    for gap, reason in _GAPS.items():
        if gap in gaps:
            names = listed(index[[own == gap for own in gaps]])
            warn(
                f"Some parameters have no {method} standard error. "
                f"{reason.format(unit=unit)}:\n  {names}",
                FitWarning,
            )


def table(values: pd.Series, errors: Vector, n_clusters: Any, level: float) -> pd.DataFrame:
    """Student's t has one degree of freedom less than a value's effective number of clusters."""
    degrees = np.inf if n_clusters is None else np.maximum(np.asarray(n_clusters) - 1, 1)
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
