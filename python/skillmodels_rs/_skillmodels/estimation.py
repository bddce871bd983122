"""`estimate_chs` with our start values, optimiser and standard errors."""

from dataclasses import replace
from typing import Any

import pandas as pd
from optimagic import OptimizeResult
from skillmodels import CHSEstimationOptions, CHSEstimationResult, ModelSpec
from skillmodels.common import identification

from skillmodels_rs import _native
from skillmodels_rs._fit import progress
from skillmodels_rs._fit.search import SAME, ranked
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._skillmodels import inference, inputs, other_optimizers, warn
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._skillmodels.task import Task
from skillmodels_rs._warnings import FitWarning

# Those on numerical or closed-form derivatives have no effect, as ours are exact.
_ML_OPTIONS = frozenset(
    [
        "design_info",
        "logging",
        "log_options",
        "numdiff_options",
        "jacobian",
        "jacobian_kwargs",
        "jacobian_numdiff_options",
        "hessian",
        "hessian_kwargs",
        "hessian_numdiff_options",
    ]
)


def set_up(
    likelihood: Likelihood,
    start_params: pd.DataFrame | None,
    fixed_params: pd.DataFrame | None,
    constraints: list[Any] | None,
) -> Task:
    if unknown := sorted(likelihood.options.estimate_ml_options.keys() - _ML_OPTIONS):
        raise TypeError(
            f"`estimate_ml_options` cannot have {unknown}. It takes {sorted(_ML_OPTIONS)}."
        )
    template, implied = inputs.template_and_constraints(likelihood, fixed_params, own_starts=True)
    return Task(likelihood, template, implied, start_params, constraints or ())


def maximize(
    task: Task, n_starts: int | None = None, seed: int = 0, is_shown: bool | None = None
) -> tuple[Verdict, OptimizeResult, list[_native.Fit]]:
    """The best fit, its summary in optimagic's form, and where each start led. It warns."""
    likelihood, result = task.likelihood, None
    with progress.bar(is_shown, "Fitting", "passes") as report:
        if other_optimizers.is_wanted(task):
            fit, result = other_optimizers.maximize(task, report)
            fits = [fit]
        else:
            search = task.search(report)
            starts = task.starts(search, n_starts, seed)
            fits = search.maxima(starts)
            if (rival := task.guess_above(fits[0].params)) is not None:
                bar = fits[0].loglike + SAME
                fits = ranked([*fits, *(x for x in search.maxima([rival]) if x.loglike > bar)])
        verdict = Verdict(fits[0], likelihood.index)
        caveats = verdict.caveats()
    params, loglike = likelihood.frame(fits[0].params), fits[0].loglike
    if result is None:
        start, n_passes = likelihood.frame(starts[0]), sum(search.passes)
        result = OptimizeResult(
            params=params,
            fun=loglike,
            start_fun=likelihood.loglike(start),
            start_params=start,
            algorithm="skillmodels_rs",
            direction="maximize",
            n_free=fits[0].n_free,
            message=verdict.message,
            success=fits[0].is_maximum,
            n_fun_evals=n_passes,
            n_jac_evals=n_passes,
        )
    else:
        result = replace(
            result, params=params, fun=loglike, message=f"{result.message} {verdict.message}"
        )
    for message in ([] if result.success else [str(result.message)]) + caveats:
        warn(message, FitWarning)
    return verdict, result, fits


def estimate_chs(
    model_spec: ModelSpec,
    data: pd.DataFrame,
    options: CHSEstimationOptions | None,
    start_params: pd.DataFrame | None,
    fixed_params: pd.DataFrame | None,
    constraints: list[Any] | None,
    require_initial_anchors: bool,
    **unknown: Any,
) -> CHSEstimationResult:
    inputs.refuse_unknown(model_spec, data=data, chs_options=options, **unknown)
    if require_initial_anchors:
        identification.fail_if_initial_state_unanchored(model_spec, fixed_params, constraints)
        identification.warn_if_overrestricted(model_spec, fixed_params, constraints)
    likelihood = inputs.checked_likelihood(model_spec, data, options)
    ml_options = dict(likelihood.options.estimate_ml_options)
    methods = inference.methods(ml_options, len(likelihood.panel.ids))
    verdict, result, _ = maximize(set_up(likelihood, start_params, fixed_params, constraints))
    return CHSEstimationResult(
        model_spec=model_spec,
        params=result.params,
        success=result.success,
        loglikelihood=result.fun,
        optimize_result=result,
        likelihood_result=inference.likelihood_result(
            verdict, methods, result, ml_options.get("design_info")
        ),
    )
