"""Our likelihood beside skillmodels' own, at the user's parameters."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import CHSEstimationOptions, ModelSpec

from skillmodels_rs import _dispatch
from skillmodels_rs._comparison import Comparison
from skillmodels_rs._filter import reports, sample
from skillmodels_rs._skillmodels import original, verify
from skillmodels_rs._skillmodels.likelihood import Likelihood

_TIMING_SECONDS = 0.3
_SINGULAR_PIVOT = 1e-12
# A change of the log-likelihood, in total or for one individual.
_NOTABLE_ROUNDING = 0.01


def _difference(ours: Any, theirs: Any) -> float:
    """Relative to the largest entry."""
    return float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))


def _timed(function: Callable[[pd.DataFrame], Any], params: pd.DataFrame) -> tuple[Any, float]:
    """The result, and the median time of the calls after the first."""
    result = function(params)
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        function(params)
        times.append(time.perf_counter() - start)
    return result, statistics.median(times)


def _meets_singular_covariance(likelihood: Likelihood, params: pd.DataFrame) -> bool:
    arguments = likelihood.model, likelihood.rows, likelihood.vector(params)
    sizes = np.abs(reports.run(*arguments, "tables", "upper_chols")["upper_chols"])
    return bool(
        (sizes.diagonal(0, 3, 4) <= _SINGULAR_PIVOT * sizes.max(axis=(3, 4))[..., None]).any()
    )


def report(
    spec: ModelSpec,
    data: pd.DataFrame,
    params: pd.DataFrame,
    options: CHSEstimationOptions | None,
) -> Comparison:
    _dispatch.require_jax()
    exact = Likelihood(spec, data, options)
    ours = Likelihood(spec, verify.rounded(exact.data), options)
    (value, gradient), seconds = _timed(ours.loglike_and_gradient, params)
    theirs = original.get_maximization_inputs()(
        spec, verify.rounded(data), chs_options=verify.without_start_values(options)
    )
    (their_value, their_gradient), their_seconds = _timed(theirs["loglike_and_gradient"], params)
    notes = list(exact.differences)
    contributions = ours.loglikeobs(params)
    changes = exact.loglikeobs(params) - contributions
    if max(abs(changes.sum()), np.abs(changes).max()) > _NOTABLE_ROUNDING:
        notes.append(
            "Both sides got the data rounded to float32, as skillmodels reads them. That "
            f"matters here: on the exact data, the log-likelihood is {value + changes.sum():.6f}."
        )
    if not np.isfinite(their_gradient).all() and np.isfinite(gradient).all():
        notes.append("skillmodels' gradient is not finite at these parameters.")
    if ours.model.dynamics.transition is not None and _meets_singular_covariance(ours, params):
        notes.append(
            "A covariance is singular. It has many triangular roots, which give different "
            "sigma points, so the likelihoods of a nonlinear model may differ."
        )
    return Comparison(
        loglike=value,
        skillmodels_loglike=their_value,
        loglike_difference=_difference(value, their_value),
        contributions_difference=_difference(contributions, theirs["loglikeobs"](params)),
        gradient_difference=_difference(gradient, their_gradient),
        seconds=seconds,
        skillmodels_seconds=their_seconds,
        path=sample.path(ours.model, ours.sample, ours.mesh),
        notes=tuple(notes),
    )
