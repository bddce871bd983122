"""A default `estimate_chs` with standard errors, the largest fit, and the bootstrap."""

import math
import statistics
import warnings
from collections.abc import Callable
from functools import partial

import random_models
import skillmodels
import skillmodels_rs
from contenders import gradient_call
from harness import (
    OURS,
    Options,
    largest_error,
    measure,
    number,
    once,
    print_table,
    progress,
    verdict,
)
from isolation import in_fresh_process, status_megabytes
from models import MODELS, Design
from workloads import NO_SEEDING, WORKLOADS, Workload, ageing

MEAN_GOAL, WORST_GOAL = 1, 6
LARGE, LARGE_SECONDS, LARGE_MEGABYTES = 17776, 15, 2000
# With robust errors, which may take so many gradients for each free parameter.
ROBUST_SECONDS, ROBUST_MEGABYTES, ROBUST_GRADIENTS = 300, 3000, 0.7


def _fit(workload: Workload) -> skillmodels.CHSEstimationResult:
    result = skillmodels.estimate_chs(*workload[:2], require_initial_anchors=False)
    result.likelihood_result.se()
    return result


def _our_fit(workload: Workload) -> skillmodels.CHSEstimationResult:
    with skillmodels_rs.accelerate(), warnings.catch_warnings(action="ignore"):
        return _fit(workload)


def _in_gradients(options: Options) -> None:
    """skillmodels' gradient at our estimate is the unit, and confirms our likelihood."""
    cases = {name: build for name, build in (WORKLOADS | MODELS).items() if name != "ageing"}
    cases |= {f"random{seed}": partial(random_models.draw, seed) for seed in range(100, 108)}
    rows, costs = [], {}
    for name in filter(options.selects, ["chs_linear"] if options.quick else cases):
        workload = cases[name]()
        # skillmodels cannot set up some of the random anchorings.
        is_fragile = name.startswith("random") and workload[0].anchoring
        if is_fragile or len(workload[1].index.unique(0)) < 1000:
            continue
        progress(f"Fit: {name}")
        ours = once(partial(_our_fit, workload))
        if ours.seconds < 2:
            ours = measure(partial(_our_fit, workload), 0.03)
        result = ours.result
        row = [name, f"{result.loglikelihood:.3f}", "yes" if result.success else "**no**"]
        row += [str(result.optimize_result.n_fun_evals), number(ours.seconds)]
        if not options.ours_only:
            inputs = skillmodels.get_maximization_inputs(*workload[:2], chs_options=NO_SEEDING)
            unit = measure(partial(inputs["loglike_and_gradient"], result.params), 0.01)
            costs[name] = ours.seconds / unit.seconds
            error = largest_error(result.loglikelihood, unit.result[0])
            row += [number(costs[name]), options.check(f"fit: {name}", error, 1e-7)]
        rows.append(row + ["–"] * (7 - len(row)))
    header = ["model", "log-likelihood", "success", "passes", "seconds", "gradients", "difference"]
    print_table("Default fits, in skillmodels' gradients", header, rows)
    if costs:
        mean, worst = statistics.geometric_mean(costs.values()), max(costs, key=costs.__getitem__)
        print(f"\nGeometric mean {mean:.2f} ({verdict(mean <= MEAN_GOAL, str(MEAN_GOAL))}).")
        goal = verdict(costs[worst] <= WORST_GOAL, str(WORST_GOAL))
        print(f"Worst {costs[worst]:.1f} at {worst} ({goal}).")


def _large() -> tuple[float, float, bool]:
    """The peak is that of the whole process, with the data frame."""
    timing = once(partial(_our_fit, ageing(LARGE)))
    return timing.seconds, status_megabytes("VmHWM"), timing.result.success


def _robust(build: Callable[[], Workload]) -> list[str]:
    spec, data, _ = workload = build()
    with warnings.catch_warnings(action="ignore"):
        fitted = once(partial(skillmodels_rs.fit, spec, data))
        errors = once(fitted.result.summary).seconds
    seconds, peak = fitted.seconds + errors, status_megabytes("VmHWM")
    cost = errors / measure(gradient_call(OURS, workload), 0.2).seconds / fitted.result.n_params
    goals = (seconds, ROBUST_SECONDS), (peak, ROBUST_MEGABYTES), (cost, ROBUST_GRADIENTS)
    return [cell for x, goal in goals for cell in (number(x), verdict(x <= goal, str(goal)))]


def _long_panel() -> Workload:
    return Design(5000, ("translog", "linear", "linear"), n_periods=20)()


def _paper(options: Options) -> None:
    progress("Fit: robust errors and the bootstrap")
    workload, n_draws = WORKLOADS["chs"](), 4 if options.quick else 1000
    with warnings.catch_warnings(action="ignore"):
        result = skillmodels_rs.fit(*workload[:2])
        robust, drawn = once(result.se), once(partial(result.bootstrap, n_draws))
    is_compared = not (options.quick or options.ours_only)
    plain = once(partial(_fit, workload)).seconds if is_compared else math.nan
    rows = [
        ["robust errors", number(robust.seconds), verdict(robust.seconds <= 2, "2")],
        [repr(drawn.result), number(drawn.seconds), "–"],
    ]
    if is_compared:
        rows[1][2] = verdict(drawn.seconds < plain / 2, number(plain / 2))
        rows.append(["a default fit of plain skillmodels", number(plain), "–"])
    print_table("Inference for chs (s)", ["work", "time", "target"], rows)


def run(options: Options) -> None:
    _in_gradients(options)
    if options.selects("ageing") and not options.quick:
        progress(f"Fit: ageing({LARGE})")
        seconds, peak, success = in_fresh_process(_large)
        row = [number(seconds), verdict(seconds <= LARGE_SECONDS, str(LARGE_SECONDS))]
        row += [number(peak), verdict(peak <= LARGE_MEGABYTES, str(LARGE_MEGABYTES)), str(success)]
        header = ["seconds", "target", "peak MB", "target", "success"]
        print_table(f"ageing({LARGE}), from the frame to standard errors", header, [row])
    if options.selects("robust") and not options.quick:
        progress("Fit: robust errors of long panels")
        cases = {"3 factors, 20 periods": _long_panel, f"ageing({LARGE})": partial(ageing, LARGE)}
        rows = [[name, *in_fresh_process(_robust, build)] for name, build in cases.items()]
        header = [
            "seconds",
            "target",
            "peak MB",
            "target",
            "gradients for each parameter",
            "target",
        ]
        print_table("From the frame to `summary()`", ["model", *header], rows)
    if options.selects("bootstrap"):
        _paper(options)
