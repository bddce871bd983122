"""A generator of models, and named ones that differ from the workloads in many ways.

A `Design` describes a model; calling it gives (model_spec, data, params), seeded. The
panel comes from a stable linear process, whatever the transitions: a likelihood
costs the same whether or not its model is true.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from skillmodels import AnchoringSpec, ModelSpec
from skillmodels.common.decorators import register_params
from workloads import Overrides, Workload, complete_params, factor, kinked, rounded

Transition = str | Callable[..., jax.Array]


@register_params(params=["f0", "f1", "ceiling", "constant"])
def saturating(f0: jax.Array, f1: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
    """A user's function: the returns to `f1` level off."""
    returns = params["ceiling"] * jnp.tanh(params["f1"] * f1)
    return params["constant"] + params["f0"] * f0 + returns


@register_params(params=["f0", "f1", "f2", "constant"])
def gated(states: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
    """A user's function: `f2` pays off only where `f0` is high."""
    payoff = jax.nn.sigmoid(params["f0"] + states[0]) * jax.nn.softplus(states[2])
    return params["constant"] + params["f1"] * states[1] + params["f2"] * payoff


def factor_names(n_factors: int) -> tuple[str, ...]:
    return tuple(f"f{k}" for k in range(n_factors))


@dataclass(frozen=True)
class Design:
    """A model whose latent factors f0, f1, ... have the given `transitions`."""

    n_obs: int
    transitions: tuple[Transition, ...]
    n_periods: int = 4
    n_mixtures: int = 1
    n_indicators: int = 3
    n_observed: int = 0
    n_controls: int = 0
    missing: float = 0.0
    """The share of measurements that are missing at random."""
    attrition: float = 0.0
    """The share of individuals who leave for good after each period."""
    cross_loadings: bool = False
    """Whether each factor also loads on the next one's last indicator."""
    anchored: bool = False
    """Whether f0 is anchored on an outcome."""
    seed: int = 0

    def __call__(self) -> Workload:
        spec, data = self.spec(), self.simulate()
        return spec, data, complete_params(spec, data, self._ces_coefficients())

    @property
    def latent(self) -> tuple[str, ...]:
        return factor_names(len(self.transitions))

    @property
    def observed(self) -> tuple[str, ...]:
        return tuple(f"z{k}" for k in range(self.n_observed))

    @property
    def controls(self) -> tuple[str, ...]:
        return tuple(f"x{k}" for k in range(self.n_controls))

    def _indicators(self, k: int) -> tuple[str, ...]:
        """The names of the measurements that load on factor `k`."""
        own = tuple(f"f{k}_m{j}" for j in range(self.n_indicators))
        if self.cross_loadings and k + 1 < len(self.transitions):
            return (*own, f"f{k + 1}_m{self.n_indicators - 1}")
        return own

    def spec(self) -> ModelSpec:
        anchoring = AnchoringSpec(
            outcomes={"f0": "outcome"}, free_constant=True, free_loadings=True
        )
        return ModelSpec(
            factors={
                name: factor([self._indicators(k)] * self.n_periods, transition)
                for k, (name, transition) in enumerate(
                    zip(self.latent, self.transitions, strict=True)
                )
            },
            observed_factors=self.observed,
            controls=self.controls,
            anchoring=anchoring if self.anchored else None,
            n_mixtures=self.n_mixtures,
        )

    def _ces_coefficients(self) -> Overrides:
        """Shares on the simplex and curvatures away from zero, as a CES needs."""
        inputs = (*self.latent, *self.observed)
        values = {}
        for name, transition in zip(self.latent, self.transitions, strict=True):
            if isinstance(transition, str) and transition.startswith("log_ces"):
                values |= {(name, "phi"): -0.4, (name, "tfp"): 1.8}
                for term in inputs:
                    values[name, term] = 0.5 / len(inputs) + 0.5 * (term == name)
                    values[name, f"sigma_{term}"] = 0.5
        return values

    def _states(self, rng: np.random.Generator) -> np.ndarray:
        """The latent factors, (n_obs, n_periods, n_factors)."""
        shape = self.n_obs, len(self.transitions)
        component = rng.integers(self.n_mixtures, size=(self.n_obs, 1))
        centre = 0.6 * (component - (self.n_mixtures - 1) / 2)
        is_constant = np.array([t == "constant" for t in self.transitions])
        path = [centre + rng.normal(scale=0.75, size=shape)]
        for _ in range(self.n_periods - 1):
            now = path[-1]
            moved = 0.6 * now + 0.2 * now.mean(axis=1, keepdims=True)
            moved += rng.normal(scale=0.4, size=shape)
            path.append(np.where(is_constant, now, moved))
        return np.stack(path, axis=1)

    def simulate(self) -> pd.DataFrame:
        rng = np.random.default_rng(self.seed)
        states = self._states(rng).reshape(-1, len(self.transitions))
        signals: dict[str, np.ndarray] = {}
        for k, state in enumerate(states.T):
            for name in self._indicators(k):
                signals[name] = signals.get(name, 0.0) + state
        if self.anchored:
            signals["outcome"] = 1.3 * states[:, 0]
        index = pd.MultiIndex.from_product(
            [range(self.n_obs), range(self.n_periods)], names=["id", "period"]
        )
        data = pd.DataFrame(signals, index=index)
        data += rng.normal(scale=0.6, size=data.shape)
        gone = rng.random((self.n_obs, self.n_periods)) < self.attrition
        gone[:, 0] = False
        gone = np.logical_or.accumulate(gone, axis=1).reshape(-1, 1)
        data = data.mask(gone | (rng.random(data.shape) < self.missing))
        for name in (*self.observed, *self.controls):
            data[name] = rng.normal(scale=0.7, size=len(data))
        return rounded(data)


MODELS: dict[str, Design] = {
    "pilot2": Design(50, ("translog", "linear"), n_periods=5),
    "register1": Design(200_000, ("linear",), n_periods=3),
    "census2": Design(50_000, ("linear_and_squares", "constant"), n_periods=3),
    "ces3": Design(
        3000,
        ("log_ces", "log_ces_with_constant", "log_ces_af"),
        n_mixtures=3,
        anchored=True,
    ),
    "general_ces2": Design(10_000, ("log_ces_general", "translog_af"), n_observed=1, n_controls=2),
    "custom3": Design(
        2000,
        (saturating, gated, kinked("f2", factor_names(3))),
        n_periods=8,
        n_mixtures=2,
    ),
    "cross5": Design(
        2000,
        ("robust_translog", *["linear"] * 4),
        n_indicators=4,
        cross_loadings=True,
    ),
    "sparse4": Design(
        4000,
        ("translog", "linear", "linear", "constant"),
        n_periods=8,
        missing=0.6,
        attrition=0.15,
    ),
    "linear10": Design(1000, ("linear",) * 10, n_periods=3, n_mixtures=2, missing=0.05),
    "wide16": Design(300, ("linear_and_squares", *["linear"] * 15), n_periods=3, n_indicators=2),
}
