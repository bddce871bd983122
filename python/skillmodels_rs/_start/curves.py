"""Transitions whose coefficients are no slopes, fitted to the linear regression at a few points.

Each output depends on its own coefficients alone, so one evaluation serves all factors.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from skillmodels_rs._filter.model import Model
from skillmodels_rs._start.guess import Floats, Guess, Mask, ratio
from skillmodels_rs._start.terms import Equation

# A mean squared gap, as a share of the shock's variance. A closer fit would only drive a curved
# function towards its linear limit.
_CLOSE_ENOUGH = 0.01
_MOST_STEPS = 8
_DAMPINGS = 1e-14, 1e-4, 1e-2, 1.0, 100.0
_NUDGE = 1e-6
_REACH = 3
_N_DRAWS = 24


class Task(NamedTuple):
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


def _candidates(equation: Equation, period: int, task: Task, guess: Guess) -> Iterator[Floats]:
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
    if period:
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


class _Problem:
    """A table of coefficients has a row for each equation, padded with zeros."""

    def __init__(
        self, model: Model, equations: list[Equation], period: int, task: Task, guess: Guess
    ) -> None:
        self.model, self.equations = model, equations
        self.coeffs = coefficients(model, period, guess)
        self.factors = [equation.factor for equation in equations]
        self.known = self.table([guess[equation.positions[period]] for equation in equations])
        near, targets = np.concatenate(task.inputs), np.concatenate(task.targets)
        # Points further out have no weight, but the function must be finite there.
        far = _REACH * task.inputs[0] - (_REACH - 1) * task.inputs[0].mean(axis=0)
        self.points, padding = np.vstack([near, far]), ((0, 0), (0, len(far)))
        self.targets = np.pad(targets[:, self.factors].T, padding)
        n_points = task.inputs.shape[1]
        weights = task.weights / (task.weights.sum(axis=0) * task.variances * n_points)
        self.roots = np.pad(np.sqrt(weights).repeat(n_points, axis=0)[:, self.factors].T, padding)

    def table(self, rows: list[Floats]) -> Floats:
        width = max(map(len, rows))
        return np.array([np.append(row, np.zeros(width - len(row))) for row in rows])

    def gaps(self, table: Floats) -> Floats:
        names = self.model.dynamics.latent_factors
        own = {
            names[equation.factor]: row[: len(equation.labels)]
            for equation, row in zip(self.equations, table, strict=True)
        }
        values = evaluate(self.model, self.coeffs | own, self.points)
        gaps: Floats = (self.targets - values[:, self.factors].T) * self.roots
        return gaps

    def screen(self, choices: list[Floats]) -> Floats:
        """The table of each equation's best row."""
        rows = [np.atleast_2d(own) for own in choices]
        tables = np.array(
            [self.table([own[k % len(own)] for own in rows]) for k in range(max(map(len, rows)))]
        )
        tables = np.where(np.isnan(self.known), tables, self.known)
        best = np.argmin([_losses(self.gaps(x)) for x in tables], axis=0) if len(tables) > 1 else 0
        return tables[best, np.arange(len(rows))]

    def descend(self, table: Floats, is_wanted: Mask) -> tuple[Floats, Floats]:
        """Marquardt's steps for the wanted equations. Returns the table and its losses."""
        gaps = self.gaps(table)
        is_active = is_wanted & np.isfinite(_losses(gaps))
        for _ in range(_MOST_STEPS):
            before = _losses(gaps)
            is_active &= before > _CLOSE_ENOUGH
            if not is_active.any():
                break
            jacobians = self._jacobians(table, gaps, np.isnan(self.known) & is_active[:, None])
            units = ratio(1.0, np.linalg.norm(jacobians, axis=1))
            left, values, right = np.linalg.svd(jacobians * units[:, None], full_matrices=False)
            pulls, is_stuck = np.einsum("epk,ep->ek", left, np.nan_to_num(gaps)), is_active.copy()
            for damping in _DAMPINGS:
                steps = np.einsum("ekc,ek->ec", right, pulls * values / (values**2 + damping))
                moved = np.where(is_stuck[:, None], table + units * steps, table)
                new_gaps = self.gaps(moved)
                is_better = is_stuck & (_losses(new_gaps) < before)
                table[is_better], gaps[is_better] = moved[is_better], new_gaps[is_better]
                is_stuck &= ~is_better
                if not is_stuck.any():
                    break
            is_active &= _losses(gaps) < 0.9 * before
        return table, _losses(gaps)

    def _jacobians(self, table: Floats, gaps: Floats, is_open: Mask) -> Floats:
        jacobians = np.zeros((*gaps.shape, table.shape[1]))
        nudges = _NUDGE * np.where(table != 0, np.abs(table), 1.0) * is_open
        for k in np.flatnonzero(is_open.any(axis=0)):
            moved = table.copy()
            moved[:, k] += nudges[:, k]
            jacobians[:, :, k] = ratio(gaps - self.gaps(moved), nudges[:, k, None])
        return np.where(np.abs(jacobians) < 1e100, jacobians, 0.0)


def _losses(gaps: Floats) -> Floats:
    return np.nan_to_num((gaps**2).sum(axis=1), nan=np.inf, posinf=np.inf)


@np.errstate(all="ignore")
def fit(model: Model, equations: list[Equation], period: int, task: Task, guess: Guess) -> None:
    """Tries each equation's candidates in turn, until one comes close enough."""
    problem = _Problem(model, equations, period, task, guess)
    candidates = [_candidates(equation, period, task, guess) for equation in equations]
    best, losses = np.full(problem.known.shape, np.nan), np.full(len(equations), np.inf)
    while True:
        rows = [
            next(own, None) if loss > _CLOSE_ENOUGH else None
            for own, loss in zip(candidates, losses, strict=True)
        ]
        is_wanted = np.array([row is not None for row in rows])
        if not is_wanted.any():
            break
        starts = [old if row is None else row for row, old in zip(rows, best, strict=True)]
        table, new_losses = problem.descend(problem.screen(starts), is_wanted)
        is_better = is_wanted & ((new_losses < losses) | np.isinf(losses))
        best[is_better], losses[is_better] = table[is_better], new_losses[is_better]
    for equation, row in zip(equations, best, strict=True):
        guess.propose(equation.positions[period], row[: len(equation.labels)])
