"""All that the start values read of the data. Each pair uses the individuals who have both."""

from typing import NamedTuple

import numpy as np

from skillmodels_rs._filter.model import Data, Model, Positions
from skillmodels_rs._start.guess import Floats, Guess, Mask, ratio

# More individuals would cost more time than they save the optimiser.
_PLENTY = 4000
_ENOUGH_FOR_A_MEASUREMENT = 400


class Controls(NamedTuple):
    """The regression of each update on the controls other than the constant.

    With x̄ the mean and Σ the covariance of those whose effects are its own to choose, an intercept
    that must fall by 1 moves them by Σ⁻¹ x̄ / (1 + L), where L = x̄ᵀ Σ⁻¹ x̄.
    """

    effects: Floats
    directions: Floats
    """Σ⁻¹ x̄."""
    leverages: Floats
    """L."""


class Moments(NamedTuple):
    """The variables are the updates net of their controls, then each period's observed factors."""

    means: Floats
    sds: Floats
    """1 for a variable that does not vary."""
    correlations: Floats
    counts: Floats
    """The individuals behind each correlation; none for a variable that does not vary."""
    controls: Controls


def _spread(rows: Positions, most: int) -> Positions:
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def _subsample(measurements: Floats) -> Positions:
    """Evenly spaced individuals, and more of those who have a rare measurement."""
    rows = _spread(np.arange(measurements.shape[1]), _PLENTY)
    counts = np.isfinite(measurements[:, rows]).sum(axis=1)
    for k in np.flatnonzero(counts < _ENOUGH_FOR_A_MEASUREMENT):
        seen = np.flatnonzero(np.isfinite(measurements[k]))
        if np.isfinite(measurements[k, rows]).sum() < min(len(seen), _ENOUGH_FOR_A_MEASUREMENT):
            rows = np.union1d(rows, _spread(seen, _ENOUGH_FOR_A_MEASUREMENT))
    return rows


def _centre(values: Floats, is_seen: Mask) -> tuple[Floats, Floats]:
    """Centres each row in place, with zeros in its gaps. Returns the means and the sds."""
    np.copyto(values, 0.0, where=~is_seen)
    counts = np.maximum(np.count_nonzero(is_seen, axis=-1), 1)
    means = values.sum(axis=-1) / counts
    values -= means[..., None]
    values *= is_seen
    sds = np.sqrt(np.einsum("...i,...i", values, values) / counts)
    return means, np.where(sds > 1e-12 * np.abs(means), sds, 0.0)


def _remove_controls(
    model: Model, values: Floats, is_seen: Mask, controls: Floats, guess: Guess
) -> Controls:
    """Regresses each update on its open controls, and subtracts all but the constant's effect.

    `controls` is (n_periods, n_controls − 1, n_obs).
    """
    positions, size = model.controls[:, 1:], controls.shape[1]
    if not size:
        return Controls(np.zeros(positions.shape), np.zeros(positions.shape), np.zeros(len(values)))
    periods = [slice(own.start, own.stop) for own in map(model.updates, range(len(controls)))]
    centres, sds = _centre(controls, np.isfinite(controls))
    units = ratio(1.0, sds)
    design = np.concatenate([np.ones_like(controls[:, :1]), controls * units[..., None]], axis=1)
    np.copyto(values, 0.0, where=~is_seen)
    grams = np.zeros((len(positions), size + 1, size + 1))
    products = np.zeros((len(positions), size + 1))
    for own, x in zip(periods, design, strict=False):
        seen = is_seen[own].astype(np.float64)
        for j, column in enumerate(x):
            grams[own, j] = seen @ (x * column).T
        products[own] = values[own] @ x.T

    # Partial out the constant. The ridge divides an effect among collinear controls.
    counts = grams[:, :1, 0]
    averages = ratio(grams[:, 0, 1:], counts)
    covariances = grams[:, 1:, 1:] - averages[:, :, None] * grams[:, :1, 1:]
    known = guess.get(positions, 0.0) * sds[model.periods]
    targets = (
        products[:, 1:] - averages * products[:, :1] - (covariances @ known[..., None])[..., 0]
    )
    varies = (sds[model.periods] > 0) & (counts > size + 2)
    is_open, units = np.isnan(guess[positions]) & varies, units[model.periods]

    def solve(right: Floats, is_used: Mask) -> Floats:
        left = covariances * (is_used[:, :, None] & is_used[:, None, :])
        left += 1e-7 * (counts[..., None] + 1) * np.eye(size)
        return np.linalg.solve(left, (right * is_used)[..., None])[..., 0]

    pooled = guess.copy()
    pooled.propose(positions, solve(targets, is_open) * units, counts * varies)
    effects = pooled[positions]
    for own, x, centre in zip(periods, controls, centres, strict=False):
        values[own] -= np.dot(effects[own], x + centre[:, None])
    levels = averages + centres[model.periods] * units
    directions = solve(levels * counts, is_open & ~guess.is_tied(positions))
    return Controls(effects, directions * units, (directions * levels).sum(axis=1))


def measure(model: Model, data: Data, guess: Guess) -> Moments:
    measurements, controls, observed = (np.moveaxis(np.asarray(x), 0, -1) for x in data)
    if measurements.shape[1] > _PLENTY:
        rows = _subsample(measurements)
        measurements, controls, observed = (
            x.take(rows, axis=-1) for x in (measurements, controls, observed)
        )
    n_updates, n_obs = measurements.shape
    values = np.concatenate(
        [measurements, observed[: model.n_periods - 1].reshape(-1, n_obs)], dtype=np.float64
    )
    is_seen = np.isfinite(values)
    others = np.array(controls[: model.n_periods, 1:], np.float64, order="C")
    removed = _remove_controls(model, values[:n_updates], is_seen[:n_updates], others, guess)
    means, sds = _centre(values, is_seen)
    seen = is_seen.astype(np.float32)
    counts = (seen @ seen.T) * np.outer(sds > 0, sds > 0).astype(np.float64)
    sds = np.where(sds > 0, sds, 1.0)
    correlations = ratio(values @ values.T, counts * np.outer(sds, sds))
    return Moments(means, sds, correlations.clip(-1, 1), counts, removed)
