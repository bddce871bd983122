"""How near the predicts come to the machine's limits, and what AVX2 gives."""

from functools import partial

import jax
import numpy as np
import skillmodels_rs
from contenders import PredictCase, gradient_call
from harness import OURS, Options, measure, number, print_table, progress
from isolation import in_fresh_process
from models import MODELS
from workloads import WORKLOADS

SIDE = 2000
CASES = [(kind, n) for kind in ("linear", "translog") for n in (2, 4, 8)]
NARROW = "chs", "cnlsy", "linear4", "translog6", "ageing", "custom3", "general_ces2"


def _multiply_adds(kind: str, n: int) -> int:
    """In one row with a triangular root: those that the formulas need, without any guard."""
    triangle = n * (n + 1) // 2
    if kind == "linear":
        return n * n + n * triangle + n**3
    each_output = n * n + 2 * triangle + n * (n + 1) * (n + 2) // 6
    return n * each_output + (2 * n + 1) * (n * n + 3 * n)


def _limits(options: Options) -> None:
    budget, matrix = 4 * options.budget, jax.device_put(np.ones((SIDE, SIDE)))
    peak = SIDE**3 / measure(partial(jax.jit(lambda x: x @ x), matrix), budget).seconds
    rows = []
    for case in (PredictCase(kind, n, rows) for kind, n in CASES for rows in (20_000, 200_000)):
        if not options.selects(str(case)):
            continue
        progress(f"Limits: {case}")
        varied, fixed = case.arguments()
        seconds = measure(partial(case.predict(OURS), **varied, **fixed), budget).seconds
        beliefs = varied["states"], varied["upper_chols"]
        copy = measure(partial(jax.tree.map, np.copy, beliefs), budget).seconds
        share = _multiply_adds(case.kind, case.n) * case.rows / seconds / peak
        rows.append([str(case), number(1e3 * seconds), f"{share:.0%}", f"{copy / seconds:.0%}"])
    header = ["case", "ms", "of a matrix product's arithmetic rate", "of a copy's speed"]
    print_table(f"NumPy predicts, where a product does {number(peak / 1e9)}e9 FMA/s", header, rows)


def _gradient_seconds(names: list[str], budget: float) -> list[float]:
    calls = (gradient_call(OURS, (WORKLOADS | MODELS)[name]()) for name in names)
    return [measure(call, budget).seconds for call in calls]


def _narrower_vectors(options: Options) -> None:
    if skillmodels_rs.info()["instruction_set"] != "avx512":
        return
    progress("Limits: AVX2")
    names = list(filter(options.selects, NARROW[:2] if options.quick else NARROW))
    wide, narrow = (
        in_fresh_process(
            _gradient_seconds, names, options.budget, environ={"SKILLMODELS_RS_SIMD": s}
        )
        for s in ("avx512", "avx2")
    )
    rows = [
        [name, number(1e3 * fast), number(1e3 * slow), number(slow / fast, "×")]
        for name, fast, slow in zip(names, wide, narrow, strict=True)
    ]
    print_table(
        "`loglike_and_gradient` by instruction set (ms)", ["case", "AVX-512", "AVX2", "ratio"], rows
    )


def run(options: Options) -> None:
    _limits(options)
    _narrower_vectors(options)
