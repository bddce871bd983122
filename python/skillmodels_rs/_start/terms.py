"""What the coefficients of each transition mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skillmodels_rs._filter.model import ZERO, Model, Positions

_SHARES = "log_ces", "log_ces_af", "log_ces_with_constant"


class Equation(NamedTuple):
    factor: int
    function: str | None
    positions: Positions
    """(n_periods − 1, n_coefficients). A built-in function starts with one for each input."""
    labels: list[str]
    inputs: list[str]
    """The names of the factors, as in `input_names`."""

    @property
    def has_shares(self) -> bool:
        return self.function in _SHARES

    @property
    def has_slopes(self) -> bool:
        """Whether the first coefficients are, near enough, those of a linear regression."""
        return self.function not in (None, "log_ces_general")

    @property
    def constants(self) -> Positions:
        if self.has_slopes and self.labels[-1] == "constant":
            return self.positions[:, -1]
        return np.full(len(self.positions), ZERO)


def input_names(model: Model, labels: Any, functions: Sequence[str | None]) -> list[str]:
    """The latent factors, then the observed ones, which only a built-in function names."""
    latent = model.dynamics.latent_factors
    for factor, function in zip(latent, functions, strict=True):
        if function and (table := model.coefficients[factor]).size:
            return list(labels[table[0, : model.dynamics.n_all_factors]])
    return list(latent)


def equations(model: Model, labels: Any, functions: Sequence[str | None]) -> list[Equation]:
    """One for each factor that has coefficients."""
    tables = (model.coefficients[factor] for factor in model.dynamics.latent_factors)
    inputs = input_names(model, labels, functions)
    return [
        Equation(j, function, table, labels[table[0]].tolist(), inputs)
        for j, (function, table) in enumerate(zip(functions, tables, strict=True))
        if table.size
    ]
