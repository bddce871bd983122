"""Both predicts, through `jax.jit` and on NumPy arrays."""

from itertools import product

import jax
from contenders import KINDS, MODES, PredictCase, with_covariances
from harness import OURS, SKILLMODELS, TUNED, Call, Options, Race, Target, print_targets

LARGE = 4000
# Over skillmodels, in geometric mean and at worst, and over tuned JAX at worst.
GOALS = {False: (30, 12, 2), True: (28, 12, 3)}


def _numpy_call(case: PredictCase) -> Call:
    predict, (varied, fixed) = case.predict(OURS), case.arguments()
    return lambda: (predict(**varied, **fixed), None)


def run(options: Options) -> None:
    factors = (2, 4) if options.quick else (2, 3, 4, 6, 8)
    rows = (100, LARGE) if options.quick else (1, 100, LARGE, 20_000, 100_000)
    grid = map(PredictCase._make, product(KINDS, factors, rows))
    cases = [case for case in grid if options.selects(str(case))]
    large = [str(case) for case in cases if case.rows >= LARGE]
    small = [str(case) for case in cases if case.rows < LARGE]
    targets = []
    for gradient, mode in MODES.items():
        race = Race(f"Predict, {mode}", options)
        for case in cases:
            contenders = options.contenders(tuned=case.rows >= LARGE)
            calls = {name: case.call(name, gradient=gradient) for name in contenders}
            if not gradient:
                calls["ours, NumPy"] = _numpy_call(case)
            race.run(str(case), calls, with_covariances)
        race.print()
        jax.clear_caches()
        mean, worst, worst_tuned = GOALS[gradient]
        targets += [
            Target(
                f"{mode}, over skillmodels",
                race.speedups(SKILLMODELS, large),
                worst,
                mean,
            ),
            Target(f"{mode}, over tuned JAX", race.speedups(TUNED, large), worst_tuned),
            Target(
                f"{mode}, small batches, over skillmodels",
                race.speedups(SKILLMODELS, small),
                1,
            ),
        ]
    print_targets("Predict, against the targets", targets)
