"""From standardised factors u to the model's, x = mean + scale · u, and to their measurements.

A scale may be negative. Scales and means are tables of (n_periods, n).
"""

from typing import NamedTuple

import numpy as np

from skillmodels_rs._filter.model import Model
from skillmodels_rs._start.factors import Standard
from skillmodels_rs._start.guess import Floats, Guess, Mask, ratio
from skillmodels_rs._start.moments import Moments
from skillmodels_rs._start.terms import Equation


class Locations(NamedTuple):
    means: Floats
    is_pinned: Mask
    """Elsewhere the mean is provisional, and follows the transition."""


def _counts(model: Model, moments: Moments) -> Floats:
    return moments.counts.diagonal()[: len(model.periods)]


def _carried(table: Floats, default: Floats) -> Floats:
    """Gaps take the value of the period before, or else of the first that has one."""
    is_known = ~np.isnan(table)
    periods = np.where(is_known, np.arange(len(table))[:, None], is_known.argmax(axis=0))
    filled = np.take_along_axis(table, np.maximum.accumulate(periods), axis=0)
    return np.where(np.isnan(filled), default, filled)


def _pooled(model: Model, standard: Standard, estimates: Floats, weights: Floats) -> Floats:
    """From a row for each update to the weighted mean for each node, or NaN."""
    nodes = standard.nodes[:, : estimates.shape[1]]
    is_used = np.isfinite(estimates) & (weights > 0)
    own, weights = nodes[model.periods][is_used], weights[is_used]
    sums, totals = (
        np.bincount(own, x, len(standard.counts)) for x in (weights * estimates[is_used], weights)
    )
    return ratio(sums, totals, np.nan)[nodes]


def _follow_transitions(
    model: Model,
    standard: Standard,
    scales: Floats,
    is_open: Mask,
    slopes: Floats,
    equations: list[Equation],
    anchored: Floats,
    guess: Guess,
) -> None:
    """Choose open scales so that shares add up to 1, and so that given slopes hold.

    `anchored` has the scales on the anchored side, where these do not depend on `scales`.
    """
    n_all = slopes.shape[2]
    for t in np.flatnonzero(is_open[1:].any(axis=1)):
        inputs = np.where(np.isnan(anchored[t]), scales[t], anchored[t])
        per_scale = slopes[t] / np.append(inputs, standard.observed_sds[t])
        scales[t + 1] = np.where(is_open[t + 1], scales[t], scales[t + 1])
        for equation in equations:
            j = equation.factor
            if not (equation.has_slopes and is_open[t + 1, j] and standard.is_measured[t + 1, j]):
                continue
            own = guess[equation.positions[t, :n_all]][j]
            if equation.has_shares:
                growth = ratio(1.0, np.maximum(per_scale[j] * scales[t, j], 0).sum(), 1.0)
            else:
                growth = ratio(own, per_scale[j, j] * scales[t, j], 1.0)
            if growth > 0:
                scales[t + 1, j] *= np.clip(growth, 0.2, 5)


def fit_scales(
    model: Model,
    moments: Moments,
    standard: Standard,
    slopes: Floats,
    equations: list[Equation],
    guess: Guess,
) -> Floats:
    """Also proposes the loadings. `slopes` are those of the standardised transitions."""
    counts = _counts(model, moments)[:, None]
    signals = standard.loadings * moments.sds[: len(counts), None]
    weights = counts * standard.loadings**2 / standard.uniqueness[:, None]
    n = signals.shape[1]
    scales = np.full((model.n_periods, n), np.nan)
    # A tied loading passes a scale on to other periods.
    while True:
        found = _pooled(model, standard, ratio(signals, guess[model.loadings], np.nan), weights)
        is_new = np.isnan(scales) & (np.abs(found) > 0)
        if not is_new.any():
            break
        scales[is_new] = found[is_new]
        guess.propose(
            model.loadings, np.where(counts, signals, np.nan) / scales[model.periods], counts
        )

    is_open = np.isnan(scales)
    initial = np.sqrt((guess.get(model.upper_chols[0], 0.0) ** 2).sum(axis=0))
    is_given = ~np.isnan(guess[model.upper_chols[0].diagonal()]) & (initial > 0)
    scales[0] = np.where(is_open[0] & is_given, initial, scales[0])
    scales = _carried(scales, np.ones(n))
    anchored = np.full(scales.shape, np.nan)
    updates, factors = np.nonzero(signals * model.is_anchoring[:, None])
    anchored[model.periods[updates], factors] = signals[updates, factors]
    _follow_transitions(model, standard, scales, is_open, slopes, equations, anchored, guess)
    guess.propose(model.loadings, signals / scales[model.periods], counts)
    return scales


def _intercepts(model: Model, moments: Moments, means: Floats, guess: Guess) -> Floats:
    """NaN for an update that loads on a factor whose mean is."""
    loadings = guess[model.loadings]
    levels = np.where(loadings != 0, loadings * means[model.periods], 0).sum(axis=1)
    intercepts: Floats = moments.means[: len(levels)] - levels
    return intercepts


def pinned_locations(model: Model, moments: Moments, standard: Standard, guess: Guess) -> Locations:
    """Also proposes the intercepts that anchor, as the transitions need them."""
    counts, loadings = _counts(model, moments), guess[model.loadings]
    constants, is_loaded = model.controls[:, 0], loadings != 0
    weights = counts[:, None] * standard.loadings**2 / standard.uniqueness[:, None]
    n = loadings.shape[1]
    means = np.full((model.n_periods, n), np.nan)
    is_initial = standard.nodes[:, :n] == standard.nodes[0, :n]
    shares = guess.get(model.weights, 1 / len(model.weights))
    means = np.where(is_initial, shares @ guess[model.states], means)
    # A known intercept locates the one factor of its update that has no mean yet.
    trial = guess.copy()
    while True:
        is_wanted = is_loaded & np.isnan(means[model.periods])
        rest = _intercepts(model, moments, np.nan_to_num(means), guess) - trial[constants]
        is_alone = is_wanted.sum(axis=1, keepdims=True) == 1
        found = _pooled(model, standard, ratio(rest[:, None], loadings), weights * is_wanted)
        alone = _pooled(
            model, standard, ratio(rest[:, None], loadings), weights * is_wanted * is_alone
        )
        is_new = ~np.isnan(alone)
        if not is_new.any():
            # Of several such factors, all but the last are free to sit at zero.
            if not len(stuck := np.argwhere(~np.isnan(found))):
                break
            t, j = stuck[0]
            means[standard.nodes[:, :n] == standard.nodes[t, j]] = 0
            continue
        means[is_new] = alone[is_new]
        intercepts = _intercepts(model, moments, means, guess)
        trial.propose(constants, np.where(counts, intercepts, np.nan), counts)

    is_pinned = ~np.isnan(means) & standard.is_measured
    means = _carried(means, np.zeros(n))
    anchors = model.anchoring_constants[:, :n]
    # Controls far from zero, like a year of birth, make an intercept a poor guide to the mean.
    is_vague = moments.controls.leverages > 4 + 0.003 * counts
    updates, factors = np.nonzero(is_loaded & is_vague[:, None])
    is_pinned[model.periods[updates], factors] = False
    is_pinned |= np.isnan(guess[anchors]) & ~np.isin(anchors, constants[is_vague])
    intercepts = _intercepts(model, moments, means, guess)
    guess.propose(constants, np.where(np.isin(constants, anchors), intercepts, np.nan), counts)
    return Locations(means, is_pinned)


def fit_errors(
    model: Model, moments: Moments, standard: Standard, scales: Floats, means: Floats, guess: Guess
) -> None:
    """The controls and sds. An sd also covers what given and tied values fail to fit."""
    counts, constants = _counts(model, moments), model.controls[:, 0]
    intercepts, sds = _intercepts(model, moments, means, guess), moments.sds[: len(counts)]
    guess.propose(constants, intercepts, counts)
    misfits = guess[model.loadings] * scales[model.periods] - standard.loadings * sds[:, None]
    effects, directions, leverages = moments.controls
    gaps = intercepts - guess[constants]
    guess.propose(model.controls[:, 1:], effects + directions * (gaps / (1 + leverages))[:, None])
    misfit = (misfits**2).sum(axis=1) + gaps**2 / (1 + leverages)
    guess.propose(model.meas_sds, np.sqrt(standard.uniqueness * sds**2 + misfit), counts)


def fit_initial(
    model: Model, correlations: Floats, scales: Floats, means: Floats, guess: Guess
) -> None:
    n, signs = scales.shape[1], np.sign(scales[0])
    lower = np.linalg.cholesky(correlations[:n, :n] * np.outer(signs, signs))
    guess.propose(model.upper_chols, lower.T * np.abs(scales[0]))
    guess.propose(model.states, means[0])
    guess.propose_shares(model.weights, 1.0)
