"""Seeded random models, each with data that come from that very model.

The parameters are drawn for factors of about unit variance, and then put into other units.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from skillmodels import AnchoringSpec, CHSEstimationOptions, FactorSpec, ModelSpec
from skillmodels.common.constraints import FixedConstraintWithValue, get_constraints
from skillmodels_rs._filter.model import FIXED
from skillmodels_rs._skillmodels import model as model_processing
from skillmodels_rs._skillmodels import predict
from skillmodels_rs._skillmodels.amendments import Amendments
from workloads import factor

POLYNOMIALS = "linear", "translog", "robust_translog", "translog_af", "linear_and_squares"
SHARES = "log_ces", "log_ces_af", "log_ces_with_constant"
TRANSITIONS = *POLYNOMIALS, *SHARES, "log_ces_general", "constant"
UNITS = 0.05, 1e5


class Drawn(NamedTuple):
    spec: ModelSpec
    data: pd.DataFrame
    params: pd.DataFrame
    """The true values."""
    description: str
    is_identified: bool
    """Not with an endogenous factor, whose value before the first period nothing measures."""


def draw(seed: int) -> Drawn:
    rng = np.random.default_rng(seed)
    spec = _spec(rng)
    units = _units(spec, rng) if rng.random() < 0.6 else {}
    params = draw_params(spec, rng, units)
    n_obs, gaps, attrition = (
        int(rng.integers(500, 3001)),
        rng.choice([0, 0.1, 0.3]),
        rng.choice([0, 0, 0.05, 0.15]),
    )
    data = simulate(spec, params, n_obs, seed, gaps=gaps, attrition=attrition)
    is_endogenous = any(f.is_endogenous for f in spec.factors.values())
    features = {
        "+".join(_functions(spec).values()): True,
        f"{n_obs}x{len(data) // n_obs}": True,
        f"{spec.n_mixtures} components": spec.n_mixtures > 1,
        f"gaps {gaps}": gaps,
        f"attrition {attrition}": attrition,
        "anchored": spec.anchoring,
        "controls": spec.controls,
        "observed": spec.observed_factors,
        "stages": spec.stagemap,
        "endogenous": is_endogenous,
        "units": units,
    }
    description = ", ".join(name for name, has in features.items() if has)
    return Drawn(spec, data, params, description, not is_endogenous)


def simulate(
    spec: ModelSpec,
    params: pd.DataFrame,
    n_obs: int,
    seed: int,
    *,
    gaps: float = 0.0,
    attrition: float = 0.0,
) -> pd.DataFrame:
    """A balanced panel. Controls and observed factors are standard normal, and persistent.

    `gaps` is the share of measurements that are missing at random, and `attrition` the share of
    individuals whose measurements end after each period.
    """
    rng, processed = np.random.default_rng([seed, 1]), predict.process(spec)
    index = model_processing.params_index(processed)
    model = model_processing.build(spec, processed, index, CHSEstimationOptions(), Amendments())
    values = np.append(params["value"].reindex(index), FIXED)
    period_of, n = processed.labels.aug_periods_to_periods, len(spec.factors)
    shape = n_obs, processed.dimensions.n_periods

    names = list(dict.fromkeys([*spec.controls, *spec.observed_factors]))
    covariates = 0.6 * rng.normal(size=(n_obs, 1, len(names)))
    covariates = covariates + 0.8 * rng.normal(size=(*shape, len(names)))
    controls = np.insert(covariates[..., : len(spec.controls)], 0, 1, axis=2)
    observed = covariates[..., [names.index(name) for name in spec.observed_factors]]
    outcomes = spec.anchoring.outcomes.items() if spec.anchoring else ()
    column_of = {f"{outcome}_{anchored}": outcome for anchored, outcome in outcomes}

    component = rng.choice(spec.n_mixtures, n_obs, p=values[model.weights])
    draws = rng.normal(size=(n_obs, 1, n)) @ values[model.upper_chols][component]
    states = values[model.states][component] + draws[:, 0]
    columns: dict[str, np.ndarray] = {}
    for t in range(model.n_periods):
        if t:
            moved, shock_chols = model.dynamics(
                states[:, None],
                np.zeros((n_obs, 1, n, n)),
                model.sigma_scaling_factor,
                model.sigma_weights,
                {key: values[table[t - 1]] for key, table in model.coefficients.items()},
                values[model.shock_sds[t - 1]],
                values[model.anchoring_scaling_factors[t - 1 : t + 1]],
                values[model.anchoring_constants[t - 1 : t + 1]],
                observed[:, period_of[t - 1]],
            )
            # From a known state, the predicted covariance is that of the shocks.
            states = moved[:, 0] + (rng.normal(size=(n_obs, 1, n)) @ shock_chols[:, 0])[:, 0]
        for k in model.updates(t):
            name = processed.update_info.index[k][1]
            column = columns.setdefault(column_of.get(name, name), np.full(shape, np.nan))
            column[:, period_of[t]] = (
                states @ values[model.loadings[k]]
                + controls[:, period_of[t]] @ values[model.controls[k]]
                + rng.normal(scale=abs(values[model.meas_sds[k]]), size=n_obs)
            )

    leaves = rng.random(shape) < attrition * (np.arange(shape[1]) > 0)
    is_gone = np.logical_or.accumulate(leaves, axis=1)
    for column in columns.values():
        column[is_gone | (rng.random(shape) < gaps)] = np.nan
    columns |= dict(zip(names, np.moveaxis(covariates, 2, 0), strict=True))
    rows = pd.MultiIndex.from_product(map(range, shape), names=["id", "period"])
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()}, rows)


def fixed_values(processed: Any) -> dict[tuple[Any, ...], float]:
    """The parameters that the model itself fixes."""
    constraints = get_constraints(
        processed.dimensions,
        processed.labels,
        processed.anchoring,
        processed.update_info,
        processed.normalizations,
        processed.endogenous_factors_info,
        CHSEstimationOptions().bounds_distance,
    )
    return {
        name: constraint.value
        for constraint in constraints
        if isinstance(constraint, FixedConstraintWithValue) and not isinstance(constraint.loc, str)
        for name in (constraint.loc if isinstance(constraint.loc[0], tuple) else [constraint.loc])
    }


def tied_names(processed: Any, index: pd.MultiIndex) -> list[tuple[Any, ...]]:
    """The index with the stage in place of the period, where a stage ties parameters."""
    stages = processed.labels.aug_stagemap
    return [
        (kind, stages[t] if kind in ("transition", "shock_sds") else t, *rest)
        for kind, t, *rest in index
    ]


# ---- the model -----------------------------------------------------------------


def _functions(spec: ModelSpec) -> dict[str, str]:
    return {name: f.transition_function for name, f in spec.factors.items()}


def _factor(
    name: str, function: str, n_periods: int, is_endogenous: bool, rng: np.random.Generator
) -> FactorSpec:
    per_period = [tuple(f"{name}_m{j}" for j in range(rng.integers(3, 5)))] * n_periods
    if is_endogenous:
        per_period[-1] = ()
    elif function == "constant" and rng.random() < 0.6:
        per_period[1:] = [()] * (n_periods - 1)
    # A transition without a constant carries the location on by itself.
    pins = function not in ("log_ces", "log_ces_af", "constant") or rng.random() < 0.5
    return factor(per_period, function, pin_every_intercept=pins, is_endogenous=is_endogenous)


def _spec(rng: np.random.Generator) -> ModelSpec:
    n, n_periods = int(rng.integers(1, 7)), int(rng.integers(3, 6))
    n_observed, n_controls = rng.choice([0, 0, 1]), rng.choice([0, 0, 1, 2])
    is_endogenous = bool(n > 1 and rng.random() < 0.12)
    # A CES of one input has no curvature, and none can carry a factor through half a period.
    family = POLYNOMIALS if is_endogenous or n + n_observed == 1 else TRANSITIONS[:-1]
    if rng.random() < 0.15:
        family = ("linear",)
    functions = [str(rng.choice(family))]
    functions += [str(rng.choice([*family, "linear", "constant"])) for _ in range(n - 1)]
    if is_endogenous:
        functions[-1] = "linear"
    anchoring = None
    if not is_endogenous and rng.random() < 0.3:
        flags = "free_controls", "free_constant", "free_loadings", "ignore_constant_when_anchoring"
        anchoring = AnchoringSpec({"f0": "outcome"}, **{x: bool(rng.random() < 0.7) for x in flags})
    n_stages = rng.choice([n_periods - 1, n_periods - 1, 2, 1])
    stagemap = tuple(int(t * n_stages // (n_periods - 1)) for t in range(n_periods - 1))
    return ModelSpec(
        factors={
            f"f{k}": _factor(f"f{k}", function, n_periods, is_endogenous and k == n - 1, rng)
            for k, function in enumerate(functions)
        },
        observed_factors=tuple(f"z{k}" for k in range(n_observed)),
        controls=tuple(f"x{k}" for k in range(n_controls)),
        stagemap=stagemap if n_stages < n_periods - 1 else None,
        anchoring=anchoring,
        n_mixtures=int(rng.choice([1, 1, 2, 2, 3])),
    )


# ---- its parameters ------------------------------------------------------------

# The scale and the shift of each factor and measurement that has them.
Units = dict[str, tuple[float, float]]


def _units(spec: ModelSpec, rng: np.random.Generator) -> Units:
    """Shares tie the scales of all factors together, and only linear functions take any shift."""
    functions = set(_functions(spec).values())
    can_shift = functions <= {"linear", "constant"} and not spec.anchoring

    def unit(is_shifted: bool) -> tuple[float, float]:
        scale = math.exp(rng.uniform(*np.log(UNITS)))
        return scale, is_shifted * scale * rng.uniform(0, 10)

    units = {}
    for name, own in spec.factors.items():
        pinned, *others = own.measurements[0]
        units[name] = (1.0, 0.0) if functions & set(SHARES) else unit(can_shift)
        units |= {pinned: units[name], f"outcome_{name}": units[name]}
        units |= {other: unit(True) for other in others}
    return units


def _coefficients(
    own: str, function: str, inputs: list[str], terms: list[str], rng: np.random.Generator
) -> dict[str, float]:
    """Slopes that add up to less than 1, or shares, and mild curvature."""
    is_ces = function.startswith("log_ces")
    slopes = rng.dirichlet(np.full(len(inputs), 5.0)) * (0.55 if is_ces else rng.uniform(0.2, 0.4))
    slopes[inputs.index(own)] += 0.45
    curvature = rng.choice([-1, 1]) * rng.uniform(0.4, 0.9)
    values = {term: rng.uniform(-0.1, 0.1) / len(inputs) for term in terms}
    values |= {f"sigma_{name}": curvature * rng.uniform(0.8, 1.2) for name in inputs}
    values |= {"phi": curvature, "tfp": 0.85 / curvature, "constant": rng.uniform(-0.2, 0.2)}
    return values | dict(zip(inputs, slopes, strict=True))


def _standard_values(
    spec: ModelSpec, processed: Any, index: pd.MultiIndex, rng: np.random.Generator
) -> list[float]:
    inputs, functions = list(processed.labels.all_factors), _functions(spec)
    drawn: dict[tuple[Any, ...], float] = {}
    weights = rng.dirichlet(np.full(spec.n_mixtures, 15.0))
    # The components are ordered by the first factor.
    gaps = rng.uniform(0.5, 1.5, len(inputs)) * rng.choice([-1, 1], len(inputs))
    gaps[0] = rng.uniform(1.5, 2.2)
    names = tied_names(processed, index)
    for name in names:
        kind, stage, first, second = name
        if name in drawn:
            continue
        if kind == "transition":
            terms = list(processed.transition_info.param_names[first])
            own = _coefficients(first, functions[first], inputs, terms, rng)
            drawn |= {(kind, stage, first, term): own[term] for term in terms}
        elif kind == "loadings":
            is_reversed = first.endswith("_m2") and rng.random() < 0.2
            drawn[name] = rng.uniform(0.7, 1.3) * (-1 if is_reversed else 1)
        elif kind == "initial_states":
            rank = int(first.removeprefix("mixture_")) - (spec.n_mixtures - 1) / 2
            drawn[name] = rank * gaps[inputs.index(second)] + rng.uniform(-0.2, 0.2)
        elif kind == "mixture_weights":
            drawn[name] = weights[int(first.removeprefix("mixture_"))]
        elif kind == "initial_cholcovs":
            is_diagonal = len(set(second.split("-"))) == 1
            drawn[name] = rng.uniform(0.5, 0.8) if is_diagonal else rng.uniform(-0.1, 0.25)
        else:
            ranges = {"controls": (-0.3, 0.3), "meas_sds": (0.35, 0.8), "shock_sds": (0.3, 0.5)}
            drawn[name] = rng.uniform(*ranges.get(kind, (0.0, 0.1)))
    return [drawn[name] for name in names]


def _in_units(
    spec: ModelSpec, values: dict[tuple[Any, ...], float], units: Units
) -> dict[tuple[Any, ...], float]:
    functions = _functions(spec)

    def scale(name: str) -> float:
        return units.get(name, (1.0, 0.0))[0]

    def shift(name: str) -> float:
        return units.get(name, (1.0, 0.0))[1]

    def multiplier(kind: str, first: str, second: str) -> float:
        if kind in ("initial_states", "initial_cholcovs"):
            return scale(second.split("-")[0])
        if kind == "transition" and functions[first] == "log_ces_general" and second != "tfp":
            return 1 / scale(second.removeprefix("sigma_")) if "sigma_" in second else 1
        powers = [second.removesuffix(" ** 2")] * 2 if "**" in second else second.split(" * ")
        return scale(first) / math.prod(map(scale, powers))

    scaled = {name: value * multiplier(name[0], *name[2:]) for name, value in values.items()}
    for kind, t, first, second in scaled:
        if kind == "initial_states":
            scaled[kind, t, first, second] += shift(second)
        elif second == "constant":
            slopes = "loadings" if kind == "controls" else kind
            moved = sum(scaled.get((slopes, t, first, f), 0) * shift(f) for f in spec.factors)
            scaled[kind, t, first, second] += shift(first) - moved
    return scaled


def draw_params(
    spec: ModelSpec, rng: np.random.Generator, units: Units | None = None
) -> pd.DataFrame:
    """For any model with built-in transitions."""
    processed = predict.process(spec)
    index, fixed = model_processing.params_index(processed), fixed_values(processed)
    standard = dict(zip(index, _standard_values(spec, processed, index, rng), strict=True))
    values = _in_units(spec, standard | fixed, units or {}) | fixed
    return pd.DataFrame({"value": [float(values[name]) for name in index]}, index)
