"""Stand-ins for binary and censored measurements, with the covariances of their responses.

For normal variables, censoring multiplies a covariance by the share that is not censored. A
binary report multiplies it by the density at the threshold.
"""

import numpy as np
from scipy.special import ndtri

from skillmodels_rs._filter.family import GAUSSIAN, Family
from skillmodels_rs._filter.model import Data, Model
from skillmodels_rs._start.guess import Floats

# The sd of a probit's response if the factors explain half of its variance.
_PROBIT_SD = np.sqrt(2)
_LEAST_SHARE = 0.01


def _response_mean(seen: Floats, family: Family) -> float:
    """Where the line through the uncensored part of a normal quantile plot crosses zero."""
    ordered, quantiles = np.sort(seen), ndtri((np.arange(len(seen)) + 0.5) / len(seen))
    is_inside = (family.lower < ordered) & (ordered < family.upper)
    if is_inside.sum() < 2:
        return float(seen.mean())
    return float(np.polyfit(quantiles[is_inside], ordered[is_inside], 1)[1])


def unlimited(model: Model, data: Data) -> Data:
    if not model.is_limited:
        return data
    measurements = data.measurements.copy(order="K")
    for values, family in zip(measurements.T, model.families, strict=True):
        if family == GAUSSIAN or not len(seen := values[np.isfinite(values)]):
            continue
        if family.is_probit:
            z = ndtri(np.clip(seen.mean(), _LEAST_SHARE, 1 - _LEAST_SHARE))
            mean, slope = _PROBIT_SD * z, np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / _PROBIT_SD
        else:
            is_inside = (family.lower < seen) & (seen < family.upper)
            mean, slope = _response_mean(seen, family), max(is_inside.mean(), _LEAST_SHARE)
        values[:] = mean + (values - seen.mean()) / slope
    return data._replace(measurements=measurements)
