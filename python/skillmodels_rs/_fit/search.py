"""From one start to the highest of the maxima that several starts find."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from skillmodels_rs import _native
from skillmodels_rs._filter import sample as samples
from skillmodels_rs._filter.model import FIXED, ZERO, Data, Model, Positions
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
# Splits that are further apart can lead to different maxima.
_DISTINCT = 0.1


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


def _unlike(model: Model, fits: list[_native.Fit]) -> list[_native.Fit]:
    """The first of the splits, and a few that differ most from those before them."""
    chosen = fits[:1]

    def novelty(fit: _native.Fit) -> float:
        return min(components.distance(model, fit.params, own.params) for own in chosen)

    while len(chosen) < _MOST_RIVALS and novelty(other := max(fits, key=novelty)) > _DISTINCT:
        chosen.append(other)
    return chosen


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
    passes: list[int] = field(default_factory=list)
    """Over all the data, for each search so far."""

    @cached_property
    def _problem(self) -> _native.Problem:
        return self.restrictions.problem(self.sample, self.weights)

    def _run(self, starts: Sequence[Vector], **effort: Any) -> list[_native.Fit]:
        fits = self._problem.search(np.array(starts), self.progress, **effort)
        self.passes.extend(fit.n_passes for fit in fits)
        return fits

    def at(self, params: Vector) -> _native.Fit:
        """Tests a point. It stays where it is, or lands on a bound that is very near."""
        return self._run([params], max_passes=0)[0]

    def splits(self, start: Vector, is_open: Mask, rng: np.random.Generator) -> list[Vector]:
        """The few best ways to split the initial distribution, judged by the first periods.

        Only the open parameters of the components are drawn. The loadings and sds stay as they
        are, since the first periods alone can favour values that the later ones refute. If they
        favour others strongly, that split competes too.
        """
        model = self.model
        count = _SPLITS_PER_COMPONENT * len(model.weights)
        starts = [
            np.where(is_open, components.split(model, start, rng), start) for _ in range(count)
        ]
        screened = self._screening(start, rng)
        found = screened(starts, model.controls[:, 0])
        rivals = _unlike(
            model, [fit for fit in found if fit.loglike > found[0].loglike - _CLOSE] or found[:1]
        )
        freer = screened(starts, model.controls[:, 0], model.loadings, model.meas_sds)[0]
        if freer.loglike > found[0].loglike + _CLOSE + (freer.n_free - found[0].n_free):
            rivals.append(freer)
        return self._leaders([self._inside(fit.params) for fit in rivals])

    def _screening(
        self, start: Vector, rng: np.random.Generator
    ) -> Callable[..., list[_native.Fit]]:
        """Short searches on the first periods of some individuals. They move the components and the
        given tables' early entries, and hold all else at `start`."""
        model = self.model
        is_early = model.periods <= model.periods[(model.loadings != ZERO).argmax(axis=0)].max()
        chosen = np.sort(rng.permutation(len(self.rows.measurements))[:_MOST_SCREENED])
        rows = Data(*(table[chosen] for table in self.rows))
        rows.measurements[:, ~is_early] = np.nan
        sample = samples.load(model, rows, self.mesh)
        weights = None if self.weights is None else self.weights[chosen]

        def screened(starts: list[Vector], *tables: Positions) -> list[_native.Fit]:
            is_held = np.ones(model.n_params + len(FIXED), bool)
            is_held[components.positions(model)] = False
            for table in tables:
                is_held[table[is_early & ~model.is_anchoring]] = False
            restrictions = self.restrictions.holding(is_held[: model.n_params], start)
            problem = restrictions.problem(sample, weights)
            return ranked(problem.search(np.array(starts), self.progress, max_passes=60, rough=0.3))

        return screened

    def _leaders(self, starts: list[Vector]) -> list[Vector]:
        """Where a short search on all the data takes those starts that do not fall behind."""
        if len(starts) == 1:
            return starts
        found = ranked(self._run(starts, max_passes=25, rough=0.1))
        return [fit.params for fit in found if not fit.loglike < found[0].loglike - 2 * _CLOSE]

    def _inside(self, params: Vector) -> Vector:
        """A component without weight could never come back."""
        weights = self.model.weights
        is_free = np.isnan(self.restrictions.held[weights])
        free = params[weights[is_free]]
        params[weights[is_free]] = 0.98 * free + 0.02 * free.sum() / max(len(free), 1)
        return params

    def scattered(self, start: Vector, rng: np.random.Generator) -> Vector:
        """Another start. Factors, unlike sums, leave it independent of the units."""
        model, result = self.model, np.append(start, FIXED)
        for table in (model.loadings, model.meas_sds, model.shock_sds):
            result[table] *= np.exp(0.3 * rng.normal(size=table.shape))
        for table in model.coefficients.values():
            result[table] *= 1 + 0.7 * rng.normal(size=table.shape)
        result = result[: model.n_params]
        return components.split(model, result, rng) if len(model.weights) > 1 else result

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
