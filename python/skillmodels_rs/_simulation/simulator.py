"""A model at its estimates, in the user's periods and names."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from skillmodels_rs import _native
from skillmodels_rs._filter.model import FIXED, Model, Positions
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._simulation.question import Control, Place, Question
from skillmodels_rs._simulation.stepwise import InJax

Simulation = _native.Simulation | InJax


@dataclass(frozen=True, eq=False)
class Simulator:
    model: Model
    params: Vector
    names: tuple[str, ...]
    """Of the latent factors, and then of the observed ones."""
    is_endogenous: list[bool]
    period_of: Positions
    """The period of each of the filter's periods."""
    control: Control | None

    @cached_property
    def _native(self) -> Any:
        return self.model.description and _native.Simulator(self.model.description)

    @cached_property
    def values(self) -> Vector:
        """What the model's positions read."""
        return np.append(self.params, FIXED)

    def ask(self, question: Question) -> Simulation:
        if not self.model.is_fused:
            return InJax(self.model, self.control, question)
        control, lengths = None, self.model.dynamics.lengths
        if self.control:
            first = sum(list(lengths.values())[: list(lengths).index(self.control.key)])
            control = {
                "investment": self.control[0],
                "predictors": self.control[1],
                "first_slope": first,
            }
        simulation: Simulation = self._native.ask(
            json.dumps(question._asdict() | {"control": control})
        )
        return simulation

    @property
    def n_periods(self) -> int:
        return int(self.period_of[-1]) + 1

    def halves(self, period: int) -> list[int]:
        """Its periods in the filter: one, or two if a factor is endogenous."""
        return [t for t, own in enumerate(self.period_of) if own == period]

    def places(self, period: int) -> dict[str, Place]:
        """Where each latent factor has its value. An endogenous one has none in the last period."""
        halves = self.halves(period)
        pairs = enumerate(self.is_endogenous)
        return {
            self.names[j]: (halves[is_late], j) for j, is_late in pairs if is_late < len(halves)
        }

    def shifts(self, given: Any) -> list[tuple[Place, float]]:
        if not (
            isinstance(given, Mapping) and all(isinstance(x, tuple) and len(x) == 2 for x in given)
        ):
            raise TypeError(
                '`shifts` must map (factor, period) to an amount, as in {("inv", 0): 1.0}.'
            )
        found = []
        for (name, period), amount in given.items():
            if name not in self.names:
                raise ValueError(
                    f"`shifts` names the factor {name!r}, but the model has {self.names}."
                )
            if not isinstance(period, Integral) or int(period) not in range(self.n_periods):
                raise ValueError(
                    f"`shifts` names the period {period!r}, but periods count from 0 to "
                    f"{self.n_periods - 1}."
                )
            if not (isinstance(amount, Real) and np.isfinite(float(amount))):
                raise ValueError(
                    f"`shifts` must be finite numbers, but is {amount!r} for {name, period}."
                )
            if (j := self.names.index(name)) >= len(self.is_endogenous):
                found += [((t, j), float(amount)) for t in self.halves(int(period))]
            elif place := self.places(int(period)).get(name):
                found.append((place, float(amount)))
            else:
                raise ValueError(
                    f"`shifts` names {name!r} in the last period, where it has no value."
                )
        return found
