"""What the filter believes: the states of each period, and the results of each update.

`src/filter/history.rs` names the arrays, which have a row for each individual.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from skillmodels_rs import _dispatch
from skillmodels_rs._filter import stepwise
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._kernel import Kernel

Report = Literal["filtered", "smoothed", "tables"]

# The data are copied for a piece of the individuals at a time, of about this many numbers.
_PIECE = 2**19


def _function(model: Model, report: Report) -> Callable[[Data, Any], dict[str, Any]]:
    if not model.is_fused:
        _dispatch.require_jax()
        return jax.jit(partial(stepwise.report, model, report))
    kernel = Kernel.of("history", f'{{"history":{{{model.native_fields},"report":"{report}"}}}}')
    return lambda data, params: _dispatch.call(kernel, **data._asdict(), params=params)


def run(
    model: Model, data: Data, params: Any, report: Report, *wanted: str
) -> dict[str, NDArray[np.float64]]:
    """The `wanted` arrays of a report, by default all."""
    function, (n_obs, n_updates) = _function(model, report), data.measurements.shape
    step, results = max(_PIECE // n_updates, 256), {}
    for start in range(0, n_obs, step):
        piece = function(Data(*(x[start : start + step] for x in data)), params)
        for name in wanted or piece:
            if name not in results:
                results[name] = np.empty((n_obs, *piece[name].shape[1:]))
            results[name][start : start + step] = piece[name]
    return results
