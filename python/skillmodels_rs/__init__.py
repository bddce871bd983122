"""A fast square-root Kalman filter for skillmodels. Start with `accelerate`."""

from skillmodels_rs._comparison import Comparison, SkillmodelsDiffersWarning
from skillmodels_rs._info import info
from skillmodels_rs._linear import linear_predict
from skillmodels_rs._models import (
    accelerate,
    compare,
    get_maximization_inputs,
    make_loglikeobs,
    make_predict,
)
from skillmodels_rs._native import VERSION as __version__
from skillmodels_rs._unscented import unscented_predict
from skillmodels_rs._update import kalman_update

__all__ = [
    "Comparison",
    "SkillmodelsDiffersWarning",
    "__version__",
    "accelerate",
    "compare",
    "get_maximization_inputs",
    "info",
    "kalman_update",
    "linear_predict",
    "make_loglikeobs",
    "make_predict",
    "unscented_predict",
]
