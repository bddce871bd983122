"""Start values from the means and pairwise covariances of the data.

1. `moments` takes the controls out of the measurements, and correlates what is left.
2. `factors` explains these correlations by factors of mean 0 and variance 1.
3. `measurement` gives each factor the scale and location that the normalisations imply.
4. `transitions` regresses each period's factors on those before.

The first two steps know no units, so the guess moves with the units of the data.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from skillmodels_rs._filter.model import Data, Model, Positions
from skillmodels_rs._start import factors, limited, measurement, moments, terms, transitions
from skillmodels_rs._start.guess import Floats, Guess


# The products are small, and BLAS's threads can take fifty times as long on a busy machine.
@ThreadpoolController().wrap(limits=1, user_api="blas")  # type: ignore[untyped-decorator]
def first_guess(
    model: Model,
    data: Data,
    names: pd.MultiIndex,
    functions: Sequence[str | None],
    given: Floats,
    ties: Positions,
) -> Floats:
    """A value for each parameter. All components get the same initial distribution.

    Args:
        model: The model.
        data: Its data.
        names: The index of the template.
        functions: Each latent factor's built-in transition, or None for a user's function.
        given: The values to keep, and NaN where one is wanted.
        ties: A class for each parameter. Those of one class get one value.
    """
    guess = Guess(given, ties)
    variables, labels = (names.levels[k].to_numpy()[names.codes[k]] for k in (2, 3))
    equations = terms.equations(model, labels, functions)
    found = moments.measure(model, limited.unlimited(model, data), guess)
    standard = factors.fit(model, found, guess)
    found, standard = factors.with_stand_ins(found, standard, variables[model.meas_sds])
    found, standard = limited.as_responses(model, data, found, standard, guess)
    regressions = transitions.regress(standard)

    scales = measurement.fit_scales(model, found, standard, regressions.slopes, equations, guess)
    locations = measurement.pinned_locations(model, found, standard, guess)
    means, first = locations.means, standard.nodes[0]
    if model.n_periods > 1:
        means = transitions.fit(model, standard, regressions, equations, scales, locations, guess)
        inputs = terms.input_names(model, labels, functions)
        transitions.fit_control_function(model, labels, inputs, regressions, scales, means, guess)
    measurement.fit_errors(model, found, standard, scales, means, guess)
    correlations = factors.positive_definite(standard.correlations[np.ix_(first, first)])
    measurement.fit_initial(model, correlations, scales, means, guess)
    return np.where(np.isnan(given), guess[np.arange(model.n_params)], given)
