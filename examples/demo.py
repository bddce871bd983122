"""Fit one model twice, with and without skillmodels-rs, to skillmodels' CNLSY data."""

import time
import warnings
from importlib.resources import files

import numpy as np
import pandas as pd
import skillmodels_rs
from skillmodels import FactorSpec, ModelSpec, Normalizations, estimate_chs

TESTS = "skill_math", "skill_recog", "skill_comp"
HOME = "inv_reads", "inv_museum", "inv_praised"
MOTHER = tuple(f"mc_{k}" for k in range(1, 7))


def factor(transition: str, *periods: tuple[str, ...]) -> FactorSpec:
    loadings, intercepts = (tuple(dict.fromkeys(p[:1], pin) for p in periods) for pin in (1, 0))
    return FactorSpec(
        measurements=periods,
        normalizations=Normalizations(loadings=loadings, intercepts=intercepts),
        transition_function=transition,
    )


MODEL = ModelSpec(
    factors={
        "skills": factor("translog", TESTS, TESTS, TESTS),
        "mother": factor("constant", MOTHER, (), ()),
        "investment": factor("linear", HOME, HOME, ()),
    },
    stagemap=(0, 0),
)


def fit(name: str, data: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    start = time.perf_counter()
    result = estimate_chs(MODEL, data)
    table = result.params.assign(se=result.likelihood_result.se(seed=0)["value"])
    seconds = time.perf_counter() - start
    print(f"{name:<16}{result.loglikelihood:>16.3f}{seconds:>10.2f}", flush=True)
    return table, seconds


def main() -> None:
    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
    path = files("skillmodels.test_data") / "cnlsy_7_9_11.csv"
    data = pd.read_csv(path, index_col=["caseid", "period"])
    print(f"Fitting {len(data.index.unique(0)):,} children, with standard errors.\n")
    print(f"{'':<16}{'log-likelihood':>16}{'seconds':>10}")
    with skillmodels_rs.accelerate():
        ours, our_seconds = fit("skillmodels-rs", data)
    theirs, their_seconds = fit("skillmodels", data)
    free = ours["se"].notna()
    gap = np.abs((ours["value"] - theirs["value"]) / ours["se"])[free].max()
    print(f"\nThe whole fit is {their_seconds / our_seconds:.0f}× faster.")
    print(f"skillmodels stops up to {gap:.3f} standard errors from our estimates.\n")
    print(skillmodels_rs.compare(MODEL, data, ours))


if __name__ == "__main__":
    main()
