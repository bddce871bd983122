"""skillmodels' own functions, whether or not they have been swapped."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from skillmodels.amn import start_values
from skillmodels.chs import estimate, maximization_inputs
from skillmodels.common import process_model as model_processing
from skillmodels.common import simulate_data

from skillmodels_rs._skillmodels import ADVICE, TESTED_VERSIONS, known, version


class Original:
    """A function inside skillmodels' type checks, which every imported name leads to."""

    def __init__(self, public: Callable[..., Any]) -> None:
        self.function = inspect.unwrap(public)
        self.code = self.function.__code__
        self.signature = inspect.signature(self.function)

    def __call__(self, **replaced: Any) -> Callable[..., Any]:
        """A copy that sees the `replaced` names in place of its module's own."""
        if unknown := sorted(replaced.keys() - set(self.code.co_names)):
            raise RuntimeError(
                f"This version of skillmodels does not call {unknown}, so skillmodels-rs "
                f"cannot accelerate it. {ADVICE}"
            )
        function = self.function
        copy = FunctionType(self.code, function.__globals__ | replaced, None, function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def by_name(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A call's arguments as keywords, with skillmodels' defaults for the others."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= arguments.pop(name)
        return arguments

    def wanted(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Without those that we do not know and that are at their default."""
        defaults = {name: own.default for name, own in self.signature.parameters.items()}
        return {
            name: value
            for name, value in arguments.items()
            if not (
                known.unknown_arguments([name])
                and name in defaults
                and known.is_default(value, defaults[name])
            )
        }


estimate_chs = Original(estimate.estimate_chs)
get_maximization_inputs = Original(maximization_inputs.get_maximization_inputs)
get_spearman_start_params = Original(start_values.get_spearman_start_params)
simulate_dataset = Original(simulate_data.simulate_dataset)
process_model = Original(model_processing.process_model)


def is_tested() -> bool:
    """A checkout can have the number of a release that it has left behind."""
    signatures = estimate_chs.signature, get_maximization_inputs.signature
    return version() in TESTED_VERSIONS and not known.has_new_parts(signatures)
