"""Skill-formation models for timing and checking a Kalman likelihood.

WORKLOADS maps a name to a zero-argument function returning (model_spec, data,
params). The params are complete, seeded and feasible under the constraints the
model implies. They are plausible values, not estimates. The CHS and CNLSY data are
read from the installed skillmodels package; the other panels are simulated.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from skillmodels import (
    CHSEstimationOptions,
    CorrectionSpec,
    FactorSpec,
    ModelSpec,
    Normalizations,
    get_maximization_inputs,
)
from skillmodels.common.decorators import register_params
from skillmodels.test_data.model2 import MODEL2

DATA_DIR = files("skillmodels.test_data")
NO_SEEDING = CHSEstimationOptions(start_params_strategy="none")

Workload = tuple[ModelSpec, pd.DataFrame, pd.DataFrame]
# Transition coefficients by (factor, term).
Overrides = Mapping[tuple[str, str], float]


def rounded(data: pd.DataFrame) -> pd.DataFrame:
    """With the digits that skillmodels reads, so that all contenders get the same numbers."""
    wide = data.select_dtypes(np.float64).columns
    return data.astype(dict.fromkeys(wide, np.float32)).astype(dict.fromkeys(wide, np.float64))


# ---- parameters ----------------------------------------------------------------


def _draw(low: float, high: float, *key: str | int) -> float:
    """A uniform number that depends on the key alone, not on the row order."""
    return np.random.default_rng(zlib.crc32(repr(key).encode())).uniform(low, high)


def _technology_value(name: str, term: str, overrides: Overrides) -> float:
    # The period is no part of the key, so stage equalities hold by construction.
    if (name, term) in overrides:
        return overrides[name, term]
    if term == name:
        return _draw(0.55, 0.7, name, term)
    if "*" in term:
        return _draw(-0.015, 0.015, name, term)
    return _draw(0.02, 0.1, name, term)


def complete_params(
    spec: ModelSpec,
    data: pd.DataFrame,
    overrides: Overrides | None = None,
    level: float = 0.0,
) -> pd.DataFrame:
    """Fill each entry that the model leaves free; keep the pinned ones."""
    params = get_maximization_inputs(spec, data, chs_options=NO_SEEDING)["params_template"].copy()
    values = params["value"].to_numpy(dtype=float, copy=True)
    n_mix = spec.n_mixtures
    for row, (kind, period, first, second) in enumerate(params.index):
        if not np.isnan(values[row]):
            continue
        key = (kind, int(period), first, second)
        if kind == "controls":
            centre = level if second == "constant" else 0.0
            value = centre + _draw(-0.1, 0.1, *key)
        elif kind == "loadings":
            # Kept away from 1 so that anchoring really rescales the states.
            anchors = spec.anchoring.outcomes if spec.anchoring else {}
            is_anchor = second in anchors and first == f"{anchors[second]}_{second}"
            value = _draw(1.15, 1.5, *key) if is_anchor else _draw(0.7, 1.2, *key)
        elif kind == "meas_sds":
            value = _draw(0.5, 0.8, *key)
        elif kind == "shock_sds":
            value = _draw(0.3, 0.5, kind, first)
        elif kind == "initial_states":
            component = int(first.rsplit("_", 1)[1])
            value = 0.6 * (component - (n_mix - 1) / 2) + _draw(-0.1, 0.1, *key)
        elif kind == "mixture_weights":
            component = int(first.rsplit("_", 1)[1])
            value = (component + 2) / sum(range(2, n_mix + 2))
        elif kind == "initial_cholcovs":
            left, right = second.split("-")
            value = _draw(0.6, 0.9, *key) if left == right else _draw(0.02, 0.2, *key)
        elif kind == "transition":
            value = _technology_value(first, second, overrides or {})
        elif kind in ("investment_eq", "kappa"):
            value = _draw(0.03, 0.15, *key)
        else:
            raise ValueError(f"No rule for parameter category {kind!r}")
        values[row] = value
    params["value"] = values
    return params


def factor(
    per_period: Sequence[tuple[str, ...]],
    transition: str | Callable[..., jax.Array],
    *,
    pin_every_intercept: bool = True,
    **extra: Any,
) -> FactorSpec:
    """A factor whose first measurement in each period sets scale and location."""
    loadings = tuple({names[0]: 1} if names else {} for names in per_period)
    intercepts = tuple(
        {names[0]: 0} if names and (pin_every_intercept or t == 0) else {}
        for t, names in enumerate(per_period)
    )
    return FactorSpec(
        measurements=tuple(per_period),
        normalizations=Normalizations(loadings=loadings, intercepts=intercepts),
        transition_function=transition,
        **extra,
    )


# ---- the packaged CHS (2010) model ---------------------------------------------


def chs_data() -> pd.DataFrame:
    frame = pd.read_stata(DATA_DIR / "model2_simulated_data.dta")
    return rounded(frame.set_index(["caseid", "period"]))


def chs() -> Workload:
    data = chs_data()
    ces = {
        ("fac1", "fac1"): 0.6,
        ("fac1", "fac2"): 0.25,
        ("fac1", "fac3"): 0.15,
        ("fac1", "phi"): -0.4,
    }
    return MODEL2, data, complete_params(MODEL2, data, ces, level=1.2)


def chs_linear() -> Workload:
    data = chs_data()
    spec = MODEL2.with_transition_functions(
        {"fac1": "linear", "fac2": "linear", "fac3": "constant"}
    )
    return spec, data, complete_params(spec, data, level=1.2)


# ---- CNLSY, ages 7, 9 and 11 ---------------------------------------------------


def _cnlsy_data() -> pd.DataFrame:
    return rounded(pd.read_csv(DATA_DIR / "cnlsy_7_9_11.csv").set_index(["caseid", "period"]))


def _cnlsy_factors() -> dict[str, FactorSpec]:
    tests = ("skill_math", "skill_recog", "skill_comp")
    asvab = tuple(f"mc_{i}" for i in range(1, 7))
    home = ("inv_reads", "inv_museum", "inv_praised")
    return {
        "skills": factor([tests] * 3, "translog"),
        "mc": factor([asvab, (), ()], "constant"),
        "mn": factor([("mn_neg", "mn_pos", "mn_rotter"), (), ()], "constant"),
        "investment": factor([home, home, ()], "linear"),
    }


def cnlsy() -> Workload:
    # One stage: investment is unmeasured at age 11, so a separate second
    # investment equation would not be identified.
    spec = ModelSpec(
        factors=_cnlsy_factors(),
        observed_factors=("log_income_observed",),
        stagemap=(0, 0),
        n_mixtures=2,
    )
    data = _cnlsy_data()
    return spec, data, complete_params(spec, data)


def cnlsy_cf() -> Workload:
    factors = _cnlsy_factors()
    factors["investment"] = replace(factors["investment"], is_endogenous=True)
    spec = ModelSpec(factors=factors, n_mixtures=2).with_correction(
        "investment",
        CorrectionSpec(instruments=("log_income_observed",), targets=("skills",), kappa_degree=2),
    )
    data = _cnlsy_data()
    return spec, data, complete_params(spec, data)


# ---- simulated panels ----------------------------------------------------------


def _indicators(name: str) -> tuple[str, ...]:
    return tuple(f"{name}_m{j}" for j in range(3))


def _panel(
    rng: np.random.Generator,
    names: Sequence[str],
    start: np.ndarray,
    step: Callable[[np.ndarray, np.ndarray], np.ndarray],
    n_periods: int,
) -> pd.DataFrame:
    """Simulate states with step(states, income) and measure each three times."""
    n = len(start)
    income = rng.normal(size=(n, 1)) * 0.6 + rng.normal(size=(n, n_periods)) * 0.4
    path = [start]
    for t in range(n_periods - 1):
        path.append(step(path[-1], income[:, t]))
    states = np.stack(path, axis=1)
    columns = {"income": income.ravel()}
    for k, name in enumerate(names):
        for column, slope in zip(_indicators(name), (1.0, 0.8, 1.15), strict=True):
            noise = rng.normal(scale=0.6, size=(n, n_periods))
            columns[column] = (slope * states[:, :, k] + noise).ravel()
    index = pd.MultiIndex.from_product([range(n), range(n_periods)], names=["id", "period"])
    return rounded(pd.DataFrame(columns, index=index))


def _correlated(rng: np.random.Generator, n: int, k: int) -> np.ndarray:
    return 0.7 * rng.normal(size=(n, k)) + 0.35 * rng.normal(size=(n, 1))


def linear4(n: int = 5000, missing: float = 0.1) -> Workload:
    rng = np.random.default_rng(4)
    names, n_periods = ("cog", "noncog", "health", "parent"), 6
    slopes = 0.55 * np.eye(4) + 0.07

    def step(x: np.ndarray, income: np.ndarray) -> np.ndarray:
        new = x @ slopes + 0.08 * income[:, None] + rng.normal(scale=0.4, size=x.shape)
        new[:, 3] = x[:, 3]
        return new

    data = _panel(rng, names, _correlated(rng, n, 4), step, n_periods)
    measured = [c for name in names for c in _indicators(name)]
    data[measured] = data[measured].mask(rng.random((len(data), len(measured))) < missing)
    spec = ModelSpec(
        factors={
            name: factor(
                [_indicators(name)] * n_periods,
                "constant" if name == "parent" else "linear",
            )
            for name in names
        },
        observed_factors=("income",),
    )
    return spec, data, complete_params(spec, data)


def translog6() -> Workload:
    rng = np.random.default_rng(6)
    names, n, n_periods = tuple(f"f{k}" for k in range(6)), 5000, 5
    slopes = 0.55 * np.eye(6) + 0.05

    def step(x: np.ndarray, _income: np.ndarray) -> np.ndarray:
        curvature = 0.03 * x * np.roll(x, 1, axis=1) - 0.015 * x**2
        return x @ slopes + curvature + rng.normal(scale=0.4, size=x.shape)

    start = _correlated(rng, n, 6) + np.where(rng.random((n, 1)) < 0.4, -0.5, 0.4)
    data = _panel(rng, names, start, step, n_periods)
    # Absorbing attrition, 12% per wave; the rows of leavers are absent.
    waves = rng.geometric(0.12, size=n)
    stays = np.arange(n_periods)[None, :] < waves[:, None]
    data = data.loc[stays.ravel()].drop(columns="income")
    spec = ModelSpec(
        factors={name: factor([_indicators(name)] * n_periods, "translog") for name in names},
        n_mixtures=2,
    )
    return spec, data, complete_params(spec, data)


def kinked(own: str, names: Sequence[str]) -> Callable[..., jax.Array]:
    """A translog in `own` whose curvature differs above and below zero."""
    others = [name for name in names if name != own]
    terms = [*names, "above", "below", *(f"{own} * {o}" for o in others), "constant"]

    @register_params(params=terms)
    def kinked_translog(states: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        x = dict(zip(names, states, strict=True))
        return (
            params["constant"]
            + params["above"] * jnp.maximum(x[own], 0.0) ** 2
            + params["below"] * jnp.minimum(x[own], 0.0) ** 2
            + sum(params[name] * x[name] for name in names)
            + sum(params[f"{own} * {o}"] * x[own] * x[o] for o in others)
        )

    return kinked_translog


def ageing(n: int = 1000) -> Workload:
    """The shape of the largest known application, which has n=17776."""
    rng = np.random.default_rng(8)
    names = (*(f"s{k}" for k in range(5)), *(f"i{k}" for k in range(3)))
    n_periods = 16
    path = [_correlated(rng, n, 8)]
    for _ in range(n_periods - 1):
        shocks = rng.normal(scale=0.4, size=(n, 8))
        path.append(path[-1] @ (0.6 * np.eye(8) + 0.03) + shocks)
    states = np.stack(path, axis=1)
    measured = {name: tuple(f"{name}_m{j}" for j in range(6)) for name in names}
    columns = {
        column: (states[:, :, k] + rng.normal(scale=0.6, size=(n, n_periods))).ravel()
        for k, name in enumerate(names)
        for column in measured[name]
    }
    index = pd.MultiIndex.from_product([range(n), range(n_periods)], names=["id", "period"])
    data = pd.DataFrame(columns, index=index)
    data = rounded(data.mask(rng.random(data.shape) < 0.1))
    spec = ModelSpec(
        factors={
            name: factor(
                [measured[name]] * n_periods,
                kinked(name, names) if name.startswith("s") else "linear",
            )
            for name in names
        }
    )
    slopes = {(a, b): 0.03 for a in names for b in names if a != b}
    kinks = {(a, t): v for a in names for t, v in (("above", -0.02), ("below", 0.02))}
    return spec, data, complete_params(spec, data, slopes | kinks)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    build.__name__: build
    for build in (chs, chs_linear, cnlsy, cnlsy_cf, linear4, translog6, ageing)
}
