"""The peak resident memory that one call adds to a fresh process."""

from collections.abc import Callable
from functools import partial, wraps
from itertools import product

import jax
import jax.numpy as jnp
import skillmodels
import skillmodels_rs
from contenders import KINDS, MODES, PredictCase, gradient_call
from harness import (
    OURS,
    SKILLMODELS,
    Options,
    number,
    once,
    print_table,
    progress,
    ratio,
    verdict,
)
from isolation import MEGABYTE, added_megabytes, in_fresh_process
from workloads import Workload, ageing, chs

AGEING_GOAL, HESSIAN_GOAL = 300, 400
# As a multiple of the frames that it returns.
STATES_GOAL = 3


def predict_footprint(
    case: PredictCase, contender: str, gradient: bool
) -> tuple[float | None, float]:
    """Megabytes that the compiled call adds, and megabytes of its outputs."""
    call = case.call(contender, gradient=gradient)
    compiled = call.func.lower(*call.args).compile()
    outputs = jax.tree.leaves(call.func.eval_shape(*call.args))
    size = sum(output.size * output.dtype.itemsize for output in outputs)
    return added_megabytes(partial(compiled, *call.args)), size / MEGABYTE


def gradient_footprint(build: Callable[[int], Workload], n_obs: int) -> float | None:
    """Megabytes that our first gradient adds, tracing and compiling included."""
    return added_megabytes(gradient_call(OURS, build(n_obs)))


def hessian_footprint() -> float | None:
    spec, data, params = chs()
    loglikeobs = skillmodels_rs.make_loglikeobs(spec, data)
    hessian = jax.jit(jax.hessian(lambda x: loglikeobs(x).sum()))
    return added_megabytes(partial(hessian, params["value"].to_numpy()))


def states_footprint(n_obs: int) -> tuple[float | None, float]:
    """Megabytes that the extraction adds, and megabytes of its frames."""
    workload, tables = ageing(n_obs), {}
    with skillmodels_rs.accelerate():
        extract = partial(skillmodels.get_individual_states_from_params, *workload)
        added = added_megabytes(lambda: tables.update(extract()))
    return added, sum(x["states"].memory_usage().sum() for x in tables.values()) / MEGABYTE


def unfused_footprint(contender: str, n_obs: int) -> tuple[float, float | None]:
    """Seconds and megabytes from the set-up to the first gradient, if one factor sorts."""
    spec, data, params = ageing(n_obs)
    functions = {name: factor.transition_function for name, factor in spec.factors.items()}

    @wraps(functions["s0"])
    def sorting(states: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        return jnp.sort(functions["s0"](states, params)[None].repeat(2))[0]

    workload = spec.with_transition_functions(functions | {"s0": sorting}), data, params
    timings = []
    added = added_megabytes(
        lambda: timings.append(once(lambda: gradient_call(contender, workload)()))
    )
    return timings[0].seconds, added


def _likelihoods(options: Options) -> None:
    n_obs, rows = 200 if options.quick else 17_776, []

    def add(case: str, added: float | None, goal: float) -> None:
        if added is not None:
            rows.append([case, number(added), verdict(added < goal, number(goal))])

    progress("Memory: whole likelihoods")
    if options.selects("ageing, gradient"):
        added = in_fresh_process(gradient_footprint, ageing, n_obs)
        add(f"ageing({n_obs}), `loglike_and_gradient`", added, AGEING_GOAL)
    if options.selects("ageing, state extraction"):
        added, frames = in_fresh_process(states_footprint, n_obs)
        add(f"ageing({n_obs}), state extraction", added, STATES_GOAL * frames)
    if options.selects("chs, Hessian"):
        add("chs, `jax.hessian` under `jit`", in_fresh_process(hessian_footprint), HESSIAN_GOAL)
    print_table("Peak memory added by a first call (MB)", ["case", OURS, "target"], rows)


def _unfused(options: Options) -> None:
    progress("Memory: unfusable ageing")
    rows = [
        [name, *map(number, in_fresh_process(unfused_footprint, name, 200))]
        for name in options.contenders(tuned=False)
        if name in (OURS, SKILLMODELS)
    ]
    print_table("An unfusable ageing(200), to its first gradient", ["", "s", "MB added"], rows)


def _predicts(options: Options) -> None:
    rows = []
    for kind, gradient in product(KINDS, MODES):
        case = PredictCase(kind, 4, 10_000 if options.quick else 100_000)
        label = f"{case}, {MODES[gradient]}"
        if not options.selects(label):
            continue
        progress(f"Memory: {label}")
        ours, outputs = in_fresh_process(predict_footprint, case, OURS, gradient)
        theirs = None
        if not options.ours_only:
            theirs, _ = in_fresh_process(predict_footprint, case, SKILLMODELS, gradient)
        figures = map(number, (outputs, theirs, ours))
        rows.append([label, *figures, number(ratio(theirs, ours), "×")])
    header = ["case", "outputs", SKILLMODELS, OURS, "ratio"]
    print_table("Peak memory added by a predict (MB)", header, rows)


def run(options: Options) -> None:
    _predicts(options)
    _likelihoods(options)
    if options.selects("ageing, unfusable") and not options.quick:
        _unfused(options)
