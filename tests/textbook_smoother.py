"""References for each period's states, in covariance form."""

import math

import numpy as np
from textbook_filter import Belief, Filter, upper_root


def _filter(case):
    table = {label: np.full((1, 1, 1), value) for label, value in case.params["value"].items()}
    return Filter(case.spec, case.data, table, case.options)


def _summary(beliefs):
    means, covs, weights = (np.stack(x, axis=2)[0] for x in zip(*beliefs, strict=True))
    shares = weights[..., None]
    mean = (shares * means).sum(axis=2)
    squares = np.diagonal(covs, axis1=-2, axis2=-1) + (means - mean[:, :, None]) ** 2
    return {"means": mean, "variances": (shares * squares).sum(axis=2), "probabilities": weights}


def filtered(case):
    return _summary(_filter(case).run()[1])


def rauch_tung_striebel(case):
    """With the covariance of two periods from the sigma points."""
    model = _filter(case)
    beliefs, spread = model.run()[1], len(model.factors) + case.options.sigma_points_scale
    smoothed = [beliefs[-1]._replace(weights=model.weights)]
    for t, (mean, cov, _) in reversed(list(enumerate(beliefs[:-1]))):
        model.mean, model.cov, later = mean, cov, smoothed[0]
        model.predict(t)
        rows = math.sqrt(spread) * np.moveaxis(upper_root(cov), -2, 0)
        offsets = np.concatenate([rows, -rows])
        deviations = model.transition(t, mean + offsets) - model.mean
        cross = np.einsum("p...i,p...j->...ij", offsets, deviations) / (2 * spread)
        gain = cross @ np.linalg.pinv(model.cov, rcond=1e-12)
        mean = mean + np.einsum("...ij,...j->...i", gain, later.mean - model.mean)
        cov = cov + gain @ (later.cov - model.cov) @ gain.mT
        smoothed.insert(0, Belief(mean, cov, model.weights))
    return _summary(smoothed)


def joint_normal(case):
    """For a linear model: conditions the whole path on all measurements at once.

    Anchoring outcomes move no state, so the weights of the components are the filter's.
    """
    model, finished = _filter(case), _filter(case)
    n, n_periods = len(model.factors), len(finished.run()[1])
    # The path is its mean plus `effects` times independent standard normals.
    means, effects = [model.mean], [np.zeros((*model.mean.shape, n * n_periods))]
    effects[0][..., :n] = upper_root(model.cov).mT
    for t in range(n_periods - 1):
        moved = model.transition(t, means[t] + np.eye(n + 1, n)[:, None, None, None])
        means.append(moved[n])
        effects.append(np.moveaxis(moved[:n] - moved[n], 0, -1) @ effects[t])
        shock_sds = [case.params["value"]["shock_sds", t, f, "-"] for f in model.factors]
        effects[-1][..., n * (t + 1) : n * (t + 2)] = (
            np.eye(n) * shock_sds / model.anchors(t + 1)[0][..., None]
        )

    residuals, designs = [], []
    for t in range(n_periods):
        for name in model.measurements(t):
            loadings, betas = model.block("loadings", t, name), model.block("controls", t, name)
            h = np.array([np.squeeze(loadings.get(f, 0)) for f in model.factors])
            shift = sum(
                b * (1 if x == "constant" else model.column(x, t)) for x, b in betas.items()
            )
            residual = model.column(name, t) - shift - means[t] @ h
            scale = np.isfinite(residual) / model.table["meas_sds", t, name, "-"]
            residuals.append(np.nan_to_num(residual) * scale)
            designs.append(h @ effects[t] * scale[..., None])
    design = np.stack(designs, axis=-2)
    cov = np.linalg.inv(np.eye(n * n_periods) + design.mT @ design)
    mean = cov @ design.mT @ np.stack(residuals, axis=-1)[..., None]
    return _summary(
        Belief(centre + (effect @ mean)[..., 0], effect @ cov @ effect.mT, finished.weights)
        for centre, effect in zip(means, effects, strict=True)
    )
