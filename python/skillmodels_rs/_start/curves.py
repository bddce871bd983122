"""Transitions whose coefficients are no slopes, fitted to the linear regression at a few points."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq

from skillmodels_rs._filter.model import Model
from skillmodels_rs._start.guess import Floats, Guess
from skillmodels_rs._start.terms import Equation

# A mean squared gap, as a share of the shock's variance. A closer fit would only drive a curved
# function towards its linear limit.
_CLOSE_ENOUGH = 0.01
_MOST_STEPS = 8
_LEAST_GAIN = 0.1
_NUDGE = 1e-6
_WIDEST_GAP = 1e100
_REACH = 3
_N_DRAWS = 24


class Regression(NamedTuple):
    """With a row for each period of a stage."""

    inputs: Floats
    """(n_points, n_all)."""
    targets: Floats
    """(n_points, n)."""
    variances: Floats
    """(n,), of the shocks."""
    weights: Floats
    """(n,)."""


@cache
def standard_points(size: int) -> Floats:
    """Points like normal draws, whose mean is exactly 0 and whose covariance is the identity."""
    half = np.random.default_rng(0).normal(size=(12 + 2 * size, size))
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half])


def coefficients(model: Model, period: int, guess: Guess) -> dict[str, Floats]:
    """Zero where they are still open."""
    return {key: guess.get(table[period], 0.0) for key, table in model.coefficients.items()}


def evaluate(model: Model, coeffs: dict[str, Floats], points: Floats) -> Floats:
    n, n_all = len(model.dynamics.latent_factors), points.shape[1]
    states, _ = model.dynamics(
        points[:, None, :n],
        np.zeros((len(points), 1, n, n)),
        model.sigma_scaling_factor,
        model.sigma_weights,
        coeffs,
        np.ones(n),
        np.ones((2, n_all)),
        np.zeros((2, n_all)),
        points[:, n:],
    )
    return np.asarray(states)[:, 0]


def open_stage(equations: list[Equation], period: int, guess: Guess) -> list[int]:
    """The periods that share all of this one's open coefficients; none if it has none."""
    if not equations:
        return []
    positions = np.hstack([equation.positions for equation in equations])
    classes = guess.classes[positions[:, np.isnan(guess[positions[period]])]]
    is_same = (classes == classes[period]).all(axis=1) & bool(classes.size)
    return [int(t) for t in np.flatnonzero(is_same)]


def _general_ces(slopes: Floats, level: float, inputs: Floats) -> Floats:
    """tfp · ln Σ γ exp(σ x), with this level and these slopes at the mean, and gently curved."""
    means, sds = inputs.mean(axis=0), inputs.std(axis=0)
    effects = np.abs(slopes) * sds
    effects = np.maximum(effects, 0.05 * effects.max() or 1.0)
    shares = effects / effects.sum()
    # Far from zero the function must be flatter, or γ would leave the range of numbers.
    reach = max(np.abs(means / sds).max(), abs(level) / effects.sum())
    tfp = effects.sum() * max(4, reach / 5)
    sigmas = np.copysign(effects / sds, slopes) / (tfp * shares)
    average = np.log(np.exp((inputs - means) * sigmas) @ shares).mean()
    gammas = shares * np.exp(level / tfp - sigmas * means - average)
    return np.concatenate([gammas, sigmas, [tfp]])


def _candidates(
    equation: Equation, period: int, task: Regression, guess: Guess
) -> Iterator[Floats]:
    """Coefficients to start from, or rows of them to choose among.

    Users mostly name a slope after its input.
    """
    weights = task.weights[:, equation.factor]
    inputs, targets = (
        task.inputs[weights.argmax()],
        task.targets[weights.argmax(), :, equation.factor],
    )
    means, sds = inputs.mean(axis=0), inputs.std(axis=0)
    slopes = np.linalg.lstsq((inputs - means) / sds, targets - targets.mean())[0] / sds
    if equation.function == "log_ces_general":
        yield _general_ces(slopes, targets.mean(), inputs)
        return
    named = dict(zip(equation.inputs, slopes, strict=False))
    named["constant"] = targets.mean() - slopes @ means
    yield np.array([named.get(label, 0.0) for label in equation.labels])
    # The half-period in which a function is switched off has only zeros.
    if period and guess[equation.positions[period - 1]].any():
        yield guess[equation.positions[period - 1]]
        return
    # A coefficient may be a share, or a rate per unit of an input.
    small = 0.5 / np.hypot(means, sds).max()
    yield np.array([named.get(label, small) for label in equation.labels])
    rng = np.random.default_rng(0)
    for kept in named, {}:
        draws = rng.choice(
            [0.5, 1 / len(slopes), 1, small, -small], (_N_DRAWS, len(equation.labels))
        )
        values = np.array([kept.get(label, np.nan) for label in equation.labels])
        yield np.where(np.isnan(values), draws, values)


class _CloseEnoughError(Exception):
    """Ends a search, as `leastsq` takes no target for the loss."""


class _Problem:
    """Each output depends on its own coefficients alone, so one evaluation serves all factors."""

    def __init__(self, model: Model, coeffs: dict[str, Floats], task: Regression) -> None:
        self.model, self.coeffs = model, coeffs
        # Points further out have no weight, but the function must be finite there.
        far = _REACH * task.inputs[0] - (_REACH - 1) * task.inputs[0].mean(axis=0)
        self.points, padding = np.vstack([*task.inputs, far]), ((0, len(far)), (0, 0))
        self.targets = np.pad(np.concatenate(task.targets), padding)
        weights = task.weights / (task.weights.sum(axis=0) * task.variances * len(far))
        self.roots = np.pad(np.sqrt(weights).repeat(len(far), axis=0), padding)

    def gaps(self, rows: dict[int, Floats]) -> Floats:
        """(n, n_points), with these factors' coefficients. Wide where a value is not finite."""
        own = {self.model.dynamics.latent_factors[factor]: row for factor, row in rows.items()}
        gaps = (self.targets - evaluate(self.model, self.coeffs | own, self.points)) * self.roots
        return np.where(np.abs(gaps) < _WIDEST_GAP, gaps, _WIDEST_GAP).T

    def closest(self, factor: int, known: Floats, candidates: Iterable[Floats]) -> Floats:
        """The best coefficients met on the way down from each candidate in turn."""
        is_open, met = np.isnan(known), []

        @cache
        def gaps(*values: float) -> Floats:
            row = known.copy()
            row[is_open] = values
            own: Floats = self.gaps({factor: row})[factor]
            met.append((loss := own @ own, row))
            if loss <= _CLOSE_ENOUGH:
                raise _CloseEnoughError
            return own

        with suppress(_CloseEnoughError):
            for rows in candidates:
                start = min(np.atleast_2d(rows)[:, is_open], key=lambda x: np.linalg.norm(gaps(*x)))
                if gaps(*start).max() < _WIDEST_GAP:
                    leastsq(
                        # MINPACK wants no fewer gaps than unknowns.
                        lambda values: np.append(gaps(*values), np.zeros(len(values))),
                        start,
                        full_output=True,  # It would otherwise warn at `maxfev`.
                        ftol=_LEAST_GAIN,
                        maxfev=_MOST_STEPS * (len(start) + 1),
                        epsfcn=_NUDGE**2,
                    )
        return min(met, key=lambda pair: pair[0])[1]


@np.errstate(all="ignore")
def fit(
    model: Model, equations: list[Equation], period: int, task: Regression, guess: Guess
) -> None:
    """Searches only for those equations whose first candidate is not close enough."""
    problem = _Problem(model, coefficients(model, period, guess), task)
    rows = {
        own.factor: guess.get(own.positions[period], next(_candidates(own, period, task, guess)))
        for own in equations
    }
    losses = (problem.gaps(rows) ** 2).sum(axis=1)
    for own in equations:
        row, known = rows[own.factor], guess[own.positions[period]]
        if losses[own.factor] > _CLOSE_ENOUGH and np.isnan(known).any():
            row = problem.closest(own.factor, known, _candidates(own, period, task, guess))
        guess.propose(own.positions[period], row)
