"""A variable's origin and unit change no other estimate, and no other error."""

import numpy as np
import panels
import pytest
from models import Design
from panels import fit

pytestmark = pytest.mark.filterwarnings("ignore::skillmodels_rs.FitWarning")


def _assert_same(result, expected, units):
    """`units` has, for each parameter that is compared, the factor by which it grows."""
    assert result.converged
    found, wanted = (own.summary().loc[units.index] for own in (result, expected))
    assert found["status"].equals(wanted["status"])
    gaps = (found["value"] / units - wanted["value"]) / wanted["standard_error"]
    assert gaps.abs().max() < 0.05
    np.testing.assert_allclose(found["standard_error"] / units, wanted["standard_error"], 0.01)


@pytest.mark.parametrize("seed", range(12))
def test_random_shifts_and_units(seed):
    rng = np.random.default_rng(seed)
    functions = rng.choice(
        ["linear", "linear", "translog", "linear_and_squares"], rng.integers(1, 3)
    )
    design = Design(
        600,
        tuple(functions.tolist()),
        n_periods=int(rng.integers(2, 4)),
        n_controls=int(rng.integers(1, 3)),
        n_observed=int(rng.integers(2)),
        missing=rng.choice([0, 0.1]),
        seed=seed,
    )
    spec, data = design.spec(), design.simulate()
    scales = {name: 10 ** rng.uniform(-1.5, 3) for name in data}
    moved = data.copy()
    for name in data:
        # A control's origin moves the factors' means, and a float cannot hold the constant of a
        # quadratic about a mean of more than 1e5 sds.
        digits = 5 if name not in design.controls else 8 if set(functions) == {"linear"} else 6
        shift = rng.choice([-1, 1]) * 10 ** rng.uniform(digits - 2, digits) * data[name].std()
        moved[name] = (data[name] + shift) * scales[name]
    # A factor has the unit of its first measurement.
    scales |= {name: scales[f"{name}_m0"] for name in design.latent} | {"-": 1}

    def unit(entry):
        """NaN for levels, and for the slopes that a polynomial has at zero."""
        category, _, name, term = entry
        if term == "constant" or category.startswith(("initial", "mixture")):
            return np.nan
        if category == "transition" and functions[design.latent.index(name)] != "linear":
            factors = term.split(" * ") if "**" not in term else [term[:-5]] * 2
            return scales[name] / np.prod([scales[x] for x in factors]) if factors[1:] else np.nan
        return scales[name] / scales[term]

    expected = fit(spec, data)
    units = expected.params.index.to_series().map(unit).dropna()
    _assert_same(fit(spec, moved), expected, units[expected.se().notna()])


@pytest.mark.parametrize(("first", "count"), [(1985, 11), (20040101, 28)])
def test_dates_and_their_squares_are_ordinary_controls(first, count):
    data = panels.simulate(1500)
    x = np.random.default_rng(1).integers(count, size=1500)[panels.ids(data)] * 1.0
    spec = panels.spec("translog", controls=("x", "square")[: 1 + (first < 1e4)])
    near, far = (fit(spec, data.assign(x=own, square=own**2)) for own in (x, x + first))
    is_compared = near.se().notna() & near.params.index.isin(["loadings", "meas_sds"], level=0)
    _assert_same(far, near, is_compared[is_compared] * 1.0)
