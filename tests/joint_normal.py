"""A reference for `fit` on linear models: the density of all measurements at once, in JAX.

It shares nothing with the filter. The model is that of the coverage benchmark, with any number of
mixture components.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy.linalg import block_diag
from jax.scipy.special import logsumexp
from jax.scipy.stats import multivariate_normal
from sections.coverage import N_PERIODS, STUDIES

FACTORS = "skill", "home"
MEASURES = [(t, f, f"{f}{j}") for t in range(N_PERIODS) for f in FACTORS for j in range(3)]
ENTRIES = "skill-skill", "home-skill", "home-home"


def free_labels(n_mixtures):
    labels = STUDIES["linear"].truth().index.tolist()
    initial = [label for label in labels if label[0].startswith("initial")]
    for k in range(1, n_mixtures):
        labels += [(kind, 0, f"mixture_{k}", name) for kind, _, _, name in initial]
        labels.append(("mixture_weights", 0, f"mixture_{k}", "-"))
    return labels


def _component(p, name):
    """The mean and covariance of the measurements. The path is `mean + effects @ normals`."""
    slopes = jnp.array([[p["transition", 0, f, g] for g in FACTORS] for f in FACTORS])
    constants = jnp.array([p["transition", 0, f, "constant"] for f in FACTORS])
    shocks = jnp.diag(jnp.array([p["shock_sds", 0, f, "-"] for f in FACTORS]))
    a, b, c = (p["initial_cholcovs", 0, name, entry] for entry in ENTRIES)
    own = block_diag(jnp.array([[a, 0], [b, c]]), *[shocks] * (N_PERIODS - 1))
    means, effects = [jnp.array([p["initial_states", 0, name, f] for f in FACTORS])], [own[:2]]
    for t in range(1, N_PERIODS):
        means.append(slopes @ means[-1] + constants)
        effects.append(slopes @ effects[-1] + own[2 * t : 2 * t + 2])
    loadings = jnp.array([p.get(("loadings", t, y, f), 1.0) for t, f, y in MEASURES])
    shifts = jnp.array([p.get(("controls", t, y, "constant"), 0.0) for t, _, y in MEASURES])
    sds = jnp.array([p["meas_sds", t, y, "-"] for t, _, y in MEASURES])
    design = loadings[:, None] * jnp.concatenate(effects).repeat(3, axis=0)
    mean = shifts + loadings * jnp.concatenate(means).repeat(3)
    return mean, design @ design.T + jnp.diag(sds**2)


def loglikes(theta, measurements, n_mixtures):
    p = dict(zip(free_labels(n_mixtures), theta, strict=True))
    names = [f"mixture_{k}" for k in range(n_mixtures)]
    shares = [p["mixture_weights", 0, name, "-"] for name in names[1:]]
    densities = [multivariate_normal.logpdf(measurements, *_component(p, name)) for name in names]
    return logsumexp(jnp.array(densities).T + jnp.log(jnp.array([1 - sum(shares), *shares])), 1)


@jax.jit(static_argnums=3)
def _derivatives(theta, measurements, weights, n_mixtures):
    def each(theta):
        return loglikes(theta, measurements, n_mixtures)

    hessian = jax.hessian(lambda theta: weights @ each(theta))(theta)
    return weights @ each(theta), jax.jacfwd(each)(theta), hessian


def fit(data, start, n_mixtures, is_weighted):
    """Newton's method on a balanced, sorted frame. Returns the maximum, and a table with the
    estimates and a column of errors for each method."""
    first = data.groupby(level=0).first()
    weights = (first["weight"] / first["weight"].mean()).to_numpy() ** is_weighted
    measurements = data[[y for t, _, y in MEASURES if t == 0]].to_numpy().reshape(len(first), -1)
    labels = pd.MultiIndex.from_tuples(free_labels(n_mixtures))
    theta = start.reindex(labels).to_numpy()
    for _ in range(6):
        value, scores, hessian = jax.device_get(
            _derivatives(theta, measurements, weights, n_mixtures)
        )
        bread, weighted = np.linalg.inv(-hessian), weights[:, None] * scores
        theta = theta + bread @ weighted.sum(axis=0)
    assert np.abs(weighted.sum(axis=0)).max() < 1e-7
    sums = pd.DataFrame(weighted).groupby(first["cluster"].to_numpy()).sum().to_numpy()
    covariances = {
        "jacobian": np.linalg.inv(scores.T @ weighted),
        "hessian": bread,
        "robust": bread @ weighted.T @ weighted @ bread,
        "cluster_robust": bread @ sums.T @ sums @ bread * len(sums) / (len(sums) - 1),
    }
    errors = {method: np.sqrt(cov.diagonal()) for method, cov in covariances.items()}
    return float(value), pd.DataFrame({"value": theta, **errors}, labels)
