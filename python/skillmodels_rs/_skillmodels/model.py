"""From skillmodels' processed model to the filter's tables of parameter positions."""

import math
from collections import defaultdict
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from skillmodels import CHSEstimationOptions, ModelSpec, TobitMeasurement
from skillmodels.common.params_index import get_params_index

from skillmodels_rs._data.reader import Needs
from skillmodels_rs._filter.model import ONE, SWITCHES, ZERO, Model, Positions
from skillmodels_rs._skillmodels import amendments, families, predict

_NONE: families.Declared = MappingProxyType({})


def params_index(processed: Any, limited: families.Declared = _NONE) -> pd.MultiIndex:
    index = get_params_index(
        update_info=processed.update_info,
        labels=processed.labels,
        dimensions=processed.dimensions,
        transition_info=processed.transition_info,
        endogenous_factors_info=processed.endogenous_factors_info,
    )
    more = families.cutpoints(processed, limited)
    return index.append(pd.MultiIndex.from_tuples(more, names=index.names)) if more else index


def _n_periods(processed: Any) -> int:
    """With endogenous factors, no transition leads to the last augmented period."""
    endogenous = processed.endogenous_factors_info.has_endogenous_factors
    return int(processed.dimensions.n_aug_periods - endogenous)


def _periods(processed: Any) -> Positions:
    return np.array(processed.update_info.index.get_level_values(0), np.intp)


def needs(processed: Any, limited: families.Declared = _NONE) -> Needs:
    """An anchoring update is named after its outcome and its factor, and reads the outcome."""
    labels, outcomes = processed.labels, processed.anchoring.outcomes
    columns = {f"{outcome}_{factor}": outcome for factor, outcome in outcomes.items()}
    updates = tuple((int(t), columns.get(name, name)) for t, name in processed.update_info.index)
    updates = tuple(updates[k] for k in families.order(processed, limited))
    period_of = [labels.aug_periods_to_periods[t] for t in range(_n_periods(processed))]
    measured = {
        labels.aug_periods_to_periods[t] for t in _periods(processed)[~_is_anchoring(processed)]
    }
    is_measured = [t in measured for t in labels.periods]
    discrete = {
        x: getattr(own, "n_categories", 2)
        for x, own in limited.items()
        if not isinstance(own, TobitMeasurement)
    }
    return Needs(
        updates,
        np.array(period_of),
        is_measured,
        labels.controls[1:],
        labels.observed_factors,
        discrete,
    )


def _period_name(processed: Any, aug_period: int) -> str:
    name = f"period {processed.labels.aug_periods_to_periods[aug_period]}"
    if not processed.endogenous_factors_info.has_endogenous_factors:
        return name
    return f"{name} for the {'endogenous' if aug_period % 2 else 'state'} factors"


def check_sigma_points_scale(options: CHSEstimationOptions) -> None:
    if not 0 <= options.sigma_points_scale < math.inf:
        raise ValueError(
            "`sigma_points_scale` must be finite and not negative, as it is the weight "
            f"of a sigma point, but is {options.sigma_points_scale}."
        )


def check(processed: Any) -> None:
    """Refuse what skillmodels' filter cannot estimate."""
    periods, n_periods = _periods(processed), _n_periods(processed)
    if processed.endogenous_factors_info.has_endogenous_factors:
        if processed.anchoring.factors:
            raise ValueError("`model_spec` cannot have both endogenous factors and anchoring.")
        if late := [name for t, name in processed.update_info.index if t == n_periods]:
            raise ValueError(
                f"`model_spec` measures an endogenous factor in the last period, with {late}. "
                "No transition leads there. Remove these measurements."
            )
    if (wanted := max(n_periods - 2, 0)) not in periods:
        raise ValueError(
            "`model_spec` must have measurements in its penultimate period, or in its only one, "
            f"but has none in {_period_name(processed, wanted)}."
        )


def anchored_in_factor_order(processed: Any) -> list[str]:
    return [f for f in processed.labels.latent_factors if f in processed.anchoring.factors]


def differences(spec: ModelSpec, processed: Any) -> list[str]:
    """Why skillmodels' likelihood is wrong for this model."""
    messages, periods = predict.differences(spec, processed), _periods(processed)
    messages += families.differences(spec)
    if empty := [t for t in range(periods[-1]) if t not in periods]:
        names = ", ".join(_period_name(processed, t) for t in empty)
        messages.append(
            f"The model has no measurements in {names}. skillmodels-rs applies every "
            "transition; skillmodels skips those on both sides, so its results differ."
        )
    if list(processed.anchoring.factors) != anchored_in_factor_order(processed):
        messages.append(
            "The anchoring `outcomes` are ordered unlike the `factors`. skillmodels-rs "
            "gives each factor its own scale and constant; skillmodels swaps them, which "
            "affects its stored estimates, its simulations and its plots."
        )
    return messages


def _clipping(options: CHSEstimationOptions) -> dict[str, dict[str, float] | None]:
    def bound(side: str, never: float) -> dict[str, float] | None:
        at = getattr(options, f"clipping_{side}_bound")
        hardness = getattr(options, f"clipping_{side}_hardness")
        if at is None or at == never:
            return None
        if not (math.isfinite(at) and 0 < hardness < math.inf):
            raise ValueError(
                f"`clipping_{side}_bound` must be finite and `clipping_{side}_hardness` "
                f"positive, but they are {at} and {hardness}."
            )
        return {"at": float(at), "hardness": float(hardness)}

    return {"lower": bound("lower", -math.inf), "upper": bound("upper", math.inf)}


def _table(index: pd.MultiIndex, category: str, *shape: int) -> Positions:
    return np.flatnonzero(index.isin([category], level=0)).reshape(shape)


def _loadings(processed: Any, index: pd.MultiIndex) -> Positions:
    is_loaded = processed.update_info[list(processed.labels.latent_factors)].to_numpy()
    loadings = np.full(is_loaded.shape, ZERO)
    loadings[is_loaded] = _table(index, "loadings", -1)
    return loadings


def _is_anchoring(processed: Any) -> Any:
    return (processed.update_info["purpose"] == "anchoring").to_numpy()


def anchoring(processed: Any, index: pd.MultiIndex) -> tuple[Positions, Positions]:
    """Each factor's scale and constant in each period."""
    loadings, periods = _loadings(processed, index), _periods(processed)
    controls = _table(index, "controls", len(periods), -1)
    shape = _n_periods(processed), processed.dimensions.n_all_factors
    scales, constants = np.full(shape, ONE), np.full(shape, ZERO)
    for k, j in np.argwhere((loadings != ZERO) & _is_anchoring(processed)[:, None]):
        scales[periods[k], j] = loadings[k, j]
        if not processed.anchoring.ignore_constant_when_anchoring:
            constants[periods[k], j] = controls[k, 0]
    return scales, constants


def build(
    spec: ModelSpec,
    processed: Any,
    index: pd.MultiIndex,
    options: CHSEstimationOptions,
    amended: amendments.Amendments,
    limited: families.Declared = _NONE,
) -> Model:
    check_sigma_points_scale(options)
    info = processed.update_info
    by_name: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for position, (category, _, name, _) in enumerate(index):
        by_name[category, name].append(position)
    table = partial(_table, index)

    factors, dynamics = processed.labels.latent_factors, predict.Predict(spec, processed, amended)
    n, n_mixtures, n_periods = len(factors), spec.n_mixtures, _n_periods(processed)
    upper_chols = np.full((n_mixtures, n, n), ZERO)
    upper_chols.swapaxes(1, 2)[:, np.tri(n, dtype=bool)] = table("initial_cholcovs", n_mixtures, -1)
    scales, constants = anchoring(processed, index)

    sources = {factor: ("transition", factor) for factor in factors}
    for factor in factors:
        sources[f"__first_stage_{factor}__"] = "investment_eq", factor
        sources[f"__kappa_{factor}__"] = "kappa", factor
    coefficients = {
        key: np.array(by_name[sources[key]], np.intp).reshape(n_periods - 1, length)
        for key, length in dynamics.lengths.items()
        if key != SWITCHES
    }
    steps, borrowed = np.arange(n_periods - 1), {}
    if switched := [factors[j] for j in amended.switched]:
        rests = {name: amendments.is_resting(spec, name, steps) for name in switched}
        coefficients[SWITCHES] = np.where(np.column_stack(list(rests.values())), ONE, ZERO)
        borrowed = {name: coefficients[name][steps ^ own] for name, own in rests.items()}
    kappa, order = options.sigma_points_scale, families.order(processed, limited)
    kinds = families.of_updates(processed, limited, index)
    return Model(
        n_params=len(index),
        weights=table("mixture_weights", n_mixtures),
        states=table("initial_states", n_mixtures, n),
        upper_chols=upper_chols,
        periods=_periods(processed),
        is_anchoring=_is_anchoring(processed)[order],
        families=tuple(kinds[k] for k in order),
        loadings=_loadings(processed, index)[order],
        controls=table("controls", len(info), -1)[order],
        meas_sds=table("meas_sds", len(info))[order],
        anchoring_scaling_factors=scales,
        anchoring_constants=constants,
        shock_sds=table("shock_sds", n_periods - 1, n),
        coefficients=coefficients | borrowed,
        own_coefficients=coefficients,
        dynamics=dynamics,
        sigma_scaling_factor=math.sqrt(n + kappa),
        sigma_weights=np.array([kappa, *[0.5] * (2 * n)]) / (n + kappa),
        clipping=_clipping(options),
    )
