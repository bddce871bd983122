"""optimagic's constraints on skillmodels' `params`, by position."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import optimagic as om
import pandas as pd
from optimagic.parameters.tree_registry import get_registry
from pybaum import tree_just_flatten
from skillmodels.common.constraints import FixedConstraintWithValue, select_by_loc

from skillmodels_rs._filter.model import Positions
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._fit.restrictions import Linear, Mask, Restrictions, increasing
from skillmodels_rs._warnings import listed


def _flat(tree: Any) -> Vector:
    return np.array(tree_just_flatten(tree, registry=get_registry(extended=True)), float)


def selectable(constraint: Any) -> Any:
    """skillmodels fixes anchoring parameters by a tuple of rows, which pandas takes for one row."""
    loc = constraint.loc if isinstance(constraint, FixedConstraintWithValue) else None
    if isinstance(loc, tuple) and loc and isinstance(loc[0], tuple):
        return FixedConstraintWithValue(loc=pd.MultiIndex.from_tuples(loc), value=constraint.value)
    return constraint


class Locator:
    """Finds what a selector selects. pandas would take a millisecond for each."""

    def __init__(self, index: pd.MultiIndex) -> None:
        self.index = index
        self._by_key: defaultdict[Any, list[int]] = defaultdict(list)
        for position, entry in enumerate(index.tolist()):
            category, period, *_ = entry
            for key in (entry, (category, period), category):
                self._by_key[key].append(position)

    @cached_property
    def _numbered(self) -> pd.DataFrame:
        return pd.DataFrame({"value": np.arange(len(self.index))}, self.index)

    def _looked_up(self, loc: Any) -> list[int] | None:
        if isinstance(loc, tuple) and all(isinstance(part, str | int) for part in loc):
            return self._by_key.get(loc)
        if isinstance(loc, list | tuple | pd.MultiIndex):
            found = [self._by_key.get(key, []) if isinstance(key, tuple) else [] for key in loc]
            return [own[0] for own in found] if all(len(own) == 1 for own in found) else None
        return self._by_key.get(loc) if isinstance(loc, str) else None

    def __call__(self, selector: Any) -> Positions:
        is_plain = getattr(selector, "func", None) is select_by_loc
        if is_plain and (found := self._looked_up(selector.keywords.get("loc"))):
            return np.array(found)
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
                return _flat(selector(self._numbered)).astype(np.intp)
        except Exception as error:
            raise om.exceptions.InvalidConstraintError(
                f"A normalization or one of the `constraints` selects what is not there: {selector}"
            ) from error

    def fixed_values(self, constraints: Sequence[Any]) -> Vector:
        """NaN where no constraint gives a value. Of two, the later one counts."""
        values = np.full(len(self.index), np.nan)
        for constraint in constraints:
            if isinstance(constraint, FixedConstraintWithValue):
                positions = self(constraint.selector)
                if not np.isfinite(constraint.value):
                    raise ValueError(
                        "A value in `fixed_params` or `constraints` must be finite, but is "
                        f"{constraint.value} for {listed(self.index[positions])}."
                    )
                values[positions] = constraint.value
        return values


def translate(
    constraints: Sequence[Any], locate: Locator, lower: Vector, upper: Vector
) -> tuple[Restrictions, Mask, list[Any]]:
    """The restrictions, the parameters that stay at their starts, and the constraints left over."""
    lower, is_kept = lower.copy(), np.zeros(len(lower), bool)
    equal, others = [], []
    linear: list[Linear] = []
    for constraint in constraints:
        match constraint:
            case FixedConstraintWithValue():
                pass
            case om.FixedConstraint():
                is_kept[locate(constraint.selector)] = True
            case om.EqualityConstraint():
                equal.append(locate(constraint.selector).tolist())
            case om.PairwiseEqualityConstraint():
                first, *rest = map(locate, constraint.selectors)
                _require_length(constraint, len(first), *map(len, rest))
                equal += np.column_stack([first, *rest]).tolist()
            case om.IncreasingConstraint():
                linear += increasing(locate(constraint.selector))
            case om.DecreasingConstraint():
                linear += increasing(locate(constraint.selector)[::-1])
            case om.ProbabilityConstraint():
                at = locate(constraint.selector)
                lower[at] = np.maximum(lower[at], 0)
                linear.append(Linear(at, np.ones(len(at)), 1, 1))
            case om.LinearConstraint():
                at, weights = locate(constraint.selector), np.asarray(constraint.weights, float)
                _require_length(constraint, len(at), *weights.shape)
                linear.append(Linear(at, weights * np.ones(len(at)), *_sides(constraint)))
            case _:
                others.append(constraint)
    fixed, linear = locate.fixed_values(constraints), [own for own in linear if len(own.positions)]
    return Restrictions(lower, upper, fixed, equal, linear), is_kept, others


def _require_length(constraint: Any, *lengths: int) -> None:
    if len(set(lengths)) > 1:
        raise om.exceptions.InvalidConstraintError(
            f"In `constraints`, the parts of {constraint} have the lengths {lengths}."
        )


def _sides(constraint: Any) -> tuple[Any, Any]:
    if constraint.value is not None:
        return constraint.value, constraint.value
    lower, upper = constraint.lower_bound, constraint.upper_bound
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def _eigenvalues(constraint: Any, at: Positions, params: Vector) -> list[Linear]:
    """No eigenvalue is negative: `vᵀ M v ≥ 0` for each eigenvector v of the matrix M."""
    size, has_sds = int(np.sqrt(2 * len(at))), isinstance(constraint, om.FlatSDCorrConstraint)
    sds, entries = np.split(at, [size * has_sds])
    (i, j), matrix = np.tril_indices(size, -has_sds), np.eye(size)
    matrix[i, j] = params[entries]
    return [Linear(own[None], np.ones(1), 0, np.inf) for own in sds] + [
        Linear(entries, v[i] * v[j] * (2 - (i == j)), -1.0 * has_sds, np.inf)
        for v in np.linalg.eigh(matrix)[1].T
    ]


def with_tangents(
    restrictions: Restrictions, others: Sequence[Any], locate: Locator, params: Vector
) -> Restrictions:
    """Adds the tangents of the nonlinear constraints at `params`."""
    linear = list(restrictions.linear)
    for constraint in others:
        if isinstance(constraint, om.NonlinearConstraint):
            at = locate(constraint.selector)

            def function(
                values: Vector, constraint: Any = constraint, at: Positions = at
            ) -> Vector:
                frame = pd.DataFrame({"value": params}, locate.index, copy=True)
                frame.iloc[at, 0] = values
                return _flat(constraint.func(constraint.selector(frame)))

            slopes = om.first_derivative(function, params[at]).derivative.reshape(-1, len(at))
            shift = slopes @ params[at] - function(params[at])
            lower, upper = (side + shift for side in _sides(constraint))
            linear += [Linear(at, *row) for row in zip(slopes, lower, upper, strict=True)]
        elif isinstance(constraint, om.FlatCovConstraint | om.FlatSDCorrConstraint):
            linear += _eigenvalues(constraint, locate(constraint.selector), params)
    return replace(restrictions, linear=linear)
