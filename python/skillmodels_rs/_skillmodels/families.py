"""Binary and censored measurements, which skillmodels' filter treats as Gaussian."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import ModelSpec, ProbitMeasurement, TobitMeasurement
from skillmodels.common.constraints import FixedConstraintWithValue

from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter.family import GAUSSIAN, PROBIT, Family
from skillmodels_rs._filter.model import Model


def of_columns(spec: ModelSpec, columns: Sequence[str]) -> tuple[Family, ...]:
    def family(declared: Any) -> Family:
        if isinstance(declared, TobitMeasurement):
            lower, upper = declared.lower, declared.upper
            return Family(
                -np.inf if lower is None else float(lower),
                np.inf if upper is None else float(upper),
            )
        return PROBIT if isinstance(declared, ProbitMeasurement) else GAUSSIAN

    return tuple(family(spec.measurement_models.get(name)) for name in columns)


def differences(spec: ModelSpec) -> list[str]:
    declared = list(spec.measurement_models)
    names = [
        x for x, own in zip(declared, of_columns(spec, declared), strict=True) if own != GAUSSIAN
    ]
    message = (
        f"skillmodels-rs treats the measurements {names} as binary or censored, as the model "
        "declares. Plain skillmodels' filter treats them as Gaussian, so its results differ."
    )
    return [message] if names else []


def pinned_sds(model: Model, index: pd.MultiIndex) -> list[Any]:
    """Nothing else gives a probit's response a scale."""
    return [FixedConstraintWithValue(loc=loc, value=1.0) for loc in index[model.probit_sds]]


def check_support(panel: Panel, model: Model) -> None:
    """Also restores a bound that was stored in single precision."""
    for (t, name), values, family in zip(
        panel.updates, panel.measurements, model.families, strict=True
    ):
        if family == GAUSSIAN:
            continue
        lower, upper, is_probit = family
        with np.errstate(over="ignore"):
            for bound in lower, upper:
                values[values == float(np.float32(bound))] = bound
        is_between = (lower < values) & (values < upper)
        if len(
            wrong := np.flatnonzero((values < lower) | (values > upper) | (is_between & is_probit))
        ):
            where = panel.name_of_row(panel.period_of[t], int(wrong[0]))
            allowed = "0 or 1" if is_probit else f"from {lower} to {upper}"
            raise ValueError(
                f"The {'probit' if is_probit else 'Tobit'} measurement {name!r} must be {allowed}, "
                f"but is {values[wrong[0]]} in {where}. "
                f"Rows affected in that period: {len(wrong)}."
            )
