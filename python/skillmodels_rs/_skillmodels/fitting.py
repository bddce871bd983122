"""`skillmodels_rs.fit`: from the user's arguments to the result."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import optimagic as om
import pandas as pd
from jax.sharding import Mesh
from skillmodels import CHSEstimationOptions, ModelSpec

from skillmodels_rs._arguments import require_count
from skillmodels_rs._data import reader
from skillmodels_rs._data.panel import Mask
from skillmodels_rs._fit.clusters import Sampling
from skillmodels_rs._result.fit_result import FitResult
from skillmodels_rs._result.study import Study
from skillmodels_rs._skillmodels import estimation, inputs, other_optimizers
from skillmodels_rs._skillmodels.likelihood import Likelihood


def _only(likelihood: Likelihood, is_counted: Mask) -> Likelihood:
    """The others lose their measurements and their weight, so that they have no part in the start
    values or in the mean weight."""
    if likelihood.weights is None or is_counted.all():
        return likelihood
    own, measurements = copy(likelihood), likelihood.panel.measurements
    own.panel = replace(own.panel, measurements=np.where(is_counted, measurements, np.nan))
    own.weights = likelihood.weights * is_counted
    return own


def fit(
    model_spec: ModelSpec,
    data: pd.DataFrame,
    *,
    chs_options: CHSEstimationOptions | None,
    start_params: pd.DataFrame | None,
    fixed_params: pd.DataFrame | None,
    constraints: list[Any] | None,
    measurement_models: Any,
    weights: Any,
    cluster: Any,
    n_starts: int | None,
    seed: int,
    progress: bool | None,
    mesh: Mesh | None,
) -> FitResult:
    if n_starts is not None:
        require_count("n_starts", n_starts, 1)
    require_count("seed", seed, 0)
    if not isinstance(progress, bool | None):
        raise TypeError("`progress` must be True, False or None.")
    if constraints is not None and not (
        isinstance(constraints, list | tuple)
        and all(isinstance(c, om.constraints.Constraint) for c in constraints)
    ):
        raise TypeError("`constraints` must be a list of optimagic's constraints, or None.")
    likelihood = inputs.checked_likelihood(
        model_spec, data, chs_options, mesh, weights, measurement_models=measurement_models
    )
    if "design_info" in likelihood.options.estimate_ml_options:
        raise ValueError("`fit` takes `weights` and `cluster` in place of a `design_info`.")

    panel = likelihood.panel
    is_counted = panel.is_measured().any(axis=0)
    if likelihood.weights is not None:
        is_counted &= likelihood.weights > 0
        if not is_counted.any():
            raise ValueError(
                f"The weights in the column {weights!r} are zero for all who are measured."
            )
    labels = None
    if cluster is not None:
        labels = reader.by_individual(data, panel, "cluster", cluster)
    sampling = Sampling.of(is_counted, labels)

    task = estimation.set_up(_only(likelihood, is_counted), start_params, fixed_params, constraints)
    if (n_starts or 1) > 1 and other_optimizers.is_wanted(task):
        raise ValueError(
            "`n_starts` needs our optimiser, so it goes with no other algorithm, no optimiser "
            "options, no logging and only linear `constraints`."
        )
    found, _ = estimation.maximize(task, n_starts, seed, progress)
    restrictions = task.restrictions_at(found.verdict.estimate.params)
    return FitResult(
        Study(task.likelihood, restrictions, not task.nonlinear, panel, sampling, progress), found
    )
