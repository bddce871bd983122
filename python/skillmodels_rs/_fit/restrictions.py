"""Bounds and linear restrictions, by position in the parameter vector."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skillmodels_rs import _native
from skillmodels_rs._filter.model import Positions
from skillmodels_rs._filter.sample import Vector

Mask = NDArray[np.bool_]


class Linear(NamedTuple):
    """`lower ≤ weights · params[positions] ≤ upper`."""

    positions: Positions
    weights: Vector
    lower: float
    upper: float

    def narrowed(self) -> "Linear":
        """By so much that a point on its new edge meets the old one in any rounding."""
        sides = np.array([self.lower, self.upper])
        margin = min(1e-10 * (1 + np.abs(sides[np.isfinite(sides)]).sum()), np.ptp(sides) / 2)
        return self._replace(lower=self.lower + margin, upper=self.upper - margin)


def increasing(positions: Positions) -> list[Linear]:
    pairs = np.column_stack([positions[:-1], positions[1:]])
    return [Linear(pair, np.array([-1.0, 1.0]), 0, np.inf) for pair in pairs]


@dataclass(frozen=True, eq=False)
class Restrictions:
    lower: Vector
    upper: Vector
    fixed: Vector
    """NaN for a free parameter. Fixing one also fixes those equal to it, beyond any bound."""
    equal: Sequence[list[int]]
    """Each lists parameters that are equal."""
    linear: Sequence[Linear]
    general_ces: Sequence[list[int]] = ()
    """The coefficients of each such function."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def region(self) -> _native.Region:
        """Raises `_native.Contradiction` if there is none."""
        return _native.Region(self)

    @cached_property
    def ties(self) -> Positions:
        """A class for each parameter, which equal ones share."""
        return np.array(self.region.ties, np.intp)

    @cached_property
    def box(self) -> Vector:
        """The lower and the upper bounds that are in force."""
        return np.array(self.region.bounds)

    @property
    def held(self) -> Vector:
        """The value at which each parameter is held, or NaN."""
        lower, upper = self.box
        return np.asarray(np.where(lower == upper, lower, np.nan))

    def pooled(self, params: Vector) -> Vector:
        """Each parameter takes its fixed value, or the mean of the known ones in its class."""
        is_known, first = ~np.isnan(params), np.full(len(params), np.nan)
        np.fmax.at(first, self.ties, params)
        sums = np.bincount(self.ties, np.where(is_known, params - first[self.ties], 0))
        means = (
            first[self.ties] + (sums / np.maximum(np.bincount(self.ties, is_known), 1))[self.ties]
        )
        return np.where(np.isnan(self.held), means, self.held)
