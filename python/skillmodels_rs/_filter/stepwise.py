"""The filter in JAX, for a transition that cannot be fused.

It is a scan over the periods, and within each a scan over the updates, so the time to compile
does not depend on their number. Each step is one of our kernels.
"""

import json
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from skillmodels_rs import _arguments, _dispatch
from skillmodels_rs._filter.model import FIXED, Data, Model
from skillmodels_rs._kernel import Kernel, row, shared
from skillmodels_rs._update import update_with_residuals

Beliefs = tuple[jax.Array, jax.Array]
"""The states, (n_obs, n_mixtures, n), and their `upper_chols`."""

_COMPILED: weakref.WeakKeyDictionary[Model, Callable[..., jax.Array]] = weakref.WeakKeyDictionary()


class History(NamedTuple):
    """The results of each update, then each period's beliefs after its updates."""

    states: jax.Array
    """(n_obs, n_updates, n_mixtures, n)."""
    log_mixture_weights: jax.Array
    """(n_obs, n_updates, n_mixtures), like the next two."""
    residuals: jax.Array
    """A missing one is 0, with the sd 1."""
    residual_sds: jax.Array
    loglikes: jax.Array
    """(n_obs, n_updates), before clipping."""
    period_states: jax.Array
    """(n_obs, n_periods, n_mixtures, n)."""
    upper_chols: jax.Array
    """(n_obs, n_periods, n_mixtures, n, n)."""


def contributions(model: Model, data: Data, params: Any) -> jax.Array:
    """Each individual's log-likelihood. Nothing after their last measurement affects it."""
    # Outside `jit`, a bare scan would be compiled again on each call.
    if model not in _COMPILED:
        _COMPILED[model] = jax.jit(partial(_contributions, weakref.proxy(model)))
    return _COMPILED[model](data, params)


def history(model: Model, data: Data, params: Any) -> History:
    """All that the filter finds. Those who have left are predicted to the end."""
    return _filter(model, data, params, jnp.full(len(data.measurements), model.n_periods))


def predict(model: Model, params: Any, period: Any, beliefs: Beliefs, observed: Any) -> Beliefs:
    """From `period`, which may be traced, to the next. `observed` is (n_obs, n_observed)."""
    values, both = _with_fixed(params), period + np.arange(2)

    def read(table: Any, index: Any = period) -> jax.Array:
        return values[jnp.asarray(table)[index]]

    return model.dynamics(
        *beliefs,
        model.sigma_scaling_factor,
        model.sigma_weights,
        {key: read(table) for key, table in model.coefficients.items()},
        read(model.shock_sds),
        read(model.anchoring_scaling_factors, both),
        read(model.anchoring_constants, both),
        observed,
    )


def _with_fixed(params: Any) -> jax.Array:
    return jnp.append(params, np.array(FIXED))


def _contributions(model: Model, data: Data, params: jax.Array) -> Any:
    last_periods = jnp.where(jnp.isfinite(data.measurements), model.periods, 0).max(axis=1)
    found = _filter(model, data, params, last_periods)
    n_updates, n_mixtures = len(model.periods), len(model.weights)
    sizes = {"n_updates": n_updates, "n_mixtures": n_mixtures}
    table = row(n_updates, n_mixtures)
    kernel = Kernel(
        "contributions",
        json.dumps({"contributions": {**sizes, "clipping": model.clipping}}),
        (table, table, row(n_updates), shared(n_mixtures)),
        (row(),),
    )
    weights = _with_fixed(params)[model.weights]
    operands = found.residuals, found.residual_sds, data.measurements, weights
    return _dispatch.run(kernel, [_arguments.array("data", x) for x in operands])[0]


def _predict_some(
    model: Model, data: Data, params: Any, period: Any, beliefs: Beliefs, moves: jax.Array
) -> Beliefs:
    """Rows that do not move keep their beliefs.

    Dropping their results is not enough, as a cotangent of 0 times a slope of ∞ is NaN. So
    they borrow the inputs of a row that moves. If there is none the predict is skipped, and under
    `vmap` JAX keeps the skipped branch of a `cond` out of every derivative.
    """

    def choose(moved: jax.Array, other: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(moves, range(1, moved.ndim)), moved, other)

    def harmless(x: jax.Array) -> jax.Array:
        return choose(x, lax.stop_gradient(x)[moves.argmax()])

    def move() -> Any:
        observed = jnp.asarray(data.observed_factors)[:, period]
        moved = predict(model, params, period, *jax.tree.map(harmless, (beliefs, observed)))
        return jax.tree.map(choose, moved, beliefs)

    results: Beliefs = lax.cond(moves.any(), move, lambda: beliefs)
    return results


def _update(controls: jax.Array, before: Any, given: Any) -> tuple[Any, Any]:
    measurements, is_anchoring, params = given
    *beliefs, log_weights, loglikes, residuals, sds = update_with_residuals(
        before, (measurements, controls), params
    )
    states, upper_chols = map(partial(jnp.where, is_anchoring), before[:2], beliefs)
    return (states, upper_chols, log_weights), (states, log_weights, residuals, sds, loglikes)


def _filter(model: Model, data: Data, params: Any, last_periods: jax.Array) -> History:
    """Each individual is predicted up to their entry of `last_periods`."""
    values, n_obs = _with_fixed(params), len(data.measurements)
    # Each period gets as many updates as the fullest, padded with missing measurements.
    counts = np.bincount(model.periods, minlength=model.n_periods)
    is_real = np.arange(counts.max()) < counts[:, None]
    slots = np.zeros(is_real.shape, np.intp)
    slots[is_real] = np.arange(len(model.periods))
    schedule = (
        jnp.where(is_real[:, :, None], data.measurements.T[slots], np.nan),
        model.is_anchoring[slots],
        [values[table[slots]] for table in (model.loadings, model.controls, model.meas_sds)],
    )

    # The way back keeps one belief for each period, and computes the rest again.
    @partial(jax.checkpoint, prevent_cse=False)
    def run_period(carried: Any, given: Any) -> tuple[Any, Any]:
        (period, controls, own_updates), beliefs = given, carried[:2]
        if model.n_periods > 1:
            moves = (period > 0) & (period <= last_periods)
            beliefs = _predict_some(model, data, params, period - 1, beliefs, moves)
        after, results = lax.scan(partial(_update, controls), (*beliefs, carried[2]), own_updates)
        return after, (results, after[:2])

    # The likelihood follows the weights itself, and has a derivative where one is zero.
    log_weights = jnp.log(lax.stop_gradient(values[model.weights]))
    start = values[model.states], values[model.upper_chols], log_weights
    _, (by_update, by_period) = lax.scan(
        run_period,
        tuple(jnp.broadcast_to(x, (n_obs, *x.shape)) for x in start),
        (np.arange(model.n_periods), data.controls.swapaxes(0, 1), schedule),
    )
    return History(*(x.swapaxes(0, 1) for x in (*(x[is_real] for x in by_update), *by_period)))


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
