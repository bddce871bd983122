"""The parameter vector while it is being filled in."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from skillmodels_rs._filter.model import FIXED, Positions

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NEGLIGIBLE = 1e-9
"""The weight of an estimate without data, which counts only where there is no other."""


class Guess:
    """One value for each class of tied parameters, which is NaN until it is first proposed."""

    def __init__(self, given: Floats, ties: Positions) -> None:
        labels, classes = np.unique(ties, return_inverse=True)
        self.classes = np.append(classes, len(labels) + np.arange(len(FIXED)))
        self._values = np.append(np.full(len(labels), np.nan), FIXED)
        self.propose(np.arange(len(given)), given)

    def __getitem__(self, positions: Any) -> Floats:
        values: Floats = self._values[self.classes[positions]]
        return values

    def get(self, positions: Any, default: Any) -> Floats:
        values = self[positions]
        return np.where(np.isnan(values), default, values)

    def is_tied(self, positions: Positions) -> Mask:
        return np.bincount(self.classes)[self.classes[positions]] > 1

    def copy(self) -> Self:
        other = copy.copy(self)
        other._values = self._values.copy()
        return other

    def propose(self, positions: Any, estimates: Any, weights: Any = 1.0) -> None:
        """Each class without a value takes the weighted mean of its finite estimates."""
        classes = self.classes[positions]
        is_used = np.isnan(self._values[classes]) & np.isfinite(estimates)
        used, size = classes[is_used], len(self._values)
        weights = np.where(is_used, weights + _NEGLIGIBLE, 0.0)
        sums = np.bincount(used, (weights * estimates)[is_used], size)
        self._values[used] = sums[used] / np.bincount(used, weights[is_used], size)[used]

    def propose_shares(self, positions: Positions, sizes: Any, weights: Any = 1.0) -> None:
        """Along the last axis, the open entries divide what the others leave of 1."""
        known = self[positions]
        sizes = np.where(np.isnan(known), sizes, 0.0)
        left = np.maximum(1 - np.nansum(known, axis=-1, keepdims=True), 0)
        self.propose(positions, ratio(left * sizes, sizes.sum(axis=-1, keepdims=True)), weights)


def ratio(top: Any, bottom: Any, default: Any = 0.0) -> Floats:
    """`default` where the denominator is zero."""
    result: Floats = np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), default)
    return result
