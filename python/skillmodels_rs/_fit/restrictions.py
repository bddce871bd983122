"""Bounds and linear restrictions, by position in the parameter vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skillmodels_rs import _native
from skillmodels_rs._filter.model import Positions
from skillmodels_rs._filter.sample import Sample, Vector

Mask = NDArray[np.bool_]


class Linear(NamedTuple):
    """`lower ≤ weights · params[positions] ≤ upper`."""

    positions: Positions
    weights: Vector
    lower: float
    upper: float

    def is_broken_by(self, params: Vector) -> bool:
        """Beyond the rounding of values that were typed in. NaN breaks nothing."""
        terms = self.weights * params[self.positions]
        slack = 1e-5 * np.abs(terms).sum()
        return bool(terms.sum() < self.lower - slack or terms.sum() > self.upper + slack)


def increasing(positions: Positions) -> list[Linear]:
    pairs = np.column_stack([positions[:-1], positions[1:]])
    return [Linear(pair, np.array([-1.0, 1.0]), 0, np.inf) for pair in pairs]


@dataclass(frozen=True, eq=False)
class Restrictions:
    lower: Vector
    upper: Vector
    fixed: Vector
    """NaN for a free parameter. Fixing one also fixes those equal to it, beyond any bound."""
    equal: Positions
    """(n_pairs, 2)."""
    linear: Sequence[Linear]
    general_ces: Sequence[list[int]] = ()
    """The coefficients of each such function."""

    @cached_property
    def ties(self) -> Positions:
        """A class for each parameter, which equal ones share."""
        size = len(self.fixed)
        graph = coo_array((np.ones(len(self.equal)), self.equal.T), (size, size))
        return np.asarray(connected_components(graph, directed=False)[1], np.intp)

    def _by_class(self, combine: np.ufunc, values: Vector) -> Vector:
        combined = np.full(len(values), np.nan)
        combine.at(combined, self.ties, values)
        return np.asarray(combined[self.ties])

    @cached_property
    def held(self) -> Vector:
        """The value at which each parameter is held, or NaN."""
        return self._by_class(np.fmax, self.fixed)

    @cached_property
    def box(self) -> tuple[Vector, Vector]:
        """The bounds that are in force."""
        sides = self._by_class(np.fmax, self.lower), self._by_class(np.fmin, self.upper)
        lower, upper = (np.where(np.isnan(self.held), side, self.held) for side in sides)
        return lower, upper

    def contradictions(self) -> Mask:
        return (self.fixed < self.held) | (self.box[0] > self.box[1])

    def pooled(self, params: Vector) -> Vector:
        """Each parameter takes its fixed value, or the mean of the known ones in its class."""
        is_known = ~np.isnan(params)
        first = self._by_class(np.fmax, params)
        sums = np.bincount(self.ties, np.where(is_known, params - first, 0))
        means = first + (sums / np.maximum(np.bincount(self.ties, is_known), 1))[self.ties]
        return np.where(np.isnan(self.held), means, self.held)

    def holding(self, is_held: Mask, params: Vector) -> Self:
        """Also holds these parameters, unless a sum or an equation ties them to another."""
        is_free = ~is_held
        sums = [own for own in self.linear if is_free[own.positions].any()]
        for own in sums:
            is_free[own.positions] = True
        is_free = np.isin(self.ties, self.ties[is_free])
        return replace(self, fixed=np.where(is_free, self.fixed, self.pooled(params)), linear=sums)

    def problem(self, sample: Sample, weights: Vector | None) -> _native.Problem:
        lower, upper = self.box
        bounded = np.flatnonzero(np.isfinite(lower) | np.isfinite(upper)).tolist()
        linear = [([(at, 1.0)], lower[at], upper[at]) for at in bounded] + [
            (list(zip(positions.tolist(), terms.tolist(), strict=True)), *sides)
            for positions, terms, *sides in self.linear
        ]
        return _native.Problem(sample, self.equal.tolist(), linear, self.general_ces, weights)
