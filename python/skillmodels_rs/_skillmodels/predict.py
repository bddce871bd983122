"""The predict of a model, chosen as skillmodels chooses it."""

from typing import Any

import jax
from skillmodels import ModelSpec
from skillmodels.common.process_model import process_model

from skillmodels_rs._filter.dynamics import Dynamics
from skillmodels_rs._native import MAX_LATENT_FACTORS

_LINEAR = "linear", "constant"


def _functions(spec: ModelSpec) -> list[Any]:
    return [factor.transition_function for factor in spec.factors.values()]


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


def process(spec: ModelSpec) -> Any:
    if not isinstance(spec, ModelSpec):
        raise TypeError(f"`model_spec` must be a ModelSpec, but is a {type(spec).__name__}.")
    if len(spec.factors) > MAX_LATENT_FACTORS:
        raise ValueError(
            f"`model_spec` has {len(spec.factors)} latent factors; "
            f"the limit is {MAX_LATENT_FACTORS}."
        )
    return process_model(spec)


class Predict(Dynamics):
    """Pickles as its `ModelSpec`, since skillmodels' transition does not."""

    spec: ModelSpec

    def __init__(self, spec: ModelSpec, processed: Any = None) -> None:
        processed = processed or process(spec)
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
        is_linear = control is None and all(f in _LINEAR for f in _functions(spec))
        super().__init__(
            processed.labels.latent_factors,
            processed.dimensions.n_all_factors,
            lengths,
            None if is_linear else jax.jit(info.func),
        )
        object.__setattr__(self, "spec", spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return Predict, (self.spec,)
