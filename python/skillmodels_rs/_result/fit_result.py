"""The result of `skillmodels_rs.fit`."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from skillmodels_rs import _native
from skillmodels_rs._arguments import require_count, require_level
from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit import progress
from skillmodels_rs._fit.clusters import Sampling
from skillmodels_rs._fit.restrictions import Restrictions
from skillmodels_rs._fit.search import Found
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result import draws as bootstrapping
from skillmodels_rs._result import errors, states
from skillmodels_rs._result.bootstrap import Bootstrap
from skillmodels_rs._warnings import FitWarning, listed, warn

if TYPE_CHECKING:
    from skillmodels_rs._skillmodels.likelihood import Likelihood

_METHODS = "jacobian", "hessian", "robust", "cluster_robust"
_MOST_HEIGHTS = 5


class Study(NamedTuple):
    """All that a result knows beyond its estimates."""

    likelihood: "Likelihood"
    restrictions: Restrictions
    is_linear: bool
    """Whether the restrictions are the constraints themselves, and not their tangents."""
    panel: Panel
    """Unlike the likelihood's, it has the measurements of those without weight."""
    sampling: Sampling
    shows_progress: bool | None

    def judge(self, params: Vector) -> Verdict:
        estimate = self.likelihood.estimator(self.restrictions).at(params)
        return Verdict(estimate, self.likelihood.index)


class FitResult:
    """The estimates, and all that follows from them. `method` is one of "jacobian", "hessian",
    "robust" and "cluster_robust". By default it is robust, by cluster if there is one.

    A pickled result holds the data, and is meant for workers with the same version of this package.
    To keep results, store `params`, `summary()` and `cov()`, which are plain frames.
    """

    params: pd.DataFrame
    """skillmodels' frame, with the column "value"."""
    loglikelihood: float
    """With weights of the mean 1."""
    converged: bool
    message: str
    aic: float
    """Like `bic`, it counts the directions that the data identify."""
    bic: float
    at_bounds: pd.MultiIndex
    unidentified: pd.MultiIndex
    diverging: pd.MultiIndex
    maxima: pd.DataFrame
    """The distinct ends of the searches, the highest first."""

    def __init__(self, study: Study, found: Found) -> None:
        self._study, self._verdict, self._ends = study, found.verdict, found.ends
        estimate, having = found.verdict.estimate, found.verdict.having
        self._vector, self._n_identified = estimate.params, estimate.n_identified
        self.params, self.loglikelihood = study.likelihood.frame(estimate.params), estimate.loglike
        self.converged, self.message = found.success, found.message
        self.at_bounds, self.unidentified = having("at bound"), having("unidentified")
        self.diverging, self.maxima = (
            having("diverges"),
            pd.DataFrame(found.ends).drop(columns="params"),
        )
        self.aic = 2 * self._n_identified - 2 * self.loglikelihood
        self.bic = math.log(study.sampling.n_obs) * self._n_identified - 2 * self.loglikelihood

    def __getstate__(self) -> dict[str, Any]:
        return {
            k: value for k, value in vars(self).items() if k not in ("_verdict", "_covariances")
        }

    @cached_property
    def _verdict(self) -> Verdict:
        """It follows from the estimates alone, so a worker's copy gives the same numbers."""
        return self._study.judge(self._vector)

    @cached_property
    def _covariances(self) -> dict[str, _native.Covariance]:
        return {}

    def _covariance(self, method: str | None) -> _native.Covariance:
        study, is_clustered = self._study, self._study.sampling.is_clustered
        if method is None:
            method = "cluster_robust" if is_clustered else "robust"
        if method not in _METHODS:
            raise ValueError(f"`method` must be one of {_METHODS}, but is {method!r}.")
        if method == "cluster_robust" and not is_clustered:
            raise ValueError('The `method` "cluster_robust" needs a fit with a `cluster`.')
        if "robust" not in method and (is_clustered or study.likelihood.weights is not None):
            warn(
                f'The "{method}" errors are not valid with `weights` or a `cluster`. Leave out '
                "`method` for errors that are.",
                FitWarning,
            )
        if method not in self._covariances:
            design = study.sampling.design if method == "cluster_robust" else None
            with progress.bar(study.shows_progress, "Standard errors", "passes") as report:
                self._covariances[method] = errors.covariance(self._verdict, method, design, report)
        errors.warn_of_gaps(self._covariances[method], method, self._verdict.index)
        return self._covariances[method]

    def cov(self, method: str | None = None) -> pd.DataFrame:
        """The covariance of the estimates, with NaN for each parameter that has no error."""
        index = self._verdict.index
        return pd.DataFrame(self._covariance(method).matrix, index, index, copy=True)

    def se(self, method: str | None = None) -> pd.Series:
        """The standard errors."""
        found = np.sqrt(self._covariance(method).matrix.diagonal())
        return pd.Series(found, self._verdict.index, name="standard_error")

    def summary(self, method: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Estimates, errors, intervals, p-values against zero, and each parameter's status."""
        require_level(level)
        found, values = self._covariance(method), pd.Series(self._vector, self._verdict.index)
        table = errors.table(values, np.sqrt(found.matrix.diagonal()), found.n_clusters, level)
        return table.assign(status=self._verdict.status)

    def maximum(self, k: int) -> "FitResult":
        """The whole result at row `k` of `maxima`."""
        require_count("k", k, 0)
        if k >= len(self._ends):
            raise ValueError(
                f"`k` must name one of the {len(self._ends)} rows of `maxima`, but is {k}."
            )
        found = Found.at(self._study.judge(self._ends[k].params))
        return FitResult(self._study, found._replace(ends=self._ends))

    def states(self, smoothed: bool = False) -> pd.DataFrame:
        """Each factor's mean and sd, and each component's probability, for each row of the data.

        They are conditional on the measurements so far, or with `smoothed` on all of them.
        """
        if not isinstance(smoothed, bool):
            raise TypeError("`smoothed` must be True or False.")
        own = self._study.likelihood
        return states.by_row(
            own.model, own.is_endogenous, self._study.panel, self._vector, smoothed
        )

    def bootstrap(self, draws: int | range, seed: int = 0) -> Bootstrap:
        """Fits to resampled individuals or clusters. `draws` is a count, or a range of numbers.

        Draw k takes the units `numpy.random.default_rng([seed, k]).integers(n, size=n)`. The n
        individuals are numbered in the order of their ids, and clusters by their first individual.
        Those without weight or measurements are left out.
        """
        study = self._study
        if not study.is_linear:
            raise ValueError("The bootstrap needs a fit whose `constraints` are all linear.")
        return bootstrapping.run(self._verdict, study.sampling, draws, seed, study.shows_progress)

    def __repr__(self) -> str:
        sampling = self._study.sampling
        clusters = f" in {sampling.n_units} clusters" if sampling.is_clustered else ""
        heights = [
            f"{end.loglikelihood:.3f} ({end.n_starts}"
            + (", collapsed)" if end.collapsed else ")" if end.converged else ", not converged)")
            for end in self._ends
        ]
        lines = [
            self.message,
            f"{sampling.n_obs} individuals{clusters}",
            f"{self._n_identified} identified parameters",
            f"Log-likelihood {self.loglikelihood:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}",
            f"Maxima (starts): {listed(heights, _MOST_HEIGHTS)}",
        ]
        named = {
            "Unidentified": self.unidentified,
            "Diverging": self.diverging,
            "At a bound": self.at_bounds,
        }
        return "\n".join(
            lines + [f"{k}: {listed(index)}" for k, index in named.items() if len(index)]
        )
