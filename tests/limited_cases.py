"""Models with binary and censored measurements, and the textbook filter for them."""

from dataclasses import replace

import numpy as np
import textbook_filter
from scipy.special import log_ndtr
from scipy.stats import norm
from skillmodels import ProbitMeasurement, TobitMeasurement

FAMILIES = {
    "f0_m1": ProbitMeasurement(),
    "f0_m2": TobitMeasurement(-0.5, None),
    "f1_m0": TobitMeasurement(None, 0.25),
    "f1_m2": TobitMeasurement(-0.75, 0.5),
}


def reported(data, families):
    """What the measurements show of the responses in `data`."""
    data = data.copy()
    for name, family in families.items():
        if isinstance(family, ProbitMeasurement):
            data[name] = (1.0 * (data[name] > 0)).where(data[name].notna())
        else:
            data[name] = data[name].clip(family.lower, family.upper)
    return data


def limited(case, families=FAMILIES):
    spec = case.spec._replace(measurement_models=families)
    return replace(case, spec=spec, data=reported(case.data, families))


def _log_probability_and_ratio(t):
    """ln Φ and φ / Φ, to first order in the complex step."""
    log = log_ndtr(t.real)
    ratio = np.exp(norm.logpdf(t.real) - log)
    step = t - t.real
    return log + step * ratio, ratio - step * ratio * (ratio + t.real)


class Filter(textbook_filter.Filter):
    def update(self, t, name, column):
        family, y = self.spec.measurement_models.get(column), self.column(column, t)
        if family is None:
            return super().update(t, name, column)
        if isinstance(family, ProbitMeasurement):
            threshold, side = 0, 2 * y - 1
        else:
            threshold, side = y, 1 * (y == family.upper) - 1 * (y == family.lower)
        x = {control: self.column(control, t) for control in self.spec.controls}
        is_cut = np.isfinite(sum(x.values(), y)) & (side != 0)
        loadings, betas = self.block("loadings", t, name), self.block("controls", t, name)
        h = textbook_filter._vector([loadings.get(f, 0) for f in self.factors])
        cross = (self.cov * h[..., None, :]).sum(-1)
        sd = np.sqrt((cross * h).sum(-1) + self.table["meas_sds", t, name, "-"] ** 2)
        expected = (self.mean * h).sum(-1) + textbook_filter._polynomial(betas, x)
        distance = np.where(is_cut, side * (expected - threshold), 0) / sd
        log, r = _log_probability_and_ratio(distance)
        mean = self.mean + (np.where(is_cut, side, 0) * r / sd)[..., None] * cross
        shrinkage = (r * (r + distance) / sd**2)[..., None, None]
        cov = self.cov - shrinkage * cross[..., :, None] * cross[..., None, :]
        top = log.real.max(axis=2, keepdims=True)
        joint = self.weights * np.exp(log - top)
        total = joint.sum(axis=2, keepdims=True)

        gaussian = super().update(t, name, column)
        self.mean = np.where(is_cut[..., None], mean, self.mean)
        self.cov = np.where(is_cut[..., None, None], cov, self.cov)
        self.weights = np.where(is_cut, joint / total, self.weights)
        return np.where(is_cut[:, 0], (top + np.log(total))[..., 0], gaussian)
