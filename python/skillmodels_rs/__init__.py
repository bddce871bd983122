"""A fast square-root Kalman filter for skillmodels. Start with `accelerate`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from skillmodels_rs import _fork  # noqa: F401

if TYPE_CHECKING:
    from skillmodels_rs._comparison import Comparison as Comparison
    from skillmodels_rs._filter.family import OrderedProbitMeasurement as OrderedProbitMeasurement
    from skillmodels_rs._info import __version__ as __version__
    from skillmodels_rs._info import info as info
    from skillmodels_rs._linear import linear_predict as linear_predict
    from skillmodels_rs._models import accelerate as accelerate
    from skillmodels_rs._models import compare as compare
    from skillmodels_rs._models import control_function_constraints as control_function_constraints
    from skillmodels_rs._models import fit as fit
    from skillmodels_rs._models import get_maximization_inputs as get_maximization_inputs
    from skillmodels_rs._models import make_loglikeobs as make_loglikeobs
    from skillmodels_rs._models import make_predict as make_predict
    from skillmodels_rs._result.bootstrap import Bootstrap as Bootstrap
    from skillmodels_rs._result.fit_result import FitResult as FitResult
    from skillmodels_rs._unscented import unscented_predict as unscented_predict
    from skillmodels_rs._update import kalman_update as kalman_update
    from skillmodels_rs._warnings import FitWarning as FitWarning
    from skillmodels_rs._warnings import SkillmodelsDiffersWarning as SkillmodelsDiffersWarning

# Each name is imported when it is first used, so a worker can take on a mode without JAX.
_HOMES = {
    "Bootstrap": "_result.bootstrap",
    "Comparison": "_comparison",
    "FitResult": "_result.fit_result",
    "FitWarning": "_warnings",
    "OrderedProbitMeasurement": "_filter.family",
    "SkillmodelsDiffersWarning": "_warnings",
    "__version__": "_info",
    "accelerate": "_models",
    "compare": "_models",
    "control_function_constraints": "_models",
    "fit": "_models",
    "get_maximization_inputs": "_models",
    "info": "_info",
    "kalman_update": "_update",
    "linear_predict": "_linear",
    "make_loglikeobs": "_models",
    "make_predict": "_models",
    "unscented_predict": "_unscented",
}
# `import *` must work without skillmodels, which that one class cannot do without.
__all__ = [name for name in _HOMES if name != "FitResult" or find_spec("skillmodels")]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"{__name__}.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
