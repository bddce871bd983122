"""A fast square-root Kalman filter for skillmodels. Start with `accelerate`."""

from typing import TYPE_CHECKING, Any

from skillmodels_rs._comparison import Comparison
from skillmodels_rs._filter.family import OrderedProbitMeasurement
from skillmodels_rs._info import info
from skillmodels_rs._linear import linear_predict
from skillmodels_rs._models import (
    accelerate,
    compare,
    control_function_constraints,
    fit,
    get_maximization_inputs,
    make_loglikeobs,
    make_predict,
)
from skillmodels_rs._native import VERSION as __version__
from skillmodels_rs._result.bootstrap import Bootstrap
from skillmodels_rs._unscented import unscented_predict
from skillmodels_rs._update import kalman_update
from skillmodels_rs._warnings import FitWarning, SkillmodelsDiffersWarning

if TYPE_CHECKING:
    from skillmodels_rs._result.fit_result import FitResult


def __getattr__(name: str) -> Any:
    """`FitResult` needs pandas, and the steps alone do not."""
    if name != "FitResult":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from skillmodels_rs._result.fit_result import FitResult

    return FitResult


__all__ = [
    "Bootstrap",
    "Comparison",
    "FitResult",
    "FitWarning",
    "OrderedProbitMeasurement",
    "SkillmodelsDiffersWarning",
    "__version__",
    "accelerate",
    "compare",
    "control_function_constraints",
    "fit",
    "get_maximization_inputs",
    "info",
    "kalman_update",
    "linear_predict",
    "make_loglikeobs",
    "make_predict",
    "unscented_predict",
]
