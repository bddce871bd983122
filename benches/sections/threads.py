"""How a gradient and a whole fit gain from threads."""

import warnings
from functools import partial

import skillmodels_rs
from contenders import gradient_call
from harness import (
    OURS,
    Options,
    Target,
    Timing,
    largest_error,
    measure,
    number,
    once,
    print_table,
    print_targets,
    progress,
)
from isolation import in_fresh_process

from sections.gpu import BUILDERS, LARGEST

MODELS = "chs", "translog6", LARGEST
COUNTS = 1, 2, 4, 8, 16
GOAL_COUNT, GOAL = 8, 7


def _timings(names: list[str], budget: float) -> dict[tuple[str, str], Timing]:
    timings = {}
    for name in names:
        workload = BUILDERS[name]()
        timings["gradient", name] = measure(gradient_call(OURS, workload), 3 * budget)
        with warnings.catch_warnings(action="ignore"):
            call = partial(skillmodels_rs.fit, *workload[:2])
            fit = once(call) if name == LARGEST else measure(call, budget)
        timings["fit", name] = fit._replace(result=fit.result.loglikelihood)
        seconds = (number(timings[work, name].seconds, " s") for work in ("gradient", "fit"))
        progress(f"  {name}: {' and '.join(seconds)}")
    return timings


def run(options: Options) -> None:
    names = list(filter(options.selects, MODELS[:1] if options.quick else MODELS))
    timings = {}
    for count in (count for count in COUNTS if count <= skillmodels_rs.info()["threads"]):
        progress(f"Threads: {count}")
        environ = {
            "RAYON_NUM_THREADS": str(count),
            "OPENBLAS_NUM_THREADS": str(count),
            "SKILLMODELS_RS_DEVICE": "cpu",
            "JAX_PLATFORMS": "cpu",
        }
        timings[count] = in_fresh_process(_timings, names, options.budget, environ=environ)

    alone, rows = timings.pop(1), []
    gains: dict[str, dict[str, float]] = {"gradient": {}, "fit": {}}
    for (work, name), one in alone.items():
        others = {count: own[work, name] for count, own in timings.items()}
        error = max((largest_error(t.result, one.result) for t in others.values()), default=0.0)
        speedups = [number(one.seconds / timing.seconds, "×") for timing in others.values()]
        case = f"{name}, {work}"
        rows.append([case, number(1e3 * one.seconds), *speedups, options.check(case, error, 1e-9)])
        if GOAL_COUNT in others:
            gains[work][name] = one.seconds / others[GOAL_COUNT].seconds
    header = ["case", "1 thread (ms)", *map(str, timings), "difference"]
    print_table("Threads, over one", header, rows)
    targets = [Target(work, ratios, None, GOAL) for work, ratios in gains.items()]
    print_targets(f"{GOAL_COUNT} threads, against the target", targets)
