"""Simulated measurements, as arrays and as a frame."""

from typing import Any

import numpy as np
import pandas as pd

from skillmodels_rs._filter.family import GAUSSIAN
from skillmodels_rs._filter.model import Data, Positions
from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._simulation.population import Population
from skillmodels_rs._simulation.question import Place, Question
from skillmodels_rs._simulation.simulator import Simulator


def draw(
    simulator: Simulator,
    controls: Vector,
    observed: Vector,
    shifts: list[tuple[Place, float]],
    seed: int,
) -> tuple[Vector, Data]:
    """The factors, (n_periods, n, n_obs), and the data. The first control is the constant."""
    model, values, rng = simulator.model, simulator.values, np.random.default_rng(seed)
    shape = len(controls), model.n_periods, model.states.shape[1]
    simulation = simulator.ask(Question("factors", list(np.ndindex(shape[1:])), shifts))
    inputs = [
        rng.standard_normal(shape),
        np.ascontiguousarray(observed),
        rng.random(shape[0]),
        simulator.params,
    ]
    factors = np.ascontiguousarray(
        simulation.values(shape[0], inputs).reshape(shape).transpose(1, 2, 0)
    )
    responses, regressors = (
        rng.standard_normal((len(model.periods), shape[0])),
        np.ascontiguousarray(controls.transpose(1, 2, 0)),
    )
    for k, (y, t, family) in enumerate(zip(responses, model.periods, model.families, strict=True)):
        y *= values[model.meas_sds[k]]
        for slopes, columns in (model.loadings[k], factors[t]), (model.controls[k], regressors[t]):
            for j in np.flatnonzero(values[slopes]):
                y += values[slopes[j]] * columns[j]
        if family.is_discrete:
            cutpoints = values[family.cutpoints] if family.cutpoints else [0.0]
            y[:] = np.where(np.isnan(y), np.nan, np.searchsorted(cutpoints, y))
        elif family != GAUSSIAN:
            np.clip(y, family.lower, family.upper, out=y)
    return factors, Data(responses.T, controls, observed)


def frame(
    simulator: Simulator,
    population: Population,
    n: int | None,
    shifts: Any,
    seed: int,
    answers: dict[int, Positions],
) -> pd.DataFrame:
    """`answers` has the user's codes for those of some measurements."""
    panel, amounts = population.panel, simulator.shifts({} if shifts is None else shifts)
    ids, chosen = panel.ids[population.rows], np.arange(len(population.rows))
    if n is not None:
        chosen = np.random.default_rng([seed, 1]).choice(chosen, n, p=population.weights)
        ids = pd.RangeIndex(n, name=ids.name)
    controls = np.insert(population.covariates(panel.controls), 0, 1, axis=2)[chosen]
    for (name, period), amount in (shifts or {}).items():
        if name in panel.controls and name in panel.observed_factors:
            controls[
                :, np.equal(panel.period_of, period), 1 + list(panel.controls).index(name)
            ] += amount
    factors, data = draw(simulator, controls, population.observed()[chosen], amounts, seed)
    for k, codes in answers.items():
        own = data.measurements[:, k]
        own[~np.isnan(own)] = codes[own[~np.isnan(own)].astype(int)]

    # Each column is (n_periods, n_obs) here.
    covariates = panel.controls | panel.observed_factors
    measured = dict.fromkeys(name for _, name in panel.updates)
    latent = [
        f"{x}_factor" if x in measured or x in covariates else x
        for x in simulator.model.dynamics.latent_factors
    ]
    names = list(dict.fromkeys([*measured, *covariates, *latent]))
    table = np.full((len(names), simulator.n_periods, len(ids)), np.nan)
    columns = dict(zip(names, table, strict=True))
    for name, values in covariates.items():
        columns[name][:] = values[:, population.rows[chosen]]
    for (name, period), amount in (shifts or {}).items():
        if name in panel.observed_factors:
            columns[name][period] += amount
    # An anchoring outcome may also be a measurement, which comes first.
    for (t, name), values in reversed(list(zip(panel.updates, data.measurements.T, strict=True))):
        columns[name][panel.period_of[t]] = values
    for period in range(simulator.n_periods):
        for t, j in simulator.places(period).values():
            columns[latent[j]][period] = factors[t, j]
    labels = range(simulator.n_periods) if None in panel.periods else panel.periods
    periods = pd.Index(
        labels,
        panel.index.levels[1].dtype if labels is panel.periods else None,
        name=panel.index.names[1],
    )
    flat = table.swapaxes(1, 2).reshape(len(names), -1)
    return pd.DataFrame(flat.T, pd.MultiIndex.from_product([ids, periods]), names, copy=False)
