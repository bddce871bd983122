"""All contenders on one GPU, with our CPU path beside them."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
from contenders import KINDS, PredictCase, gradient_call, with_covariances
from harness import (
    BASELINES,
    OURS,
    SKILLMODELS,
    Options,
    Race,
    Target,
    Timing,
    measure,
    number,
    print_table,
    print_targets,
    progress,
    unless_out_of_memory,
)
from isolation import MEGABYTE, in_fresh_process
from workloads import Workload, ageing, chs, translog6

OURS_ON_CPU = "ours, CPU"
CPU_ONLY = {"JAX_PLATFORMS": "cpu", "SKILLMODELS_RS_DEVICE": "cpu"}
BUILDERS = {"chs": chs, "translog6": translog6, "ageing": partial(ageing, 17_776)}
MEMORY_BOUND = "translog6", "ageing"


def _gradient_cost(
    contender: str, build: Callable[[], Workload], budget: float
) -> tuple[Timing, float] | None:
    """The time, and the megabytes that JAX's allocator held at the process's peak."""
    call = gradient_call(contender, build())
    timing = unless_out_of_memory(contender, partial(measure, call, budget))
    if timing is None:
        return None
    statistics = jax.devices()[0].memory_stats() or {}
    return timing, statistics.get("peak_bytes_in_use", 0) / MEGABYTE


def _likelihoods(options: Options) -> list[Target]:
    race, peaks = Race("GPU, `loglike_and_gradient`", options), {}
    for name in filter(options.selects, ["chs"] if options.quick else BUILDERS):
        progress(f"{race.title}: {name}")
        cost = partial(_gradient_cost, build=BUILDERS[name], budget=options.budget)
        timings, peaks[name] = {}, {}
        for contender in options.contenders():
            if outcome := in_fresh_process(cost, contender):
                timings[contender], peaks[name][contender] = outcome
        timings[OURS_ON_CPU], _ = in_fresh_process(cost, OURS, environ=CPU_ONLY)
        race.add(name, timings)
    race.print()
    columns = *BASELINES, OURS
    rows = [[name, *(number(p.get(c)) for c in columns)] for name, p in peaks.items()]
    print_table("GPU, peak device memory (MB)", ["case", *columns], rows)
    savings = {
        name: peak[SKILLMODELS] / peak[OURS]
        for name, peak in peaks.items()
        if name in MEMORY_BOUND and SKILLMODELS in peak and peak[OURS]
    }
    return [
        Target("likelihood, over skillmodels", race.speedups(SKILLMODELS), 20),
        Target("skillmodels' device memory over ours", savings, 10),
    ]


def _predicts(options: Options) -> Target:
    race = Race("GPU, predict, values with gradient", options)
    sizes = ((4,), (20_000,)) if options.quick else ((4, 8), (20_000, 100_000, 1_000_000))
    cpu = jax.devices("cpu")[0]
    for case in map(PredictCase._make, product(KINDS, *sizes)):
        if options.selects(str(case)):
            calls = {c: case.call(c, gradient=True) for c in options.contenders()}
            calls[OURS_ON_CPU] = case.call(OURS, gradient=True, device=cpu)
            race.run(str(case), calls, with_covariances)
    race.print()
    return Target("predict, over skillmodels", race.speedups(SKILLMODELS), 10)


def run(options: Options) -> None:
    if jax.default_backend() != "gpu":
        raise SystemExit("The gpu section needs a GPU and a CUDA-enabled JAX.")
    # The child processes go first: this one never hands device memory back.
    targets = [*_likelihoods(options), _predicts(options)]
    print_targets("GPU, against the targets", targets)
