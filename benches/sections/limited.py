"""Limited measurements: the distance from exact maximum likelihood, recovery, and time."""

import statistics
import warnings
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import skillmodels_rs
from exact_items import Scale
from harness import Options, number, once, print_table, progress, verdict
from models import Design
from scipy.stats import norm
from skillmodels import ModelSpec, ProbitMeasurement, TobitMeasurement
from workloads import NO_SEEDING, WORKLOADS, factor

N_PERIODS, SLOPE, SHOCK_SD = 4, 0.8, 0.6
PROBIT, TOBIT = ProbitMeasurement(), TobitMeasurement(-1.0, 1.0)


@dataclass(frozen=True)
class Measure:
    family: Any = None
    loading: float = 1.0
    intercept: float = 0.0
    sd: float = 0.6


Measures = Mapping[str, Measure]

GAUSSIAN, ALIVE, SCORE = Measure(), Measure(PROBIT, 1.0, 1.5, 1.0), Measure(TOBIT, 1.2, 0.2)
SCALES = [
    Scale(10, 1, 1.5),
    Scale(10, 3, 1.5, 0.8),
    Scale(3, 5, 1.5, 0.95),
    Scale(5, 4, 3, 0.8),
    Scale(2, 5, 1, 0.9),
    Scale(5, 1, 1.5, n_categories=5),
    Scale(3, 4, 1.5, 0.8, n_categories=4),
]
SURVIVAL: Measures = {
    "test": GAUSSIAN,
    "second": Measure(None, 0.8),
    "score": SCORE,
    "alive": ALIVE,
}


def _spec(measures: Measures, *, is_declared: bool = True) -> ModelSpec:
    """One factor, whose stationary distribution is the standard normal."""
    families = {name: own.family for name, own in measures.items() if own.family and is_declared}
    return ModelSpec(
        {"health": factor([tuple(measures)] * N_PERIODS, "linear")},
        stagemap=(0,) * (N_PERIODS - 1),
        measurement_models=families,
    )


def _simulate(measures: Measures, n_obs: int, seed: int) -> pd.DataFrame:
    """Those who are not "alive" report nothing else, then or later."""
    rng = np.random.default_rng(seed)
    path = [rng.normal(size=n_obs)]
    for _ in range(N_PERIODS - 1):
        path.append(SLOPE * path[-1] + SHOCK_SD * rng.normal(size=n_obs))
    factors = np.stack(path, axis=1).ravel()
    data = pd.DataFrame(index=pd.MultiIndex.from_product([range(n_obs), range(N_PERIODS)]))
    for name, own in measures.items():
        y = own.intercept + own.loading * factors + own.sd * rng.normal(size=len(factors))
        if own.family is not None:
            y = 1.0 * (y > 0) if own.family == PROBIT else y.clip(TOBIT.lower, TOBIT.upper)
        data[name] = y
    if "alive" not in data:
        return data
    is_alive = data["alive"].groupby(level=0).cummin()
    was_alive = is_alive.groupby(level=0).shift(fill_value=1)
    return data.where(is_alive == 1, axis=0).assign(alive=is_alive.where(was_alive == 1))


def _true_value(measures: Measures, category: str, _: int, name: str, term: str) -> float:
    if name in measures:
        own = measures[name]
        return {"loadings": own.loading, "controls": own.intercept, "meas_sds": own.sd}[category]
    values = {"transition": SLOPE * (term == name), "shock_sds": SHOCK_SD, "initial_states": 0.0}
    return values.get(category, 1.0)


def _against_exact(scales: list[Scale], n_obs: int) -> None:
    rows = []
    for scale in scales:
        distance, goal = scale.distance(n_obs), 0.1 if scale.n_periods == 1 else 0.5
        rows.append(
            [*map(str, astuple(scale)), f"{distance:.2f}", verdict(distance < goal, str(goal))]
        )
    header = ["items", "periods", "loading", "slope", "categories", "distance", "target"]
    print_table(f"Standard errors from exact maximum likelihood, {n_obs} individuals", header, rows)


def _many_items(n_obs: int) -> None:
    design = Design(n_obs, ("linear",) * 3, n_indicators=20)
    responses = design.simulate()
    data = 1.0 * (responses > np.resize(np.linspace(-1, 1, 20), 60))
    spec = design.spec()._replace(measurement_models=dict.fromkeys(data, PROBIT))
    seconds, _, result = once(partial(skillmodels_rs.fit, spec, data, progress=False))
    row = [number(seconds), verdict(seconds <= 10, "10"), str(result.converged)]
    print_table(
        "A fit of 3 factors with 20 binary items each", ["seconds", "target", "converged"], [row]
    )


def _recovery(n_obs: int, n_samples: int) -> None:
    shown = {
        "slope of the transition": ("transition", 0, "health", "health"),
        "sd of the shock": ("shock_sds", 0, "health", "-"),
        "probit: loading": ("loadings", 1, "alive", "health"),
        "probit: intercept": ("controls", 1, "alive", "constant"),
        "Tobit: loading": ("loadings", 1, "score", "health"),
        "Tobit: intercept": ("controls", 1, "score", "constant"),
        "Tobit: sd": ("meas_sds", 1, "score", "-"),
    }
    truth = np.array([_true_value(SURVIVAL, *entry) for entry in shown.values()])
    columns, n_converged = [[f"{x:.3f}" for x in truth]], 0
    for is_declared in True, False:
        spec, tables = _spec(SURVIVAL, is_declared=is_declared), []
        for seed in range(n_samples):
            with warnings.catch_warnings(action="ignore", category=skillmodels_rs.FitWarning):
                result = skillmodels_rs.fit(spec, _simulate(SURVIVAL, n_obs, seed), progress=False)
            n_converged += result.converged
            tables.append(result.summary().loc[list(shown.values()), ["value", "standard_error"]])
        values, errors = np.array(tables).T
        columns.append([f"{x.mean():.3f} ({x.std(ddof=1):.3f})" for x in values])
        covered = np.abs(values - truth[:, None]) < norm.ppf(0.975) * errors
        columns.append([f"{x.mean():.0%}" for x in covered])
    print_table(
        f"Mean (sd) of the estimates in {n_samples} samples of {n_obs}; "
        f"{n_converged} of {2 * n_samples} fits converged",
        ["parameter", "truth", "as declared", "covered", "as Gaussian", "covered"],
        list(zip(shown, *columns, strict=True)),
    )


def _with_a_quarter_limited(spec: ModelSpec, data: pd.DataFrame) -> tuple[ModelSpec, pd.DataFrame]:
    """Every fourth variable is in turn a probit and a Tobit that is cut at its quartiles."""
    names = dict.fromkeys(x for own in spec.factors.values() for x in own.measurements[0])
    data, families = data.copy(), {}
    for k, name in enumerate(list(names)[1::4]):
        lower, middle, upper = data[name].quantile([0.25, 0.5, 0.75])
        binary = (1.0 * (data[name] > middle)).where(data[name].notna())
        data[name] = data[name].clip(lower, upper) if k % 2 else binary
        families[name] = TobitMeasurement(lower, upper) if k % 2 else PROBIT
    return spec._replace(measurement_models=families), data


def _times(names: list[str], n_calls: int) -> None:
    rows = []
    for name in names:
        spec, data, params = WORKLOADS[name]()
        limited, reported = _with_a_quarter_limited(spec, data)
        calls = []
        for model in spec, limited:
            inputs = skillmodels_rs.get_maximization_inputs(model, reported, chs_options=NO_SEEDING)
            calls.append(partial(inputs["loglike_and_gradient"], params))
        # In turns, so that both meet the same load.
        turns = [[once(call).seconds for call in calls] for _ in range(n_calls)]
        plain, ours = map(statistics.median, zip(*turns, strict=True))
        share = params.loc["meas_sds"].index.isin(list(limited.measurement_models), 1).mean()
        times = number(1e3 * plain), number(1e3 * ours), number(ours / plain, "×")
        rows.append([name, f"{share:.0%}", *times, verdict(ours <= 4 * plain, "4×")])
    header = ["model", "limited updates", "Gaussian", "limited", "ratio", "target"]
    print_table("Value and gradient (ms)", header, rows)


def run(options: Options) -> None:
    with warnings.catch_warnings(
        action="ignore", category=skillmodels_rs.SkillmodelsDiffersWarning
    ):
        progress("Limited measurements: quadrature")
        _against_exact(SCALES[: 1 if options.quick else None], 5000)
        _many_items(300 if options.quick else 5000)
        progress("Limited measurements: recovery")
        _recovery(*((1000, 2) if options.quick else (5000, 100)))
        progress("Limited measurements: time")
        names = ["linear4"] if options.quick else ["linear4", "translog6", "ageing"]
        _times([name for name in names if options.selects(name)], 3 if options.quick else 41)
