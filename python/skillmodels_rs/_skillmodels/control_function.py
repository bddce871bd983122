"""The restrictions that identify a control function.

skillmodels gives investment two equations: its transition, and the first stage whose residual
enters production. The residual is investment's own shock only if they are the same equation.
"""

from functools import partial
from typing import Any

import optimagic as om
import pandas as pd
from skillmodels import ModelSpec
from skillmodels.common.constraints import FixedConstraintWithValue, select_by_loc

from skillmodels_rs._skillmodels import model, predict


def constraints(spec: ModelSpec) -> list[Any]:
    processed = predict.process(spec)
    if (control := processed.endogenous_factors_info.control_function) is None:
        raise ValueError("`model_spec` has no control function. Add one with `with_correction`.")
    name = control.investment_factor
    if spec.factors[name].transition_function != "linear":
        raise ValueError(
            f'In `model_spec`, the `transition_function` of {name!r} must be "linear", as it is '
            "the first stage."
        )
    index, fixed, tied = model.params_index(processed), {}, []
    entries = {f"{a}-{b}" for x in spec.factors for a, b in ((name, x), (x, name))}
    for entry in index.tolist():
        category, t, owner, term = entry
        # Nothing measures or reads investment before the first period.
        if (category, term) == ("initial_states", name):
            fixed[entry] = 0.0
        elif category == "initial_cholcovs" and term in entries:
            fixed[entry] = float(term == f"{name}-{name}")
        # Investment is chosen in the even half-periods, and the residual acts in the odd ones.
        elif category == "investment_eq" and t % 2 == 0:
            fixed[entry] = 0.0
        elif (category, owner) == ("transition", name) and t % 2 == 0:
            if (twin := ("investment_eq", t + 1, name, term)) in index:
                tied.append([entry, twin])
            else:
                fixed[entry] = 0.0
    return [FixedConstraintWithValue(loc=loc, value=value) for loc, value in fixed.items()] + [
        om.EqualityConstraint(partial(select_by_loc, loc=pd.MultiIndex.from_tuples(pair)))
        for pair in tied
    ]


def advice(unidentified: pd.MultiIndex) -> str:
    """For the warning that names these parameters."""
    is_cause = unidentified.isin(["investment_eq"], level=0).any()
    return (
        "\nA control function needs restrictions. Pass "
        "`constraints=skillmodels_rs.control_function_constraints(model_spec)`."
    ) * bool(is_cause)
