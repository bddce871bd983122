"""Models with binary and censored measurements, and the textbook filter for them."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import textbook_filter
from scipy.special import ndtr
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


def _tail(t):
    """Φ, to first order in the complex step."""
    return ndtr(t.real) + (t - t.real) * norm.pdf(t.real)


class Filter(textbook_filter.Filter):
    """It integrates on a fixed, fine grid, and knows no closed form."""

    def updates(self, t, columns):
        families = self.spec.measurement_models
        order = [x for x in columns if columns[x] not in families]
        order += sorted(
            (x for x in columns if x not in order), key=lambda x: (self.key(t, x)[0], x)
        )
        sides = {x: self.side(t, columns[x]) for x in order}
        weights = self.weights

        def densities(update, *arguments):
            """Of each component."""
            self.weights = np.ones_like(weights) / weights.shape[2]
            return update(t, *arguments)[..., None] + np.log(self.weights * weights.shape[2])

        logs = {x: densities(self.update, x, columns[x], sides[x] == 0) for x in order}
        for _, names in groupby(
            (x for x in order if columns[x] in families), lambda x: self.key(t, x)
        ):
            own = {x: sides[x] for x in names}
            log = densities(self.jointly, own, columns)
            for name, side in own.items():
                logs[name], log = logs[name] + log * (side != 0), log * (side == 0)
        total = 0
        for name, log in logs.items():
            is_there = np.isfinite(
                sum(self.column(x, t) for x in (columns[name], *self.spec.controls))
            )
            joint = weights * np.exp(log)
            density = np.where(is_there, joint.sum(axis=2, keepdims=True), 1)
            weights = joint / density
            total = total + textbook_filter.soft_clipping(np.log(density[..., 0]), self.options)
        self.weights = weights
        return total

    def key(self, t, name):
        first, *others = self.block("loadings", t, name)
        return (len(self.factors), name) if others else (self.factors.index(first), "")

    def side(self, t, column):
        """1 or −1 where the response is only known to lie above or below a threshold."""
        family, y = self.spec.measurement_models.get(column), self.column(column, t)
        is_there = np.isfinite(sum((self.column(x, t) for x in self.spec.controls), y))
        if isinstance(family, ProbitMeasurement):
            return np.where(is_there, 2 * y - 1, 0)
        return is_there * (0 if family is None else 1 * (y == family.upper) - (y == family.lower))

    def jointly(self, t, sides, columns):
        loadings = {name: self.block("loadings", t, name) for name in sides}
        first = next(iter(loadings.values()))
        direction = first if len(first) > 1 else dict.fromkeys(first, 1)
        d = textbook_filter._vector([direction.get(f, 0) for f in self.factors])
        cross = (self.cov * d[..., None, :]).sum(-1)
        sd, z = np.sqrt((cross * d).sum(-1)), np.linspace(-9, 9, 109)[:, None, None, None]
        mass, u = norm.pdf(z) / 6 + 0 * sd, (self.mean * d).sum(-1) + sd * z
        for name, side in sides.items():
            x = {control: np.nan_to_num(self.column(control, t)) for control in self.spec.controls}
            response = textbook_filter._polynomial(self.block("controls", t, name), x)
            response = response + u * (1 if len(first) > 1 else sum(loadings[name].values()))
            if isinstance(self.spec.measurement_models[columns[name]], TobitMeasurement):
                response = response - np.nan_to_num(self.column(columns[name], t))
            mass = mass * np.where(
                side, _tail(side * response / self.table["meas_sds", t, name, "-"]), 1
            )
        probability, mean, square = ((mass * z**power).sum(0) for power in range(3))
        mean, gain = mean / probability, cross / sd[..., None]
        lost = 1 - square / probability + mean**2
        self.mean = self.mean + mean[..., None] * gain
        self.cov = self.cov - lost[..., None, None] * textbook_filter._outer(gain, gain)
        total = (self.weights * probability).sum(axis=2, keepdims=True)
        self.weights = self.weights * probability / total
        return np.log(total)[..., 0]
