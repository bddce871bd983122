"""What a call asks to be maximised: the restrictions, and where the search starts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optimagic as om
import pandas as pd

from skillmodels_rs._filter.model import Data
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._fit import components
from skillmodels_rs._fit.restrictions import Mask, Restrictions, increasing
from skillmodels_rs._fit.search import Search
from skillmodels_rs._fit.verdict import listed
from skillmodels_rs._skillmodels import constraints as translation
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._start import first_guess

# A standard deviation stays above this share of its start, even if it has no bound.
_LEAST_SD = 1e-7


def _column(start_params: pd.DataFrame | None, name: str, index: pd.MultiIndex) -> Vector:
    """NaN where the user gives nothing. Rows for other parameters are ignored."""
    if start_params is None or name not in start_params:
        return np.full(len(index), np.nan)
    try:
        return np.array(start_params[name].reindex(index).to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f'`start_params["{name}"]` must hold numbers, with one row for each parameter.'
        ) from error


class Task:
    """`template` and `implied` are skillmodels'. The rest are the user's arguments."""

    def __init__(
        self,
        likelihood: Likelihood,
        template: pd.DataFrame,
        implied: Sequence[Any],
        start_params: pd.DataFrame | None = None,
        constraints: Sequence[Any] = (),
    ) -> None:
        self.likelihood, self.constraints = likelihood, [*implied, *constraints]
        index, self.locate = likelihood.index, likelihood.locate
        if start_params is not None and not (
            isinstance(start_params, pd.DataFrame)
            and "value" in start_params
            and start_params.index.nlevels == index.nlevels
        ):
            raise TypeError(
                '`start_params` must be a DataFrame with the column "value", and the four index '
                "levels of the parameters."
            )
        own = _column(start_params, "value", index)
        self.lower = np.fmax(
            template["lower_bound"].to_numpy(), _column(start_params, "lower_bound", index)
        )
        self.upper = np.fmin(
            template["upper_bound"].to_numpy(), _column(start_params, "upper_bound", index)
        )
        # The model's only ordering is that of the components, which the search sees to.
        unordered = [c for c in implied if not isinstance(c, om.IncreasingConstraint)]
        self.restrictions, is_kept, self.nonlinear = translation.translate(
            [*unordered, *constraints], self.locate, self.lower, self.upper
        )
        self._refuse(
            self.restrictions.contradictions(), "The bounds and `constraints` leave no value"
        )
        self._check(own, is_kept)

        given = self.restrictions.pooled(np.where(np.isnan(own), template["value"], own))
        self.is_open = np.isnan(given)
        if likelihood.options.start_params_strategy != "amn":
            self._refuse(
                self.is_open, "`start_params` must give a start value, as the strategy gives none,"
            )
        self.start = self._guess(given) if self.is_open.any() else given
        # A plain `FixedConstraint` holds the user's own value, not the mean of its class.
        kept = np.where(np.isnan(own), self.start, own)
        fixed = np.where(is_kept & np.isnan(self.restrictions.held), kept, self.restrictions.fixed)
        self.restrictions = replace(
            self.restrictions, fixed=fixed, lower=self._floors(), general_ces=self._general_ces()
        )
        self.start = np.clip(self.start, *self.restrictions.box)

    def _refuse(self, is_wrong: Mask, problem: str) -> None:
        if is_wrong.any():
            raise ValueError(f"{problem} for {listed(self.likelihood.index[is_wrong])}.")

    def _check(self, own: Vector, is_kept: Mask) -> None:
        restrictions = self.restrictions
        is_free = np.isnan(restrictions.held)
        self._refuse(is_free & np.isinf(own), "`start_params` is not finite")
        is_outside = (own < restrictions.lower) | (own > restrictions.upper)
        self._refuse(is_free & ~is_kept & is_outside, "`start_params` lies outside the bounds")
        pooled, is_broken = restrictions.pooled(own), np.zeros_like(is_free)
        for linear in restrictions.linear:
            is_broken[linear.positions] |= linear.is_broken_by(pooled)
        self._refuse(is_broken, "The start values and fixed values break a constraint")

    def _functions(self) -> list[str | None]:
        factors = self.likelihood.spec.factors
        chosen = (
            factors[name].transition_function
            for name in self.likelihood.model.dynamics.latent_factors
        )
        return [function if isinstance(function, str) else None for function in chosen]

    def _guess(self, given: Vector) -> Vector:
        own = self.likelihood
        rows = own.rows if own.weights is None else Data(*(x[own.weights > 0] for x in own.rows))
        guess = first_guess(
            own.model, rows, own.index, self._functions(), given, self.restrictions.ties
        )
        return np.asarray(np.clip(guess, *self.restrictions.box))

    def _floors(self) -> Vector:
        model, lower = self.likelihood.model, self.restrictions.lower.copy()
        sds = np.append(model.meas_sds, model.shock_sds)
        sds = sds[lower[sds] == 0]
        lower[sds] = _LEAST_SD * np.where(self.start[sds] > 0, self.start[sds], _LEAST_SD)
        return lower

    def _general_ces(self) -> list[list[int]]:
        model = self.likelihood.model
        pairs = zip(model.dynamics.latent_factors, self._functions(), strict=True)
        tables = [model.coefficients[name] for name, own in pairs if own == "log_ces_general"]
        return [row for table in tables for row in table.tolist()]

    def restrictions_at(self, params: Vector) -> Restrictions:
        """With the tangents of nonlinear constraints, and the components' order where it binds."""
        found = translation.with_tangents(self.restrictions, self.nonlinear, self.locate, params)
        order = increasing(self.likelihood.model.states[:, 0])
        binding = [own for own in order if own.weights @ params[own.positions] == 0]
        return replace(found, linear=[*found.linear, *binding])

    def search(self, progress: Progress) -> Search:
        own = self.likelihood
        return Search(
            own.model, own.rows, own.sample, own.mesh, own.weights, self.restrictions, progress
        )

    def starts(self, search: Search, n_starts: int | None = None, seed: int = 0) -> list[Vector]:
        """The most promising first."""
        model, rng = search.model, np.random.default_rng(seed)
        is_split = len(model.weights) > 1 and self.is_open[components.positions(model)].any()
        starts = search.splits(self.start, self.is_open, rng) if is_split else [self.start]
        n_more = (n_starts or 0) - len(starts)
        return starts[:n_starts] + [search.scattered(starts[0], rng) for _ in range(n_more)]

    def guess_above(self, params: Vector) -> Vector | None:
        """Our own start, if it is higher than where other start values have led.

        Distant ones can end at a poor maximum, as the Spearman values do for data far from zero.
        """
        own, held = self.likelihood, self.restrictions.held
        if (self.is_open | ~np.isnan(held)).all():
            return None
        guess = self._guess(held)
        return guess if own.loglike(own.frame(guess)) > own.loglike(own.frame(params)) else None

    def best_start(self, progress: Progress) -> Vector:
        """One start for other optimisers. It meets the constraints, and the components' order."""
        search = self.search(progress)
        start, means = self.starts(search, 1)[0], search.model.states[:, 0]
        if any(linear.is_broken_by(start) for linear in self.restrictions.linear):
            start = search.at(start).params
        if self.is_open[components.positions(search.model)].all():
            return components.in_order(search.model, start)
        # Each open mean moves between those before it and the given ones after it.
        later = np.minimum.accumulate(np.where(self.is_open[means], np.inf, start[means])[::-1])
        ordered = np.minimum(np.maximum.accumulate(start[means]), later[::-1])
        start[means] = np.where(self.is_open[means], ordered, start[means])
        return start
