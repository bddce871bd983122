"""Limited values in the filter that runs step by step; see `src/filter/items.rs`."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from skillmodels_rs import _dispatch
from skillmodels_rs._filter.family import GAUSSIAN
from skillmodels_rs._filter.model import ZERO, Data, Model, Positions
from skillmodels_rs._kernel import Kernel, Sizes

_DEVIANCE_SD = 1 / math.sqrt(math.tau)


class Phase(NamedTuple):
    """Steps of one kind. Each period has as many as the fullest, padded with missing values."""

    update: Callable[..., Any]
    schedule: Any
    is_real: Any
    """(n_periods, n_steps)."""
    updates: Positions
    """The updates of each real step, padded with −1."""


def by_period(model: Model, updates: Positions) -> tuple[Positions, Any]:
    counts = np.bincount(model.periods[updates], minlength=model.n_periods)
    is_real = np.arange(counts.max()) < counts[:, None]
    slots = np.zeros(is_real.shape, np.intp)
    slots[is_real] = updates
    return slots, is_real


def is_limited(model: Model, data: Data) -> Any:
    """(n_updates, n_obs): whether a value only says where its response lies."""
    lower, upper, is_discrete = np.array([own[:3] for own in model.families], float).T[:, :, None]
    values = jnp.asarray(data.measurements).T
    return jnp.isfinite(values) & ((is_discrete > 0) | (values <= lower) | (values >= upper))


def _intervals(model: Model, data: Data, values: jax.Array) -> list[jax.Array]:
    """The lower and the upper ends, less the controls' part and in units of the sds."""
    lower, upper, is_discrete = np.array([own[:3] for own in model.families], float).T[:, :, None]
    has_value = is_limited(model, data)
    y, first = (
        jnp.where(has_value, data.measurements.T, 0),
        [own.first_cutpoint for own in model.families],
    )
    controls = jnp.where(has_value[..., None], data.controls.swapaxes(0, 1)[model.periods], 0)
    offsets = jnp.einsum("kic,kc->ki", controls, values[model.controls])
    ends = []
    for side, has_end in (-1, y > lower), (1, y < upper):
        above = np.c_[[own or 0 for own in first]] + y.astype(int) - (side < 0)
        cutpoints = values[
            jnp.where(np.c_[[own is not None for own in first]] & has_end, above, ZERO)
        ]
        end = (jnp.where(is_discrete, cutpoints, y) - offsets) / jnp.abs(
            values[model.meas_sds, None]
        )
        ends.append(jnp.where(has_value & has_end, end, side * np.inf))
    return ends


def _update(_: Any, before: Any, given: Any) -> tuple[Any, Any]:
    (states, upper_chols, log_weights), (is_anchoring, arguments) = before, given
    sizes = Sizes(states.shape[1], states.shape[2], len(arguments["loadings"]))
    kernel = Kernel.of("limited_update", sizes.describe("limited_update"))
    new = _dispatch.call(kernel, states=states, upper_chols=upper_chols, **arguments)
    states, upper_chols = (
        jnp.where(is_anchoring, old, new[x]) for x, old in zip(new, before[:2], strict=False)
    )
    return (states, upper_chols, log_weights), {"states": states, "residuals": new["deviances"]}


def phase(model: Model, data: Data, values: jax.Array, is_among: Any) -> Phase:
    """The model lists a factor's limited measurements one after the other."""
    is_loaded = model.loadings != ZERO
    is_sole = is_loaded.sum(axis=1) == 1
    keys = np.where(
        is_sole & ~model.is_anchoring, is_loaded.argmax(axis=1), -1 - np.arange(len(is_sole))
    )
    (own,) = np.nonzero(is_among & [family != GAUSSIAN for family in model.families])
    runs = [list(run) for _, run in groupby(own, lambda k: (model.periods[k], keys[k]))]
    width = max(map(len, runs), default=1)
    updates = np.array([run + [-1] * (width - len(run)) for run in runs], np.intp).reshape(
        -1, width
    )
    slots, is_real = by_period(model, updates[:, 0])
    members = np.full((*slots.shape, width), -1)
    members[is_real] = updates
    loadings, (lowers, uppers) = values[model.loadings], _intervals(model, data, values)
    slopes = jnp.where(is_sole, loadings.sum(axis=1), 1) / jnp.abs(values[model.meas_sds])
    arguments = {
        "lowers": jnp.where(members[..., None] < 0, -np.inf, lowers[members]).swapaxes(2, 3),
        "uppers": jnp.where(members[..., None] < 0, np.inf, uppers[members]).swapaxes(2, 3),
        "direction": jnp.where(is_sole[:, None], is_loaded, loadings)[slots],
        "loadings": slopes[members],
    }
    return Phase(_update, (model.is_anchoring[slots], arguments), is_real, updates)


def tables(
    model: Model,
    data: Data,
    phases: Sequence[Phase],
    found: Sequence[dict[str, Any]],
    log_weights: jax.Array,
) -> dict[str, Any]:
    """A row for each update, from those for each phase's steps."""
    has_value, shape = (
        is_limited(model, data)[..., None],
        (len(model.periods), *found[0]["states"].shape[1:]),
    )
    states, residuals, sds = jnp.zeros(shape), jnp.zeros(shape[:-1]), jnp.ones(shape[:-1])
    for own, results in zip(phases, found, strict=True):
        steps, places = np.nonzero(own.updates >= 0)
        at, new = own.updates[steps, places], results["residuals"][steps]
        if "residual_sds" in results:
            sds = sds.at[at].set(results["residual_sds"])
        else:
            is_first = jnp.cumsum(has_value[own.updates], axis=1)[steps, places] == 1
            new = jnp.where(has_value[at], new * is_first, residuals[at])
        states, residuals = states.at[at].set(results["states"][steps]), residuals.at[at].set(new)
    sds = jnp.where(has_value, _DEVIANCE_SD, sds)
    densities = (
        jax.scipy.stats.norm.logpdf(residuals, scale=sds)
        * jnp.isfinite(data.measurements.T)[..., None]
    )
    joint = log_weights + jnp.cumsum(densities, axis=0)
    totals = jax.nn.logsumexp(joint, axis=2)
    return {
        "states": states,
        "log_mixture_weights": joint - totals[..., None],
        "residuals": residuals,
        "residual_sds": sds,
        "loglikes": jnp.diff(totals, axis=0, prepend=0),
    }
