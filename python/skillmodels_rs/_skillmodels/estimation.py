"""`estimate_chs` with our start values, optimiser and standard errors."""

from typing import Any

import pandas as pd
from skillmodels import CHSEstimationOptions, CHSEstimationResult, ModelSpec
from skillmodels.common import identification

from skillmodels_rs._fit import progress, search
from skillmodels_rs._result import for_estimagic
from skillmodels_rs._skillmodels import control_function, inputs, original, other_optimizers
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._skillmodels.task import Task
from skillmodels_rs._warnings import FitWarning, warn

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
) -> tuple[search.Found, Any]:
    """What was found, and optimagic's result if it has run. It warns."""
    likelihood, result = task.likelihood, None
    with progress.bar(is_shown, "Fitting", "passes") as report:
        if other_optimizers.is_wanted(task):
            found, result = other_optimizers.maximize(task, report)
        else:
            estimator, starts = likelihood.estimator(task.restrictions), task.starts(n_starts, seed)
            found = search.maximize(estimator, starts, likelihood.index, report)
    advice = control_function.advice(found.verdict.having("unidentified"))
    for message in [found.message] * (not found.success) + found.verdict.caveats(advice):
        warn(message, FitWarning)
    return found, result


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
    unknown = original.estimate_chs.wanted(unknown)
    inputs.refuse_unknown(model_spec, data=data, chs_options=options, **unknown)
    if require_initial_anchors:
        identification.fail_if_initial_state_unanchored(model_spec, fixed_params, constraints)
        identification.warn_if_overrestricted(model_spec, fixed_params, constraints)
    likelihood = inputs.checked_likelihood(model_spec, data, options)
    ml_options = dict(likelihood.options.estimate_ml_options)
    methods = for_estimagic.methods(ml_options, len(likelihood.panel.ids))
    found, result = maximize(set_up(likelihood, start_params, fixed_params, constraints))
    result = result or search.as_optimagic(found)
    return CHSEstimationResult(
        model_spec=model_spec,
        params=result.params,
        success=result.success,
        loglikelihood=result.fun,
        optimize_result=result,
        likelihood_result=for_estimagic.likelihood_result(
            found.verdict, methods, result, ml_options.get("design_info")
        ),
    )
