"""The filter as a sequence of updates and predicts, on NumPy arrays or in JAX.

It runs models that cannot be fused, gives the fused filter its further derivatives, and
keeps each step's results for the debug tables.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._filter.model import FIXED, Data, Model
from skillmodels_rs._kernel import Kernel, row, shared
from skillmodels_rs._update import update_with_residuals


class Updated(NamedTuple):
    """The results of one update. A missing residual is 0, with the sd 1."""

    states: Any
    upper_chols: Any
    log_mixture_weights: Any
    loglikes: Any
    residuals: Any
    residual_sds: Any


def _library(*arrays: Any) -> Any:
    return np if _dispatch.is_numpy(arrays) else jnp


def _extended(params: Any) -> Any:
    return _library(params).append(params, np.array(FIXED))


def updates(model: Model, data: Data, params: Any) -> Iterator[Updated]:
    xp, values = _library(*data, params), _extended(params)
    # The likelihood follows the weights itself, and has a derivative where one is zero.
    weights = values[model.weights]
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weights = xp.log(weights if xp is np else jax.lax.stop_gradient(weights))
    states, upper_chols, log_weights = (
        xp.broadcast_to(start, (len(data.measurements), *start.shape))
        for start in (values[model.states], values[model.upper_chols], log_weights)
    )
    tables = values[model.loadings], values[model.controls], values[model.meas_sds]
    for t in range(model.periods[-1] + 1):
        if t:
            states, upper_chols = model.dynamics(
                states,
                upper_chols,
                model.sigma_scaling_factor,
                model.sigma_weights,
                {key: values[table[t - 1]] for key, table in model.coefficients.items()},
                values[model.shock_sds[t - 1]],
                values[model.anchoring_scaling_factors[t - 1 : t + 1]],
                values[model.anchoring_constants[t - 1 : t + 1]],
                data.observed_factors[:, t - 1],
            )
        controls = data.controls[:, t]
        for k in model.updates(t):
            result = Updated(
                *update_with_residuals(
                    (states, upper_chols, log_weights),
                    (data.measurements[:, k], controls),
                    [table[k] for table in tables],
                )
            )
            if model.is_anchoring[k]:
                result = result._replace(states=states, upper_chols=upper_chols)
            states, upper_chols, log_weights = result[:3]
            yield result


def contributions(model: Model, data: Data, params: Any) -> Any:
    """Each individual's log-likelihood."""
    steps = [step[-2:] for step in updates(model, data, params)]
    n_updates, n_mixtures = len(steps), len(model.weights)
    sizes = {"n_updates": n_updates, "n_mixtures": n_mixtures}
    table = row(n_updates, n_mixtures)
    kernel = Kernel(
        "contributions",
        json.dumps({"contributions": {**sizes, "clipping": model.clipping}}),
        (table, table, row(n_updates), shared(n_mixtures)),
        (row(),),
    )
    residuals, sds = (_library(*x).stack(x, axis=1) for x in zip(*steps, strict=True))
    operands = residuals, sds, data.measurements, _extended(params)[model.weights]
    return _dispatch.run(kernel, [_arguments.array("data", x) for x in operands])[0]
