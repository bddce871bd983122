"""The fields and arguments of skillmodels whose meaning we know."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import skillmodels as sm

_ARGUMENTS = (
    "model_spec data split_dataset chs_options options fixed_params start_params constraints "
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


def is_default(value: Any, default: Any) -> bool:
    """A constructor may have turned None into an empty container."""
    if value is default:
        return True
    if isinstance(value, Mapping | tuple | list) and not value:
        return default is None or (isinstance(default, Mapping | tuple | list) and not default)
    return type(value) is type(default) and (value == default) is True


def _default(kind: type, field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    parameter = inspect.signature(kind).parameters.get(field.name)
    return (
        parameter.default if parameter and field.default is dataclasses.MISSING else field.default
    )


def _new_fields(kind: type) -> list[dataclasses.Field[Any]]:
    return [own for own in dataclasses.fields(kind) if own.name not in _FIELDS[kind].split()]


def has_new_parts(signatures: Iterable[inspect.Signature]) -> bool:
    """Even at its default, a new field or argument may stand for a new behaviour."""
    return any(map(_new_fields, _FIELDS)) or any(
        unknown_arguments(x.parameters) for x in signatures
    )


def unknown_fields(spec: Any, options: Any, more: Any = None) -> list[str]:
    """Those that are not at their default. `more` may map names to further measurement models."""
    further = more.values() if isinstance(more, Mapping) else ()
    return sorted(
        {
            f"the field `{kind.__name__}.{field.name}`"
            for part in (*_parts(spec), *further, options)
            for kind in _FIELDS
            if isinstance(part, kind)
            for field in _new_fields(kind)
            if not is_default(getattr(part, field.name), _default(kind, field))
        }
    )


def unknown_arguments(names: Iterable[str]) -> list[str]:
    """Among these arguments of `get_maximization_inputs` or `estimate_chs`."""
    return [f"the argument `{name}`" for name in names if name not in _ARGUMENTS.split()]
