"""The likelihood of one model and data set, as functions of a `params` DataFrame."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import NDArray
from skillmodels import CHSEstimationOptions, ModelSpec
from skillmodels.chs.process_debug_data import process_debug_data
from skillmodels.common.state_ranges import create_state_ranges

from skillmodels_rs._filter import stepwise
from skillmodels_rs._filter.sample import Sample
from skillmodels_rs._skillmodels import model as model_processing
from skillmodels_rs._skillmodels import predict
from skillmodels_rs._skillmodels.data import read
from skillmodels_rs._skillmodels.panel import without_gaps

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
    ) -> None:
        if not isinstance(options, CHSEstimationOptions | None):
            raise TypeError("`chs_options` must be a CHSEstimationOptions or None.")
        if not isinstance(mesh, Mesh | None):
            raise TypeError("`mesh` must be a jax.sharding.Mesh or None.")
        self.spec, self.options, self._mesh = (
            spec,
            options or CHSEstimationOptions(),
            mesh,
        )
        processed = self.processed
        model_processing.check(spec, processed)
        self.index = model_processing.params_index(processed)
        self.model = model_processing.build(spec, processed, self.index, self.options)
        self.panel = read(data, processed)
        self.differences = [*model_processing.differences(spec, processed), *self.panel.differences]
        self._observed = without_gaps(self.panel, self.model)
        self._load()

    def _load(self) -> None:
        self._rows = self.panel.arrays()
        self.rows = self._rows._replace(observed_factors=self._observed)
        self.sample = Sample(self.model, self.rows, self._mesh)
        self._last_read = self.index, np.arange(len(self.index))

    def __getstate__(self) -> dict[str, Any]:
        kept = "spec", "options", "_mesh", "index", "model", "panel", "differences", "_observed"
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load()

    @cached_property
    def processed(self) -> Any:
        """skillmodels' view of the model, which does not pickle."""
        return predict.process(self.spec)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The data as a frame that skillmodels reads rightly."""
        return self.panel.frame()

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

    def loglikeobs(self, params: pd.DataFrame) -> Vector:
        values: Vector = self.sample("values", self.vector(params))[0]
        return values

    def loglike(self, params: pd.DataFrame) -> float:
        return float(self.loglikeobs(params).sum())

    def loglike_and_gradient(self, params: pd.DataFrame) -> tuple[float, Vector]:
        values, gradient = self.sample("gradient", self.vector(params))
        return float(values.sum()), gradient

    def scores(self, params: pd.DataFrame) -> Vector:
        scores: Vector = self.sample("scores", self.vector(params))[0]
        return scores

    def steps(self, params: pd.DataFrame) -> Any:
        return stepwise.updates(self.model, self._rows, self.vector(params))

    def debug_loglike(self, params: pd.DataFrame) -> dict[str, Any]:
        kept = ((step.states, *step[2:]) for step in self.steps(params))
        states, log_weights, loglikes, residuals, sds = map(np.stack, zip(*kept, strict=True))
        present = np.isfinite(self.rows.measurements.T)[:, :, None]
        contributions = self.loglikeobs(params)
        arrays = {
            "value": float(contributions.sum()),
            "contributions": contributions,
            "all_contributions": loglikes,
            "filtered_states": states,
            "log_mixture_weights": log_weights,
            "residuals": np.where(present, residuals, np.nan),
            "residual_sds": np.where(present, sds, np.nan),
        }
        # skillmodels reports each period's last measurement, and fails if there is none.
        info, periods = self.processed.update_info.copy(), self.model.periods
        only_anchors = ~np.isin(periods, periods[~self.model.is_anchoring])
        info.loc[only_anchors, "purpose"] = "measurement"
        tables: dict[str, Any] = process_debug_data(
            debug_data=arrays, model=replace(self.processed, update_info=info)
        )
        # It also numbers the periods that have measurements from zero.
        measured, filtered = np.unique(periods), tables["filtered_states"]
        filtered["aug_period"] = measured[filtered["aug_period"]]
        tables["state_ranges"] = create_state_ranges(filtered, self.processed.labels.latent_factors)
        return tables
