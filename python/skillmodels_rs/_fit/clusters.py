"""How individuals were sampled."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd


class Design(NamedTuple):
    clusters: list[int]
    """Each individual's, from zero."""
    strata: list[int]
    """Each cluster's."""
    corrections: list[float]
    """What multiplies each stratum's share of the variance."""


def _codes(labels: pd.Series) -> np.ndarray:
    if labels.isna().any():
        raise ValueError(f"The column {labels.name!r} has missing values.")
    return np.asarray(pd.factorize(labels)[0])


def clustered(labels: pd.Series) -> Design:
    codes = _codes(labels)
    if codes.max() == 0:
        raise ValueError(f"The column {labels.name!r} has a single cluster, and errors need two.")
    return Design(codes.tolist(), [0] * (codes.max() + 1), [1.0])


def stratified(clusters: pd.Series, strata: pd.Series, corrections: pd.Series) -> Design:
    """Labels of clusters may repeat between strata."""
    of_individual = _codes(strata)
    pairs, codes = np.unique(np.c_[of_individual, _codes(clusters)], axis=0, return_inverse=True)
    by_stratum = corrections.astype(float).groupby(of_individual)
    if (by_stratum.nunique(dropna=False) > 1).any() or not (corrections >= 0).all():
        raise ValueError(
            f"The column {corrections.name!r} must be constant within a stratum, and not negative."
        )
    return Design(codes.tolist(), pairs[:, 0].tolist(), by_stratum.first().tolist())


class Sampling(NamedTuple):
    """The units that were drawn independently: clusters, or else individuals."""

    units: np.ndarray
    """Each individual's, from zero. It is −1 for one without weight or measurements."""
    is_clustered: bool

    @classmethod
    def of(cls, is_counted: np.ndarray, clusters: pd.Series | None) -> Self:
        units = np.where(is_counted, is_counted.cumsum() - 1, -1)
        if clusters is not None:
            units[is_counted] = clustered(clusters[is_counted]).clusters
        return cls(units, clusters is not None)

    @property
    def n_obs(self) -> int:
        return int((self.units >= 0).sum())

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def design(self) -> Design:
        # Those who do not count have no score, so any cluster can take them.
        return Design(np.maximum(self.units, 0).tolist(), [], [])

    def counts(self, seed: int, draw: int) -> np.ndarray:
        """How often each individual is in a bootstrap sample."""
        drawn = np.random.default_rng([seed, draw]).integers(self.n_units, size=self.n_units)
        # The unit −1 reads the last count, which is of nobody.
        return np.asarray(np.bincount(drawn, minlength=self.n_units + 1)[self.units], float)
