"""Stand-ins for limited measurements, with the covariances of their responses.

For normal variables, censoring multiplies a covariance by the share that is not censored. Replacing
each category by its mean multiplies it by the variance of those means.
"""

import numpy as np
from scipy.special import ndtri

from skillmodels_rs._filter.family import GAUSSIAN, Family
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._start.factors import Standard
from skillmodels_rs._start.guess import Floats, Guess, ratio
from skillmodels_rs._start.moments import Moments

_LEAST_SHARE = 0.01
# The factors explain at most this share of a discrete measurement's response.
_MOST_EXPLAINED = 0.8
# A correlation counts half if the data say as much about it as this many continuous values would.
_FEW = 10


def _response_mean(seen: Floats, family: Family) -> float:
    """Where the line through the uncensored part of a normal quantile plot crosses zero."""
    ordered, quantiles = np.sort(seen), ndtri((np.arange(len(seen)) + 0.5) / len(seen))
    is_inside = (family.lower < ordered) & (ordered < family.upper)
    if is_inside.sum() < 2:
        return float(seen.mean())
    return float(np.polyfit(quantiles[is_inside], ordered[is_inside], 1)[1])


def _categories(values: Floats, family: Family) -> tuple[Floats, Floats]:
    """The share of each, and the cutpoints of a standard normal response. None is quite empty."""
    counts = (
        np.bincount(values[np.isfinite(values)].astype(int), minlength=int(family.upper) + 1) + 0.1
    )
    return counts / counts.sum(), ndtri(counts.cumsum()[:-1] / counts.sum())


def unlimited(model: Model, data: Data) -> Data:
    """A discrete measurement's response has the sd 1 here."""
    if not model.is_limited:
        return data
    measurements = data.measurements.copy(order="K")
    for values, family in zip(measurements.T, model.families, strict=True):
        if family == GAUSSIAN or not len(seen := values[np.isfinite(values)]):
            continue
        if family.is_discrete:
            shares, cuts = _categories(seen, family)
            means = (
                -np.diff(np.exp(-cuts * cuts / 2) / np.sqrt(2 * np.pi), prepend=0, append=0)
                / shares
            )
            values[np.isfinite(values)] = (means / (shares @ means**2) - cuts[0])[seen.astype(int)]
        else:
            share = max(((family.lower < seen) & (seen < family.upper)).mean(), _LEAST_SHARE)
            values[:] = _response_mean(seen, family) + (values - seen.mean()) / share
    return data._replace(measurements=measurements)


def as_responses(
    model: Model, data: Data, moments: Moments, standard: Standard, guess: Guess
) -> tuple[Moments, Standard]:
    """A stand-in has far more noise than its response, most of all for a rare answer. This gives
    each discrete measurement the scale on which its noise has its sd, and proposes cutpoints."""
    (own,) = np.nonzero([family.is_discrete for family in model.families])
    sds, counts = moments.sds[own], moments.counts.diagonal()[own]
    explained = (1 - standard.uniqueness[own]) * sds**2
    trusted = np.minimum(explained * counts / (counts + _FEW * sds**2), _MOST_EXPLAINED).clip(0.01)
    loadings, uniqueness = standard.loadings.copy(), standard.uniqueness.copy()
    loadings[own] *= np.sqrt(ratio(trusted, 1 - uniqueness[own], 1.0))[:, None]
    uniqueness[own] = 1 - trusted
    means, all_sds, effects = (
        moments.means.copy(),
        moments.sds.copy(),
        moments.controls.effects.copy(),
    )
    all_sds[own] = guess.get(model.meas_sds[own], 1.0) / np.sqrt(uniqueness[own])
    means[own] *= all_sds[own]
    effects[own] *= all_sds[own, None]
    for k in own:
        if positions := list(model.families[k].cutpoints):
            cuts = _categories(data.measurements[:, k], model.families[k])[1]
            guess.propose(positions, (cuts - cuts[0]) * all_sds[k])
    return (
        moments._replace(
            means=means, sds=all_sds, controls=moments.controls._replace(effects=effects)
        ),
        standard._replace(loadings=loadings, uniqueness=uniqueness),
    )
