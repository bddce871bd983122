"""The predict of a model, chosen as skillmodels chooses it."""

import inspect
import pickle
from collections import defaultdict
from functools import partial
from typing import Any

import cloudpickle
import pandas as pd
from skillmodels import ModelSpec

from skillmodels_rs import _dispatch
from skillmodels_rs._filter.dynamics import Dynamics
from skillmodels_rs._filter.model import SWITCHES
from skillmodels_rs._native import MAX_LATENT_FACTORS
from skillmodels_rs._skillmodels import original
from skillmodels_rs._skillmodels.amendments import Amendments
from skillmodels_rs._tracing import Frozen

_LINEAR = "linear", "constant"
_NONE = Amendments()


def _functions(spec: ModelSpec) -> list[Any]:
    return [factor.transition_function for factor in spec.factors.values()]


def is_linear(spec: ModelSpec) -> bool:
    """Whether the model takes the linear predict."""
    return all(
        own.transition_function in _LINEAR and not own.correction for own in spec.factors.values()
    )


def differences(spec: ModelSpec, processed: Any) -> list[str]:
    """Why skillmodels' predict is wrong for this model."""
    names = processed.transition_info.function_names
    is_taken_for_linear = processed.endogenous_factors_info.control_function is None and all(
        name in _LINEAR for name in names.values()
    )
    own = {
        factor: name
        for (factor, name), function in zip(names.items(), _functions(spec), strict=True)
        if callable(function)
    }
    if not (own and is_taken_for_linear):
        return []
    return [
        f"Your own transition functions {own} have the names of built-in ones. "
        "skillmodels-rs runs them; skillmodels ignores their bodies, so its results differ."
    ]


def _update_info(
    *, model_spec: ModelSpec, labels: Any, anchoring_info: Any, **_: Any
) -> pd.DataFrame:
    """skillmodels' table of the updates, which it grows row by row for longer than we fit."""
    factors, loaded = labels.latent_factors, defaultdict(set)
    anchors = {f"{anchoring_info.outcomes[f]}_{f}": f for f in anchoring_info.factors}
    for factor in factors:
        if len(model_spec.factors[factor].measurements) != len(labels.aug_periods):
            raise ValueError(
                f"The factor {factor!r} needs one tuple of `measurements` for each period."
            )
    for period in labels.aug_periods:
        measured = (
            (name, f) for f in factors for name in model_spec.factors[f].measurements[period]
        )
        for name, factor in (*measured, *anchors.items()):
            loaded[period, name].add(factor)
    columns: dict[str, Any] = {f: [f in own for own in loaded.values()] for f in factors}
    columns["purpose"] = ["anchoring" if name in anchors else "measurement" for _, name in loaded]
    return pd.DataFrame(
        columns, pd.MultiIndex.from_tuples(loaded, names=["aug_period", "variable"])
    )


def process(spec: ModelSpec) -> Any:
    if not isinstance(spec, ModelSpec):
        raise TypeError(f"`model_spec` must be a ModelSpec, but is a {type(spec).__name__}.")
    if len(spec.factors) > MAX_LATENT_FACTORS:
        raise ValueError(
            f"`model_spec` has {len(spec.factors)} latent factors; "
            f"the limit is {MAX_LATENT_FACTORS}."
        )
    if any(factor.correction for factor in spec.factors.values()):
        # skillmodels computes with JAX as it builds a control function.
        _dispatch.require_jax()
    return original.process_model(_get_update_info=_update_info)(spec)


def _snapshot(spec: ModelSpec) -> bytes | ModelSpec:
    """The model with the code of the user's functions, and the values that they read now."""
    modules = {inspect.getmodule(function) for function in _functions(spec) if callable(function)}
    known = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module and module.__name__ not in known]
    if not modules:
        return spec
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(spec))
    except (pickle.PicklingError, TypeError):
        # `Frozen` notices if such a function changes.
        return spec
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _transition(snapshot: bytes | ModelSpec, amendments: Amendments) -> Any:
    spec = pickle.loads(snapshot) if isinstance(snapshot, bytes) else snapshot
    return amendments.of(process(spec).transition_info.func)


class Predict(Dynamics):
    def __init__(self, spec: ModelSpec, processed: Any, amendments: Amendments = _NONE) -> None:
        info, control = (
            processed.transition_info,
            processed.endogenous_factors_info.control_function,
        )
        lengths = {factor: len(names) for factor, names in info.param_names.items()}
        if control is not None:
            n_regressors = len(control.state_predictors) + len(control.instruments) + 1
            lengths[f"__first_stage_{control.investment_factor}__"] = n_regressors
            for target, terms in control.kappa_terms.items():
                lengths[f"__kappa_{target}__"] = len(terms)
        if amendments.switched:
            lengths[SWITCHES] = len(amendments.switched)
        factors, n_all = processed.labels.latent_factors, processed.dimensions.n_all_factors
        transition = None
        if not is_linear(spec):
            source, function = (
                partial(_transition, _snapshot(spec), amendments),
                amendments.of(info.func),
            )
            transition = Frozen(function, source, lengths, n_latent=len(factors), n_all=n_all)
        super().__init__(factors, n_all, lengths, transition)
