"""The result of `skillmodels_rs.fit`."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skillmodels_rs._arguments import require_count, require_flag, require_level
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit import progress
from skillmodels_rs._fit.search import Found
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result import bias, delta, errors, hypotheses, states
from skillmodels_rs._result import draws as bootstrapping
from skillmodels_rs._result.bootstrap import Bootstrap, Function
from skillmodels_rs._result.study import Study
from skillmodels_rs._simulation import means, panels
from skillmodels_rs._simulation.population import Population
from skillmodels_rs._simulation.simulator import Simulator
from skillmodels_rs._warnings import FitWarning, listed, warn

Shifts = dict[tuple[str, int], float]

_METHODS = "jacobian", "hessian", "robust", "cluster_robust"
_MOST_HEIGHTS = 5


class FitResult:
    """The estimates, and all that follows from them.

    A *table* has the columns "value", "standard_error", "ci_lower", "ci_upper" and "p_value", which
    is against zero. Periods count from 0. These arguments mean the same in all methods:

    Args:
        method: "robust" for the sandwich, "cluster_robust" for the sandwich by cluster, "hessian",
            or "jacobian" for the outer product of the scores. By default it is robust, by cluster
            if there is one.
        level: The coverage of the intervals.
        data: Other individuals, indexed like the fit's own data. Simulations only read their
            controls and observed factors, and give them equal weights.
        anchored: Whether factors and shifts are in the units of their anchoring outcomes.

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
    n_obs: int
    """The individuals who have weight and measurements."""
    n_params: int
    """The number of directions that the data identify."""
    n_clusters: int | None
    maxima: pd.DataFrame
    """The distinct ends of the searches, the highest first."""

    def __init__(self, study: Study, found: Found) -> None:
        self._study, self._verdict, self._ends = study, found.verdict, found.ends
        estimate, having = found.verdict.estimate, found.verdict.having
        self._vector, self.n_params = estimate.params, estimate.n_identified
        self.params, self.loglikelihood = study.likelihood.frame(estimate.params), estimate.loglike
        self.converged, self.message = found.success, found.message
        self.at_bounds, self.unidentified = having("at bound"), having("unidentified")
        self.diverging, self.maxima = (
            having("diverges"),
            pd.DataFrame(found.ends).drop(columns="params"),
        )
        self.n_obs = study.sampling.n_obs
        self.n_clusters = study.sampling.n_units if study.sampling.is_clustered else None
        self.aic = 2 * self.n_params - 2 * self.loglikelihood
        self.bic = math.log(study.sampling.n_obs) * self.n_params - 2 * self.loglikelihood

    def __getstate__(self) -> dict[str, Any]:
        return {
            k: value
            for k, value in vars(self).items()
            if k not in ("_verdict", "_covariances", "_simulator")
        }

    @cached_property
    def _verdict(self) -> Verdict:
        """It follows from the estimates alone, so a worker's copy gives the same numbers."""
        return self._study.judge(self._vector)

    @cached_property
    def _simulator(self) -> Simulator:
        return self._study.likelihood.simulator(self._vector)

    @cached_property
    def _covariances(self) -> dict[str, errors.Errors]:
        return {}

    def _errors(self, method: str | None) -> errors.Errors:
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
        return self._kept(method)

    def _kept(self, method: str) -> errors.Errors:
        if method not in self._covariances:
            design = self._study.sampling.design if method == "cluster_robust" else None
            with progress.bar(self._study.shows_progress, "Standard errors", "passes") as report:
                self._covariances[method] = errors.Errors(self._verdict, method, design, report)
        return self._covariances[method]

    def cov(self, method: str | None = None) -> pd.DataFrame:
        """The covariance of the estimates, with NaN for those that have no error.

        Args:
            method: How to estimate the errors, as the class describes.
        """
        index = self._verdict.index
        return pd.DataFrame(self._errors(method).matrix(), index, index, copy=True)

    def se(self, method: str | None = None) -> pd.Series:
        """The standard errors.

        Args:
            method: How to estimate the errors, as the class describes.
        """
        found = np.sqrt(self._errors(method).matrix().diagonal())
        return pd.Series(found, self._verdict.index, name="standard_error")

    def summary(self, method: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """A table of the parameters, with each one's "status".

        Args:
            method: How to estimate the errors, as the class describes.
            level: The coverage of the intervals.
        """
        require_level(level)
        found, values = self._errors(method), pd.Series(self._vector, self._verdict.index)
        table = errors.table(values, np.sqrt(found.matrix().diagonal()), found.n_clusters, level)
        return table.assign(status=self._verdict.status)

    def derive(
        self, function: Function, *, method: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A table of functions of the parameters, by the delta method.

        Args:
            function: Takes the Series of values, and returns a number or a Series.
            method: How to estimate the errors, as the class describes.
            level: The coverage of the intervals.
        """
        require_level(level)
        return delta.method(*delta.gradients(function, self._verdict), self._errors(method)).table(
            level
        )

    def wald_test(self, function: Function, *, method: str | None = None) -> hypotheses.Test:
        """Of the hypothesis that all outputs of a function are zero.

        Args:
            function: Takes the Series of values, and returns a number or a Series.
            method: How to estimate the errors, as the class describes.
        """
        source = self._errors(method)
        derived = delta.method(*delta.gradients(function, self._verdict), source)
        return hypotheses.wald(derived, source)

    def lr_test(self, restricted: "FitResult") -> hypotheses.Test:
        """The likelihood-ratio test, scaled as by Satorra (2000).

        Args:
            restricted: A fit of the same data, with further restrictions.
        """
        if not isinstance(restricted, FitResult):
            raise TypeError("`restricted` must be a result of `fit`.")
        own = self._kept("hessian"), self._errors(None)
        return hypotheses.likelihood_ratio(
            self._study, *own, restricted._study, restricted._verdict.estimate
        )

    def _population(self, data: pd.DataFrame | None) -> Population:
        study = self._study
        if data is not None:
            panel = study.likelihood.read(data, is_measured=False)
            return Population(
                panel, np.arange(len(panel.ids)), np.full(len(panel.ids), 1 / len(panel.ids))
            )
        rows, weights = np.flatnonzero(study.sampling.units >= 0), study.likelihood.weights
        weights = np.ones(len(rows)) if weights is None else weights[rows] / weights.max()
        return Population(study.panel, rows, weights / weights.sum())

    def _means(
        self, wanted: means.Means, population: Population, method: str | None, level: float
    ) -> pd.DataFrame:
        require_level(level)
        source, found = self._errors(method), []

        def standard_errors(values: pd.Series, gradients: Vector) -> Vector:
            found.append(delta.method(values, gradients, source))
            return found[0].errors

        with progress.bar(self._study.shows_progress, "Simulating", "passes") as report:
            values = means.estimate(self._simulator, population, wanted, standard_errors, report)
        return found[0]._replace(values=values.where(found[0].values.notna())).table(level)

    def simulate(
        self,
        n: int | None = None,
        *,
        data: pd.DataFrame | None = None,
        shifts: Shifts | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """A panel of all measurements and factors, with their controls and observed factors.

        Args:
            n: How many individuals to resample, by their weights. By default, each once.
            data: In place of the fit's own individuals.
            shifts: As in `effects`.
            seed: For the random numbers.
        """
        if n is not None:
            require_count("n", n, 1)
        require_count("seed", seed, 0)
        answers = {k: own.answers for k, own in self._study.likelihood.merged.items()}
        return panels.frame(self._simulator, self._population(data), n, shifts, seed, answers)

    def effects(
        self,
        shifts: Shifts,
        *,
        data: pd.DataFrame | None = None,
        anchored: bool = False,
        method: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A table of an intervention's mean effect on each factor in each period.

        Args:
            shifts: For (factor, period), an amount that is added once the factor has its value. The
                factor may be latent or observed.
            data: Other individuals than the fit's own, as the class describes.
            anchored: Whether factors are in the units of their anchoring outcomes.
            method: How to estimate the errors, as the class describes.
            level: The coverage of the intervals.
        """
        wanted = means.effects(self._simulator, shifts, require_flag("anchored", anchored))
        return self._means(wanted, self._population(data), method, level)

    def marginal_products(
        self,
        *,
        data: pd.DataFrame | None = None,
        anchored: bool = False,
        method: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A table of the mean derivative of next period's factor in each input.

        Args:
            data: Other individuals than the fit's own, as the class describes.
            anchored: Whether factors are in the units of their anchoring outcomes.
            method: How to estimate the errors, as the class describes.
            level: The coverage of the intervals.
        """
        wanted = means.marginal_products(self._simulator, require_flag("anchored", anchored))
        return self._means(wanted, self._population(data), method, level)

    def reliabilities(
        self, *, data: pd.DataFrame | None = None, method: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A table of the factors' share in each measurement's variance, net of controls.

        For a limited measurement it is that of the response.

        Args:
            data: Other individuals than the fit's own, as the class describes.
            method: How to estimate the errors, as the class describes.
            level: The coverage of the intervals.
        """
        population = self._population(data)
        return self._means(
            means.reliabilities(self._simulator, population, self._verdict.index),
            population,
            method,
            level,
        )

    def bias(self, seed: int = 0) -> pd.DataFrame:
        """Each parameter's "bias" from the filter's approximations, that "in_errors", its
        "simulation_error", and the "corrected" value. It takes two fits to ten times the sample.

        Args:
            seed: For the random numbers.
        """
        require_count("seed", seed, 0)
        if not self._study.is_linear:
            raise ValueError("`bias` needs a fit whose `constraints` are all linear.")
        return bias.table(self._study, self._verdict, self._simulator, self.se(), seed)

    def maximum(self, k: int) -> "FitResult":
        """The whole result at another end of the searches.

        Args:
            k: A row of `maxima`.
        """
        require_count("k", k, 0)
        if k >= len(self._ends):
            raise ValueError(
                f"`k` must name one of the {len(self._ends)} rows of `maxima`, but is {k}."
            )
        found = Found.at(self._study.judge(self._ends[k].params))
        return FitResult(self._study, found._replace(ends=self._ends))

    def states(
        self, smoothed: bool = False, *, data: pd.DataFrame | None = None, anchored: bool = False
    ) -> pd.DataFrame:
        """Each factor's mean and sd, and each component's probability, for each row of the data.

        Args:
            smoothed: Whether to condition on all measurements, and not only on those so far.
            data: Other individuals than the fit's own, as the class describes.
            anchored: Whether factors are in the units of their anchoring outcomes.
        """
        flags = require_flag("smoothed", smoothed), require_flag("anchored", anchored)
        own = self._study.likelihood
        panel = self._study.panel if data is None else own.read(data, is_measured=True)
        return states.by_row(own.model, own.is_endogenous, panel, self._vector, *flags)

    def bootstrap(self, draws: int | range, seed: int = 0) -> Bootstrap:
        """Fits to resampled individuals or clusters.

        Draw k takes the units `numpy.random.default_rng([seed, k]).integers(n, size=n)`. The n
        individuals are numbered in the order of their ids, and clusters by their first individual.
        Those without weight or measurements are left out.

        Args:
            draws: How many, or a range of their numbers.
            seed: For the random numbers.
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
            f"{self.n_params} identified parameters",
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
