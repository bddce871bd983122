"""One factor with binary or ordered items, and its exact likelihood on a grid."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import skillmodels_rs
from jax.scipy.stats import norm
from skillmodels import FactorSpec, ModelSpec

GRID, WIDTH = np.linspace(-7, 7, 141, retstep=True)


@dataclass(frozen=True)
class Scale:
    """The factor is standard normal in each period. The items are the same in all."""

    n_items: int
    n_periods: int
    loading: float
    slope: float = 0.0
    n_categories: int = 2

    def simulate(self, n_obs: int, seed: int = 0) -> np.ndarray:
        """The answers, (n_obs, n_periods, n_items)."""
        rng, reach = np.random.default_rng(seed), 1.5 if self.n_items > 3 else 0.9
        path = [rng.normal(size=n_obs)]
        for _ in range(self.n_periods - 1):
            path.append(rng.normal(self.slope * path[-1], np.sqrt(1 - self.slope**2)))
        ease = np.linspace(reach, -reach, self.n_items)
        responses = rng.normal(self.loading * (np.stack(path, axis=1)[..., None] + ease))
        return np.digitize(responses, np.arange(self.n_categories - 1) - self.n_categories / 2 + 1)

    def fit(self, answers: np.ndarray) -> "skillmodels_rs.FitResult":
        names = tuple(f"item{k:02}" for k in range(self.n_items))
        index = pd.MultiIndex.from_product(map(range, answers.shape[:2]))
        data = pd.DataFrame(answers.reshape(-1, self.n_items), index, names)
        factor = FactorSpec((names,) * self.n_periods, transition_function="linear")
        spec = ModelSpec({"f": factor}, stagemap=(0,) * (self.n_periods - 1))
        declared = dict.fromkeys(names, skillmodels_rs.OrderedProbitMeasurement(self.n_categories))
        fixed = {
            ("initial_states", 0, "mixture_0", "f"): 0,
            ("initial_cholcovs", 0, "mixture_0", "f-f"): 1,
        }
        for t in range(self.n_periods - 1):
            fixed |= {
                ("transition", t, "f", "constant"): 0,
                ("shock_sds", t, "f", "-"): np.sqrt(1 - self.slope**2),
            }
        return skillmodels_rs.fit(spec, data, fixed_params=fixed, measurement_models=declared)

    def exact(self, index: pd.MultiIndex, answers: np.ndarray, params: jax.Array) -> jax.Array:
        def read(category: str, *shape: int) -> jax.Array:
            return params[index.isin([category], level=0)].reshape(self.n_periods, *shape)

        means = read("controls", -1, 1, 1) + read("loadings", -1, 1, 1) * GRID
        below = norm.cdf(read("cutpoints", self.n_items, -1, 1) - means)
        logs = jnp.log(jnp.diff(below, axis=2, prepend=0, append=1).clip(1e-300))
        mass = norm.pdf(GRID) * WIDTH
        for t in range(self.n_periods):
            if t:
                slope, sd = (
                    params[index.get_loc(x)]
                    for x in (("transition", 0, "f", "f"), ("shock_sds", 0, "f", "-"))
                )
                mass = mass @ norm.pdf(GRID, slope * GRID[:, None], sd) * WIDTH
            chosen = np.eye(self.n_categories)[answers[:, t]]
            mass = mass * jnp.exp(jnp.tensordot(chosen, logs[t], 2))
        return jnp.log(mass.sum(axis=1)).sum()

    def distance(self, n_obs: int) -> float:
        """The largest one between our estimates and the exact maximum, in standard errors."""
        answers = self.simulate(n_obs)
        result = self.fit(answers)
        index, ours = result.params.index, result.params["value"].to_numpy()
        gradient = jax.jit(jax.grad(lambda params: self.exact(index, answers, params)))
        covariance, params = result.cov("hessian").fillna(0).to_numpy(), ours
        errors = result.se().to_numpy()
        # Newton's method, with our Hessian in place of the exact one.
        for _ in range(50):
            params = params + (step := covariance @ np.nan_to_num(gradient(params)))
            if np.nanmax(np.abs(step) / errors) < 1e-3:
                return float(np.nanmax(np.abs(params - ours) / errors))
        raise RuntimeError(f"The exact maximum of {self} was not found.")
