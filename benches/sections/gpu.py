"""All contenders on one GPU, with our CPU path beside them.

`--only` also knows the parts: likelihood, estimation and predict.
"""

import warnings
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
# The models that are fitted, with the draws of their bootstrap.
FITS = {"chs": 256, "translog6": 32, LARGEST: 0, "ageing(100000)": 0}


def _workload(name: str) -> Workload:
    return BUILDERS.get(name, partial(ageing, 100_000))()


def _reported(case: str, timing: Timing) -> Timing:
    first = number(timing.first_seconds, " s")
    progress(f"  {case}: {number(1e3 * timing.seconds, ' ms')}, and {first} at first")
    return timing


def _gradients(contender: str, names: list[str], budget: float) -> dict[str, Timing]:
    timings = {}
    for name in names:
        call = gradient_call(SKILLMODELS if contender == SKILLMODELS else OURS, _workload(name))
        if timing := unless_out_of_memory(contender, partial(measure, call, budget)):
            timings[name] = _reported(name, timing)
    return timings


def _likelihoods(options: Options) -> list[Target]:
    race, timings = Race("GPU, `loglike_and_gradient`", options), {}
    models = ["chs"] if options.quick else BUILDERS
    names = [name for name in models if options.selects(f"{name}, likelihood")]
    for who, environ in SETTINGS.items():
        if names and not (options.ours_only and who == SKILLMODELS):
            progress(f"{race.title}: {who}")
            timings[who] = in_fresh_process(_gradients, who, names, options.budget, environ=environ)
    for name in names:
        race.add(name, {who: own[name] for who, own in timings.items() if name in own})
    race.print()
    # The largest has the kernel of ageing, which is compiled by then.
    firsts = [[n, number(timings[OURS][n].first_seconds)] for n in names if n != LARGEST]
    print_table("GPU, our first call (s); the target for ageing is 5", ["case", OURS], firsts)
    return [
        Target("likelihood, over skillmodels", race.speedups(SKILLMODELS), None, 150),
        Target("likelihood, over our CPU path", race.speedups(OURS_ON_CPU), 2),
        Target("the same, on the largest", race.speedups(OURS_ON_CPU, [LARGEST]), 4),
    ]


def _estimation(name: str, n_draws: int) -> dict[str, Timing]:
    """The steps of a script, in order. Each pays for compiling what it is the first to use."""
    warnings.simplefilter("ignore", skillmodels_rs.FitWarning)
    spec, data, _ = _workload(name)
    jax.devices()
    timings, fits = {}, []

    def fit() -> float:
        fits.append(skillmodels_rs.fit(spec, data))
        return fits[-1].loglikelihood

    steps = {"first fit": fit, "second fit": fit}
    if n_draws:
        steps["robust errors"] = lambda: fits[-1].se().fillna(0).to_numpy()
        steps[f"{n_draws} draws"] = lambda: fits[-1].bootstrap(n_draws).se().fillna(0).to_numpy()
    for step, call in steps.items():
        timings[f"{name}, {step}"] = timing = once(call)
        progress(f"  {step}: {number(timing.seconds, ' s')}")
    return timings


def _estimations(options: Options) -> Target:
    race = Race("GPU, estimation", options, tolerance=1e-3)
    for name, n_draws in ({"chs": 16} if options.quick else FITS).items():
        if options.selects(f"{name}, estimation"):
            timings = {}
            for who in OURS, OURS_ON_CPU:
                progress(f"{race.title}: {name}, {who}")
                timings[who] = in_fresh_process(_estimation, name, n_draws, environ=SETTINGS[who])
            for case in timings[OURS]:
                race.add(case, {who: own[case] for who, own in timings.items()})
    race.print()
    draws = [case for case in race.seconds if case.endswith("draws")]
    return Target("bootstrap, over our CPU path", race.speedups(OURS_ON_CPU, draws), 4)


def _predicts(options: Options) -> Target:
    race, cpu = Race("GPU, predict", options), jax.devices("cpu")[0]
    sizes = ((4,), (20_000,)) if options.quick else ((4, 8), (1_000_000,))
    for case, gradient in product(map(PredictCase._make, product(KINDS, *sizes)), MODES):
        if options.selects(f"{case}, predict"):
            calls = {c: case.call(c, gradient=gradient) for c in options.contenders(tuned=False)}
            calls[OURS_ON_CPU] = case.call(OURS, gradient=gradient, device=cpu)
            race.run(f"{case}, {MODES[gradient]}", calls, with_covariances)
    race.print()
    return Target("predict, over skillmodels", race.speedups(SKILLMODELS), None, 10)


def run(options: Options) -> None:
    if jax.default_backend() != "gpu":
        raise SystemExit("The gpu section needs a GPU and a CUDA-enabled JAX.")
    # The child processes go first: this one never hands device memory back.
    targets = [*_likelihoods(options), _estimations(options), _predicts(options)]
    print_targets("GPU, against the targets", targets)
