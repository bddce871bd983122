"""Runs a bootstrap."""

import numpy as np
import pandas as pd

from skillmodels_rs._arguments import require_count
from skillmodels_rs._fit import progress
from skillmodels_rs._fit.clusters import Sampling
from skillmodels_rs._fit.verdict import Verdict
from skillmodels_rs._result.bootstrap import Bootstrap
from skillmodels_rs._warnings import FitWarning, listed, warn

# The counts of about this many individuals are held at a time.
_BATCH = 2**22


def run(
    verdict: Verdict, sampling: Sampling, draws: int | range, seed: int, is_shown: bool | None
) -> Bootstrap:
    if not isinstance(draws, range):
        require_count("draws", draws, 1)
        draws = range(draws)
    if not draws or min(draws[0], draws[-1]) < 0:
        raise ValueError(f"`draws` must be a range of numbers from 0 up, but is {draws}.")
    require_count("seed", seed, 0)
    estimate, index, status = verdict.estimate, verdict.index, verdict.status
    size, parts = max(_BATCH // len(sampling.units), 32), []
    with progress.bar(is_shown, "Bootstrap", "draws", len(draws)) as report:
        # The curvature that steers the draws comes first, so that the bar counts only draws.
        estimate.redo(np.empty((0, len(sampling.units))), None)
        for first in range(0, len(draws), size):
            counts = [sampling.counts(seed, k) for k in draws[first : first + size]]
            parts.append(estimate.redo(np.array(counts), report))
    is_firm = ~np.array(estimate.rests_on_one(sampling.design))
    numbers = pd.Index(draws, name="draw")
    result = Bootstrap(
        pd.DataFrame(np.concatenate([own.estimates for own in parts]), numbers, index),
        pd.Series(np.concatenate([own.is_maximum for own in parts]), numbers, name="converged"),
        pd.Series(is_firm & (status == "estimated"), index),
        pd.Series(is_firm & np.isin(status, ["estimated", "at bound"]), index),
        int(seed),
        sampling.n_units,
        estimate.loglike,
        pd.Series(estimate.params, index).mask(
            np.isin(status, ["unused", "unidentified", "diverges"])
        ),
    )
    lines = [repr(result)] * (not result.converged.all())
    lines += _troubles(result, sum(sum(own.has_further_bound) for own in parts))
    if len(lone := index[~is_firm & (status == "estimated")]):
        unit = "cluster" if sampling.is_clustered else "individual"
        lines.append(f"These parameters rest on a single {unit}, and have no error: {listed(lone)}")
    if lines:
        warn("\n".join(lines), FitWarning)
    return result


def _troubles(result: Bootstrap, n_at_bounds: int) -> list[str]:
    draws = result.estimates.loc[:, result.has_interval]
    kinds = {
        "are not identified, and `se` and `ci` leave them out there": draws.isna(),
        "diverge, so they stay in `ci` as infinite and have no `se`": np.isinf(draws),
    }
    lines = [
        f"In {own.any(axis=1).sum()} of {len(draws)} draws some parameters {what}: "
        f"{listed(own.columns[own.any()])}"
        for what, own in kinds.items()
        if own.any(axis=None)
    ]
    return lines + [
        f"In {n_at_bounds} of {len(draws)} draws a further parameter is at a bound."
    ] * bool(n_at_bounds)
