"""A whole `estimate_chs`, from Spearman start values to standard errors."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import skillmodels
import skillmodels_rs
from harness import (
    OURS,
    SKILLMODELS,
    Options,
    Target,
    largest_error,
    number,
    once,
    print_table,
    print_targets,
    progress,
)
from workloads import WORKLOADS, Workload

# The packaged CHS model pins no location, so the standard errors of its intercepts are noise.
PINNED = "chs with its locations pinned"
GOALS = {"chs": 30, PINNED: 30, "cnlsy": 1}


class Fit(NamedTuple):
    loglike: float
    estimates: np.ndarray
    standard_errors: np.ndarray


def _locations(params: pd.DataFrame) -> pd.DataFrame:
    is_location = [
        kind == "initial_states" or (kind, period, term) == ("transition", 0, "constant")
        for kind, period, _, term in params.index
    ]
    return params.loc[is_location, ["value"]].assign(value=0.0)


def _fit(contender: str, workload: Workload, *, pinned: bool, quick: bool) -> Fit:
    spec, data, params = workload
    fixed = _locations(params) if pinned else None
    if quick:
        data = data.loc[data.index.unique(0)[:400]]
    options = skillmodels.CHSEstimationOptions(
        start_params_strategy="spearman",
        optimizer_options={"stopping_maxiter": 2} if quick else {},
    )
    with skillmodels_rs.accelerate() if contender == OURS else nullcontext():
        result = skillmodels.estimate_chs(
            spec, data, options, fixed_params=fixed, require_initial_anchors=False
        )
        # Under constraints, estimagic simulates the covariance.
        errors = result.likelihood_result.se(seed=0)
    estimates, errors = (t["value"].to_numpy(dtype=float) for t in (result.params, errors))
    return Fit(result.loglikelihood, estimates, errors)


def _differences(name: str, ours: Fit, theirs: Fit, options: Options) -> list[str]:
    """The tolerances allow for two runs of the optimiser stopping a little apart."""
    # A parameter that is pinned has no standard error, and one without data gets rounding noise.
    free = theirs.standard_errors > 1e-5
    scale = theirs.standard_errors[free]
    loglike = largest_error(ours.loglike, theirs.loglike)
    estimates = np.max(np.abs(ours.estimates - theirs.estimates)[free] / scale)
    errors = np.max(np.abs(ours.standard_errors[free] / scale - 1))
    return [
        options.check(f"fit: {name}, optimum", loglike, 1e-6),
        options.check(f"fit: {name}, estimates", estimates, 0.25),
        "–" if name == "chs" else options.check(f"fit: {name}, standard errors", errors, 0.05),
    ]


def run(options: Options) -> None:
    rows, targets = [], []
    for name in filter(options.selects, GOALS):
        progress(f"Fit: {name}")
        fit = partial(
            _fit, workload=WORKLOADS[name.split()[0]](), pinned=name == PINNED, quick=options.quick
        )
        ours = once(partial(fit, OURS))
        row = [name, f"{ours.result.loglike:.3f}", number(ours.seconds)]
        if options.ours_only:
            rows.append([*row, *["–"] * 4])
            continue
        theirs = once(partial(fit, SKILLMODELS))
        differences = _differences(name, ours.result, theirs.result, options)
        rows.append([*row, number(theirs.seconds), *differences])
        speedup = {name: theirs.seconds / ours.seconds}
        targets.append(Target(f"{name}, over skillmodels", speedup, GOALS[name]))
    gaps = "optimum, relative", "estimates, in s.e.", "s.e., relative"
    header = ["model", "log-likelihood", OURS, SKILLMODELS, *(f"Δ {g}" for g in gaps)]
    print_table("`estimate_chs` with standard errors (s)", header, rows)
    print_targets("Fit, against the targets", targets)
