"""The result of `skillmodels_rs.fit`."""

import math
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from skillmodels_rs import _native
from skillmodels_rs._bootstrap import Bootstrap
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit import clusters, progress, search
from skillmodels_rs._fit.verdict import Verdict, listed
from skillmodels_rs._skillmodels import inference, tables, warn
from skillmodels_rs._skillmodels.panel import Panel
from skillmodels_rs._skillmodels.task import Task
from skillmodels_rs._warnings import FitWarning

_METHODS = "jacobian", "hessian", "robust", "cluster_robust"
# The counts of about this many individuals are held at a time.
_BATCH = 2**22


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be an integer.")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {value}.")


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
    maxima: pd.DataFrame
    """The distinct ends of the searches, the highest first."""

    def __init__(
        self,
        task: Task,
        panel: Panel,
        verdict: Verdict,
        summary: Any,
        fits: list[_native.Fit],
        sampling: clusters.Sampling,
        is_shown: bool | None,
    ) -> None:
        self.params, self.loglikelihood = summary.params, summary.fun
        self.converged, self.message = summary.success, summary.message
        self.at_bounds, self.unidentified = verdict.at_bounds, verdict.unidentified
        self._n_identified, self.maxima = verdict.fit.n_identified(), search.distinct(fits)
        self.aic = 2 * self._n_identified - 2 * self.loglikelihood
        self.bic = math.log(sampling.n_obs) * self._n_identified - 2 * self.loglikelihood
        self._likelihood, self._vector = task.likelihood, verdict.fit.params
        self._restrictions, self._is_linear = task.restrictions_at(self._vector), not task.nonlinear
        self._sampling, self._is_shown, self._status = sampling, is_shown, verdict.status
        # Unlike the likelihood's, it has the measurements of those without weight.
        self._panel = panel
        self._covariances: dict[str, Vector] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_fit"}

    @cached_property
    def _fit(self) -> _native.Fit:
        """It follows from the estimates alone, so that a worker's copy gives the same numbers."""
        problem = self._restrictions.problem(self._likelihood.sample, self._likelihood.weights)
        return problem.search(self._vector[None], None, max_passes=0)[0]

    def _covariance(self, method: str | None) -> Vector:
        if method is None:
            method = "cluster_robust" if self._sampling.is_clustered else "robust"
        if method not in _METHODS:
            raise ValueError(f"`method` must be one of {_METHODS}, but is {method!r}.")
        if method == "cluster_robust" and not self._sampling.is_clustered:
            raise ValueError('The `method` "cluster_robust" needs a fit with a `cluster`.')
        if method not in self._covariances:
            design = self._sampling.design if method == "cluster_robust" else None
            with progress.bar(self._is_shown, "Standard errors", "passes") as report:
                verdict = Verdict(self._fit, self._likelihood.index)
                self._covariances[method] = inference.covariance(verdict, method, design, report)
        return self._covariances[method]

    def cov(self, method: str | None = None) -> pd.DataFrame:
        """NaN for a parameter that is fixed, unidentified or at a bound."""
        index = self._likelihood.index
        return pd.DataFrame(self._covariance(method), index, index, copy=True)

    def se(self, method: str | None = None) -> pd.Series:
        errors = np.sqrt(self._covariance(method).diagonal())
        return pd.Series(errors, self._likelihood.index, name="standard_error")

    def summary(self, method: str | None = None) -> pd.DataFrame:
        """Estimates, errors, 95% intervals, p-values against zero, and each parameter's status."""
        errors = self.se(method)
        return self._likelihood.frame(self._vector).assign(
            standard_error=errors,
            ci_lower=self._vector + ndtri(0.025) * errors,
            ci_upper=self._vector - ndtri(0.025) * errors,
            p_value=2 * ndtr(-abs(self._vector / errors)),
            status=self._status,
        )

    def states(self, smoothed: bool = False) -> pd.DataFrame:
        """Each factor's mean and sd, and each component's probability, for each row of the data.

        They are conditional on the measurements so far, or with `smoothed` on all of them.
        """
        if not isinstance(smoothed, bool):
            raise TypeError("`smoothed` must be True or False.")
        own = self._likelihood
        return tables.states_by_row(own.model, own.spec, self._panel, self._vector, smoothed)

    def bootstrap(self, draws: int | range, seed: int = 0) -> Bootstrap:
        """Fits to resampled individuals or clusters. `draws` is a count, or a range of numbers.

        Draw k takes the units `numpy.random.default_rng([seed, k]).integers(n, size=n)`. The n
        individuals are numbered in the order of their ids, and clusters by their first individual.
        Those without weight or measurements are left out.
        """
        if not isinstance(draws, range):
            require_count("draws", draws, 1)
            draws = range(draws)
        if not draws or min(draws[0], draws[-1]) < 0:
            raise ValueError(f"`draws` must be a range of numbers from 0 up, but is {draws}.")
        require_count("seed", seed, 0)
        if not self._is_linear:
            raise ValueError("The bootstrap needs a fit whose `constraints` are all linear.")
        size, parts = max(_BATCH // len(self._sampling.units), 32), []
        with progress.bar(self._is_shown, "Bootstrap", "draws", len(draws)) as report:
            # The curvature that steers the draws comes first, so that the bar counts only draws.
            self._fit.refit(np.empty((0, len(self._sampling.units))), 0, None)
            for first in range(0, len(draws), size):
                counts = [self._sampling.counts(seed, k) for k in draws[first : first + size]]
                parts.append(self._fit.refit(np.array(counts), len(draws), report))
        estimates, converged = map(np.concatenate, zip(*parts, strict=True))
        index, numbers = self._likelihood.index, pd.Index(draws, name="draw")
        result = Bootstrap(
            pd.DataFrame(estimates, numbers, index),
            pd.Series(converged, numbers, name="converged"),
            pd.Series(self._status == "estimated", index),
            int(seed),
            self._sampling.n_units,
            self.loglikelihood,
        )
        if not converged.all():
            warn(repr(result), FitWarning)
        return result

    def __repr__(self) -> str:
        clusters = f" in {self._sampling.n_units} clusters" if self._sampling.is_clustered else ""
        heights = ", ".join(
            f"{row.loglikelihood:.3f} ({row.n_starts}{'' if row.converged else ', not converged'})"
            for row in self.maxima.itertuples()
        )
        lines = [
            self.message,
            f"{self._sampling.n_obs} individuals{clusters}",
            f"{self._n_identified} identified parameters",
            f"Log-likelihood {self.loglikelihood:.3f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}",
            f"Maxima (starts): {heights}",
        ]
        named = {"Unidentified": self.unidentified, "At a bound": self.at_bounds}
        return "\n".join(
            lines + [f"{k}: {listed(index)}" for k, index in named.items() if len(index)]
        )
