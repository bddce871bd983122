"""Fit a model of skill and home environment to a CSV file.

`children.csv` is simulated: 400 children at ages 4, 6 and 8, with

    next skill = 0.2 + 0.7 skill + 0.25 home − 0.1 skill² + shock.
"""

import warnings
from pathlib import Path

import pandas as pd
import skillmodels_rs
from skillmodels import (
    FactorSpec,
    ModelSpec,
    Normalizations,
    estimate_chs,
    get_individual_states,
)

skillmodels_rs.accelerate()
warnings.simplefilter("ignore", pd.errors.PerformanceWarning)


def factor(measurements: tuple[str, ...], transition: str) -> FactorSpec:
    """The first measurement sets the factor's scale and location in all three periods."""
    first = measurements[0]
    return FactorSpec(
        measurements=(measurements,) * 3,
        normalizations=Normalizations(loadings=({first: 1},) * 3, intercepts=({first: 0},) * 3),
        transition_function=transition,
    )


model = ModelSpec(
    factors={
        "skill": factor(("math", "reading", "memory"), "translog"),
        "home": factor(("books", "outings", "play"), "linear"),
    },
    stagemap=(0, 0),
)
data = pd.read_csv(Path(__file__).with_name("children.csv"), index_col=["child", "age"])

result = estimate_chs(model, data)
table = result.params.assign(se=result.likelihood_result.se()["value"])
print(table.loc["transition", 0, "skill"].round(3), end="\n\n")

states = get_individual_states(data, result)["unanchored_states"]["states"]
print(states.groupby("period")[["skill", "home"]].mean().round(3), end="\n\n")

# Check the numbers against skillmodels' own filter.
print(skillmodels_rs.compare(model, data, result.params))
