"""From a wide survey frame to the filter's arrays."""

from functools import partial

import numpy as np
import pandas as pd
from harness import OURS, SKILLMODELS, Options, Race, Target, print_targets
from skillmodels.common.process_data import process_data
from skillmodels.common.process_model import process_model
from skillmodels_rs._data.reader import read
from skillmodels_rs._skillmodels.model import needs
from workloads import ageing

N_UNUSED = 150


def _survey(data: pd.DataFrame, n_obs: int) -> pd.DataFrame:
    """`data` repeated up to `n_obs` individuals. The unused columns share their memory."""
    index = pd.MultiIndex.from_product([range(n_obs), data.index.levels[1]], names=data.index.names)
    used = {name: np.resize(data[name].to_numpy(), len(index)) for name in data}
    unused = dict.fromkeys((f"unused_{k}" for k in range(N_UNUSED)), np.ones(len(index)))
    return pd.DataFrame(used | unused, index, copy=False)


def _ours(frame, processed):
    return read(frame, needs(processed)).arrays().measurements.T


def _theirs(frame, processed):
    return process_data(
        frame,
        has_endogenous_factors=False,
        labels=processed.labels,
        update_info=processed.update_info,
        anchoring_info=processed.anchoring,
    )["measurements"]


def run(options: Options) -> None:
    spec, data, _ = ageing(200)
    processed, n_obs = process_model(spec), 200 if options.quick else 17776
    race = Race(f"Reading `ageing` with {N_UNUSED} unused columns", options, tolerance=0)
    readers = {OURS: _ours, SKILLMODELS: _theirs}
    for n, names in ((n_obs, options.contenders(tuned=False)), (10 * n_obs, [OURS])):
        if options.selects(case := f"ageing, n={n}"):
            # skillmodels is slower on a frame that is not in one block, which a copy is.
            frame = _survey(data, n).copy(deep=SKILLMODELS in names)
            calls = {
                name: partial(readers[name], frame, processed) for name in names if name in readers
            }
            race.run(case, calls, comparable=lambda table: np.nan_to_num(table[:, :n_obs]))
    race.print()
    print_targets("Reading", [Target("over skillmodels", race.speedups(SKILLMODELS), worst=10)])
