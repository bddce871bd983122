"""estimagic's `estimate_ml` for `filter_only=True`, without its needless costs."""

import contextlib
import inspect
from dataclasses import replace
from typing import Any

import estimagic
import numpy as np
from threadpoolctl import threadpool_limits

from skillmodels_rs._skillmodels.likelihood import Likelihood

_JACOBIAN_OPTIONS = frozenset({"jacobian", "jacobian_numdiff_options", "numdiff_options"})


def _without_needless_frames(result: Any) -> Any:
    """Standard errors convert 10,000 draws to flat vectors. optimagic also builds a DataFrame
    of each and drops it, which takes longer than a whole fit."""
    convert = result._converter.params_from_internal
    parts = inspect.getclosurevars(convert).nonlocals
    scale, space = parts["scale_converter"], parts["space_converter"]

    # A local function is pickled whole, so a stored result opens without this package.
    def from_internal(x: Any, return_type: str = "tree") -> Any:
        if return_type == "flat":
            return space.params_from_internal(scale.params_from_internal(x))
        return convert(x, return_type)

    x = result._internal_estimates.values
    if not np.array_equal(from_internal(x, "flat"), convert(x, "flat")):
        return result
    converter = replace(result._converter, params_from_internal=from_internal)
    return replace(result, _converter=converter)


def estimate_ml(*, loglike: Any, **arguments: Any) -> Any:
    likelihood = getattr(loglike, "__self__", None)
    if isinstance(likelihood, Likelihood) and not _JACOBIAN_OPTIONS & arguments.keys():
        arguments["jacobian"] = likelihood.scores
    # After each of the optimiser's small products, BLAS threads spin on the filter's cores.
    with threadpool_limits(1, user_api="blas"):
        result = estimagic.estimate_ml(loglike=loglike, **arguments)
    # The shortcut reads optimagic's private parts. No change in them may lose the fit.
    with contextlib.suppress(Exception):
        result = _without_needless_frames(result)
    return result
