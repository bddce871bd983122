"""The whole CHS likelihood in plain JAX, built on the predicts in `tuned_jax`.

skillmodels processes the model and the data, and parses the parameters; the filter is
replaced. Each entry of the mean and of the triangular root is an array of its own,
(n_mixtures, n_obs): XLA runs that 2 to 3 times faster than slices of one array.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import groupby
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.chs import maximization_inputs
from skillmodels.common.parse_params import parse_params
from tuned_jax import Moments, Period, dot, linear_step, unscented_step


class _Belief(NamedTuple):
    """`rows[i]` holds row i of the root from its diagonal on."""

    means: list[Array]
    rows: list[list[Array]]
    log_weights: Array

    @classmethod
    def split(cls, means: Array, roots: Array, log_weights: Array) -> "_Belief":
        n, shape = len(means), log_weights.shape
        return cls(
            [mean.reshape(shape) for mean in means],
            [[roots[i, j].reshape(shape) for j in range(i, n)] for i in range(n)],
            log_weights,
        )

    def moments(self) -> Moments:
        n, zero = len(self.means), jnp.zeros_like(self.log_weights)
        entries = [e for i, row in enumerate(self.rows) for e in [zero] * i + row]
        return (
            jnp.stack(self.means).reshape(n, -1),
            jnp.stack(entries).reshape(n, n, -1),
        )


class _Measurement(NamedTuple):
    values: Array
    loadings: Array
    control_params: Array
    sd: Array
    moves_state: Array


def _update(
    belief: _Belief, m: _Measurement, controls: Array, options: CHSEstimationOptions
) -> tuple[_Belief, Array]:
    """Rotate the rows (fᵢ, Rᵢ), last first, into the row (sd, 0), where f = R λ."""
    means, rows, log_weights = belief
    present = jnp.isfinite(m.values)
    moves = present & m.moves_state
    offset = m.values - dot(m.control_params, controls)
    residual = jnp.where(present, offset - dot(m.loadings, means), 0)

    # `top` is the rotated row times its pivot, which makes it the covariance P λ.
    variance, pivot, top, new_rows = m.sd**2, jnp.abs(m.sd), [], []
    for i, row in reversed(list(enumerate(rows))):
        f = dot(m.loadings[i:], row)
        variance += f**2
        longer = jnp.sqrt(variance)
        cos = jnp.where(moves, pivot / longer, 1)
        sin = jnp.where(moves, f / (pivot * longer), 0)
        pairs = list(zip(row, [0.0, *top], strict=True))
        new_rows.insert(0, [cos * r - sin * t for r, t in pairs])
        pivot, top = longer, [t + f * r for r, t in pairs]
    surprise = residual / variance
    shift = jnp.where(m.moves_state, surprise, 0)
    means = [mean + t * shift for mean, t in zip(means, top, strict=True)]

    densities = -0.5 * (jnp.log(2 * jnp.pi * variance) + residual * surprise)
    if len(log_weights) == 1:
        loglike = densities[0]
    else:
        joint = densities + log_weights
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, joint))
        loglike = peak + jnp.log(sum(jnp.exp(joint - peak)))
        log_weights = jnp.where(present, joint - loglike, log_weights)
    loglike = _clip(jnp.where(present, loglike, 0), options)
    return _Belief(means, new_rows, log_weights), loglike.sum()


def _clip(loglike: Array, options: CHSEstimationOptions) -> Array:
    for sign, bound, hardness in (
        (1, options.clipping_lower_bound, options.clipping_lower_hardness),
        (-1, options.clipping_upper_bound, options.clipping_upper_hardness),
    ):
        if bound is not None:
            slope = sign * hardness
            # Around a huge bound, such as the default, the smoothing rounds away.
            larger = jnp.maximum if abs(slope * bound) > 1e20 else jnp.logaddexp
            loglike = larger(slope * loglike, slope * bound) / slope
    return loglike


def _choose_step(setup: dict[str, Any]) -> Callable[[Array, Array, Period], Moments]:
    bound = setup["predict_func"]
    if "latent_factors" in bound.keywords:
        return partial(linear_step, **bound.keywords)
    return partial(
        unscented_step,
        transition_func=bound.args[0],
        sigma_scaling_factor=setup["sigma_scaling_factor"],
        sigma_weights=setup["sigma_weights"],
    )


def _loglike(setup: dict[str, Any], vector: Array, data: tuple[Array, ...]) -> Array:
    measurements, controls, observed = data
    n_obs, n_mixtures = measurements.shape[1], setup["dimensions"].n_mixtures
    *initial, parsed = parse_params(
        vector, setup["parsing_info"], setup["dimensions"], setup["labels"], n_obs=1
    )
    step = _choose_step(setup)
    to_period = setup["iteration_to_period"]
    schedule = _Measurement(
        measurements,
        parsed.loadings,
        parsed.controls,
        parsed.meas_sds,
        setup["is_measurement_iteration"],
    )

    @partial(jax.checkpoint, prevent_cse=False)
    def predict(belief: _Belief, t: Array) -> _Belief:
        both = jnp.stack([t, t + 1])
        period = Period(
            {name: coeffs[t] for name, coeffs in parsed.transition.items()},
            parsed.shock_sds[t],
            parsed.anchoring_scaling_factors[both],
            parsed.anchoring_constants[both],
            jnp.tile(observed[t], n_mixtures),
        )
        return _Belief.split(*step(*belief.moments(), period), belief.log_weights)

    def advance(
        predicts: bool, belief: _Belief, period: tuple[Array, Array, _Measurement]
    ) -> tuple[_Belief, Array]:
        previous, t, updates = period
        if predicts:
            belief = predict(belief, previous)
        options = setup["chs_estimation_options"]
        update = partial(_update, controls=controls[t], options=options)
        return jax.lax.scan(jax.checkpoint(update, prevent_cse=False), belief, updates)

    belief = _Belief.split(
        *(
            jnp.broadcast_to(jnp.moveaxis(a, (1, 0), (-2, -1)), (*a.shape[2:], n_mixtures, n_obs))
            for a in initial
        )
    )
    # Periods of one shape share a scan. A `cond` in one flat scan copies the state.
    periods = np.split(np.arange(len(to_period)), np.flatnonzero(np.diff(to_period)) + 1)
    follows_predict = np.roll(setup["is_predict_iteration"], 1)
    total = jnp.zeros(())
    for (predicts, _), run in groupby(periods, lambda p: (follows_predict[p[0]], len(p))):
        rows = np.stack(list(run))
        updates = _Measurement(*(field[rows] for field in schedule))
        inputs = to_period[rows[:, 0] - 1], to_period[rows[:, 0]], updates
        belief, loglikes = jax.lax.scan(partial(advance, predicts), belief, inputs)
        total += loglikes.sum()
    return total


def get_maximization_inputs(
    model_spec: ModelSpec, data: pd.DataFrame, *, chs_options: CHSEstimationOptions
) -> dict[str, Any]:
    """skillmodels' inputs, with `loglike` and `loglike_and_gradient` replaced."""
    bind = maximization_inputs._partial_some_log_likelihood
    with mock.patch.object(maximization_inputs, bind.__name__, wraps=bind) as spy:
        inputs = maximization_inputs.get_maximization_inputs(
            model_spec, data, chs_options=chs_options
        )
    setup = bind(**spy.call_args.kwargs).keywords
    arrays = (
        jnp.asarray(setup["measurements"], float),
        # A missing control makes the measurements missing, and must not spread NaN.
        jnp.nan_to_num(jnp.asarray(setup["controls"], float)).swapaxes(1, 2),
        jnp.asarray(setup["observed_factors"], float).swapaxes(1, 2),
    )
    index = inputs["params_template"].index
    value = jax.jit(partial(_loglike, setup))
    value_and_gradient = jax.jit(jax.value_and_grad(partial(_loglike, setup)))

    def read(params: pd.DataFrame) -> np.ndarray:
        ordered = params if params.index.equals(index) else params.reindex(index)
        return ordered["value"].to_numpy(dtype=float)

    def loglike(params: pd.DataFrame) -> float:
        return float(value(read(params), arrays))

    def loglike_and_gradient(params: pd.DataFrame) -> tuple[float, np.ndarray]:
        total, gradient = value_and_gradient(read(params), arrays)
        return float(total), np.asarray(gradient)

    return inputs | {"loglike": loglike, "loglike_and_gradient": loglike_and_gradient}
