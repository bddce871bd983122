"""The fields and arguments of skillmodels whose meaning we know."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import skillmodels as sm

_ARGUMENTS = (
    "model_spec data split_dataset chs_options fixed_params start_params constraints "
    "require_initial_anchors"
)
_FIELDS = {
    sm.ModelSpec: (
        "_factors observed_factors controls stagemap anchoring n_mixtures measurement_models"
    ),
    sm.FactorSpec: (
        "measurements normalizations is_endogenous correction transition_function "
        "has_production_shock has_initial_distribution af_state_role"
    ),
    sm.AnchoringSpec: (
        "outcomes free_controls free_constant free_loadings ignore_constant_when_anchoring"
    ),
    sm.CorrectionSpec: "instruments state_predictors targets kappa_degree kappa_terms",
    sm.Normalizations: "loadings intercepts",
    sm.GaussianMeasurement: "",
    sm.ProbitMeasurement: "",
    sm.TobitMeasurement: "lower upper",
    sm.CHSEstimationOptions: (
        "robust_bounds bounds_distance sigma_points_scale clipping_lower_bound "
        "clipping_upper_bound clipping_lower_hardness clipping_upper_hardness "
        "start_params_strategy optimizer_algorithm optimizer_options estimate_ml_options"
    ),
}


def _parts(spec: Any) -> Iterator[Any]:
    if isinstance(spec, sm.ModelSpec):
        yield from (spec, spec.anchoring, *spec.measurement_models.values())
        for factor in spec.factors.values():
            yield from (factor, factor.normalizations, factor.correction)


def unknown_fields(spec: Any, options: Any) -> list[str]:
    """Even at its default, a new field may stand for a new behaviour."""
    return sorted(
        {
            f"the field `{kind.__name__}.{field.name}`"
            for part in (*_parts(spec), options or sm.CHSEstimationOptions())
            for kind, names in _FIELDS.items()
            if isinstance(part, kind)
            for field in dataclasses.fields(part)
            if field.name not in names.split()
        }
    )


def unknown_arguments(names: Iterable[str]) -> list[str]:
    """Among these arguments of `get_maximization_inputs` or `estimate_chs`."""
    return [f"the argument `{name}`" for name in names if name not in _ARGUMENTS.split()]
