"""On a version of skillmodels that we have not tested, compares every individual with it."""

import hashlib
import pickle
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from skillmodels import CHSEstimationOptions, ModelSpec

from skillmodels_rs import _dispatch
from skillmodels_rs._skillmodels import original, predict_only, version
from skillmodels_rs._skillmodels.likelihood import Likelihood

_MOST_INDIVIDUALS = 5000
# Of the covariance entries, over all updates and individuals, in one piece.
_MOST_ENTRIES = 20_000_000
_TOLERANCE = 1e-8

# How the two differ, or None, by the hash of all that went into the comparison.
_verdicts: dict[bytes, str | None] = {}


def rounded(data: pd.DataFrame) -> pd.DataFrame:
    """With the values that skillmodels reads, which are float32."""
    columns = data.select_dtypes("float64").columns
    with np.errstate(over="ignore"):
        single = data.astype(dict.fromkeys(columns, np.float32))
    return single.astype(dict.fromkeys(columns, np.float64))


def _varied(data: pd.DataFrame) -> pd.DataFrame:
    """A limited measurement may be constant in a period, and a Gaussian one may not."""
    by_period = data.groupby(level=1)
    is_constant = by_period.transform("min") == by_period.transform("max")
    return data.mask(is_constant, data + np.c_[data.index.codes[0] % 2])


def without_start_values(options: CHSEstimationOptions | None) -> CHSEstimationOptions:
    return replace(options or CHSEstimationOptions(), start_params_strategy="none")


def whole_likelihood(likelihood: Likelihood) -> str | None:
    """How our likelihood differs from skillmodels', if it does."""
    options = without_start_values(likelihood.options)
    return _remembered(_compare_in_pieces, likelihood.spec, likelihood.data, chs_options=options)


def our_predict(model_spec: ModelSpec, data: pd.DataFrame, **arguments: Any) -> str | None:
    """How skillmodels' likelihood changes with our predict in it, if it does."""
    arguments["chs_options"] = without_start_values(arguments.get("chs_options"))
    return _remembered(_compare_predicts, model_spec, data, **arguments)


def _remembered(
    compare: Callable[..., str | None], spec: ModelSpec, data: pd.DataFrame, **arguments: Any
) -> str | None:
    def verdict() -> str | None:
        _dispatch.require_jax()
        # The set-up itself gives the warnings about this model and these data.
        with warnings.catch_warnings(action="ignore"):
            return compare(spec, data, **arguments)

    try:
        described = cloudpickle.dumps((compare.__name__, version(), spec, arguments, list(data)))
        rows = pd.util.hash_pandas_object(data).to_numpy()
    except (pickle.PicklingError, TypeError):
        return verdict()
    key = hashlib.sha256(described + rows.tobytes()).digest()
    if key not in _verdicts:
        _verdicts[key] = verdict()
    return _verdicts[key]


def _compare_in_pieces(
    spec: ModelSpec, data: pd.DataFrame, chs_options: CHSEstimationOptions
) -> str | None:
    """Its treatment of limited measurements is not ours, so all count as Gaussian."""
    spec = spec._replace(measurement_models={})
    ours = Likelihood(spec, _varied(rounded(data)), chs_options, acts_once=False)
    data, chs_options = ours.data, ours.options
    params = _trial_params(ours.index, spec, data)
    actual = ours.loglikeobs(params)
    entries = len(ours.model.periods) * spec.n_mixtures * len(spec.factors) ** 2
    size = min(_MOST_INDIVIDUALS, max(1, _MOST_ENTRIES // entries))
    for k, (individuals, piece) in enumerate(_pieces(ours.data, size)):
        theirs = original.get_maximization_inputs()(spec, piece, chs_options=chs_options)
        if not theirs["params_template"].index.equals(ours.index):
            return "the parameters differ"
        if difference := _difference(actual[individuals], theirs["loglikeobs"](params)):
            return difference
        # The total could have a term that belongs to no individual.
        if k == 0 and (total := _difference(actual[individuals].sum(), theirs["loglike"](params))):
            return total
    return None


def _compare_predicts(spec: ModelSpec, data: pd.DataFrame, **arguments: Any) -> str | None:
    """In one piece: this mode has skillmodels' memory anyway, and an argument that we do
    not know may have an entry for each individual."""
    theirs = original.get_maximization_inputs()(spec, data, **arguments)
    ours = predict_only.build(spec, data=data, **arguments)
    params = _trial_params(theirs["params_template"].index, spec, data)
    return _difference(ours["loglikeobs"](params), theirs["loglikeobs"](params))


def _difference(ours: Any, theirs: Any) -> str | None:
    """Each entry has its own tolerance, so that an outlier hides nobody else."""
    if np.shape(ours) != np.shape(theirs):
        return "the numbers of individuals differ"
    largest = np.max(np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1))
    return None if largest <= _TOLERANCE else f"the likelihoods differ by {largest:.1e}"


def _trial_params(index: pd.MultiIndex, spec: ModelSpec, data: pd.DataFrame) -> pd.DataFrame:
    """Values that all differ, and keep the states near one in any units of the data."""
    regressors = {*spec.controls, *spec.observed_factors}
    measured = set(index.get_level_values(2)[index.get_level_values(0) == "meas_sds"])
    values = data[list((regressors | measured) & set(data))].astype(np.float64)
    sizes = values.where(np.isfinite(values)).abs().mean().fillna(1).clip(lower=1).to_dict()

    def scale(category: str, _: int, name: str, term: str) -> float:
        divisor = np.prod([sizes.get(x, 1) for x in re.split(r" \*+ ", term) if x in regressors])
        if category in ("transition", "investment_eq", "kappa"):
            return float(0.1 / divisor ** (2 if "**" in term else 1))
        return float(sizes.get(name, 1) / divisor if name in measured else 1)

    draws = np.random.default_rng(0).uniform(0.5, 1, len(index))
    return pd.DataFrame({"value": draws * [scale(*entry) for entry in index]}, index)


def _pieces(data: pd.DataFrame, size: int) -> Iterator[tuple[NDArray[np.intp], pd.DataFrame]]:
    """The positions of up to `size` individuals and their rows, until all have had a turn.

    skillmodels refuses a variable that is absent or constant in a period. A piece with such
    a variable is joined by two witnesses: those who have its least and its greatest value.
    """
    wide = data.unstack().dropna(axis=1, how="all").reset_index(drop=True)
    witnesses = np.stack([wide.idxmin(), wide.idxmax()])
    step = max(size - len(np.unique(witnesses)), size // 2, 1) if len(wide) > size else size
    for start in range(0, len(wide), step):
        own = wide.iloc[start : start + step]
        varies = (own.min() < own.max()).to_numpy()
        individuals = np.union1d(own.index, witnesses[:, ~varies])
        piece = data[np.isin(data.index.codes[0], individuals)]
        yield individuals, piece.set_axis(piece.index.remove_unused_levels())
