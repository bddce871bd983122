"""The whole filter in covariance form, as a reference in NumPy.

It reads the model's specification, the raw data and `params` by label, and shares no code
with skillmodels or with us. Derivatives come from complex steps, which are exact to
rounding. Arrays have the axes (step, individual, component, ...).
"""

import inspect
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

_STEP = 1e-60
_ZERO_PIVOT = 1e-13


class Filtered(NamedTuple):
    contributions: np.ndarray
    scores: np.ndarray
    """A column for each row of `params`."""
    states: dict[int, np.ndarray]
    """The mean after each augmented period's updates, (n_obs, n)."""


class Belief(NamedTuple):
    mean: np.ndarray
    cov: np.ndarray
    weights: np.ndarray


def run(spec, data, params, options):
    values = params["value"].to_numpy(float)
    stepped = values + 1j * _STEP * np.eye(len(values))
    table = dict(zip(params.index, stepped.T[:, :, None, None], strict=True))
    total, beliefs = Filter(spec, data, table, options).run()
    states = {t: (x.weights[..., None] * x.mean).sum(2)[0].real for t, x in enumerate(beliefs)}
    return Filtered(total[0].real, total.imag.T / _STEP, states)


def soft_clipping(x, options):
    def soft_maximum(x, bound, hardness):
        top = np.maximum(np.real(x), bound)
        terms = np.exp(hardness * (x - top)) + np.exp(hardness * (bound - top))
        return top + np.log(terms) / hardness

    x = soft_maximum(x, options.clipping_lower_bound, options.clipping_lower_hardness)
    if options.clipping_upper_bound is None:
        return x
    return -soft_maximum(-x, -options.clipping_upper_bound, options.clipping_upper_hardness)


def panel(data, column, period):
    """One value for each individual. Periods count from zero."""
    ids, periods = (sorted(set(data.index.get_level_values(k))) for k in range(2))
    cells = dict(zip(data.index, data[column], strict=True))
    found = [cells.get((i, periods[period]), np.nan) for i in ids]
    return pd.Series(found).to_numpy(float)


def _vector(entries):
    return np.stack(np.broadcast_arrays(*entries), axis=-1)


def _outer(a, b):
    return a[..., :, None] * b[..., None, :]


def upper_root(cov):
    """Cholesky's factor, with a row of zeros for each pivot that vanishes."""
    rows, size = [], np.abs(cov).max(axis=(-2, -1))
    for k in range(cov.shape[-1]):
        pivot = cov[..., k, k]
        scale = np.sqrt(np.where(pivot.real > _ZERO_PIVOT * size, pivot, 1))
        keep = (pivot.real > _ZERO_PIVOT * size)[..., None] & (np.arange(cov.shape[-1]) >= k)
        rows.append(np.where(keep, cov[..., k, :] / scale[..., None], 0))
        cov = cov - _outer(rows[-1], rows[-1])
    return np.stack(rows, axis=-2)


def _polynomial(coefficients, x):
    """The labels are the terms, such as "constant", "a * b" and "cf ** 2 * a"."""

    def term(label):
        powers = (part.partition(" ** ") for part in label.split(" * "))
        return math.prod(x[name] ** int(power or 1) for name, _, power in powers)

    return sum(c if label == "constant" else c * term(label) for label, c in coefficients.items())


def _technology(function, own, c, x):
    if callable(function):
        known = x | {"params": c, "states": list(x.values())}
        return function(**{name: known[name] for name in inspect.signature(function).parameters})
    if function == "constant":
        return x[own]
    if function == "log_ces_general":
        return c["tfp"] * np.log(sum(c[f] * np.exp(c[f"sigma_{f}"] * x[f]) for f in x))
    if function.startswith("log_ces"):
        total = sum(c[f] * np.exp(c["phi"] * x[f]) for f in x)
        return np.log(total) / c["phi"] + c.get("constant", 0)
    return _polynomial(c, x)


class Filter:
    def __init__(self, spec, data, table, options):
        self.spec, self.data, self.table, self.options = spec, data, table, options
        self.factors = list(spec.factors)
        self.outcomes = dict(spec.anchoring.outcomes) if spec.anchoring else {}
        # With endogenous factors, a period has a half for the states and a half for them.
        self.halves = 1 + any(f.is_endogenous for f in spec.factors.values())
        self.corrected = [name for name, f in spec.factors.items() if f.correction]

        self.n_obs = len(set(data.index.get_level_values(0)))
        zeros = np.zeros((len(next(iter(table.values()))), self.n_obs, 1))
        components = [f"mixture_{m}" for m in range(spec.n_mixtures)]

        def initial(category, name):
            entries = [table.get((category, 0, m, name), 0) + zeros for m in components]
            return np.concatenate(entries, axis=2)

        self.mean = _vector([initial("initial_states", f) for f in self.factors])
        columns = (
            _vector([initial("initial_cholcovs", f"{f}-{g}") for f in self.factors])
            for g in self.factors
        )
        self.cov = sum(_outer(column, column) for column in columns)
        self.weights = initial("mixture_weights", "-") if len(components) > 1 else 1 + zeros

    def block(self, *key):
        return {label[3]: value for label, value in self.table.items() if label[:3] == key}

    def column(self, name, t):
        return panel(self.data, name, t // self.halves)[:, None]

    def measurements(self, t):
        return dict.fromkeys(
            name
            for factor in self.spec.factors.values()
            if factor.is_endogenous == t % self.halves
            for name in factor.measurements[t // self.halves]
        )

    def run(self):
        n_periods = len(self.spec.factors[self.factors[0]].measurements)
        total, beliefs = 0, []
        for t in range(self.halves * (n_periods - 1) + 1):
            if t:
                self.predict(t - 1)
            total += self.updates(t, {name: name for name in self.measurements(t)})
            beliefs.append(Belief(self.mean, self.cov, self.weights))
            for factor, outcome in self.outcomes.items():
                before = self.mean, self.cov
                total += self.updates(t, {f"{outcome}_{factor}": outcome})
                self.mean, self.cov = before
        return total, beliefs

    def updates(self, t, columns):
        return sum(soft_clipping(self.update(t, *own), self.options) for own in columns.items())

    def update(self, t, name, column, is_seen=True):
        betas, loadings = self.block("controls", t, name), self.block("loadings", t, name)
        controls = {control: self.column(control, t) for control in self.spec.controls}
        measured = self.column(column, t)
        present = np.isfinite(sum(controls.values(), measured)) & is_seen
        controls = {control: np.where(present, x, 0) for control, x in controls.items()}

        h = _vector([loadings.get(f, 0) for f in self.factors])
        expected = (self.mean * h).sum(-1) + _polynomial(betas, controls)
        residual = np.where(present, measured, expected.real) - expected
        cross = (self.cov * h[..., None, :]).sum(-1)
        variance = (cross * h).sum(-1) + self.table["meas_sds", t, name, "-"] ** 2
        variance = np.where(present, variance, 1)
        gain = present[..., None] * cross / variance[..., None]
        self.mean = self.mean + gain * residual[..., None]
        self.cov = self.cov - _outer(gain, cross)

        log_density = -(np.log(2 * np.pi * variance) + residual**2 / variance) / 2
        top = log_density.real.max(axis=2, keepdims=True)
        joint = self.weights * np.exp(log_density - top)
        density = joint.sum(axis=2, keepdims=True)
        self.weights = np.where(present, joint / density, self.weights)
        return np.where(present, top + np.log(density), 0)[..., 0]

    def anchors(self, t):
        """Each factor's scale and constant."""
        scales, constants = dict.fromkeys(self.factors, 1.0), dict.fromkeys(self.factors, 0.0)
        for factor, outcome in self.outcomes.items():
            scales[factor] = self.table["loadings", t, f"{outcome}_{factor}", factor]
            if not self.spec.anchoring.ignore_constant_when_anchoring:
                constants[factor] = self.table["controls", t, f"{outcome}_{factor}", "constant"]
        return _vector(scales.values()), _vector(constants.values())

    def technology(self, name, t, x, cf):
        """A user's function acts in one half of a period only."""
        factor = self.spec.factors[name]
        function = factor.transition_function
        if callable(function) and self.halves == 2 and t % 2 == factor.is_endogenous:
            return x[name]
        correction = _polynomial(self.block("kappa", t, name), x | {"cf": cf})
        return _technology(function, name, self.block("transition", t, name), x) + correction

    def transition(self, t, points):
        """Moves unanchored `points`, which have a leading axis of their own."""
        (s_in, c_in), (s_out, c_out) = self.anchors(t), self.anchors(t + 1)
        x = dict(zip(self.factors, np.moveaxis(points * s_in + c_in, -1, 0), strict=True))
        x |= {name: self.column(name, t) for name in self.spec.observed_factors}
        cf = sum(x[f] - _polynomial(self.block("investment_eq", t, f), x) for f in self.corrected)
        moved = [self.technology(name, t, x, cf) for name in self.factors]
        return (_vector(moved) - c_out) / s_out

    def predict(self, t):
        n, kappa = len(self.factors), self.options.sigma_points_scale
        shock_sds = _vector([self.table["shock_sds", t, f, "-"] for f in self.factors])
        functions = {factor.transition_function for factor in self.spec.factors.values()}
        centre = self.transition(t, self.mean[None])
        if functions <= {"linear", "constant"} and not self.corrected:
            moved = self.transition(t, self.mean + np.eye(n)[:, None, None, None])
            slopes = np.moveaxis(moved - centre, 0, -1)
            self.mean, spread = centre[0], slopes @ self.cov @ slopes.mT
            shock_sds = shock_sds / self.anchors(t + 1)[0]
        else:
            offsets = math.sqrt(n + kappa) * np.moveaxis(upper_root(self.cov), -2, 0)
            moved = self.transition(t, self.mean + np.concatenate([offsets, -offsets]))
            self.mean = (kappa * centre[0] + moved.sum(0) / 2) / (n + kappa)
            squares = [_outer(x - self.mean, x - self.mean).sum(0) for x in (centre, moved)]
            spread = (kappa * squares[0] + squares[1] / 2) / (n + kappa)
        self.cov = spread + np.eye(n) * shock_sds[..., None] ** 2
