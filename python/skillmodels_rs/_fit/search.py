"""What goes into the native search, and what comes back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optimagic as om
import pandas as pd
from optimagic.optimization.history import History
from optimagic.typing import Direction, EvalTask

from skillmodels_rs import _native
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._fit.restrictions import Mask
from skillmodels_rs._fit.verdict import Verdict


class Starts(NamedTuple):
    """See `src/estimate/starts.rs`."""

    first: Vector
    is_open: Mask
    fallback: Vector | None = None
    n_starts: int | None = None
    seed: int = 0


class End(NamedTuple):
    """Where some of the searches ended."""

    params: Vector
    loglikelihood: float
    n_starts: int
    converged: bool
    collapsed: bool


class Found(NamedTuple):
    verdict: Verdict
    success: bool
    message: str
    ends: Sequence[End]
    """The highest first."""
    n_passes: int = 0

    @classmethod
    def at(cls, verdict: Verdict) -> "Found":
        own = verdict.estimate
        is_collapsed = own.outcome == _native.Outcome.Collapsed
        end = End(own.params, own.loglike, 1, own.is_maximum, is_collapsed)
        return cls(verdict, own.is_maximum, verdict.message, [end])


def maximize(
    estimator: _native.Estimator, starts: Starts, index: pd.MultiIndex, progress: Progress
) -> Found:
    if (found := estimator.maximize(starts, progress)) is None:
        raise ValueError(
            "The likelihood or its gradient is not finite at the start values. Give others in "
            "`start_params`."
        )
    best, ends, n_passes = found
    listed = [
        End(np.array(x.params), x.loglike, x.n_starts, x.is_maximum, x.is_collapsed) for x in ends
    ]
    return Found.at(Verdict(best, index))._replace(ends=listed, n_passes=n_passes)


def as_optimagic(found: Found) -> Any:
    """Its history has the iterations of the search that ended highest."""
    estimate, columns = found.verdict.estimate, pd.Index(["value"])
    trace, index = estimate.trace, found.verdict.index
    frames = [pd.DataFrame(row[:, None], index, columns, copy=False) for row in trace.params]
    steps, seconds = list(range(len(frames))), trace.seconds
    tasks = [EvalTask.FUN_AND_JAC] * len(steps)
    return om.OptimizeResult(
        params=pd.DataFrame({"value": estimate.params}, index),
        fun=estimate.loglike,
        start_fun=trace.loglikes[0],
        start_params=frames[0],
        algorithm="skillmodels_rs",
        direction="maximize",
        n_free=estimate.n_free,
        message=found.message,
        success=found.success,
        n_fun_evals=found.n_passes,
        n_jac_evals=found.n_passes,
        n_iterations=len(steps) - 1,
        history=History(
            Direction.MAXIMIZE,
            frames,
            [*trace.loglikes],
            [0.0, *seconds[:-1]],
            seconds,
            steps,
            tasks,
        ),
    )
