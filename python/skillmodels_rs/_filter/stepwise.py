"""The filter in JAX, for a transition that cannot be fused.

It is a scan over the periods, and within each a scan over the updates, so the time to compile
does not depend on their number. Each step is one of our kernels.
"""

import json
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from skillmodels_rs import _dispatch
from skillmodels_rs._filter import items
from skillmodels_rs._filter.model import FIXED, Data, Model
from skillmodels_rs._kernel import Kernel, Sizes
from skillmodels_rs._unscented import part_kernel, transformed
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


def report(model: Model, name: str, data: Data, params: Any) -> dict[str, Any]:
    """As in `src/filter/history.rs`. Those who have left are predicted to the end."""
    first = jnp.log(_with_fixed(params)[model.weights])
    found = _filter(model, data, params, first, jnp.full(len(data.measurements), model.n_periods))
    if name == "tables":
        return {key: x for key, x in found._asdict().items() if key != "period_states"}
    states, upper_chols = (x.swapaxes(0, 1) for x in (found.period_states, found.upper_chols))
    if name == "smoothed":
        states, upper_chols = _smoothed(model, data, params, (states, upper_chols))
    log_weights = jnp.insert(found.log_mixture_weights, 0, first, axis=1).swapaxes(0, 1)
    seen = [
        len(model.periods) if name == "smoothed" else _n_seen(model, t)
        for t in range(model.n_periods)
    ]
    kernel = Kernel.of("summary", _sizes(model).describe("summary"))
    return jax.vmap(lambda x: _dispatch.call(kernel, **x), out_axes=1)(
        {
            "states": states,
            "upper_chols": upper_chols,
            "log_mixture_weights": log_weights[np.array(seen)],
        }
    )


def _n_seen(model: Model, period: int) -> int:
    """The number of updates up to a period's last measurement."""
    own = model.updates(period)
    return max((k + 1 for k in own if not model.is_anchoring[k]), default=own.stop)


def _sizes(model: Model) -> Sizes:
    return Sizes(len(model.states), model.states.shape[1], model.n_observed)


def _predict_arguments(
    model: Model, params: Any, period: Any, beliefs: Beliefs, observed: Any
) -> dict[str, Any]:
    """From `period`, which may be traced, to the next. `observed` is (n_obs, n_observed)."""
    values, both = _with_fixed(params), period + np.arange(2)

    def read(table: Any, index: Any = period) -> jax.Array:
        return values[jnp.asarray(table)[index]]

    return {
        "states": beliefs[0],
        "upper_chols": beliefs[1],
        "sigma_scaling_factor": model.sigma_scaling_factor,
        "sigma_weights": model.sigma_weights,
        "trans_coeffs": {key: read(model.coefficients[key]) for key in model.dynamics.lengths},
        "shock_sds": read(model.shock_sds),
        "anchoring_scaling_factors": read(model.anchoring_scaling_factors, both),
        "anchoring_constants": read(model.anchoring_constants, both),
        "observed_factors": observed,
    }


def _smoothed(model: Model, data: Data, params: Any, filtered: Beliefs) -> Any:
    """The beliefs have the periods first."""
    sizes, transition, last_periods = (
        _sizes(model),
        model.dynamics.transition,
        _last_periods(model, data),
    )
    assert transition is not None

    def step(later: Any, given: Any) -> tuple[Any, Any]:
        period, beliefs, observed = given
        arguments = _predict_arguments(model, params, period, beliefs, observed)
        coeffs = arguments["trans_coeffs"]
        arguments |= {"trans_coeffs": [], "observed_factor_vars": np.empty((len(observed), 0))}
        new = _dispatch.call(
            part_kernel(sizes, "smoother"),
            values=transformed(sizes, partial(transition, coeffs), arguments),
            next_states=later[0],
            next_upper_chols=later[1],
            **arguments,
        )
        smoothed = jax.tree.map(
            partial(_where_rows, period < last_periods), tuple(new.values()), beliefs
        )
        return smoothed, smoothed

    periods, observed = np.arange(model.n_periods - 1), data.observed_factors.swapaxes(0, 1)
    last, earlier = (tuple(x[part] for x in filtered) for part in (-1, slice(-1)))
    _, earlier = lax.scan(step, last, (periods, earlier, observed), reverse=True)
    return tuple(jnp.concatenate([x, end[None]]) for x, end in zip(earlier, last, strict=True))


def _where_rows(mask: jax.Array, yes: jax.Array, no: jax.Array) -> jax.Array:
    return jnp.where(jnp.expand_dims(mask, range(1, yes.ndim)), yes, no)


def _last_periods(model: Model, data: Data) -> jax.Array:
    return jnp.where(jnp.isfinite(data.measurements), model.periods, 0).max(axis=1)


def _with_fixed(params: Any) -> jax.Array:
    return jnp.append(params, np.array(FIXED))


def _contributions(model: Model, data: Data, params: jax.Array) -> Any:
    # The last kernel follows the weights itself, and has derivatives where one is zero.
    unused = jnp.zeros(len(model.weights))
    found = _filter(model, data, params, unused, _last_periods(model, data))
    sizes = {"n_updates": len(model.periods), "n_mixtures": len(model.weights)}
    return _dispatch.call(
        Kernel.of(
            "contributions", json.dumps({"contributions": {**sizes, "clipping": model.clipping}})
        ),
        residuals=found.residuals,
        residual_sds=found.residual_sds,
        measurements=data.measurements,
        mixture_weights=_with_fixed(params)[model.weights],
    )["loglikes"]


def _predict_some(
    model: Model, data: Data, params: Any, period: Any, beliefs: Beliefs, moves: jax.Array
) -> Beliefs:
    """Rows that do not move keep their beliefs.

    Dropping their results is not enough, as a cotangent of 0 times a slope of ∞ is NaN. So
    they borrow the inputs of a row that moves. If there is none the predict is skipped, and under
    `vmap` JAX keeps the skipped branch of a `cond` out of every derivative.
    """

    choose = partial(_where_rows, moves)

    def harmless(x: jax.Array) -> jax.Array:
        return choose(x, lax.stop_gradient(x)[moves.argmax()])

    def move() -> Any:
        observed = jnp.asarray(data.observed_factors)[:, period]
        inputs = jax.tree.map(harmless, (beliefs, observed))
        moved = model.dynamics(**_predict_arguments(model, params, period, *inputs))
        return jax.tree.map(choose, moved, beliefs)

    results: Beliefs = lax.cond(moves.any(), move, lambda: beliefs)
    return results


def _update(controls: jax.Array, before: Any, given: Any) -> tuple[Any, Any]:
    (states, upper_chols, log_weights), (is_anchoring, arguments) = before, given
    new = update_with_residuals(
        states, controls, upper_chols=upper_chols, log_mixture_weights=log_weights, **arguments
    )
    new["states"] = jnp.where(is_anchoring, states, new["states"])
    upper_chols = jnp.where(is_anchoring, upper_chols, new.pop("upper_chols"))
    return (new["states"], upper_chols, new["log_mixture_weights"]), new


def _gaussian(model: Model, data: Data, values: jax.Array, is_among: Any) -> items.Phase:
    (own,) = np.nonzero(is_among & [not family.is_discrete for family in model.families])
    slots, is_real = items.by_period(model, own)
    measured = jnp.where(items.is_limited(model, data), np.nan, data.measurements.T)
    arguments = {
        "measurements": jnp.where(is_real[:, :, None], measured[slots], np.nan),
        "loadings": values[model.loadings[slots]],
        "control_params": values[model.controls[slots]],
        "meas_sd": values[model.meas_sds[slots]],
    }
    return items.Phase(_update, (model.is_anchoring[slots], arguments), is_real, own[:, None])


def _filter(
    model: Model, data: Data, params: Any, log_weights: jax.Array, last_periods: jax.Array
) -> History:
    """Each individual is predicted up to their entry of `last_periods`."""
    values, n_obs = _with_fixed(params), len(data.measurements)
    # With limited values, the anchoring outcomes wait for them.
    is_last = model.is_anchoring & model.is_limited
    phases: list[items.Phase] = []
    for is_among in (~is_last, is_last):
        phases += [
            _gaussian(model, data, values, is_among),
            *[items.phase(model, data, values, is_among)] * model.is_limited,
        ]
    phases = [phase for phase in phases if phase.is_real.any()]

    # The way back keeps one belief for each period, and computes the rest again.
    @partial(jax.checkpoint, prevent_cse=False)
    def run_period(carried: Any, given: Any) -> tuple[Any, Any]:
        (period, controls, schedules), beliefs = given, carried[:2]
        if model.n_periods > 1:
            moves = (period > 0) & (period <= last_periods)
            beliefs = _predict_some(model, data, params, period - 1, beliefs, moves)
        after, results = (*beliefs, carried[2]), []
        for phase, schedule in zip(phases, schedules, strict=True):
            after, own = lax.scan(partial(phase.update, controls), after, schedule)
            results.append(own)
        return after, (results, after[:2])

    start = values[model.states], values[model.upper_chols], log_weights
    _, (by_phase, by_period) = lax.scan(
        run_period,
        tuple(jnp.broadcast_to(x, (n_obs, *x.shape)) for x in start),
        (
            np.arange(model.n_periods),
            data.controls.swapaxes(0, 1),
            [own.schedule for own in phases],
        ),
    )
    found = [
        {name: x[own.is_real] for name, x in results.items()}
        for own, results in zip(phases, by_phase, strict=True)
    ]
    by_update = (
        items.tables(model, data, phases, found, log_weights) if model.is_limited else found[0]
    )
    tables = {name: x.swapaxes(0, 1) for name, x in by_update.items()}
    period_states, upper_chols = (x.swapaxes(0, 1) for x in by_period)
    return History(**tables, period_states=period_states, upper_chols=upper_chols)
