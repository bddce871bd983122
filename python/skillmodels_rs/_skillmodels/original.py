"""skillmodels' own `get_maximization_inputs`, whether or not it has been swapped."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from skillmodels.chs import maximization_inputs

# The function inside skillmodels' type checks, which every imported name leads to.
FUNCTION = inspect.unwrap(maximization_inputs.get_maximization_inputs)
CODE = FUNCTION.__code__


def get_maximization_inputs(**replaced: Any) -> Callable[..., dict[str, Any]]:
    """A copy that sees the `replaced` names in place of its module's own."""
    if unknown := sorted(replaced.keys() - set(CODE.co_names)):
        raise RuntimeError(
            f"This version of skillmodels does not call {unknown}, so skillmodels-rs cannot "
            "accelerate it. Upgrade skillmodels-rs, or install skillmodels 0.1.2."
        )
    function = FunctionType(CODE, FUNCTION.__globals__ | replaced, None, FUNCTION.__defaults__)
    function.__kwdefaults__ = FUNCTION.__kwdefaults__
    return function
