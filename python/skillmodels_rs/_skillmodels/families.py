"""Binary, ordered and censored measurements: their declarations, order, parameters and values."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import optimagic as om
import pandas as pd
from skillmodels import GaussianMeasurement, ModelSpec, ProbitMeasurement, TobitMeasurement
from skillmodels.common.constraints import FixedConstraintWithValue, select_by_loc

from skillmodels_rs._data.panel import Panel
from skillmodels_rs._filter.family import GAUSSIAN, PROBIT, Family, OrderedProbitMeasurement
from skillmodels_rs._filter.model import Model, Positions
from skillmodels_rs._warnings import listed, warn

Declared = Mapping[str, Any]


class Recoding(NamedTuple):
    """Of an ordered item with empty categories."""

    codes: Positions
    """Ours, for each of the user's."""
    answers: Positions
    """The user's, for each of ours."""


Merged = dict[int, Recoding]
"""For each update with an empty category, the one that stands for each of its categories."""

_LIMITED = ProbitMeasurement, TobitMeasurement, OrderedProbitMeasurement


def declared(spec: ModelSpec, more: Any) -> Declared:
    """Those of the model and of `measurement_models` that are not Gaussian."""
    more, kinds = {} if more is None else more, (GaussianMeasurement, *_LIMITED)
    if not (isinstance(more, Mapping) and all(isinstance(own, kinds) for own in more.values())):
        names = listed([kind.__name__ for kind in kinds])
        raise TypeError(f"`measurement_models` must be a dict whose values are any of {names}.")
    measured = {x for own in spec.factors.values() for period in own.measurements for x in period}
    if unknown := [name for name in more if name not in measured]:
        raise ValueError(f"`measurement_models` names {unknown}, which the model does not measure.")
    return {
        x: own
        for x, own in {**spec.measurement_models, **more}.items()
        if isinstance(own, _LIMITED)
    }


def _columns(processed: Any) -> list[str]:
    outcomes = {f"{own}_{factor}": own for factor, own in processed.anchoring.outcomes.items()}
    return [outcomes.get(name, name) for _, name in processed.update_info.index]


def order(processed: Any, limited: Declared) -> Positions:
    """The updates as the filter takes them. Limited ones follow the Gaussian ones by factor and by
    name, so that the order in which they are listed changes nothing."""
    info, columns = processed.update_info, _columns(processed)
    if not limited:
        return np.arange(len(info))
    is_loaded = info[list(processed.labels.latent_factors)].to_numpy()
    factors = np.where(is_loaded.sum(axis=1) == 1, is_loaded.argmax(axis=1), is_loaded.shape[1])
    keys = [
        (t, True, -1, "")
        if purpose == "anchoring"
        else (t, False, *((j, x) if x in limited else (-1, "")))
        for (t, _), purpose, j, x in zip(info.index, info["purpose"], factors, columns, strict=True)
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def cutpoints(processed: Any, limited: Declared) -> list[tuple[Any, ...]]:
    """Their entries in the index of the parameters."""
    return [
        ("cutpoints", t, name, f"cutpoint_{k}")
        for (t, name), column in zip(processed.update_info.index, _columns(processed), strict=True)
        for k in range(getattr(limited.get(column), "n_categories", 1) - 1)
    ]


def of_updates(processed: Any, limited: Declared, index: pd.MultiIndex) -> list[Family]:
    def family(update: tuple[int, str], column: str) -> Family:
        match own := limited.get(column):
            case TobitMeasurement(lower=lower, upper=upper):
                return Family(
                    -np.inf if lower is None else float(lower),
                    np.inf if upper is None else float(upper),
                )
            case OrderedProbitMeasurement(n_categories=count):
                return Family(
                    0.0, count - 1.0, True, int(index.get_loc(("cutpoints", *update, "cutpoint_0")))
                )
        return PROBIT if own else GAUSSIAN

    return list(map(family, processed.update_info.index, _columns(processed)))


def differences(spec: ModelSpec) -> list[str]:
    names = list(declared(spec, None))
    message = (
        f"skillmodels-rs treats the measurements {names} as binary or censored, as the model "
        "declares. Plain skillmodels' filter treats them as Gaussian, so its results differ."
    )
    return [message] if names else []


def constraints(model: Model, index: pd.MultiIndex, merged: Merged) -> list[Any]:
    """Nothing else gives a discrete measurement's response a scale, or its cutpoints an origin. An
    empty category has no width."""
    found: list[Any] = [
        FixedConstraintWithValue(loc=loc, value=1.0) for loc in index[model.probit_sds]
    ]
    for k, family in enumerate(model.families):
        if own := list(family.cutpoints):
            has_width = np.isin(
                range(len(own)), merged[k].codes if k in merged else range(len(own))
            )
            runs = np.split(own, np.flatnonzero(has_width[1:]) + 1)
            found.append(FixedConstraintWithValue(loc=index[own[0]], value=0.0))
            lists = [(om.IncreasingConstraint, [run[0] for run in runs])]
            for kind, at in lists + [(om.EqualityConstraint, run) for run in runs]:
                found += [kind(partial(select_by_loc, loc=index[at]))] * (len(at) > 1)
    return found


def check_support(panel: Panel, model: Model) -> None:
    """Also restores a bound that was stored in single precision."""
    for (t, name), values, family in zip(
        panel.updates, panel.measurements, model.families, strict=True
    ):
        if family == GAUSSIAN:
            continue
        lower, upper, is_discrete, _ = family
        with np.errstate(over="ignore"):
            for bound in lower, upper:
                values[values == float(np.float32(bound))] = bound
        if len(
            wrong := np.flatnonzero(
                (values < lower) | (values > upper) | (is_discrete & (values % 1 > 0))
            )
        ):
            where = panel.name_of_row(panel.period_of[t], int(wrong[0]))
            allowed = (
                f"a whole number from 0 to {upper:.0f}"
                if is_discrete
                else f"from {lower} to {upper}"
            )
            raise ValueError(
                f"The measurement {name!r} must be {allowed}, but is {values[wrong[0]]} in "
                f"{where}. Rows affected in that period: {len(wrong)}. Recode it: turn codes for a "
                f"gap into NaN{', and subtract 1 from a scale that starts at 1' * is_discrete}."
            )


def empty_categories(panel: Panel, model: Model) -> Merged:
    """Each joins the one below it, and the lowest one above. The outermost that are left stay open.
    It warns."""
    merged, names = {}, []
    for k, family in enumerate(model.families):
        if len(family.cutpoints) < 2:
            continue
        (t, name), values, every = (
            panel.updates[k],
            panel.measurements[k],
            np.arange(len(family.cutpoints) + 1),
        )
        if 0 < len(seen := every[np.isin(every, values)]) < len(every):
            codes = seen.copy()
            codes[0], codes[-1] = 0, every[-1] * (seen[-1] > 0)
            below = [np.maximum(np.searchsorted(x, every, "right") - 1, 0) for x in (seen, codes)]
            merged[k] = Recoding(codes[below[0]], seen[below[1]])
            where = panel.name_of_period(panel.period_of[t])
            names.append(f"{np.setdiff1d(every, seen)} of {name!r} in {where}")
    if names:
        warn(f"Empty categories are merged with a neighbour: {listed(names)}.", UserWarning)
    return merged


def merge(panel: Panel, merged: Merged) -> None:
    for k, (codes, _) in merged.items():
        values = panel.measurements[k]
        values[~np.isnan(values)] = codes[values[~np.isnan(values)].astype(int)]
