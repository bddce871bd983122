"""Checks of our likelihood against skillmodels' own."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import CHSEstimationOptions, ModelSpec

from skillmodels_rs._comparison import Comparison
from skillmodels_rs._skillmodels import original, version
from skillmodels_rs._skillmodels.likelihood import Likelihood

_FEW = 64
_TIMING_SECONDS = 0.3
_SINGULAR_PIVOT = 1e-12


def _theirs(ours: Likelihood, data: pd.DataFrame) -> dict[str, Any]:
    options = replace(ours.options, start_params_strategy="none")
    return original.get_maximization_inputs()(ours.spec, data, chs_options=options)


def _difference(ours: Any, theirs: Any) -> float:
    """Relative to the largest entry."""
    return float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))


def on_a_few_individuals(likelihood: Likelihood) -> None:
    """Refuse an untested version of skillmodels if it computes something else."""
    ids = likelihood.data.index.codes[0]
    few = likelihood.data[ids % max(1, ids.max() // _FEW) == 0]
    try:
        ours = Likelihood(likelihood.spec, few, likelihood.options)
    except ValueError:
        # In so few rows, some variable is absent or does not vary.
        ours = likelihood
    values = np.random.default_rng(0).uniform(0.5, 1, len(ours.index))
    is_transition = ours.index.get_level_values(0).isin(["transition", "investment_eq", "kappa"])
    params = pd.DataFrame({"value": np.where(is_transition, values / 10, values)}, ours.index)
    expected = _theirs(ours, ours.data)["loglikeobs"](params)
    if not (difference := _difference(ours.loglikeobs(params), expected)) < 1e-8:
        raise RuntimeError(
            f"skillmodels {version()} is newer than skillmodels-rs knows, and "
            f"their likelihoods of this model differ by {difference:.1e}. Upgrade "
            "skillmodels-rs, install skillmodels 0.1.2, or use "
            f"`accelerate(predict_only=True)`. {' '.join(likelihood.differences)}"
        )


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
    for step in likelihood.steps(params):
        sizes = np.abs(step.upper_chols)
        if (sizes.diagonal(0, 2, 3) <= _SINGULAR_PIVOT * sizes.max(axis=(2, 3))[..., None]).any():
            return True
    return False


def compare(
    spec: ModelSpec,
    data: pd.DataFrame,
    params: pd.DataFrame,
    options: CHSEstimationOptions | None,
) -> Comparison:
    ours = Likelihood(spec, data, options)
    (value, gradient), seconds = _timed(ours.loglike_and_gradient, params)
    theirs = _theirs(ours, data)
    (their_value, their_gradient), their_seconds = _timed(theirs["loglike_and_gradient"], params)
    notes = list(ours.differences)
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
        contributions_difference=_difference(ours.loglikeobs(params), theirs["loglikeobs"](params)),
        gradient_difference=_difference(gradient, their_gradient),
        seconds=seconds,
        skillmodels_seconds=their_seconds,
        path=ours.sample.path(),
        notes=tuple(notes),
    )
