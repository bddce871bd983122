"""On real panels, what further starts gain over a default fit, and what they cost."""

import warnings
from functools import partial

import skillmodels_rs
from harness import Options, number, once, print_table, progress, verdict
from real_models import MODELS

N_FURTHER, MOST_GAIN, GOAL = 30, 1, 0.95


def run(options: Options) -> None:
    rows, gains, costs = [], [], []
    for name in filter(options.selects, list(MODELS)[:1] if options.quick else MODELS):
        progress(f"Starts: {name}")
        fit = partial(skillmodels_rs.fit, *MODELS[name]())
        with warnings.catch_warnings(action="ignore"):
            single, default, further = (
                once(partial(fit, **own))
                for own in ({"n_starts": 1}, {}, {"n_starts": N_FURTHER, "seed": 1})
            )
        result = default.result
        is_proper = not further.result.maxima["collapsed"].all()
        gains.append(further.result.loglikelihood - result.loglikelihood if is_proper else 0)
        costs.append(further.seconds / single.seconds / N_FURTHER)
        row = [name, f"{result.loglikelihood:.2f}", "yes" if result.converged else "**no**"]
        row += [str(result.maxima["n_starts"].sum()), number(default.seconds)]
        rows.append([*row, f"{max(gains[-1], 0):.2f}", f"{costs[-1]:.2f}"])
    header = ["model", "log-likelihood", "converged", "starts", "seconds"]
    header += [f"gain of {N_FURTHER} further starts", "each one's cost, in single searches"]
    print_table("Default fits of real panels", header, rows)
    n_good = sum(gain < MOST_GAIN for gain in gains)
    print(
        f"\nFurther starts gain less than {MOST_GAIN} in {n_good} of {len(gains)} "
        f"({verdict(n_good >= GOAL * len(gains), f'{GOAL:.0%}')}). One costs at most "
        f"{max(costs):.2f} single searches ({verdict(max(costs) <= 1, '1')})."
    )
