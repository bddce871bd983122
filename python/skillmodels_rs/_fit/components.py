"""The components of a mixture: ways to split one distribution into them, and their order."""

from itertools import combinations

import numpy as np

from skillmodels_rs._filter.model import Model, Positions
from skillmodels_rs._filter.sample import Vector

# In the direction of a split, this share of the variance lies between the components.
_BETWEEN = 0.6


def positions(model: Model) -> Positions:
    """A row for each component: its weight, its mean and its Cholesky factor."""
    rows, columns = np.triu_indices(model.states.shape[1])
    return np.column_stack([model.weights, model.states, model.upper_chols[:, rows, columns]])


def in_order(model: Model, params: Vector) -> Vector:
    """Labels the components by their means of the first factor."""
    table, result = positions(model), params.copy()
    result[table] = params[table[np.argsort(params[model.states[:, 0]], kind="stable")]]
    return result


def _widest_sds(model: Model, params: Vector) -> Vector:
    """Each factor's sd in the component where it is largest."""
    sds: Vector = np.linalg.norm(np.triu(params[model.upper_chols]), axis=1).max(axis=0)
    return sds


def has_idle_one(model: Model, params: Vector) -> bool:
    """Whether a component has no weight, or another's distribution to a hundredth of its spread."""
    roots = np.triu(params[model.upper_chols])
    tables = np.concatenate([params[model.states][:, None], roots], axis=1)
    room = 0.01 * _widest_sds(model, params)
    has_twins = any((np.abs(a - b) <= room).all() for a, b in combinations(tables, 2))
    return has_twins or bool((params[model.weights] == 0).any())


def distance(model: Model, first: Vector, second: Vector) -> float:
    """How far a component's mean is at most from the nearest of the others', in their sds."""
    spread = _widest_sds(model, second)
    gaps = np.abs(first[model.states][:, None] - second[model.states]) / np.where(spread, spread, 1)
    return float(gaps.max(axis=2).min(axis=1).max())


def split(model: Model, params: Vector, rng: np.random.Generator) -> Vector:
    """Random components that together have the mean and covariance of those in `params`."""
    n_mixtures, n = model.states.shape
    old, means = params[model.weights], params[model.states]
    roots, mean = np.triu(params[model.upper_chols]), old @ means
    stack = np.sqrt(old)[:, None, None] * np.concatenate([roots, (means - mean)[:, None]], axis=1)
    root = np.linalg.qr(stack.reshape(-1, n), mode="r")
    root *= np.where(root.diagonal() < 0, -1, 1)[:, None]

    weights = rng.dirichlet(np.full(n_mixtures, 6.0))
    centres = rng.normal(size=(n_mixtures, n))
    centres -= weights @ centres
    centres *= np.sqrt(_BETWEEN) / np.linalg.norm(np.sqrt(weights)[:, None] * centres, 2)
    within = np.linalg.cholesky(np.eye(n) - centres.T * weights @ centres, upper=True) @ root
    # Components may also differ in their spread alone.
    spreads = np.exp(0.2 * rng.normal(size=(n_mixtures, 1)))
    result = params.copy()
    result[positions(model)] = np.column_stack(
        [weights, mean + centres @ root, spreads * within[np.triu_indices(n)]]
    )
    return in_order(model, result)
