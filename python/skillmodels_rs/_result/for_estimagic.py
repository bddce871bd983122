"""estimagic's `LikelihoodResult`, holding our covariances."""

from typing import Any

import numpy as np
import pandas as pd
from estimagic import LikelihoodResult
from estimagic.shared_covs import FreeParams

from skillmodels_rs._fit import progress
from skillmodels_rs._fit.clusters import Design, clustered, stratified
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result import errors
from skillmodels_rs._warnings import warn

Methods = dict[str, Design | None]


def methods(options: dict[str, Any], n_obs: int) -> Methods:
    """The methods that estimagic offers under these `estimate_ml_options`."""
    has_scores, has_hessian = (
        options.get("jacobian") is not False,
        options.get("hessian", False) is not False,
    )
    if not (has_scores or has_hessian):
        raise ValueError("`estimate_ml_options` must leave the `jacobian` or the `hessian` on.")
    offered = {"jacobian": has_scores, "hessian": has_hessian, "robust": has_scores and has_hessian}
    found: Methods = {name: None for name, is_offered in offered.items() if is_offered}
    if (design := options.get("design_info")) is None:
        return found
    if not isinstance(design, pd.DataFrame) or len(design) != n_obs:
        raise ValueError(
            f"`design_info` must be a DataFrame with a row for each of the {n_obs} individuals."
        )
    if "weight" in design:
        warn(
            "The column `weight` of `design_info` changes neither the estimates nor their errors. "
            "For a weighted fit, use `skillmodels_rs.fit(..., weights=...)`.",
            UserWarning,
        )
    if "robust" in found and "psu" in design:
        found["cluster_robust"] = clustered(design["psu"])
        if {"strata", "fpc"} <= set(design):
            found["strata_robust"] = stratified(design["psu"], design["strata"], design["fpc"])
    return found


def likelihood_result(
    verdict: Verdict, offered: Methods, optimize_result: Any, design_info: Any
) -> Any:
    fit, is_free, covariances = verdict.estimate, verdict.status != "fixed", {}
    with progress.bar(None, "Standard errors", "passes") as report:
        for name, design in offered.items():
            found = errors.covariance(verdict, name, design, report)
            errors.warn_of_gaps(found.gaps, name, design is not None, verdict.index)
            covariances[name] = found.matrix()[np.ix_(is_free, is_free)]
    names = np.array(["_".join(map(str, entry)) for entry in verdict.index], object)
    reason = "only the covariances are kept. See `skillmodels_rs.get_maximization_inputs`"
    unused: Any = None
    result: Any = LikelihoodResult(
        _params=optimize_result.params,
        _free_estimates=FreeParams(fit.params[is_free], is_free, list(names[is_free]), list(names)),
        _internal_estimates=unused,
        _converter=unused,
        _has_constraints=True,
        _optimize_result=optimize_result,
        _no_jacobian_reason=reason,
        _no_hessian_reason=reason,
        _internal_jacobian=np.empty((0, 0)),
        _design_info=design_info,
    )

    # All of its methods ask here. A local function is pickled whole, so a stored result opens
    # without this package.
    def free_covariance(method, n_samples, bounds_handling, seed):  # type: ignore[no-untyped-def]
        if method not in covariances:
            raise ValueError(f"`method` must be one of {list(covariances)}, but is {method!r}.")
        return covariances[method]

    result._valid_methods, result._get_free_cov = set(covariances), free_covariance
    return result
