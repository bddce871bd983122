"""What a call asks to be maximised: the restrictions, and where the search starts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import optimagic as om
import pandas as pd

from skillmodels_rs import _native
from skillmodels_rs._filter.model import Data
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._fit.restrictions import Mask, Restrictions
from skillmodels_rs._fit.search import Starts
from skillmodels_rs._skillmodels import constraints as translation
from skillmodels_rs._skillmodels import given as user
from skillmodels_rs._skillmodels.likelihood import Likelihood
from skillmodels_rs._start import first_guess
from skillmodels_rs._warnings import listed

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
        start_params = user.start_params(start_params, index)
        own = _column(start_params, "value", index)
        self.lower = np.fmax(
            template["lower_bound"].to_numpy(), _column(start_params, "lower_bound", index)
        )
        self.upper = np.fmin(
            template["upper_bound"].to_numpy(), _column(start_params, "upper_bound", index)
        )
        # The search sees to the order of the components.
        unordered = [
            c
            for c in implied
            if not (
                isinstance(c, om.IncreasingConstraint)
                and self.locate(c.selector)[0] in likelihood.model.states
            )
        ]
        self.restrictions, is_kept, self.nonlinear = translation.translate(
            [*unordered, *constraints], self.locate, self.lower, self.upper
        )
        is_free = np.isnan(self._checked(self.restrictions).held)
        self._refuse(is_free & np.isinf(own), "`start_params` is not finite")
        is_outside = (own < template["lower_bound"].to_numpy()) | (
            own > template["upper_bound"].to_numpy()
        )
        self._refuse(
            is_free & ~is_kept & is_outside, "`start_params` lies outside the model's bounds"
        )

        given = self.restrictions.pooled(np.where(np.isnan(own), template["value"], own))
        self.is_open, self.likelihood = np.isnan(given), likelihood.at(given)
        if likelihood.options.start_params_strategy != "amn":
            self._refuse(
                self.is_open & ~index.isin(["cutpoints"], level=0),
                "`start_params` must give a start value, as the strategy gives none,",
            )
        given = np.clip(given, *self.restrictions.box)
        self.start = self._guess(given) if self.is_open.any() else given
        # A plain `FixedConstraint` holds the user's own value, not the mean of its class.
        kept = np.where(np.isnan(own), self.start, own)
        fixed = np.where(is_kept & np.isnan(self.restrictions.held), kept, self.restrictions.fixed)
        self.restrictions = self._checked(
            replace(
                self.restrictions,
                fixed=fixed,
                lower=self._floors(),
                general_ces=self._general_ces(),
            )
        )
        self.start = np.clip(self.start, *self.restrictions.box)

    def _refuse(self, is_wrong: Mask, problem: str) -> None:
        if is_wrong.any():
            raise ValueError(f"{problem} for {listed(self.likelihood.index[is_wrong])}.")

    def _checked(self, restrictions: Restrictions) -> Restrictions:
        try:
            _ = restrictions.region
        except _native.Contradiction as error:
            names = listed(self.likelihood.index[error.args[0]])
            raise ValueError(
                f"The bounds, fixed values and `constraints` leave no value for {names}."
            ) from None
        return restrictions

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
        model = replace(own.model, coefficients=own.model.own_coefficients)
        guess = first_guess(
            model, rows, own.index, self._functions(), given, self.restrictions.ties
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
        tables = [model.own_coefficients[name] for name, own in pairs if own == "log_ces_general"]
        return [row for table in tables for row in table.tolist()]

    def restrictions_at(self, params: Vector) -> Restrictions:
        """With the tangents of nonlinear constraints."""
        if not self.nonlinear:
            return self.restrictions
        return translation.with_tangents(self.restrictions, self.nonlinear, self.locate, params)

    def starts(self, n_starts: int | None = None, seed: int = 0) -> Starts:
        """If the user gives start values, our own are the fallback. Distant ones can end at a poor
        maximum, as the Spearman values do for data far from zero."""
        held = self.restrictions.held
        fallback = None if (self.is_open | ~np.isnan(held)).all() else self._guess(held)
        return Starts(self.start, self.is_open, fallback, n_starts, seed)

    def best_start(self, progress: Progress) -> Vector:
        """One start for other optimisers. It meets the constraints, and the components' order."""
        linear = [own.narrowed() for own in self.restrictions.linear]
        estimator = self.likelihood.estimator(replace(self.restrictions, linear=linear))
        means = self.likelihood.model.states[:, 0]
        start = np.array(estimator.best_start(Starts(self.start, self.is_open), progress))
        # Each open mean moves between those before it and the given ones after it.
        later = np.minimum.accumulate(np.where(self.is_open[means], np.inf, start[means])[::-1])
        ordered = np.minimum(np.maximum.accumulate(start[means]), later[::-1])
        start[means] = np.where(self.is_open[means], ordered, start[means])
        return start
