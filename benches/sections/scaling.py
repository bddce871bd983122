"""How our time and memory grow with the rows, and with `vmap` over parameters."""

from collections.abc import Callable
from functools import partial
from itertools import product

import jax
import numpy as np
from contenders import KINDS, MODES, PredictCase, gradient_call, jitted
from harness import (
    OURS,
    Options,
    largest_error,
    measure,
    number,
    print_table,
    progress,
    verdict,
)
from isolation import added_megabytes, in_fresh_process
from workloads import linear4

from sections.memory import predict_footprint

N_SETS = 50
Cost = tuple[float, float | None]
Row = list[str]


def _row(label: str, before: float, after: float, limit: float | None) -> Row:
    growth = after / before if before > 0 else None
    goal = verdict(growth <= limit, f"{limit:g}×") if growth and limit else "–"
    return [label, number(before), number(after), number(growth, "×"), goal]


def _predict_cost(kind: str, gradient: bool, budget: float, rows: int) -> Cost:
    case = PredictCase(kind, 4, rows)
    added, _ = predict_footprint(case, OURS, gradient)
    return measure(case.call(OURS, gradient=gradient), budget).seconds, added


def _sum_cost(budget: float, rows: int) -> Cost:
    """What the caches and fresh pages do to the cheapest function of the same arrays."""
    varied, _ = jax.device_put(PredictCase("linear", 4, rows).arguments())
    add_one = jax.jit(lambda *beliefs: [array + 1 for array in beliefs])
    return measure(partial(add_one, varied["states"], varied["upper_chols"]), budget).seconds, None


def _likelihood_cost(budget: float, n_obs: int) -> Cost:
    call = gradient_call(OURS, linear4(n_obs))
    seconds = measure(call, budget).seconds
    # Measured on a later call, so that the compiler's memory does not hide the growth.
    return seconds, added_megabytes(call)


def _tenfold(
    label: str,
    cost: Callable[[int], Cost],
    size: int,
    limits: tuple[float | None, float | None],
) -> list[Row]:
    progress(f"Scaling: {label}")
    (time, memory), (more_time, more_memory) = (
        in_fresh_process(cost, n) for n in (size, 10 * size)
    )
    label = f"{label}, from {size:,}"
    rows = [_row(f"{label}: ms", 1e3 * time, 1e3 * more_time, limits[0])]
    if memory is not None and more_memory is not None:
        rows.append(_row(f"{label}: MB", memory, more_memory, limits[1]))
    return rows


def _mapped(case: PredictCase, options: Options) -> Row:
    varied, fixed = jax.device_put(case.arguments())
    coeffs = varied.pop("trans_coeffs")
    sets = [
        {"trans_coeffs": jax.tree.map(partial(jax.numpy.multiply, scale), coeffs)}
        for scale in np.linspace(0.9, 1.1, N_SETS)
    ]
    stacked = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *sets)
    shared = varied | fixed
    single = jitted(case.predict(OURS), gradient=False)
    batched = jax.jit(jax.vmap(single, in_axes=(0, None)))
    looped = measure(lambda: [single(one, shared) for one in sets], options.budget)
    mapped = measure(lambda: batched(stacked, shared), options.budget)
    expected = jax.tree.map(lambda *leaves: np.stack(leaves), *looped.result)
    error = options.check(f"vmap: {case}", largest_error(mapped.result, expected), 1e-12)
    return [*_row(str(case), 1e3 * looped.seconds, 1e3 * mapped.seconds, 1), error]


def run(options: Options) -> None:
    shrink = 20 if options.quick else 1
    # The first large calls meet memory that the system has yet to touch.
    rows, budget = [], 10 * options.budget
    for kind, gradient in product(KINDS, MODES):
        if options.selects(label := f"{kind}, n=4, {MODES[gradient]}"):
            cost = partial(_predict_cost, kind, gradient, budget)
            rows += _tenfold(label, cost, 100_000 // shrink, (12, 12))
    if options.selects(label := "for scale: adding 1 to the beliefs in JAX"):
        rows += _tenfold(label, partial(_sum_cost, budget), 100_000 // shrink, (None, None))
    if options.selects(label := "linear4, loglike_and_gradient"):
        cost = partial(_likelihood_cost, budget)
        rows += _tenfold(label, cost, 5000 // shrink, (11, None))
    growth = ["ratio", "at most"]
    print_table("Ten times the rows", ["case", "before", "after", *growth], rows)

    cases = [PredictCase(kind, 4, 4000 // shrink) for kind in KINDS]
    print_table(
        f"`vmap` over {N_SETS} parameter sets (ms)",
        ["case", f"{N_SETS} calls", "vmap", *growth, "difference"],
        [_mapped(case, options) for case in cases if options.selects(f"vmap {case}")],
    )
