"""A fit that runs optimagic, and is then tested and finished."""

from dataclasses import replace
from typing import Any

import numpy as np
import optimagic as om
import pandas as pd
from skillmodels.common.types import to_plain_dict
from threadpoolctl import threadpool_limits

from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._fit import search
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._skillmodels.task import Task

_DEFAULT = "scipy_lbfgsb"
_LOGGING = "logging", "log_options"
_MOST_TANGENTS = 20


def is_wanted(task: Task) -> bool:
    options = task.likelihood.options
    is_logged = any(options.estimate_ml_options.get(name) for name in _LOGGING)
    is_default = options.optimizer_algorithm == _DEFAULT and not options.optimizer_options
    return is_logged or not is_default or bool(task.nonlinear)


def _optimagic(task: Task, start: Vector) -> Any:
    likelihood, options = task.likelihood, task.likelihood.options
    logging = {k: v for k, v in to_plain_dict(options.estimate_ml_options).items() if k in _LOGGING}
    # After each of the optimiser's small products, BLAS threads spin on the filter's cores.
    with threadpool_limits(1, user_api="blas"):
        return om.maximize(
            fun=om.mark.likelihood(likelihood.loglikeobs),
            fun_and_jac=likelihood.loglike_and_gradient,
            params=likelihood.frame(start),
            algorithm=options.optimizer_algorithm,
            algo_options=to_plain_dict(options.optimizer_options) or None,
            bounds=om.Bounds(*(pd.Series(x, likelihood.index) for x in (task.lower, task.upper))),
            constraints=task.constraints,
            **logging,
        )


def _was_stopped(result: Any, options: Any) -> bool:
    """By one of the user's limits. Some algorithms call that a success."""
    limits = {k.replace(".", "_"): v for k, v in options.items() if k.startswith("stopping")}
    counts = {"stopping_maxiter": result.n_iterations, "stopping_maxfun": result.n_fun_evals}
    return any(
        not result.success or (counts.get(name) or 0) >= limit for name, limit in limits.items()
    )


def _finished(task: Task, params: Vector, progress: Progress) -> search.Found | None:
    """Under nonlinear constraints, the end is a maximum along its own tangents."""
    likelihood = task.likelihood
    for _ in range(_MOST_TANGENTS):
        estimator = likelihood.estimator(task.restrictions_at(params))
        starts = search.Starts(params, np.zeros(len(params), bool), n_starts=1)
        found, before = search.maximize(estimator, starts, likelihood.index, progress), params
        params = found.verdict.estimate.params
        if not task.nonlinear or np.allclose(params, before, rtol=1e-9, atol=0):
            return found
    return None


def maximize(task: Task, progress: Progress) -> tuple[search.Found, Any]:
    """What was found, and optimagic's result with our verdict."""
    likelihood, result = task.likelihood, _optimagic(task, task.best_start(progress))
    params = likelihood.vector(result.params)
    estimate = likelihood.estimator(task.restrictions_at(params)).at(params)
    found = search.Found.at(Verdict(estimate, likelihood.index))
    said = f"{likelihood.options.optimizer_algorithm} said: {str(result.message).rstrip('.')}."
    if _was_stopped(result, likelihood.options.optimizer_options):
        found = found._replace(success=bool(result.success and found.success))
    elif not found.success and (finished := _finished(task, params, progress)):
        found, said = (
            finished,
            f"{said} That was short of a maximum, so skillmodels-rs went on from there.",
        )
    found, estimate = found._replace(message=f"{said} {found.message}"), found.verdict.estimate
    ours = {"fun": estimate.loglike, "success": found.success, "message": found.message}
    return found, replace(result, params=likelihood.frame(estimate.params), **ours)
