"""skillmodels' own filter, with our predict."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.chs import maximization_inputs

from skillmodels_rs._skillmodels import ADVICE, original, predict, version
from skillmodels_rs._skillmodels.model import check_sigma_points_scale


def _checked(ours: predict.Predict, *args: Any, **kwargs: Any) -> Any:
    try:
        inspect.signature(ours).bind(*args, **kwargs)
    except TypeError as error:
        raise RuntimeError(
            f"skillmodels {version()} calls its predict step in a way that skillmodels-rs "
            f"does not know ({error}). {ADVICE}"
        ) from None
    return ours(*args, **kwargs)


def build(model_spec: ModelSpec, **arguments: Any) -> dict[str, Any]:
    """Passes on all fields and arguments, whether or not we know them."""
    check_sigma_points_scale(arguments.get("chs_options") or CHSEstimationOptions())
    ours = partial(_checked, predict.Predict(model_spec, predict.process(model_spec)))

    def bind(*args: Any, **kwargs: Any) -> Callable[..., Any]:
        function = maximization_inputs._partial_some_log_likelihood(*args, **kwargs)
        if "predict_func" not in function.keywords:
            raise RuntimeError(f"skillmodels-rs cannot find this version's predict step. {ADVICE}")
        # Their predict may already be bound to the observed factors that can be missing.
        bound = getattr(function.keywords["predict_func"], "keywords", {})
        passed = {name: bound[name] for name in bound.keys() & {"missing_observed_indices"}}
        return partial(function, predict_func=partial(ours, **passed))

    theirs = original.get_maximization_inputs(_partial_some_log_likelihood=bind)
    inputs: dict[str, Any] = theirs(model_spec, **arguments)
    return inputs
