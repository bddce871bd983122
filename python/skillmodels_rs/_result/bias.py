"""The bias that the filter's approximations cause, by indirect inference.

A fit to data that are simulated at θ misses θ as the real fit misses the truth. So θ moves until
that fit gives the real estimates. The random numbers stay the same.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from skillmodels_rs import _native
from skillmodels_rs._filter import sample
from skillmodels_rs._fit import progress
from skillmodels_rs._fit.search import Starts
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result.study import Study
from skillmodels_rs._simulation import panels
from skillmodels_rs._simulation.simulator import Simulator
from skillmodels_rs._warnings import FitWarning, warn

_COPIES, _ROUNDS = 10, 2


def table(
    study: Study, verdict: Verdict, simulator: Simulator, errors: pd.Series, seed: int
) -> pd.DataFrame:
    likelihood, region, estimates = study.likelihood, study.restrictions.region, simulator.params
    copies = np.tile(np.flatnonzero(study.sampling.units >= 0), _COPIES)
    real, controls, observed = (x[copies] for x in likelihood.rows)
    weights = None if likelihood.weights is None else likelihood.weights[copies]
    params, is_estimated = estimates, verdict.status == "estimated"
    with progress.bar(study.shows_progress, "Bias", "passes") as report:
        for _ in range(_ROUNDS):
            _, data = panels.draw(replace(simulator, params=params), controls, observed, [], seed)
            data.measurements[np.isnan(real)] = np.nan
            estimator = _native.Estimator(
                sample.load(likelihood.model, data, likelihood.mesh), region, weights
            )
            found = Verdict(estimator.climb(params, report), verdict.index)
            if not found.estimate.is_maximum:
                warn(
                    f"The bias is NaN, as a fit to simulated data failed. {found.message}",
                    FitWarning,
                )
                params = np.where(is_estimated, np.nan, params)
                break
            moved = Starts(params + estimates - found.estimate.params, np.zeros(len(params), bool))
            params = np.array(estimator.best_start(moved, None))
    bias = pd.Series(estimates - params, verdict.index).where(is_estimated)
    columns = {
        "bias": bias,
        "in_errors": bias / errors,
        "simulation_error": errors / np.sqrt(_COPIES),
    }
    return pd.DataFrame(
        columns
        | {
            "corrected": np.where(
                np.isin(verdict.status, ["estimated", "fixed", "at bound"]), params, np.nan
            )
        }
    )
