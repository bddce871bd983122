"""The individuals whom a simulation stands for, and random numbers for them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg
from threadpoolctl import ThreadpoolController

from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter.model import Model, Positions
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._simulation.question import Draws

# A batch has at least so many pairs of draws, and so many for each random number in one.
_PAIRS, _PAIRS_PER_NUMBER = 2048, 8
_THREADS = ThreadpoolController()


class Population(NamedTuple):
    panel: Panel
    rows: Positions
    """Those of its individuals who count."""
    weights: Vector
    """Theirs, with the sum 1."""

    def covariates(self, columns: dict[str, Vector]) -> Vector:
        """(n_rows, n_periods, n_columns), in the filter's periods."""
        tables = np.reshape(list(columns.values()), (len(columns), *self.panel.rows.T.shape))
        return np.ascontiguousarray(tables[:, self.panel.period_of][..., self.rows].T)

    def observed(self) -> Vector:
        """As the transitions read them."""
        found = self.covariates(self.panel.observed_factors)[:, :-1]
        if len(gaps := np.argwhere(~np.isfinite(found))):
            row, t, k = gaps[0]
            name = list(self.panel.observed_factors)[k]
            where = self.panel.name_of_row(self.panel.period_of[t], self.rows[row])
            raise ValueError(
                f"The simulation needs the observed factor {name!r} in {where}, where it is "
                "missing. Pass `data` that has it for every individual in each period but the last."
            )
        return found

    def batches(self, model: Model) -> Iterator[Draws]:
        """Each individual has pairs of opposite draws. Over a batch their covariance is exactly 1,
        so a linear model has no simulation error, and any other far less."""
        rng, shape = np.random.default_rng(0), (model.n_periods, model.states.shape[1])
        observed, weights = self.observed(), self.weights
        if not observed.size:
            observed, weights = observed[:1], np.ones(1)
        copies = -(-max(_PAIRS, _PAIRS_PER_NUMBER * shape[0] * shape[1]) // len(weights))
        observed, weights = np.tile(observed, (2 * copies, 1, 1)), np.tile(weights / copies, copies)
        while True:
            normals = rng.normal(size=(len(weights), shape[0] * shape[1]))
            # The number of threads must not change a bit.
            with _THREADS.limit(limits=1, user_api="blas"):
                root = np.linalg.cholesky(normals.T * weights @ normals)
                normals = linalg.solve_triangular(root, normals.T, lower=True).T
            both = np.ascontiguousarray(np.vstack([normals, -normals]))
            yield Draws(both.reshape(-1, *shape), observed, np.tile(weights / 2, 2))
