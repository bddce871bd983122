"""What each mode of `accelerate` replaces in skillmodels, and how it is put back."""

from collections.abc import Callable
from functools import partial
from typing import Any

from skillmodels.chs import estimate
from skillmodels.common import individual_states

from skillmodels_rs._skillmodels import (
    estimation,
    filter_only,
    inputs,
    original,
    predict,
    simulation,
    tables,
)

_mode = "off"


Body = Callable[..., Any]


def _both(function: Body) -> dict[str, Body]:
    return {"filter": function, "fit": function}


_INPUTS: dict[str, Body] = {
    "predict": inputs.with_our_predict,
    "filter": partial(inputs.in_place_of_skillmodels, own_starts=False),
    "fit": partial(inputs.in_place_of_skillmodels, own_starts=True),
}
# For each mode, what runs in a public function's place. It gets all arguments by name.
_BODIES: dict[original.Original, dict[str, Body]] = {
    original.get_maximization_inputs: _INPUTS,
    original.estimate_chs: {"fit": estimation.estimate_chs},
    original.simulate_dataset: {
        "filter": partial(simulation.simulate_dataset, False),
        "fit": partial(simulation.simulate_dataset, True),
    },
}
# For each mode, what one of skillmodels' modules sees under a name.
_NAMES: dict[tuple[Any, str], dict[str, Body]] = {
    (estimate, "estimate_ml"): {"filter": filter_only.estimate_ml},
    (individual_states, "get_maximization_inputs"): {
        "filter": partial(inputs.for_states, False),
        "fit": partial(inputs.for_states, True),
    },
    (individual_states, "anchor_states_df"): _both(tables.anchor_states_df),
    (individual_states, "process_model"): _both(predict.process),
}
_OWN_VALUES = {place: getattr(*place) for place in _NAMES}


def _entry(*args: Any, **kwargs: Any) -> Any:
    # This code runs as one of skillmodels' functions, with its name and its globals.
    import sys

    from skillmodels_rs._skillmodels import swaps

    return swaps.run(sys._getframe().f_code.co_name, args, kwargs)


def run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    (swapped,) = (swapped for swapped in _BODIES if swapped.code.co_name == name)
    # Another thread may have ended the mode since the call began.
    body = _BODIES[swapped].get(_mode) or swapped()
    return body(**swapped.by_name(*args, **kwargs))


def switch(mode: str) -> None:
    global _mode
    if mode == _mode:
        return
    _mode = mode
    # Replacing the code reaches the names that a script has already imported.
    for swapped, bodies in _BODIES.items():
        function = swapped.function
        if mode in bodies:
            function.__signature__ = swapped.signature
            function.__code__ = _entry.__code__.replace(co_name=swapped.code.co_name)
        else:
            function.__code__ = swapped.code
            vars(function).pop("__signature__", None)
    for place, values in _NAMES.items():
        setattr(*place, values.get(mode, _OWN_VALUES[place]))
