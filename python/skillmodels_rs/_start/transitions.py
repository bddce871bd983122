"""Transitions that come close to the linear regression of each factor on the period before.

They act on the anchored factors, and so do all means and scales here.
"""

from typing import Any, NamedTuple

import numpy as np

from skillmodels_rs._filter.model import ZERO, Model
from skillmodels_rs._start import curves
from skillmodels_rs._start.factors import Standard, positive_definite
from skillmodels_rs._start.guess import Floats, Guess, Mask, ratio
from skillmodels_rs._start.measurement import Locations
from skillmodels_rs._start.terms import Equation

_MOST_EXPLAINED = 0.98
# The exponent of a CES, per sd of its inputs. The function has no value at zero.
_USUAL_CURVATURE = -0.2
_CURVATURES = 0.1, 1.5
_SMALLEST_SHARE = 0.01


class Regressions(NamedTuple):
    """Of the standardised factors, with a row for each transition."""

    inputs: Floats
    """The correlations of the inputs, (n_all, n_all)."""
    slopes: Floats
    """(n, n_all)."""
    unexplained: Floats
    """(n,), like the weights."""
    weights: Floats
    """What an equation counts for among those that are tied to it."""
    observed_means: Floats
    observed_sds: Floats


class _Anchored(NamedTuple):
    """(n_periods, n_all)."""

    means: Floats
    scales: Floats


def regress(standard: Standard) -> Regressions:
    n = standard.is_measured.shape[1]
    before, after = standard.nodes[:-1], standard.nodes[1:, :n]
    inputs = positive_definite(standard.correlations[before[:, :, None], before[:, None, :]])
    targets = standard.correlations[before[:, :, None], after[:, None, :]]
    slopes = np.linalg.solve(inputs, targets)
    explained = (slopes * targets).sum(axis=1)
    slopes *= np.sqrt(_MOST_EXPLAINED / np.maximum(explained, _MOST_EXPLAINED))[:, None]
    is_carried = (before[:, :n] == after)[..., None]
    slopes = np.where(is_carried, np.eye(n, before.shape[1]), slopes.swapaxes(1, 2))
    counts = standard.counts
    weights = (counts[after] + 1e-3) * np.where(counts[before[:, :n]] > 0, 1, 0.05)
    unexplained = 1 - np.minimum(explained, _MOST_EXPLAINED)
    return Regressions(
        inputs, slopes, unexplained, weights, standard.observed_means, standard.observed_sds
    )


def _anchored(
    model: Model, regressions: Regressions, scales: Floats, means: Floats, guess: Guess
) -> _Anchored:
    observed = regressions.observed_means, regressions.observed_sds
    means, scales = (
        np.hstack([latent, np.vstack([x, x[-1:]])])
        for latent, x in zip((means, scales), observed, strict=True)
    )
    factors = guess[model.anchoring_scaling_factors]
    return _Anchored(means * factors + guess[model.anchoring_constants], scales * factors)


def _place_loose_factors(
    model: Model, equations: list[Equation], at: _Anchored, is_pinned: Mask, guess: Guess
) -> None:
    """A factor that is never located stays put, and beside the others if a CES compares them."""
    (loose,) = np.nonzero(~is_pinned.any(axis=0) & np.isnan(guess[model.states]).all(axis=0))
    compared = [equation.factor for equation in equations if equation.has_shares]
    firm = [j for j in (*compared, *range(is_pinned.shape[1])) if j not in loose]
    at.means[:, loose] = at.means[0, [*firm, *compared][0] if compared else loose]


def _slopes(
    equation: Equation, regressions: Regressions, at: _Anchored, is_pinned: Mask, guess: Guess
) -> Floats:
    """Least squares over all periods, with the given slopes and the ties.

    With b the slopes and the constant, each period adds (b − b̂)ᵀ G (b − b̂), where b̂ is its own
    regression and G has the inputs' second moments. Their means count where the target's is pinned.
    """
    j, scales, n_all = equation.factor, at.scales[:-1], at.scales.shape[1]
    own = regressions.slopes[:, j] * at.scales[1:, j, None] / scales
    positions = np.column_stack([equation.positions[:, :n_all], equation.constants])
    known, classes = guess[positions], guess.classes[positions]
    is_open = np.isnan(known)
    unique, columns = np.unique(classes[is_open], return_inverse=True)
    is_free = is_open.all(axis=1) | ~is_open.any(axis=1)
    if is_free.all() and len(unique) == len(columns) and not equation.has_shares:
        return own

    levels = np.column_stack([at.means[:-1], np.ones(len(own))])
    best = np.column_stack([own, at.means[1:, j] - (own * at.means[:-1]).sum(axis=1)])
    # The exponent of a CES takes care of its mean.
    has_level = is_pinned[1:, j] & (not equation.has_shares)
    grams = levels[:, :, None] * levels[:, None, :] * has_level[:, None, None]
    grams[:, :-1, :-1] += regressions.inputs * scales[:, :, None] * scales[:, None, :]
    grams /= at.scales[1:, j, None, None] ** 2
    known = np.nan_to_num(known)
    pulls = (grams @ (best - known)[..., None])[..., 0]
    if equation.has_shares:
        stiffness = 1e4
        grams[:, :-1, :-1] += stiffness
        pulls[:, :-1] += stiffness * (1 - known[:, :-1].sum(axis=1, keepdims=True))

    # The known coefficients gather in a last row and column, which are dropped.
    weights, size = regressions.weights[:, j, None], len(unique)
    slots = np.full(positions.shape, size)
    slots[is_open] = columns
    matrix = np.zeros((size + 1, size + 1))
    np.add.at(matrix, (slots[:, :, None], slots[:, None, :]), grams * weights[..., None])
    vector = np.bincount(slots.ravel(), (pulls * weights).ravel(), size + 1)[:-1]
    units = ratio(1.0, np.sqrt(matrix.diagonal()[:-1]))
    matrix = matrix[:-1, :-1] * np.outer(units, units) + 1e-14 * np.eye(size)
    known[is_open] = (units * np.linalg.solve(matrix, units * vector))[columns]
    return known[:, :-1]


def _fit_built_in(
    equation: Equation, regressions: Regressions, at: _Anchored, is_pinned: Mask, guess: Guess
) -> None:
    """All but the constant."""
    slopes, n_all = _slopes(equation, regressions, at, is_pinned, guess), at.scales.shape[1]
    j, positions = equation.factor, equation.positions
    weights = regressions.weights[:, j, None]
    if not equation.has_shares:
        guess.propose(positions[:, :n_all], slopes, weights)
        guess.propose(positions[:, n_all:-1], 0.0)
        return
    spreads = np.hypot(at.scales[:-1], at.means[:-1] - at.means[:-1, j, None])
    floors = _SMALLEST_SHARE * np.minimum(np.abs(at.scales[1:, j, None]) / spreads, 1)
    guess.propose_shares(positions[:, :n_all], np.maximum(slopes, floors), weights)

    # The mean of a CES exceeds that of γᵀx by about φ/2 times the mean of Σ γᵢ (xᵢ − γᵀx)².
    shares, exponents, unit = guess[positions[:, :n_all]], positions[:, n_all], spreads.max(axis=1)
    centres, loads = (shares * at.means[:-1]).sum(axis=1), shares * at.scales[:-1]
    dispersions = (shares * (at.scales[:-1] ** 2 + (at.means[:-1] - centres[:, None]) ** 2)).sum(
        axis=1
    )
    dispersions -= np.einsum("ti,tij,tj->t", loads, regressions.inputs, loads)
    excess = at.means[1:, j] - centres - guess[equation.constants]
    is_telling = is_pinned[:-1, j] & is_pinned[1:, j] & (dispersions > 0.01 * unit**2)
    pooled = guess.copy()
    pooled.propose(exponents, ratio(2 * excess, dispersions * is_telling, np.nan), weights[:, 0])
    curvatures = pooled.get(exponents, _USUAL_CURVATURE / unit) * unit
    curvatures = np.copysign(np.abs(curvatures).clip(*_CURVATURES), curvatures)
    guess.propose(exponents, curvatures / unit, weights[:, 0])


def fit(
    model: Model,
    standard: Standard,
    regressions: Regressions,
    equations: list[Equation],
    scales: Floats,
    locations: Locations,
    guess: Guess,
) -> Floats:
    """Proposes the coefficients and the shocks' sds, and returns the means, not anchored."""
    n, is_pinned = scales.shape[1], locations.is_pinned
    at = _anchored(model, regressions, scales, locations.means, guess)
    _place_loose_factors(model, equations, at, is_pinned, guess)
    constants = np.full(model.shock_sds.shape, ZERO)
    for equation in equations:
        constants[:, equation.factor] = equation.constants
        if equation.has_slopes:
            _fit_built_in(equation, regressions, at, is_pinned, guess)

    points = curves.standard_points(at.scales.shape[1])
    points = points @ np.linalg.cholesky(regressions.inputs).swapaxes(1, 2)
    deviations = points @ regressions.slopes.swapaxes(1, 2) * at.scales[1:, None, :n]
    variances = regressions.unexplained * at.scales[1:, :n] ** 2
    others = [equation for equation in equations if not equation.has_slopes]

    # Period by period, the means that nothing pins go where the transition takes them.
    trial, needed = guess.copy(), np.zeros(constants.shape)
    for t in range(model.n_periods - 1):
        if stage := curves.open_stage(others, t, guess):
            inputs = at.means[stage, None] + at.scales[stage, None] * points[stage]
            targets = at.means[1:][stage, None, :n] + deviations[stage]
            task = curves.Regression(inputs, targets, variances[stage], regressions.weights[stage])
            curves.fit(model, others, t, task, guess)
        values = curves.evaluate(
            model, curves.coefficients(model, t, guess), at.means[t] + at.scales[t] * points[t]
        )
        values = np.where(np.isfinite(values), values, at.means[t + 1, :n] + deviations[t])
        reached = values.mean(axis=0) - guess.get(constants[t], 0.0)
        trial.propose(constants[t], at.means[t + 1, :n] - reached)
        at.means[t + 1, :n] = np.where(
            is_pinned[t + 1], at.means[t + 1, :n], reached + trial[constants[t]]
        )
        needed[t] = at.means[t + 1, :n] - reached
        variances[t] += (values - deviations[t]).var(axis=0)
    guess.propose(constants, needed, regressions.weights)
    variances += (needed - guess[constants]) ** 2

    factors = guess[model.anchoring_scaling_factors[:, :n]]
    # Only the linear predict adds its shocks before it undoes the anchoring.
    units = 1.0 if model.dynamics.transition is None else np.abs(factors[1:])
    guess.propose(model.shock_sds, np.sqrt(variances) / units, regressions.weights)
    means: Floats = (at.means[:, :n] - guess[model.anchoring_constants[:, :n]]) / factors
    return means


def fit_control_function(
    model: Model,
    labels: Any,
    inputs: list[str],
    regressions: Regressions,
    scales: Floats,
    means: Floats,
    guess: Guess,
) -> None:
    """The first stage is a regression within each period, and its residual has no effect."""
    latent = model.dynamics.latent_factors
    for key, table in model.coefficients.items():
        if key.startswith("__kappa_"):
            guess.propose(table, 0.0)
        elif key.startswith("__first_stage_"):
            j = latent.index(key.removeprefix("__first_stage_").removesuffix("__"))
            at = _anchored(model, regressions, scales, means, guess)
            # Instruments that nothing names are taken for the last observed factors.
            predictors = enumerate(labels[table[0, :-1]], 1 - table.shape[1])
            own = [inputs.index(name) if name in inputs else k for k, name in predictors]
            rows = regressions.inputs[:, own]
            slopes = np.linalg.solve(rows[:, :, own], rows[:, :, j, None])[..., 0]
            guess.propose(table[:, :-1], slopes * at.scales[:-1, j, None] / at.scales[:-1, own])
            fitted = (guess[table[:, :-1]] * at.means[:-1, own]).sum(axis=1)
            guess.propose(table[:, -1], at.means[:-1, j] - fitted)
