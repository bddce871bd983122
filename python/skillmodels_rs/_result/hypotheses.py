"""Wald tests and likelihood-ratio tests."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from skillmodels_rs._filter.sample import Vector
from skillmodels_rs._result import errors
from skillmodels_rs._result.delta import Derived
from skillmodels_rs._result.study import Study
from skillmodels_rs._warnings import FitWarning, listed, warn

# An eigenvalue of a correlation matrix below this is zero.
_DEPENDENT = 1e-9
# Restrictions repeat each other if a combination of their unit gradients is shorter than this.
_REPEATED = 1e-9
# Log-likelihoods that differ by less are the same.
_SAME = 1e-3


@dataclass(frozen=True)
class Test:
    """The result of a test."""

    statistic: float
    """Chi-squared under the hypothesis."""
    df: int
    """The number of independent restrictions."""
    p_value: float
    """With clusters it comes from an F distribution, which allows for their effective number."""


def _basis(matrix: Vector) -> tuple[Vector, Vector]:
    """The eigenvalues that are not zero, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    return values[values > _DEPENDENT], vectors[:, values > _DEPENDENT]


def _independent(slopes: Vector) -> Vector:
    """Rows that combine restrictions into some whose `slopes` are orthonormal.

    Their covariance would not tell: it has the square of this matrix's condition.
    """
    vectors, sizes, _ = np.linalg.svd(slopes, full_matrices=False)
    return np.asarray((vectors[:, sizes > _REPEATED] / sizes[sizes > _REPEATED]).T)


def wald(derived: Derived, source: errors.Errors) -> Test:
    """With clusters this is Hotelling's test, which for one restriction is the table's t test."""
    values, sds = derived.values.to_numpy(), derived.errors
    if np.isnan(sds).any():
        return Test(np.nan, len(values), np.nan)
    if not (moves := sds > 0).any() or np.abs(values[~moves]).max(initial=0) > 1e-9:
        raise ValueError(
            "`function` has outputs that no free parameter moves, so the data cannot test them: "
            f"{listed(derived.values.index[~moves])}."
        )
    slopes = source.native.delta(derived.gradients[moves]).slopes
    lengths = np.linalg.norm(slopes, axis=1)
    values, mixing = values[moves] / lengths, _independent(slopes / lengths[:, None])
    span, df = mixing / np.linalg.norm(mixing, axis=1)[:, None], len(mixing)
    if np.abs(values - span @ values @ span).max() > 1e-5 * max(np.abs(values).max(), 1):
        raise ValueError(
            "`function` has outputs that move together but do not vanish together. Leave out those "
            "that repeat or contradict others."
        )
    covariance = source.native.delta(mixing / lengths @ derived.gradients[moves]).covariance
    sds = np.sqrt(covariance.diagonal())
    sizes, vectors = _basis(covariance / np.outer(sds, sds))
    if len(sizes) < df:
        warn(f"There are too few clusters or individuals to test {df} restrictions.", FitWarning)
        return Test(np.nan, df, np.nan)
    statistic = float(((mixing @ values / sds @ vectors) ** 2 / sizes).sum())
    if derived.n_clusters is None:
        return Test(statistic, df, float(special.chdtrc(df, statistic)))
    degrees = errors.degrees_of_freedom(np.asarray(derived.n_clusters)[moves]).mean()
    left = max(degrees - df + 1, 1)
    return Test(statistic, df, float(special.fdtrc(df, left, statistic * left / (df * degrees))))


def _not_nested(cause: str) -> ValueError:
    return ValueError(f"`restricted` must be this model with further restrictions, but {cause}.")


def _require_same_data(study: Study, other: Study) -> None:
    if len(study.likelihood.model.weights) != len(other.likelihood.model.weights):
        raise ValueError(
            "`restricted` has another number of mixture components, for which the ratio is not "
            "chi-squared. Compare the fits' `bic`."
        )

    def data(own: Study) -> list[Any]:
        panel, weights = own.likelihood.panel, own.likelihood.weights
        rows = sorted(range(len(panel.updates)), key=panel.updates.__getitem__)
        shares = 1.0 if weights is None else (weights / weights.max()).round(12)
        return [panel.measurements[rows], own.sampling.units, shares * np.ones(len(panel.ids))]

    if not all(
        np.array_equal(a, b, equal_nan=True) for a, b in zip(data(study), data(other), strict=True)
    ):
        raise ValueError(
            "`restricted` must be a fit to the same data, with the same weights and clusters."
        )


def _restrictions(study: Study, other: Study, estimates: Vector) -> tuple[Vector, Vector]:
    """The restricted estimates as this model's parameters, and a row for each further restriction.

    A coefficient that the restricted model lacks is zero, and a constant factor has the slope 1.
    """
    index, own, theirs = study.likelihood.index, study.restrictions, other.restrictions
    if len(more := other.likelihood.index.difference(index)):
        raise _not_nested(f"it has the further parameters {listed(more)}")
    at = index.get_indexer(other.likelihood.index)
    params = np.array([float(category == "transition" and a == b) for category, _, a, b in index])
    is_held, ties = np.ones(len(index), bool), np.arange(len(index))
    params[at], is_held[at], ties[at] = estimates, ~np.isnan(theirs.held), at[theirs.ties]
    is_tied = (ties == ties[own.ties]) | (
        is_held & is_held[own.ties] & (params == params[own.ties])
    )
    is_free = np.isnan(own.held)
    is_kept = is_tied & (is_free | is_held) & (own.box[0] <= params) & (params <= own.box[1])
    for positions, weights, lower, upper in own.linear:
        is_kept[positions] &= lower - 1e-8 <= weights @ params[positions] <= upper + 1e-8
    if not is_kept.all():
        raise _not_nested(f"it does not keep this fit's restrictions on {listed(index[~is_kept])}")

    terms: list[tuple[Any, Any]] = [(j, 1) for j in np.flatnonzero(is_held & is_free)]
    terms += [([j, ties[j]], [1, -1]) for j in np.flatnonzero(own.ties != own.ties[ties])]
    terms += [(at[x.positions], x.weights) for x in theirs.linear if x.lower == x.upper]
    rows = np.zeros((len(terms), len(index)))
    for row, (positions, weights) in zip(rows, terms, strict=True):
        row[positions] = weights
    return params, rows


def _require_same_inequalities(
    study: Study, other: Study, estimates: Vector, units: Vector
) -> None:
    """One that binds in the restricted fit alone costs likelihood, but is no degree of freedom."""
    own, theirs, index = study.restrictions, other.restrictions, other.likelihood.index
    at, is_further = study.likelihood.index.get_indexer(index), np.zeros(len(index), bool)
    for side, their_side in zip(own.box, theirs.box, strict=True):
        is_further |= (estimates == their_side) & (np.abs(estimates - side[at]) > _SAME * units[at])
    shared = [set(x.positions) for x in own.linear]
    for positions, weights, lower, upper in theirs.linear:
        binds = np.isclose(weights @ estimates[positions], [lower, upper], 1e-9, 1e-9).any()
        is_further[positions] |= lower < upper and binds and set(at[positions]) not in shared
    if (is_further := is_further & np.isnan(theirs.held)).any():
        raise ValueError(
            f"`restricted` has a binding bound or inequality on {listed(index[is_further])} "
            "that this fit lacks, so the ratio is not chi-squared. Give it to both fits, or "
            "make it an equality."
        )


def likelihood_ratio(
    study: Study, hessian: errors.Errors, sandwich: errors.Errors, other: Study, restricted: Any
) -> Test:
    """Satorra's (2000) scale is the mean ratio of the restrictions' two variances.

    `restricted` is the native estimate of the `other` study.
    """
    _require_same_data(study, other)
    params, rows = _restrictions(study, other, restricted.params)
    _require_same_inequalities(
        study, other, restricted.params, np.array(sandwich.verdict.estimate.units)
    )
    likelihood, estimate = study.likelihood.at(params), sandwich.verdict.estimate
    values = likelihood.sample.loglike_and_gradient(params, likelihood.weights)[0]
    mean = 1.0 if likelihood.weights is None else likelihood.weights[likelihood.weights > 0].mean()
    if not abs(values / mean - restricted.loglike) < _SAME:
        raise _not_nested("this model has another likelihood at its estimates")
    if (gain := estimate.loglike - restricted.loglike) < -_SAME:
        raise ValueError(
            "`restricted` has the higher likelihood. Fit this model again, with its `params` as "
            "`start_params`."
        )

    plain, robust = hessian.native.delta(rows), sandwich.native.delta(rows)
    sizes = np.linalg.norm(plain.slopes, axis=1)
    units = np.divide(1, sizes, where=sizes > 0, out=np.zeros_like(sizes))[:, None]
    # A restriction that only fixes an unidentified direction restricts nothing.
    testable = (units * linalg.null_space((units * plain.loose).T, rcond=1e-6)).T
    independent = _independent(testable @ plain.slopes) @ testable @ rows
    if not (df := len(independent)):
        raise _not_nested("it restricts nothing that the data identify")
    variances, vectors = _basis(hessian.native.delta(independent).covariance)
    ratios = (
        vectors.T @ sandwich.native.delta(independent).covariance @ vectors
    ).diagonal() / variances
    scale = ratios.mean() if len(ratios) else 1

    lower, upper = study.restrictions.box
    is_on_bound = rows.any(axis=0) & (lower < upper) & ((params == lower) | (params == upper))
    if is_on_bound.any():
        names = listed(likelihood.index[is_on_bound])
        warn(f"The restriction lies on a bound, so the p-value is too large: {names}.", FitWarning)
    if not (estimate.is_maximum and restricted.is_maximum):
        warn("One of the two fits has not converged, so the test is not valid.", FitWarning)
    sandwich.warn(robust.gaps, likelihood.index[np.abs(rows).argmax(axis=1)])
    statistic = (
        np.nan if any(gap is not None for gap in robust.gaps) else float(2 * max(gain, 0) / scale)
    )
    if robust.n_clusters is None:
        return Test(statistic, df, float(special.chdtrc(df, statistic)))
    degrees = errors.degrees_of_freedom(np.asarray(robust.n_clusters)[sizes > 0]).mean()
    return Test(statistic, df, float(special.fdtrc(df, df * degrees, statistic / df)))
