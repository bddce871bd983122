"""The likelihood of one model and data set, as functions of a `params` DataFrame."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import NDArray
from skillmodels import CHSEstimationOptions, ModelSpec

from skillmodels_rs import _native
from skillmodels_rs._data import reader
from skillmodels_rs._data.panel import Panel, check_observed_factors
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._filter.sample import Sample, load
from skillmodels_rs._fit.restrictions import Restrictions
from skillmodels_rs._simulation.question import Control
from skillmodels_rs._simulation.simulator import Simulator
from skillmodels_rs._skillmodels import amendments, families, predict, tables
from skillmodels_rs._skillmodels import model as model_processing
from skillmodels_rs._skillmodels.constraints import Locator

Vector = NDArray[np.float64]


def _real(values: NDArray[Any]) -> Vector:
    """NumPy would only warn as it drops an imaginary part."""
    return values.astype(np.float64, casting="unsafe" if values.dtype == object else "same_kind")


class Likelihood:
    def __init__(
        self,
        spec: ModelSpec,
        data: pd.DataFrame,
        options: CHSEstimationOptions | None,
        mesh: Mesh | None = None,
        weights: Any = None,
        *,
        acts_once: bool = True,
        measurement_models: Any = None,
    ) -> None:
        """Unless each transition `acts_once` in a period, the model is skillmodels' own."""
        if not isinstance(options, CHSEstimationOptions | None):
            raise TypeError("`chs_options` must be a CHSEstimationOptions or None.")
        if not isinstance(mesh, Mesh | None):
            raise TypeError("`mesh` must be a jax.sharding.Mesh or None.")
        self.spec, self.options, self.mesh = (
            spec,
            options or CHSEstimationOptions(),
            mesh,
        )
        processed = self.processed
        model_processing.check(processed)
        self.limited = families.declared(spec, measurement_models)
        self.index = model_processing.params_index(processed, self.limited)
        self.acts_once = acts_once
        self._amended = amendments.Amendments(amendments.switched(spec) if acts_once else ())
        self.model = self._model(self._amended)
        n_all, tables = self.model.dynamics.n_all_factors, self.model.coefficients
        self._exponents = [
            at for _, x in amendments.ces_factors(spec) for at in tables[x][:, n_all]
        ]
        self.is_endogenous = [own.is_endogenous for own in spec.factors.values()]
        self.needs = model_processing.needs(processed, self.limited)
        self.panel = reader.read(data, self.needs)
        self.differences = [*model_processing.differences(spec, processed), *self.panel.differences]
        self.differences += amendments.differences(spec) * acts_once
        families.check_support(self.panel, self.model)
        self.merged = families.empty_categories(self.panel, self.model)
        families.merge(self.panel, self.merged)
        check_observed_factors(self.panel, self.model)
        self.weights = None if weights is None else reader.weights(data, self.panel, weights)
        self._last_read = self.index, np.arange(len(self.index))

    def _model(self, amended: amendments.Amendments) -> Model:
        return model_processing.build(
            self.spec, self.processed, self.index, self.options, amended, self.limited
        )

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = "rows", "sample", "processed", "data", "locate", "_with_limit"
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    @cached_property
    def rows(self) -> Data:
        return self.panel.arrays()

    @cached_property
    def sample(self) -> Sample:
        return load(self.model, self.rows, self.mesh)

    @cached_property
    def processed(self) -> Any:
        """skillmodels' view of the model, which does not pickle."""
        return predict.process(self.spec)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The data as a frame that skillmodels reads rightly."""
        return self.panel.frame()

    @cached_property
    def locate(self) -> Locator:
        return Locator(self.index)

    @cached_property
    def _with_limit(self) -> "Likelihood":
        other, amended = (
            copy(self),
            self._amended._replace(limited=amendments.ces_factors(self.spec)),
        )
        other.model = self._model(amended)
        other._exponents = []
        return other

    def at(self, vector: Vector) -> "Likelihood":
        """Itself, or for a CES exponent of 0 a slower twin that has the limit."""
        return self._with_limit if self._exponents and not vector[self._exponents].all() else self

    def read(self, data: pd.DataFrame, *, is_measured: bool) -> Panel:
        """Other individuals. Unless they are measured, only their covariates are read."""
        if not is_measured:
            return replace(
                reader.read(data, self.needs._replace(updates=()), self.panel.periods),
                updates=self.panel.updates,
            )
        panel = reader.read(data, self.needs, self.panel.periods)
        families.check_support(panel, self.model)
        families.merge(panel, self.merged)
        check_observed_factors(panel, self.model)
        return panel

    def simulator(self, vector: Vector) -> Simulator:
        names, control = self.processed.labels.all_factors, None
        if own := self.processed.endogenous_factors_info.control_function:
            predictors = list(map(names.index, (*own.state_predictors, *own.instruments)))
            control = Control(
                names.index(own.investment_factor),
                predictors,
                f"__first_stage_{own.investment_factor}__",
            )
        return Simulator(
            self.model, vector, names, self.is_endogenous, self.panel.period_of, control
        )

    def estimator(self, restrictions: Restrictions) -> _native.Estimator:
        return _native.Estimator(self.sample, restrictions.region, self.weights)

    def frame(self, vector: Vector) -> pd.DataFrame:
        return pd.DataFrame({"value": vector}, self.index)

    def vector(self, params: pd.DataFrame) -> Vector:
        """The values in the template's order."""
        if not (isinstance(params, pd.DataFrame) and "value" in params.columns):
            raise TypeError('`params` must be a DataFrame with the column "value".')
        # An optimiser passes views of one index, and matching it costs more than a pass.
        index, rows = self._last_read
        if not params.index.is_(index):
            self._last_read = index, rows = params.index, self._match(params.index)
        try:
            values: Vector = _real(params["value"].to_numpy())[rows]
        except (TypeError, ValueError) as error:
            raise TypeError('`params["value"]` must hold real numbers.') from error
        return values

    def _match(self, index: pd.Index) -> Any:
        if index.equals(self.index):
            return np.arange(len(index))
        rows, expected = (
            {entry: row for row, entry in enumerate(index)},
            set(self.index),
        )
        problems = {
            "additional": [entry for entry in rows if entry not in expected],
            "missing": [entry for entry in self.index if entry not in rows],
            "repeated": index[index.duplicated()].tolist(),
        }
        if found := [f"{kind} entries: {x}" for kind, x in problems.items() if x]:
            raise ValueError(f"`params` has {'; and '.join(found)}.")
        return np.array([rows[entry] for entry in self.index])

    def _weighted(self, rows: Vector) -> Vector:
        """A weight of zero removes an individual, whatever their contribution."""
        if self.weights is not None:
            rows[self.weights == 0] = 0
            rows.T[:] *= self.weights
        return rows

    def _read(self, params: pd.DataFrame) -> tuple[Sample, Vector]:
        vector = self.vector(params)
        return self.at(vector).sample, vector

    def loglikeobs(self, params: pd.DataFrame) -> Vector:
        own, vector = self._read(params)
        return self._weighted(own.loglikes(vector))

    def loglike(self, params: pd.DataFrame) -> float:
        return float(self.loglikeobs(params).sum())

    def loglike_and_gradient(self, params: pd.DataFrame) -> tuple[float, Vector]:
        own, vector = self._read(params)
        return own.loglike_and_gradient(vector, self.weights)

    def scores(self, params: pd.DataFrame) -> Vector:
        own, vector = self._read(params)
        return self._weighted(own.scores(vector))

    def hessian(self, params: pd.DataFrame) -> Vector:
        return _native.hessian(*self._read(params), self.weights)

    def debug_loglike(self, params: pd.DataFrame) -> dict[str, Any]:
        vector, contributions = self.vector(params), self.loglikeobs(params)
        info = self.processed.update_info.iloc[families.order(self.processed, self.limited)]
        processed = replace(self.processed, update_info=info)
        found = tables.debug_tables(self.at(vector).model, self.rows, vector, processed)
        return found | {"value": float(contributions.sum()), "contributions": contributions}
