"""`kalman_update`, through `jax.jit` and on NumPy arrays."""

from functools import partial

import jax
import numpy as np
import skillmodels_rs
from contenders import MODES, Arguments, jitted, random_moments, with_covariances
from harness import OURS, SKILLMODELS, Call, Options, Race, Target, print_targets
from skillmodels.chs import kalman_filters

UPDATES = {
    OURS: skillmodels_rs.kalman_update,
    SKILLMODELS: kalman_filters.kalman_update,
}
# Factors, mixture components and individuals.
SIZES = (2, 1, 100), (2, 1, 20_000), (4, 1, 4000), (4, 3, 20_000), (8, 2, 4000)


def _arguments(n: int, n_mixtures: int, n_obs: int) -> tuple[Arguments, Arguments]:
    rng = np.random.default_rng(n)
    moments = {
        name: array.reshape(n_obs, n_mixtures, *array.shape[2:])
        for name, array in random_moments(rng, n, n_obs * n_mixtures).items()
    }
    varied = moments | {
        "loadings": rng.uniform(0.2, 1.0, n),
        "control_params": rng.normal(size=2),
        "meas_sd": np.asarray(0.6),
        "log_mixture_weights": np.log(rng.dirichlet([5] * n_mixtures, n_obs)),
    }
    fixed = {
        "measurements": np.where(rng.random(n_obs) < 0.1, np.nan, rng.normal(size=n_obs)),
        "controls": rng.normal(size=(n_obs, 2)),
    }
    return varied, fixed


def _numpy_call(varied: Arguments, fixed: Arguments) -> Call:
    return lambda: (UPDATES[OURS](**varied, **fixed), None)


def run(options: Options) -> None:
    targets = []
    for gradient, mode in MODES.items():
        race = Race(f"Update, {mode}", options)
        for size in SIZES[:2] if options.quick else SIZES:
            case = "n={}, mixtures={}, rows={}".format(*size)
            if not options.selects(case):
                continue
            arguments = _arguments(*size)
            calls: dict[str, Call] = {
                name: partial(jitted(UPDATES[name], gradient=gradient), *jax.device_put(arguments))
                for name in options.contenders()
                if name in UPDATES
            }
            if not gradient:
                calls["ours, NumPy"] = _numpy_call(*arguments)
            race.run(case, calls, with_covariances)
        race.print()
        targets.append(Target(f"{mode}, over skillmodels", race.speedups(SKILLMODELS), 1))
    print_targets("Update, against the targets", targets)
