"""The functions that take a skillmodels model. They import skillmodels when called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import jax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from skillmodels_rs._arguments import require_flag
from skillmodels_rs._comparison import Comparison
from skillmodels_rs._imports import Deferred

if TYPE_CHECKING:
    import pandas as pd
    import skillmodels as sm

    from skillmodels_rs._result import fit_result
else:
    pd, sm = Deferred("pandas"), Deferred("skillmodels")
    fit_result = Deferred("skillmodels_rs._result.fit_result")


def accelerate(
    predict_only: bool = False, *, filter_only: bool = False
) -> AbstractContextManager[None]:
    """Make skillmodels' CHS estimator use our filter and our fit, from now on.

    In a `with` statement, the swap ends with the block. Functions that were built during
    it stay accelerated, and others never are. The swap also holds in the work that joblib,
    `multiprocessing` and `concurrent.futures` send to other processes.

    Args:
        predict_only: Swap only the predict step, and keep the rest of skillmodels' filter.
        filter_only: Keep skillmodels' start values, optimiser and standard errors.
    """
    if require_flag("predict_only", predict_only) & require_flag("filter_only", filter_only):
        raise ValueError("`predict_only` and `filter_only` cannot both be True.")
    from skillmodels_rs import _modes, _skillmodels, _workers  # noqa: F401

    return _modes.Token("predict" if predict_only else "filter" if filter_only else "fit")


def make_predict(model_spec: sm.ModelSpec) -> Callable[..., tuple[Any, Any]]:
    """The model's predict: linear if all its factors are linear or constant.

    It takes the arguments of `unscented_predict` that follow `transition_func`.

    Args:
        model_spec: The model.
    """
    from skillmodels_rs._skillmodels import inputs

    return inputs.make_predict(model_spec)


def get_maximization_inputs(
    model_spec: sm.ModelSpec,
    data: pd.DataFrame,
    split_dataset: int = 1,
    *,
    chs_options: sm.CHSEstimationOptions | None = None,
    fixed_params: pd.DataFrame | None = None,
    measurement_models: Mapping[str, Any] | None = None,
    weights: str | None = None,
    mesh: Mesh | None = None,
) -> dict[str, Any]:
    """skillmodels' function of the same name, on our filter and with our default start values.

    Args:
        model_spec: The model.
        data: The panel, indexed by individual and period.
        split_dataset: Has no effect, as memory does not grow with the sample.
        chs_options: skillmodels' options.
        fixed_params: Parameters to hold at the values in the column "value".
        measurement_models: Adds to those of the model, and takes `OrderedProbitMeasurement` too.
        weights: A column that is constant within an individual. It multiplies their
            contribution and their scores.
        mesh: Devices to spread the individuals over.

    Returns:
        skillmodels' entries, and two more functions of `params`: "scores" gives each
        individual's gradient, (n_obs, n_params), and "hessian" the exact second derivatives.
        Derivatives are in the order of "params_template".
    """
    from skillmodels_rs._skillmodels import inputs

    return inputs.with_our_likelihood(
        model_spec,
        data,
        split_dataset,
        chs_options=chs_options,
        fixed_params=fixed_params,
        measurement_models=measurement_models,
        weights=weights,
        mesh=mesh,
    )


def fit(
    model_spec: sm.ModelSpec,
    data: pd.DataFrame,
    *,
    chs_options: sm.CHSEstimationOptions | None = None,
    start_params: pd.DataFrame | None = None,
    fixed_params: pd.DataFrame | None = None,
    constraints: list[Any] | None = None,
    measurement_models: Mapping[str, Any] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    n_starts: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> fit_result.FitResult:
    """Maximise the likelihood. The result offers errors, the bootstrap and the states.

    Args:
        model_spec: The model.
        data: The panel, indexed by individual and period.
        chs_options: skillmodels' options.
        start_params: Start values in the column "value", for any of the parameters. Bounds in
            "lower_bound" and "upper_bound" hold.
        fixed_params: Parameters to hold at the values in the column "value".
        constraints: optimagic's constraints, beyond the model's own.
        measurement_models: Adds to those of the model, and takes `OrderedProbitMeasurement` too.
        weights: A column of sampling weights, constant within an individual.
        cluster: A column that labels the clusters, constant within an individual.
        n_starts: How many searches to run. By default one if the model has a single maximum, and
            otherwise four, or up to twelve if they find rivals.
        seed: For the starts.
        progress: Whether to show progress bars. By default they appear after two seconds, in a
            terminal or a notebook.
        mesh: Devices to spread the individuals over.
    """
    from skillmodels_rs._skillmodels import fitting

    return fitting.fit(
        model_spec,
        data,
        chs_options=chs_options,
        start_params=start_params,
        fixed_params=fixed_params,
        constraints=constraints,
        measurement_models=measurement_models,
        weights=weights,
        cluster=cluster,
        n_starts=n_starts,
        seed=seed,
        progress=progress,
        mesh=mesh,
    )


def control_function_constraints(model_spec: sm.ModelSpec) -> list[Any]:
    """The `constraints` that identify a model's control function.

    They make investment's transition the first stage, so that the residual is its own shock.

    Args:
        model_spec: A model from `with_correction`, whose investment has a linear transition.
    """
    from skillmodels_rs._skillmodels import control_function

    return control_function.constraints(model_spec)


def make_loglikeobs(
    model_spec: sm.ModelSpec,
    data: pd.DataFrame,
    *,
    chs_options: sm.CHSEstimationOptions | None = None,
) -> Callable[[ArrayLike], jax.Array]:
    """A JAX function from the parameters to each individual's log-likelihood.

    It takes a vector in the order of the params template, and can be transformed.

    Args:
        model_spec: The model.
        data: The panel, indexed by individual and period.
        chs_options: skillmodels' options.
    """
    from skillmodels_rs._skillmodels import inputs

    return inputs.make_loglikeobs(model_spec, data, chs_options)


def compare(
    model_spec: sm.ModelSpec,
    data: pd.DataFrame,
    params: pd.DataFrame,
    *,
    chs_options: sm.CHSEstimationOptions | None = None,
) -> Comparison:
    """Evaluate and time our likelihood and skillmodels' own. Print the result.

    Args:
        model_spec: The model.
        data: The panel, indexed by individual and period.
        params: Where to evaluate both, in the column "value".
        chs_options: skillmodels' options.
    """
    from skillmodels_rs._skillmodels import compare

    return compare.report(model_spec, data, params, chs_options)
