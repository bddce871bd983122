"""After the estimates: the coverage of effects, the size of tests, the filter's bias, and time."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import skillmodels_rs
from harness import Options, measure, number, once, print_table, progress, verdict
from skillmodels import ModelSpec
from skillmodels.common.simulate_data import simulate_dataset
from workloads import ageing, cnlsy, factor

from sections.coverage import HOME, LINEAR, STUDIES, TRANSLOG, UPPER_CHOL, Study

SHIFT = {("home", 0): 1.0}
STRONG = {"a": 0.6, "b": 0.3, "a ** 2": -0.15, "b ** 2": -0.1, "a * b": 0.3, "constant": 0.2}
NOISY_SPEC = ModelSpec(
    {
        name: factor([tuple(f"{name}{j}" for j in range(3))] * 4, transition)
        for name, transition in {"a": "translog", "b": "linear"}.items()
    },
    stagemap=(0, 0, 0),
)


def noisy(n_obs: int, seed: int) -> pd.DataFrame:
    """A strongly curved transition, with measurements of the sd 1.2."""
    rng = np.random.default_rng(seed)
    path = [rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], n_obs)]
    for _ in range(3):
        a, b = path[-1].T
        terms = np.column_stack([a, b, a * a, b * b, a * b, np.ones(n_obs)])
        path.append(rng.normal(np.c_[terms @ list(STRONG.values()), 0.1 * a + 0.7 * b], 0.3))
    scores = rng.normal(np.stack(path, axis=1).repeat(3, axis=2), 1.2).reshape(-1, 6)
    index = pd.MultiIndex.from_product([range(n_obs), range(4)])
    return pd.DataFrame(scores, index, [f"{name}{j}" for name in "ab" for j in range(3)])


def _truth(study: Study) -> list[float]:
    """The effect of the shift on skill after one period, and home's marginal product in the second.
    The first period's factors have the mean 0."""
    c, covariance = dict.fromkeys(TRANSLOG, 0.0) | study.skill, UPPER_CHOL.T @ UPPER_CHOL
    skill = (
        c["constant"]
        + np.array([c["skill ** 2"], c["skill * home"], c["home ** 2"]])
        @ covariance[np.triu_indices(2)]
    )
    return [
        c["home"] + c["home ** 2"],
        c["home"] + c["skill * home"] * skill + 2 * c["home ** 2"] * HOME["constant"],
    ]


def _monte_carlo(options: Options) -> None:
    rows, n_samples = [], 2 if options.quick else 1000
    null = {("transition", t, "home", x): HOME[x] for t in range(2) for x in ("skill", "home")}
    for name in filter(options.selects, ["translog", "clustered, weighted"]):
        progress(f"Policies: {name}")
        study, outcomes = STUDIES[name], []
        fit = partial(skillmodels_rs.fit, study.spec(), progress=False)
        fit = fit if study.skill != LINEAR else partial(fit, weights="weight", cluster="cluster")
        for k in range(n_samples):
            result = fit(data := study.simulate(np.random.default_rng(k)))
            both = (
                result.effects(SHIFT).loc[1, "skill"],
                result.marginal_products().loc[1, "skill", "home"],
            )
            tests = (
                result.wald_test(lambda p: p[list(null)] - list(null.values())),
                result.lr_test(fit(data, fixed_params=null, start_params=result.params)),
            )
            covers = [
                x["ci_lower"] < y < x["ci_upper"] for x, y in zip(both, _truth(study), strict=True)
            ]
            outcomes.append(covers + [test.p_value < 0.05 for test in tests])
        rows.append([name, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))])
    header = ["design", "effect covered", "marginal product covered", "Wald rejects", "LR rejects"]
    print_table(f"95% intervals and 5% tests in {n_samples} samples", header, rows)


def _bias(n_obs: int, n_samples: int) -> None:
    progress("Policies: bias")
    truth, misses = pd.Series({("transition", 0, "a", x): y for x, y in STRONG.items()}), []
    truth["shock_sds", 0, "a", "-"] = truth["shock_sds", 0, "b", "-"] = 0.3
    for seed in range(n_samples):
        result = skillmodels_rs.fit(NOISY_SPEC, noisy(n_obs, seed), progress=False)
        both = result.params["value"], result.bias(seed)["corrected"]
        errors = result.se().reindex(truth.index)
        misses.append([(x.reindex(truth.index) - truth) / errors for x in both])
    plain, corrected = np.abs(np.mean(misses, axis=0)).max(axis=1)
    row = [f"{plain:.2f}", f"{corrected:.2f}", verdict(corrected < 0.3, "0.3")]
    print_table(
        f"The largest mean bias in standard errors, {n_samples} samples of {n_obs}",
        ["estimate", "corrected", "target"],
        [row],
    )


def _times(options: Options) -> None:
    progress("Policies: time")
    spec, data, _ = cnlsy()
    functions = {name: own.transition_function for name, own in spec.factors.items()}
    spec = spec.with_transition_functions(functions | {"skills": "log_ces_with_constant"})._replace(
        observed_factors=(), n_mixtures=1
    )
    result, n = skillmodels_rs.fit(spec, data), 1000 if options.quick else 100_000
    effect = once(partial(result.effects, {("investment", 0): 1.0})).seconds
    ours = measure(partial(result.simulate, n), options.budget).seconds
    rows = [
        [
            "CNLSY with a CES: an effect, with the covariance",
            number(effect),
            verdict(effect < 0.2, "0.2"),
        ]
    ]
    rows.append([f"`simulate({n})`", number(ours), "–"])
    if not (options.ours_only or options.quick):
        theirs = measure(partial(simulate_dataset, spec, result.params, n), 0.01).seconds
        rows.append(
            [
                "the same in skillmodels",
                number(theirs),
                f"{theirs / ours:.0f}×: " + verdict(theirs > 20 * ours, "20×"),
            ]
        )
    if not options.quick:
        large = skillmodels_rs.fit(*ageing(17776)[:2])
        large.se("jacobian")
        seconds = once(partial(large.effects, {("i0", 0): 1.0}, method="jacobian")).seconds
        rows.append(
            [
                "ageing(17776): an effect, given the covariance",
                number(seconds),
                verdict(seconds < 10, "10"),
            ]
        )
    print_table("After the estimates (s)", ["work", "time", "target"], rows)


def run(options: Options) -> None:
    with warnings.catch_warnings(action="ignore"):
        if options.selects("time"):
            _times(options)
        _monte_carlo(options)
        if options.selects("bias"):
            _bias(*((500, 1) if options.quick else (17_000, 40)))
