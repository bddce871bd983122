"""All contenders on one GPU, with our CPU path beside them."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import skillmodels_rs
from contenders import KINDS, MODES, PredictCase, gradient_call, with_covariances
from harness import (
    OURS,
    SKILLMODELS,
    Options,
    Race,
    Target,
    Timing,
    measure,
    number,
    once,
    print_table,
    print_targets,
    progress,
    unless_out_of_memory,
)
from isolation import in_fresh_process
from workloads import WORKLOADS, Workload, ageing

OURS_ON_CPU = "ours, CPU"
SETTINGS = {
    OURS: {"SKILLMODELS_RS_DEVICE": "cuda", "CUDA_CACHE_DISABLE": "1"},
    OURS_ON_CPU: {"SKILLMODELS_RS_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"},
    SKILLMODELS: {},
}
LARGEST = "ageing(17776)"
BUILDERS = {name: WORKLOADS[name] for name in ("chs", "cnlsy", "linear4", "translog6", "ageing")}
BUILDERS[LARGEST] = partial(ageing, 17_776)
FITS = {name: BUILDERS[name] for name in ("chs", LARGEST)}
FITS["ageing(100000)"] = partial(ageing, 100_000)


def _gradient(contender: str, build: Callable[[], Workload], budget: float) -> Timing | None:
    call = gradient_call(SKILLMODELS if contender == SKILLMODELS else OURS, build())
    return unless_out_of_memory(contender, partial(measure, call, budget))


def _likelihoods(options: Options) -> list[Target]:
    race, firsts = Race("GPU, `loglike_and_gradient`", options), []
    for name in filter(options.selects, ["chs"] if options.quick else BUILDERS):
        progress(f"{race.title}: {name}")
        timings = {
            who: in_fresh_process(_gradient, who, BUILDERS[name], options.budget, environ=environ)
            for who, environ in SETTINGS.items()
            if not (options.ours_only and who == SKILLMODELS)
        }
        race.add(name, {who: timing for who, timing in timings.items() if timing})
        firsts.append([name, number(timings[OURS].first_seconds)])
    race.print()
    print_table("GPU, our first call (s); the target for ageing is 5", ["case", OURS], firsts)
    return [
        Target("likelihood, over skillmodels", race.speedups(SKILLMODELS), None, 150),
        Target("likelihood, over our CPU path", race.speedups(OURS_ON_CPU), 2),
        Target("the same, on the largest", race.speedups(OURS_ON_CPU, [LARGEST]), 4),
    ]


def _fit(build: Callable[[], Workload]) -> Timing:
    spec, data, _ = build()
    jax.devices()
    return once(lambda: skillmodels_rs.fit(spec, data).loglikelihood)


def _fits(options: Options) -> None:
    """A process's first fit, which has to pay for compiling."""
    race = Race("GPU, a first `fit`", options)
    for name in filter(options.selects, ["chs"] if options.quick else FITS):
        progress(f"{race.title}: {name}")
        run = partial(in_fresh_process, _fit, FITS[name])
        race.add(name, {who: run(environ=SETTINGS[who]) for who in (OURS, OURS_ON_CPU)})
    race.print()


def _bootstrap(name: str, n_draws: int) -> Timing:
    fit = skillmodels_rs.fit(*WORKLOADS[name]()[:2])
    return once(lambda: fit.bootstrap(n_draws).se().fillna(0).to_numpy())


def _bootstraps(options: Options) -> Target:
    n_draws = 16 if options.quick else 1000
    race = Race(f"GPU, {n_draws} bootstrap draws", options, tolerance=0.05)
    for name in filter(options.selects, ["chs"] if options.quick else ["chs", "translog6"]):
        progress(f"{race.title}: {name}")
        run = partial(in_fresh_process, _bootstrap, name, n_draws)
        race.add(name, {who: run(environ=SETTINGS[who]) for who in (OURS, OURS_ON_CPU)})
    race.print()
    return Target("bootstrap, over our CPU path", race.speedups(OURS_ON_CPU), 4)


def _predicts(options: Options) -> Target:
    race, cpu = Race("GPU, predict", options), jax.devices("cpu")[0]
    sizes = ((4,), (20_000,)) if options.quick else ((4, 8), (1_000_000,))
    for case, gradient in product(map(PredictCase._make, product(KINDS, *sizes)), MODES):
        if options.selects(str(case)):
            calls = {c: case.call(c, gradient=gradient) for c in options.contenders(tuned=False)}
            calls[OURS_ON_CPU] = case.call(OURS, gradient=gradient, device=cpu)
            race.run(f"{case}, {MODES[gradient]}", calls, with_covariances)
    race.print()
    return Target("predict, over skillmodels", race.speedups(SKILLMODELS), None, 10)


def run(options: Options) -> None:
    if jax.default_backend() != "gpu":
        raise SystemExit("The gpu section needs a GPU and a CUDA-enabled JAX.")
    # The child processes go first: this one never hands device memory back.
    _fits(options)
    targets = [*_likelihoods(options), _bootstraps(options), _predicts(options)]
    print_targets("GPU, against the targets", targets)
