"""A model as tables of positions in the parameter vector; see `src/filter/model.rs`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skillmodels_rs._filter.dynamics import Dynamics
from skillmodels_rs._filter.family import GAUSSIAN, Family

Positions = NDArray[np.intp]

# The positions of the fixed numbers, which follow the parameters.
FIXED = 1.0, 0.0
ONE, ZERO = -2, -1
# The key of coefficients that are no parameters, and switch transitions off.
SWITCHES = "__switches__"


class Data(NamedTuple):
    """Arrays with a row for each individual."""

    measurements: Any
    """(n_obs, n_updates)."""
    controls: Any
    """(n_obs, n_periods, n_controls)."""
    observed_factors: Any
    """(n_obs, n_periods − 1, n_observed)."""


def _values(positions: Positions) -> list[dict[str, float]]:
    return [
        {"param": position} if position >= 0 else {"fixed": FIXED[position]}
        for position in positions.ravel().tolist()
    ]


@dataclass(frozen=True, eq=False)
class Model:
    n_params: int
    weights: Positions
    """(n_mixtures,). The next two also have a row for each component."""
    states: Positions
    upper_chols: Positions
    periods: NDArray[np.intp]
    """(n_updates,), in ascending order. The next five also have a row for each update."""
    is_anchoring: NDArray[np.bool_]
    families: tuple[Family, ...]
    loadings: Positions
    controls: Positions
    meas_sds: Positions
    anchoring_scaling_factors: Positions
    """(n_periods, n_all), like the constants."""
    anchoring_constants: Positions
    shock_sds: Positions
    """(n_periods − 1, n). The coefficients also have a row for each transition."""
    coefficients: Mapping[str, Positions]
    dynamics: Dynamics
    sigma_scaling_factor: float
    sigma_weights: NDArray[np.float64]
    clipping: Mapping[str, Mapping[str, float] | None]
    own_coefficients: Mapping[str, Positions]
    """A transition that is switched off must stay finite, so in `coefficients` it reads those of
    the half-period in which it acts. Here it has its own."""

    @property
    def n_periods(self) -> int:
        return len(self.anchoring_constants)

    @property
    def n_observed(self) -> int:
        return self.dynamics.n_all_factors - len(self.dynamics.latent_factors)

    def updates(self, period: int) -> range:
        return range(*np.searchsorted(self.periods, [period, period + 1]))

    @property
    def is_limited(self) -> bool:
        return any(family != GAUSSIAN for family in self.families)

    @property
    def probit_sds(self) -> Positions:
        return self.meas_sds[[family.is_discrete for family in self.families]]

    @cached_property
    def described_families(self) -> str:
        return json.dumps([own.description for own in self.families] if self.is_limited else None)

    @property
    def native_fields(self) -> str:
        """The entries of a kernel's description that say what the model is."""
        return f'"model":{self.description},"families":{self.described_families}'

    @property
    def is_fused(self) -> bool:
        return self.description is not None

    @cached_property
    def description(self) -> str | None:
        """The model for the native filter, or None if its transition cannot be fused."""
        if self.dynamics.transition is None:
            dynamics: Any = {"linear": {"is_constant": self.dynamics.is_constant}}
        elif fused := self.dynamics.transition.fused:
            dynamics = {
                "unscented": {
                    "transition": fused.description,
                    "sigma_scaling_factor": self.sigma_scaling_factor,
                    "sigma_weights": self.sigma_weights.tolist(),
                }
            }
        else:
            return None
        return self._described(dynamics)

    @property
    def outline(self) -> str:
        """The description without the transition, which says what each parameter does."""
        return self._described({"linear": {"is_constant": self.dynamics.is_constant}})

    def _described(self, dynamics: Any) -> str:
        description = {
            "n_params": self.n_params,
            "n_controls": self.controls.shape[1],
            "n_observed": self.n_observed,
            "components": list(map(self._component, range(len(self.weights)))),
            "periods": list(map(self._period, range(self.n_periods))),
            "steps": list(map(self._step, range(self.n_periods - 1))),
            "dynamics": dynamics,
            "clipping": self.clipping,
        }
        return json.dumps(description, separators=(",", ":"))

    def _component(self, m: int) -> dict[str, Any]:
        return {
            "weight": _values(self.weights)[m],
            "state": _values(self.states[m]),
            "upper_chol": _values(self.upper_chols[m]),
        }

    def _measurement(self, k: int) -> dict[str, Any]:
        (factors,) = np.nonzero(self.loadings[k] != ZERO)
        loadings = _values(self.loadings[k, factors])
        return {
            "loadings": list(zip(factors.tolist(), loadings, strict=True)),
            "controls": _values(self.controls[k]),
            "sd": _values(self.meas_sds[k])[0],
            "is_anchoring": bool(self.is_anchoring[k]),
        }

    def _period(self, t: int) -> dict[str, Any]:
        latent = slice(self.states.shape[1])
        return {
            "measurements": list(map(self._measurement, self.updates(t))),
            "anchoring_scaling_factors": _values(self.anchoring_scaling_factors[t, latent]),
            "anchoring_constants": _values(self.anchoring_constants[t, latent]),
        }

    def _step(self, t: int) -> dict[str, Any]:
        coefficients = [self.coefficients[key][t] for key in self.dynamics.lengths]
        return {
            "shock_sds": _values(self.shock_sds[t]),
            "coefficients": _values(np.concatenate(coefficients)),
        }
