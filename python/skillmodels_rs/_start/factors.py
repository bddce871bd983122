"""Factors of mean 0 and variance 1 that explain the correlations of the measurements.

A node is a factor in one period, or in a run of periods through which it is only carried. An
observed factor is a node with one exact measurement. Two variables that each measure a single
node, k of p and l of q, have the correlation aₖ aₗ Φ_pq. Least squares alternates between the
loadings a and Φ. It needs no complete case, as a third variable links two that never meet.
"""

from typing import Any, NamedTuple

import numpy as np

from skillmodels_rs._filter.model import Model, Positions
from skillmodels_rs._start.guess import Floats, Guess, Mask, ratio
from skillmodels_rs._start.moments import Moments

_SWEEPS = 5
_LARGEST_LOADING = 0.99
# How a factor correlates with its nearest measured period, before the first and after the last.
_PERSISTENCE = 0.7
# How one that is never measured correlates with the rest. Zero would be a saddle point.
_FAINT = 0.1


class Standard(NamedTuple):
    nodes: Positions
    """(n_periods, n_all). The observed factors of the last period repeat those before."""
    correlations: Floats
    """Φ, which need not be positive definite."""
    counts: Floats
    """The most individuals that a measurement of each node has."""
    loadings: Floats
    """(n_updates, n), for measurements of variance 1."""
    uniqueness: Floats
    """(n_updates,): the share of the variance that is error."""
    is_measured: Mask
    """(n_periods, n): whether a factor has data of its own in this very period."""
    observed_means: Floats
    """(n_periods − 1, n_observed), like the sds."""
    observed_sds: Floats


def positive_definite(correlations: Floats, smallest: float = 0.02) -> Floats:
    """Raises the eigenvalues of each matrix to about `smallest`."""
    values, vectors = np.linalg.eigh(correlations)
    raised = (vectors * np.maximum(values, smallest)[..., None, :]) @ vectors.swapaxes(-1, -2)
    sds = np.sqrt(np.einsum("...ii->...i", raised))
    result: Floats = raised / (sds[..., :, None] * sds[..., None, :])
    return result


def _nodes(model: Model, is_measured: Mask, guess: Guess) -> Positions:
    n_periods, n = is_measured.shape
    is_new = np.ones((n_periods, n + model.n_observed), bool)
    is_carried = ~is_measured[1:] & ~np.isnan(guess[model.shock_sds])
    is_new[1:, :n] = ~(is_carried | model.dynamics.is_constant)
    is_new[-1, n:] = False
    nodes: Positions = np.cumsum(is_new.T).reshape(-1, n_periods).T - 1
    return nodes


def _markers(is_loaded: Mask, is_pinned: Mask, own_nodes: Positions) -> Positions:
    """The node that each update stands for, or −1.

    One with several loadings only stands for a node that has nothing better.
    """
    sizes = is_loaded.sum(axis=1)
    markers = np.where(sizes == 1, (own_nodes * is_loaded).sum(axis=1), -1)
    for candidates in is_loaded & is_pinned, is_loaded:
        for k, j in np.argwhere(candidates & (sizes > 1)[:, None]):
            if markers[k] < 0 and own_nodes[k, j] not in markers:
                markers[k] = own_nodes[k, j]
    return markers


def _alternate(
    correlations: Floats, counts: Floats, groups: Positions, reliabilities: Floats
) -> tuple[Floats, Floats]:
    """The loadings and Φ. `groups` counts the nodes upwards; `reliabilities` are NaN if unknown."""
    each, starts = np.arange(len(groups)), np.flatnonzero(np.diff(groups, prepend=-1))
    counts, correlations = counts.copy(), correlations.copy()
    # The diagonal holds a weak prior for a², which decides where a node's measurements never meet.
    correlations[each, each] = 0
    prior = (np.abs(correlations) * counts / (counts + 20)).max(axis=1).clip(0.5, 0.95)
    is_known = ~np.isnan(reliabilities)
    correlations[each, each] = np.where(is_known, reliabilities, prior)
    counts[each, each] = np.where(is_known, 10 * counts[each, each], 1)
    weighted = counts * correlations

    # The signs come from how each row agrees with the strongest row of its node.
    strongest = np.lexsort((-np.einsum("kl,kl->k", weighted, correlations), groups))[starts]
    agreement = np.einsum("kl,kl->k", weighted, correlations[strongest[groups]])
    loadings = np.copysign(np.sqrt(prior), agreement)

    def by_node(rows: Floats) -> Floats:
        return np.add.reduceat(rows, starts, axis=0)

    for sweep in range(_SWEEPS + 1):
        # As in the likelihood, precise measurements weigh more.
        weights = loadings / np.maximum(1 - loadings**2, 0.2)
        tops = by_node(weighted * weights[:, None]).T
        bottoms = by_node(counts * (weights * loadings)[:, None]).T
        phi = ratio(
            by_node(tops * weights[:, None]), by_node(bottoms * (weights * loadings)[:, None])
        )
        sds = np.sqrt(np.maximum(phi.diagonal(), 0.1))
        if sweep == _SWEEPS:
            break
        rows = phi[groups]
        fitted = ratio((tops * rows).sum(axis=1), (bottoms * rows**2).sum(axis=1), loadings)
        loadings = (0.2 * loadings + 0.8 * fitted) * sds[groups]
        loadings = np.copysign(np.abs(loadings).clip(0.02, 1), loadings)
    loadings = (loadings * sds[groups]).clip(-1, 1)
    return loadings, (phi / np.outer(sds, sds)).clip(-1, 1)


def _interpolation(nodes: Positions, measured: Positions, phi: Floats, first: Floats) -> Floats:
    """Each node as a combination of the `measured` ones, whose correlations are `phi`.

    The signs make a factor rise with its `first` loading, and with its own past.
    """
    combinations = np.zeros((nodes.max() + 1, len(measured)))
    for low, high in zip(nodes[0].tolist(), (nodes[-1] + 1).tolist(), strict=True):
        own = np.arange(*np.searchsorted(measured, [low, high]))
        if not len(own):
            continue
        signs = np.cumprod(np.copysign(1, np.append(first[own[0]], phi[own[:-1], own[1:]])))
        if len(own) == high - low:
            combinations[measured[own], own] = signs
            continue
        run, at = np.arange(low, high), measured[own]
        decay = np.where((run < at[0]) | (run > at[-1]), _PERSISTENCE, 1)
        for column, unit in zip(own, np.diag(signs), strict=True):
            combinations[run, column] = decay * np.interp(run, at, unit)
    return combinations


def fit(model: Model, moments: Moments, guess: Guess) -> Standard:
    n_updates, n = model.loadings.shape
    seen, pins = moments.counts.diagonal(), guess[model.loadings]
    is_loaded = pins != 0
    # An anchoring outcome may repeat between periods and factors, with the same error.
    informs = is_loaded & ((seen[:n_updates] > 0) & ~model.is_anchoring)[:, None]
    is_measured = np.zeros((model.n_periods, n), bool)
    np.logical_or.at(is_measured, model.periods, informs)
    nodes = _nodes(model, is_measured, guess)
    own_nodes = nodes[model.periods, :n]
    markers = np.append(
        _markers(informs, ~np.isnan(pins), own_nodes),
        np.where(seen[n_updates:] > 0, nodes[:-1, n:].ravel(), -1),
    )
    used = np.argsort(markers, kind="stable")[np.count_nonzero(markers < 0) :]
    measured, starts, groups = np.unique(markers[used], return_index=True, return_inverse=True)

    n_nodes = nodes.max() + 1
    phi, counts = np.zeros((n_nodes, n_nodes)), np.zeros(n_nodes)
    loadings = np.zeros((n_updates, n))
    is_marker = informs & (own_nodes == markers[:n_updates, None])
    others = np.flatnonzero((is_loaded & ~is_marker).any(axis=1))
    with_nodes = np.zeros((len(others), n_nodes))
    if len(used):
        errors = np.append(guess[model.meas_sds], np.zeros(len(seen) - n_updates)) / moments.sds
        # The noise of a discrete measurement is not that of its stand-in.
        errors[:n_updates][[family.is_discrete for family in model.families]] = np.nan
        correlations, pairs = moments.correlations[:, used], moments.counts[:, used]
        reliabilities = np.maximum(1 - errors[used] ** 2, 0.05)
        a, among = _alternate(correlations[used], pairs[used], groups, reliabilities)
        a[used >= n_updates] = np.sign(a[used >= n_updates])
        combinations = _interpolation(nodes, measured, among, a[starts])
        # An observed factor keeps its own sign.
        is_observed = used[starts] >= n_updates
        combinations[measured[is_observed], is_observed] = a[starts][is_observed]
        phi = combinations @ among @ combinations.T
        counts[measured] = np.maximum.reduceat(seen[used], starts)
        signed = np.zeros(len(seen))
        signed[used] = a * combinations[markers[used], groups]
        loadings = is_marker * signed[:n_updates, None]
        tops = np.add.reduceat(pairs[others] * correlations[others] * a, starts, axis=1)
        bottoms = np.add.reduceat(pairs[others] * a**2, starts, axis=1)
        with_nodes = ratio(tops, bottoms) @ combinations.T

    for j in np.flatnonzero(~is_measured.any(axis=0)):
        own = np.unique(nodes[:, j])
        phi[own] = phi[:, own] = _FAINT
        phi[np.ix_(own, own)] = _PERSISTENCE
        with_nodes[:, own] = _PERSISTENCE
    # In the model the initial factors do not depend on the observed ones.
    for node in nodes[0, :n][counts[nodes[0, :n]] == 0]:
        phi[node, nodes[0, n:]] = phi[nodes[0, n:], node] = 0
    np.fill_diagonal(phi, 1)

    # The other updates are regressed on their nodes.
    explained = (loadings**2).sum(axis=1)
    if len(others):
        own, mask = own_nodes[others], is_loaded[others]
        inputs = phi[own[:, :, None], own[:, None, :]] * (mask[:, :, None] & mask[:, None, :])
        inputs = positive_definite(np.where(np.eye(n, dtype=bool), 1, inputs), 0.05)
        targets = np.take_along_axis(with_nodes, own, axis=1).clip(-1, 1) * mask
        slopes = np.linalg.solve(inputs, targets[..., None])[..., 0]
        loadings[others] = slopes * mask
        explained[others] = (slopes * targets).sum(axis=1)
    # A loading of zero would say nothing about the scale, and cannot anchor.
    loadings = is_loaded * np.copysign(np.maximum(np.abs(loadings), 0.02), loadings)
    uniqueness = np.maximum(1 - explained, 1 - _LARGEST_LOADING**2 + 2 / (seen[:n_updates] + 4))
    shape = model.n_periods - 1, model.n_observed
    observed = (x[n_updates:].reshape(shape) for x in (moments.means, moments.sds))
    return Standard(nodes, phi, counts, loadings, uniqueness, is_measured, *observed)


def with_stand_ins(moments: Moments, standard: Standard, names: Any) -> tuple[Moments, Standard]:
    """An update without data borrows from the nearest one of its name that has some."""
    has_data = moments.counts.diagonal()[: len(names)] > 0
    sources = np.arange(len(moments.means))
    for k in np.flatnonzero(~has_data):
        if len(same := np.flatnonzero(has_data & (names == names[k]))):
            sources[k] = same[np.abs(same - k).argmin()]
    own = sources[: len(names)]
    borrowed = np.where(standard.loadings[own] != 0, standard.loadings[own], standard.loadings)
    return (
        moments._replace(means=moments.means[sources], sds=moments.sds[sources]),
        standard._replace(
            loadings=borrowed * (standard.loadings != 0), uniqueness=standard.uniqueness[own]
        ),
    )
