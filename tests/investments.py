"""Parents who invest more when they know that their child will do well anyway."""

import numpy as np
import pandas as pd
from skillmodels import CorrectionSpec, ModelSpec
from workloads import factor

EFFECT, PERSISTENCE, RESPONSE = 0.25, 0.6, 0.3
SKILL, INV = (tuple(f"{name}{j}" for j in range(3)) for name in ("skill", "inv"))


def spec(is_corrected=True):
    inv = factor([INV, INV, ()], "linear", is_endogenous=True)
    model = ModelSpec({"skill": factor([SKILL] * 3, "linear"), "inv": inv})
    return model.with_correction("inv", CorrectionSpec(("income",))) if is_corrected else model


def simulate(n, seed=0):
    rng = np.random.default_rng(seed)
    skill, periods = rng.normal(size=n), []
    for _ in range(3):
        income, news = rng.normal(size=(2, n))
        inv = RESPONSE * skill + 0.6 * income + 0.7 * news
        measures = rng.normal(np.column_stack([skill] * 3 + [inv] * 3), 0.5)
        periods.append(pd.DataFrame(measures, columns=[*SKILL, *INV]).assign(income=income))
        skill = rng.normal(PERSISTENCE * skill + EFFECT * inv + 0.4 * news, 0.4)
    return pd.concat(periods, keys=range(3)).swaplevel().rename_axis(["id", "period"])
