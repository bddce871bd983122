"""Effects, marginal products and reliabilities, with their gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skillmodels_rs._filter.model import ZERO
from skillmodels_rs._filter.sample import Progress, Vector
from skillmodels_rs._simulation.population import Population
from skillmodels_rs._simulation.question import Draws, Question
from skillmodels_rs._simulation.simulator import Simulator
from skillmodels_rs._warnings import FitWarning, warn

# The simulation's error, as a share of the standard error. At 0.2 it would add 2% to that.
_SIMULATION_ERROR = 0.12
_FEWEST_BATCHES, _MOST_BATCHES = 8, 2000


def _same(values: Vector, gradients: Vector | None = None) -> Any:
    return values if gradients is None else gradients


class Means(NamedTuple):
    """One question for each period, as that needs none of the later ones."""

    index: pd.Index
    questions: Sequence[Question]
    finish: Callable[..., Vector] = _same
    """From the answers to the quantities. Given the answers' gradients too, to theirs."""


def effects(simulator: Simulator, shifts: Any, is_anchored: bool) -> Means:
    amounts, places = (
        simulator.shifts(shifts),
        list(map(simulator.places, range(simulator.n_periods))),
    )
    labels = [(t, name) for t, own in enumerate(places) for name in own]
    questions = [Question("effects", list(own.values()), amounts, is_anchored) for own in places]
    return Means(pd.MultiIndex.from_tuples(labels, names=["period", "factor"]), questions)


def marginal_products(simulator: Simulator, is_anchored: bool) -> Means:
    """The inputs move once all of them have their values."""
    places = list(map(simulator.places, range(1, simulator.n_periods)))
    if not places:
        raise ValueError("A model of one period has no marginal products.")
    labels = [(t, name, x) for t, own in enumerate(places) for name in own for x in simulator.names]
    questions = [
        Question({"slopes": simulator.halves(t)[-1]}, list(own.values()), (), is_anchored)
        for t, own in enumerate(places)
    ]
    return Means(pd.MultiIndex.from_tuples(labels, names=["period", "factor", "input"]), questions)


def reliabilities(simulator: Simulator, population: Population, names: pd.MultiIndex) -> Means:
    """`λᵀPλ / (λᵀPλ + σ²)`, in the order of the parameters' `names`."""
    model, values, first = (
        simulator.model,
        simulator.values,
        next(population.batches(simulator.model)),
    )
    order, n = np.argsort(model.meas_sds), model.states.shape[1]
    loadings, sds, periods = model.loadings[order], model.meas_sds[order], model.periods[order]
    # A term for each update k and pair of its factors, which reads one of the distinct covariances.
    k, a, b = np.nonzero((loadings[:, :, None] != ZERO) & (loadings[:, None, :] != ZERO))
    distinct, read = np.unique(
        np.c_[periods[k], np.minimum(a, b), np.maximum(a, b)], axis=0, return_inverse=True
    )
    questions = []
    for t in np.unique(periods).tolist():
        places = [(t, j) for j in range(n)]
        centres = _answers(simulator, [simulator.ask(Question("means", places))], first)
        own = {"pairs": distinct[distinct[:, 0] == t, 1:].tolist(), "centres": centres.tolist()}
        questions.append(Question({"products": own}, places))
    products, noise = values[loadings[k, a]] * values[loadings[k, b]], values[sds] ** 2

    def finish(covariances: Vector, gradients: Vector | None = None) -> Vector:
        signal = np.bincount(k, products * covariances[read], len(sds))
        if gradients is None:
            return signal / (signal + noise)
        slopes = np.zeros((len(sds), model.n_params))
        np.add.at(slopes, k, products[:, None] * gradients[read])
        np.add.at(slopes, (k, loadings[k, a]), 2 * values[loadings[k, b]] * covariances[read])
        slopes *= noise[:, None]
        slopes[np.arange(len(sds)), sds] -= 2 * values[sds] * signal
        return slopes / (signal + noise)[:, None] ** 2

    labels = [simulator.period_of[periods], names[sds].get_level_values(2)]
    return Means(
        pd.MultiIndex.from_arrays(labels, names=["period", "measurement"]), questions, finish
    )


def _answers(simulator: Simulator, simulations: Sequence[Any], draws: Draws) -> Vector:
    return np.concatenate(
        [own.values(len(draws.weights), [*draws, simulator.params]) for own in simulations]
    )


def estimate(
    simulator: Simulator,
    population: Population,
    means: Means,
    errors: Callable[[pd.Series, Vector], Vector],
    progress: Progress,
) -> pd.Series:
    """Adds batches until the simulation's error is small beside the standard errors.

    `errors` gets the first batch's values and gradients, which need far fewer draws.
    """
    simulations, batches = (
        list(map(simulator.ask, means.questions)),
        population.batches(simulator.model),
    )
    draws = next(batches)
    answers, inputs = _answers(simulator, simulations, draws), [*draws, simulator.params]
    gradients = np.concatenate(
        [own.gradients(len(draws.weights), inputs, progress) for own in simulations]
    )
    first = means.finish(answers)
    slopes = means.finish(answers, gradients.reshape(len(answers), -1))
    limits = np.maximum(
        _SIMULATION_ERROR * errors(pd.Series(first, means.index), slopes),
        1e-10 * (1 + np.abs(first)),
    )
    sums, squares = np.zeros((2, len(first)))
    for count, draws in enumerate(batches, 2):
        gaps = means.finish(_answers(simulator, simulations, draws)) - first
        sums, squares = sums + gaps, squares + gaps**2
        variances = (squares - sums**2 / count) / (count * (count - 1))
        if count >= _FEWEST_BATCHES and not (variances > limits**2).any():
            break
        if count == _MOST_BATCHES:
            warn("The simulated means vary more than their standard errors allow for.", FitWarning)
            break
        for done in (1, 0) if progress else ():
            progress(done)  # type: ignore[misc]
    return pd.Series(first + sums / count, means.index)
