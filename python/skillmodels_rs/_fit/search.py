"""From one start to the highest of the maxima that several starts find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from skillmodels_rs import _native
from skillmodels_rs._filter import sample as samples
from skillmodels_rs._filter.model import ZERO, Data, Model
from skillmodels_rs._filter.sample import Progress, Sample, Vector
from skillmodels_rs._fit import components
from skillmodels_rs._fit.restrictions import Mask, Restrictions, increasing

SAME = 0.01
"""Maxima whose log-likelihoods differ by less count as one."""

_SPLITS_PER_COMPONENT = 4
_MOST_SCREENED = 4000
# Screening sees a part of the data, so a split this far behind may still lead in the end.
_CLOSE = 6.0
_MOST_RIVALS = 3


def ranked(fits: Sequence[_native.Fit]) -> list[_native.Fit]:
    """The highest first. At the same height, a maximum precedes a search that failed."""
    return sorted(
        fits, key=lambda fit: -np.nan_to_num(fit.loglike + SAME * fit.is_maximum, nan=-np.inf)
    )


def distinct(fits: Sequence[_native.Fit]) -> pd.DataFrame:
    """A row for each height among ranked fits."""
    rows: list[dict[str, Any]] = []
    for fit in filter(lambda fit: np.isfinite(fit.loglike), fits):
        if not rows or fit.loglike < rows[-1]["loglikelihood"] - SAME:
            rows.append({"loglikelihood": fit.loglike, "n_starts": 0, "converged": fit.is_maximum})
        rows[-1]["n_starts"] += 1
    return pd.DataFrame(rows)


@dataclass(frozen=True, eq=False)
class Search:
    model: Model
    rows: Data
    sample: Sample
    mesh: Mesh | None
    weights: Vector | None
    restrictions: Restrictions
    """Without the order of the components."""
    progress: Progress

    @cached_property
    def _problem(self) -> _native.Problem:
        return self.restrictions.problem(self.sample, self.weights)

    def _run(self, starts: Sequence[Vector]) -> list[_native.Fit]:
        return self._problem.search(np.array(starts), self.progress)

    def at(self, params: Vector) -> _native.Fit:
        """Tests a point without leaving it."""
        return self._problem.search(params[None], self.progress, max_passes=0)[0]

    def splits(self, start: Vector, is_open: Mask, rng: np.random.Generator) -> list[Vector]:
        """The few best ways to split the initial distribution, judged by the first periods.

        Only the open parameters of the components are drawn.
        """
        model = self.model
        count = _SPLITS_PER_COMPONENT * len(model.weights)
        starts = [
            np.where(is_open, components.split(model, start, rng), start) for _ in range(count)
        ]
        is_early = model.periods <= model.periods[(model.loadings != ZERO).argmax(axis=0)].max()
        is_held = np.ones(model.n_params + 2, bool)
        for table in (model.loadings, model.controls[:, 0], model.meas_sds):
            is_held[table[is_early & ~model.is_anchoring]] = False
        is_held[components.positions(model)] = False

        chosen = np.sort(rng.permutation(len(self.rows.measurements))[:_MOST_SCREENED])
        rows = Data(*(table[chosen] for table in self.rows))
        rows.measurements[:, ~is_early] = np.nan
        problem = self.restrictions.holding(is_held[:-2], start).problem(
            samples.load(model, rows, self.mesh),
            None if self.weights is None else self.weights[chosen],
        )
        found = ranked(problem.search(np.array(starts), self.progress, max_passes=60, rough=0.2))
        rivals = found[:1]
        for fit in found[1:]:
            if found[0].loglike - _CLOSE < fit.loglike < rivals[-1].loglike - 0.3:
                rivals.append(fit)
        return [self._inside(fit.params) for fit in rivals[:_MOST_RIVALS]]

    def _inside(self, params: Vector) -> Vector:
        """A component without weight could never come back."""
        weights = self.model.weights
        is_free = np.isnan(self.restrictions.held[weights])
        free = params[weights[is_free]]
        params[weights[is_free]] = 0.98 * free + 0.02 * free.sum() / max(len(free), 1)
        return params

    def scattered(self, start: Vector, rng: np.random.Generator) -> Vector:
        """Another start. Factors, unlike sums, leave it independent of the units."""
        model, result = self.model, np.append(start, [1.0, 0.0])
        for table in (model.loadings, model.meas_sds, model.shock_sds):
            result[table] *= np.exp(0.3 * rng.normal(size=table.shape))
        for table in model.coefficients.values():
            result[table] *= 1 + 0.7 * rng.normal(size=table.shape)
        return components.split(model, result[:-2], rng) if len(model.weights) > 1 else result[:-2]

    def maxima(self, starts: Sequence[Vector]) -> list[_native.Fit]:
        """Where each start leads, the highest first."""
        fits = ranked(self._run(starts))
        # No step revives a component without weight, or parts two that are equal.
        if fits[0].is_maximum and components.has_idle_one(self.model, fits[0].params):
            is_open = np.isnan(self.restrictions.held)
            fits += self._run(self.splits(fits[0].params, is_open, np.random.default_rng(0)))
        return ranked([self._labelled(self._through_zero(fit)) for fit in fits])

    def _through_zero(self, fit: _native.Fit) -> _native.Fit:
        """A row of a Cholesky factor means the same with either sign. If its diagonal entry has
        run into the bound, the search goes on with the other sign of the rest."""
        lower, params = self.restrictions.box[0], fit.params
        n = self.model.states.shape[1]
        for chol in self.model.upper_chols:
            for j in range(n - 1):
                rest = chol[j, j + 1 :]
                is_free = np.isnan(self.restrictions.held[chol[j, j:]]).all()
                if is_free and params[chol[j, j]] <= lower[chol[j, j]]:
                    params[rest] *= -1
        if np.array_equal(params, fit.params, equal_nan=True):
            return fit
        (other,) = self._run([params])
        return self._through_zero(other) if other.loglike > fit.loglike + 1e-4 else fit

    def _labelled(self, fit: _native.Fit) -> _native.Fit:
        """With the components in order. Only if the restrictions tell the components apart can
        that cost likelihood."""
        params = components.in_order(self.model, fit.params)
        if np.array_equal(params, fit.params, equal_nan=True) or not np.isfinite(fit.loglike):
            return fit
        (other,) = self._run([params])
        is_ordered = np.array_equal(components.in_order(self.model, other.params), other.params)
        if is_ordered and other.loglike > fit.loglike - SAME:
            return other
        linear = [*self.restrictions.linear, *increasing(self.model.states[:, 0])]
        ordered = replace(self, restrictions=replace(self.restrictions, linear=linear))
        return ranked(ordered._run([params, fit.params]))[0]
