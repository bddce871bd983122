"""Small clustered, weighted samples of a linear model, and their fits."""

import functools

import numpy as np
import skillmodels_rs
from sections.coverage import LINEAR, LOADINGS, Study

STUDY = Study(LINEAR, n_obs=600, n_clusters=40, is_weighted=True)
DESIGN = {"weights": "weight", "cluster": "cluster"}


def spec(n_mixtures=1):
    return STUDY.spec()._replace(n_mixtures=n_mixtures)


def data(n_mixtures=1):
    """A second component starts with a higher `home`, and with the same `skill`."""
    rng = np.random.default_rng(0)
    frame = STUDY.simulate(rng)
    ids, periods = (frame.index.get_level_values(level) for level in range(2))
    frame["weight"] *= rng.uniform(0.5, 3, STUDY.n_obs)[ids]
    if n_mixtures > 1:
        path = np.array([[0, 3], [0.75, 1.8], [0.975, 1.155]])[periods]
        shifts = (path[:, :, None] * LOADINGS).reshape(-1, 6)
        frame.iloc[:, :6] += shifts * (rng.random(STUDY.n_obs) < 0.4)[ids, None]
    return frame


@functools.cache
def fitted(n_mixtures=1, **arguments):
    return skillmodels_rs.fit(spec(n_mixtures), data(n_mixtures), **arguments)
