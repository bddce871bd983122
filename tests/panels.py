"""Two factors with three measures each, and models of CNLSY's real children."""

import functools
import warnings
from importlib.resources import files

import numpy as np
import pandas as pd
import skillmodels_rs
from skillmodels import ModelSpec
from workloads import factor

SKILL, HOME = (tuple(f"{name}{j}" for j in range(3)) for name in ("skill", "home"))
CES = "log_ces_with_constant"


def _linear(skill, home):
    return 0.1 + 0.7 * skill + 0.3 * home


def simulate(n=800, n_periods=3, seed=0, technology=_linear):
    """The frame also has the factors themselves."""
    rng = np.random.default_rng(seed)
    states = np.empty((n, n_periods, 2))
    states[:, 0] = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], n)
    for t in range(1, n_periods):
        skill, home = states[:, t - 1].T
        means = np.column_stack([technology(skill, home), 0.15 * skill + 0.65 * home])
        states[:, t] = rng.normal(means, 0.5)
    measures = rng.normal(states[..., None] * [1, 0.9, 1.1], 0.6)
    values = np.hstack([measures.reshape(-1, 6), states.reshape(-1, 2)])
    index = pd.MultiIndex.from_product([range(n), range(n_periods)], names=["id", "period"])
    return pd.DataFrame(values, index, [*SKILL, *HOME, "skill", "home"])


def spec(transition="linear", n_periods=3, items=(), **options):
    """`items` are further measures of skill."""
    skill = factor([SKILL + items] * n_periods, transition)
    return ModelSpec({"skill": skill, "home": factor([HOME] * n_periods, "linear")}, **options)


def ids(data):
    return data.index.get_level_values(0).to_numpy()


def values(entries):
    """A frame of parameters."""
    return pd.Series(entries, dtype=float).to_frame("value")


def said(function, *args, **kwargs):
    """The result, and all that it warned of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*args, **kwargs)
    return result, "\n".join(str(own.message) for own in caught)


def fit(*args, **kwargs):
    return said(skillmodels_rs.fit, *args, **kwargs)[0]


@functools.cache
def cnlsy():
    path = files("skillmodels.test_data") / "cnlsy_7_9_11.csv"
    return pd.read_csv(path, index_col=["caseid", "period"])


def cnlsy_spec(transition, is_endogenous=False, pin_every_intercept=True, **options):
    tests = "skill_math", "skill_recog", "skill_comp"
    habits = "inv_reads", "inv_museum", "inv_praised"
    factors = {
        "skills": factor([tests] * 3, transition, pin_every_intercept=pin_every_intercept),
        "mc": factor([tuple(f"mc_{k + 1}" for k in range(6)), (), ()], "constant"),
        "mn": factor([("mn_neg", "mn_pos", "mn_rotter"), (), ()], "constant"),
        "inv": factor([habits, habits, ()], "linear", is_endogenous=is_endogenous),
    }
    return ModelSpec(factors, **options)
