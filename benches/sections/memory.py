"""The peak resident memory that one call adds to a fresh process."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
from contenders import KINDS, MODES, PredictCase, gradient_call
from harness import (
    OURS,
    SKILLMODELS,
    Options,
    number,
    print_table,
    progress,
    ratio,
    verdict,
)
from isolation import MEGABYTE, added_megabytes, in_fresh_process
from workloads import Workload, ageing

AGEING_GOAL = 300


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
    if options.selects("ageing"):
        n_obs = 200 if options.quick else 17_776
        progress("Memory: ageing")
        added = in_fresh_process(gradient_footprint, ageing, n_obs)
        if added is not None:
            goal = verdict(added < AGEING_GOAL, str(AGEING_GOAL))
            print_table(
                "Peak memory added by the first `loglike_and_gradient` (MB)",
                ["case", OURS, "target"],
                [[f"ageing({n_obs})", number(added), goal]],
            )
