"""What `accelerate` replaces in skillmodels, and how it puts it back."""

import inspect
from dataclasses import replace
from typing import Any, Literal

import pandas as pd
from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.chs import estimate
from skillmodels.common import individual_states
from skillmodels.common.anchoring import anchor_states_df

from skillmodels_rs._skillmodels import estimation, inputs, original

Mode = Literal["off", "predict", "likelihood"]

_mode: Mode = "off"


def _entry(
    model_spec: Any,
    data: Any,
    split_dataset: Any = 1,
    *,
    chs_options: Any = None,
    fixed_params: Any = None,
) -> Any:
    # This body runs as skillmodels' function, with the globals of its module.
    arguments = dict(locals())
    from skillmodels_rs._skillmodels import swaps

    return swaps.build(**arguments)


def build(**arguments: Any) -> dict[str, Any]:
    function = inputs.with_our_predict if _mode == "predict" else inputs.with_our_likelihood
    return function(**arguments)


def _inputs_for_states(model_spec: ModelSpec, data: pd.DataFrame) -> dict[str, Any]:
    options = CHSEstimationOptions(start_params_strategy="none")
    return inputs.with_our_likelihood(model_spec, data, 1, options, None)


def _anchor_each_factor(*, model_spec: ModelSpec, **arguments: Any) -> pd.DataFrame:
    """skillmodels is right if the outcomes are in the factors' order."""
    if anchoring := model_spec.anchoring:
        outcomes = {f: anchoring.outcomes[f] for f in model_spec.factors if f in anchoring.outcomes}
        model_spec = model_spec.with_anchoring(replace(anchoring, outcomes=outcomes))
    return anchor_states_df(model_spec=model_spec, **arguments)


_REPLACEMENTS = {
    (estimate, "estimate_ml"): estimation.estimate_ml,
    (individual_states, "get_maximization_inputs"): _inputs_for_states,
    (individual_states, "anchor_states_df"): _anchor_each_factor,
}
_ORIGINALS = {place: getattr(*place) for place in _REPLACEMENTS}
_PARAMETERS = list(inspect.signature(original.FUNCTION).parameters)


def switch(mode: Mode) -> Mode:
    """Returns the mode that was in force."""
    global _mode
    known = list(inspect.signature(_entry).parameters)
    if mode != "off" and known != _PARAMETERS:
        raise RuntimeError(
            f"skillmodels' `get_maximization_inputs` takes {_PARAMETERS}, but skillmodels-rs "
            f"knows {known}. Upgrade skillmodels-rs, or install skillmodels 0.1.2."
        )
    previous, _mode = _mode, mode
    # Replacing the code reaches the names that a script has already imported.
    original.FUNCTION.__code__ = original.CODE if mode == "off" else _entry.__code__
    for place, value in (_REPLACEMENTS if mode == "likelihood" else _ORIGINALS).items():
        setattr(*place, value)
    return previous
