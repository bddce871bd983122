"""Small models with their data and parameters, for tests of the whole likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import textbook_filter
from models import Design
from skillmodels import AnchoringSpec, CHSEstimationOptions, CorrectionSpec, ModelSpec
from skillmodels.common.decorators import register_params
from skillmodels.common.params_index import get_params_index
from skillmodels.common.process_model import process_model
from workloads import NO_SEEDING, factor, rounded


@register_params(params=["low", "high", "product"])
def ranked(f0, f1, params):
    """Cannot be fused, as it sorts. Like `wavy`, it runs in JAX and in NumPy."""
    xp = f0.__array_namespace__()
    low, high = xp.sort(xp.stack([f0, f1 + 0.25]), axis=0)
    return params["low"] * low + params["high"] * high + params["product"] * f0 * f1


@register_params(params=["slope", "wave"])
def wavy(f0, f1, params):
    return params["slope"] * f0 + params["wave"] * f0.__array_namespace__().sin(f1)


# The first factor's transition, by the path that it leads to.
TRANSITIONS = {"linear": "linear", "fused": "translog", "unfused": ranked}


@dataclass(frozen=True, eq=False)
class Case:
    spec: ModelSpec
    data: pd.DataFrame
    params: pd.DataFrame
    options: CHSEstimationOptions = NO_SEEDING

    @cached_property
    def textbook(self):
        return textbook_filter.run(self.spec, self.data, self.params, self.options)

    @property
    def vector(self):
        return self.params["value"].to_numpy()

    def with_spec(self, spec):
        return replace(self, spec=spec, params=random_params(spec))

    def with_data(self, data):
        return replace(self, data=data)

    def with_options(self, **options):
        return replace(self, options=replace(self.options, **options))

    def with_values(self, values):
        params = self.params.copy()
        for label, value in values.items():
            params.iloc[params.index.tolist().index(label), 0] = value
        return replace(self, params=params)

    def with_cells(self, cells):
        """`cells` maps (individual, period, column) to a value."""
        data = self.data.copy()
        for (individual, period, column), value in cells.items():
            data.loc[(individual, period), column] = value
        return self.with_data(data)


def _range(category, first, second):
    if category == "initial_cholcovs" and len(set(second.split("-"))) == 1:
        return 0.6, 0.9
    if category == "transition" and "*" not in second and second != "constant":
        return (0.4, 0.7) if second in (first, "phi", "tfp") else (0.1, 0.3)
    ranges = {
        "loadings": (0.6, 1.5),
        "meas_sds": (0.5, 0.9),
        "shock_sds": (0.3, 0.6),
        "mixture_weights": (0.2, 0.6),
        "transition": (-0.05, 0.05),
        "kappa": (-0.1, 0.1),
    }
    return ranges.get(category, (-0.4, 0.4))


def random_params(spec, seed=0):
    """All entries differ, whatever the constraints, so that no mix-up can hide."""
    model, rng = process_model(spec), np.random.default_rng(seed)
    index = get_params_index(
        model.update_info,
        model.labels,
        model.dimensions,
        model.transition_info,
        model.endogenous_factors_info,
    )
    values = np.array([rng.uniform(*_range(category, *names)) for category, _, *names in index])
    is_weight = index.get_level_values(0) == "mixture_weights"
    values[is_weight] /= values[is_weight].sum()
    return pd.DataFrame({"value": values}, index)


def from_design(design, spec=None):
    """The data have the outcomes "outcome" and "wage", whether or not the model reads them."""
    spec, data = spec or design.spec(), replace(design, anchored=True).simulate()
    data["wage"] = data["outcome"].to_numpy()[::-1] * 0.7 + 0.3
    return Case(spec, rounded(data), random_params(spec, design.seed))


def small(path="fused", n_obs=19, **design):
    """Two factors, three periods and some missing measurements."""
    defaults = {"n_periods": 3, "n_indicators": 2, "missing": 0.15}
    return from_design(Design(n_obs, (TRANSITIONS[path], "linear"), **defaults | design))


def with_transition(spec, **functions):
    current = {name: f.transition_function for name, f in spec.factors.items()}
    return spec.with_transition_functions(current | functions)


def with_known_factor(case, name):
    """If the factor is constant, each predicted covariance is singular."""
    own = [
        (kind, t, first, second)
        for kind, t, first, second in case.params.index
        if (kind == "initial_cholcovs" and second.startswith(name))
        or (kind == "shock_sds" and first == name)
    ]
    return case.with_values(dict.fromkeys(own, 0))


def anchored(spec, outcomes, **settings):
    free = {"free_controls": True, "free_constant": True, "free_loadings": True}
    return spec.with_anchoring(AnchoringSpec(outcomes, **free, **settings))


def unmeasured(spec, period, names=None):
    """Drop the measurements of the factors `names`, by default all, in one period."""
    factors = dict(spec.factors)
    for name in names or factors:
        old = factors[name]
        kept = [() if t == period else now for t, now in enumerate(old.measurements)]
        extra = {"is_endogenous": old.is_endogenous, "correction": old.correction}
        factors[name] = factor(kept, old.transition_function, **extra)
    return spec._replace(factors=factors)


def endogenous(spec, *, corrected=False, measured_last=False):
    """Make the last factor an investment, with `z0` as its instrument if `corrected`."""
    name, old = list(spec.factors.items())[-1]
    spec = spec.with_added_factor(name, replace(old, is_endogenous=True))
    if corrected:
        spec = spec.with_correction(name, CorrectionSpec(instruments=("z0",), kappa_degree=2))
    return spec if measured_last else unmeasured(spec, len(old.measurements) - 1, [name])
