"""Seeded arguments for one Kalman step, which any implementation can run."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import skillmodels_rs

# The arguments whose first axis is the individual.
ROW_ARGUMENTS = frozenset(
    {
        "states",
        "upper_chols",
        "observed_factors",
        "measurements",
        "controls",
        "log_mixture_weights",
    }
)


@dataclass(frozen=True)
class Problem:
    """The name of a step, its floating-point arguments and its other ones."""

    step: str
    arrays: dict
    static: dict

    def replace(self, **changes):
        arrays, static = dict(self.arrays), dict(self.static)
        for name, value in changes.items():
            (static if name in static else arrays)[name] = value
        return Problem(self.step, arrays, static)

    def bind(self, library=skillmodels_rs):
        """The step of `library`, as a function of `arrays` alone."""
        step = getattr(library, self.step)
        return lambda arrays: step(**self.static, **arrays)

    def run(self, interface="numpy"):
        """Our step, on NumPy arrays, on JAX arrays ("eager") or under "jit"."""
        if interface == "jit":
            return jax.jit(self.bind())(self.arrays)
        if interface == "eager":
            return self.bind()(jax.device_put(self.arrays))
        return self.bind()(self.arrays)


def affine(coeffs, points):
    """The transition that the linear predict makes of the same coefficients."""
    table = jnp.stack([coeffs[name] for name in sorted(coeffs)])
    return points @ table[:, :-1].T + table[:, -1]


def curved(coeffs, points):
    return affine(coeffs, points + 0.3 * jnp.sin(points))


def row_mixing(coeffs, points):
    """A transition that cannot be fused, and that notices any regrouping of rows."""
    return curved(coeffs, points - 0.5 * points.mean(axis=0))


def after(function):
    """The transition that applies `function` to the points, and then `affine`."""
    return lambda coeffs, points: affine(coeffs, function(points))


def sigma_arguments(n_latent, kappa=2.0):
    weights = np.r_[kappa, np.full(2 * n_latent, 0.5)] / (n_latent + kappa)
    return {
        "sigma_scaling_factor": np.sqrt(n_latent + kappa),
        "sigma_weights": weights,
    }


def _filter_state(rng, n_obs, n_mixtures, n):
    noise = rng.uniform(-1, 1, (n_obs, n_mixtures, n, n))
    return {
        "states": rng.normal(size=(n_obs, n_mixtures, n)),
        "upper_chols": 0.6 * np.eye(n) + 0.3 * np.triu(noise) / np.sqrt(n),
    }


def unscented(
    n_obs=5,
    n_latent=3,
    *,
    n_mixtures=2,
    n_observed=1,
    anchored=True,
    transition=curved,
    seed=0,
):
    rng = np.random.default_rng(seed)
    n_all = n_latent + n_observed
    table = rng.normal(size=(n_latent, n_all + 1)) * 0.3 / np.sqrt(n_all)
    table += 0.7 * np.eye(*table.shape)
    arrays = {
        **_filter_state(rng, n_obs, n_mixtures, n_latent),
        **sigma_arguments(n_latent),
        "trans_coeffs": {f"f{i:02}": row for i, row in enumerate(table)},
        "shock_sds": rng.uniform(0.3, 0.6, n_latent),
        "anchoring_scaling_factors": 1 + anchored * rng.uniform(-0.3, 0.3, (2, n_all)),
        "anchoring_constants": anchored * rng.uniform(-0.5, 0.5, (2, n_all)),
        "observed_factors": rng.normal(size=(n_obs, n_observed)),
    }
    return Problem("unscented_predict", arrays, {"transition_func": transition})


def linear(*sizes, constant=(), **options):
    """Takes the arguments of `unscented`, and the indices of constant factors."""
    arrays = unscented(*sizes, **options).arrays
    names = tuple(arrays["trans_coeffs"])
    arrays["trans_coeffs"].update({names[i]: np.zeros(0) for i in constant})
    static = {
        "transition_func": None,
        "latent_factors": names,
        "constant_factor_indices": frozenset(constant),
        "n_all_factors": arrays["anchoring_constants"].shape[1],
    }
    return Problem("linear_predict", arrays, static)


def unfused(*sizes, transition=curved, **options):
    """Like `unscented` in its results, but with a loop that keeps it off the tape."""

    def looped(coeffs, points):
        _, same = jax.lax.scan(lambda _, point: (None, point), None, points)
        return transition(coeffs, same)

    return unscented(*sizes, transition=looped, **options)


def update(n_obs=5, n_latent=3, *, n_mixtures=2, n_controls=2, missing=(), seed=0):
    """An update whose `missing` rows have NaN measurements and controls."""
    rng = np.random.default_rng(seed)
    arrays = {
        **_filter_state(rng, n_obs, n_mixtures, n_latent),
        "loadings": rng.uniform(0.5, 1.5, n_latent) * (-1) ** np.arange(n_latent),
        "control_params": rng.normal(size=n_controls),
        "meas_sd": np.float64(0.7),
        "measurements": rng.normal(size=n_obs),
        "controls": rng.normal(size=(n_obs, n_controls)),
        "log_mixture_weights": np.log(rng.dirichlet(np.full(n_mixtures, 5), n_obs)),
    }
    arrays["measurements"][list(missing)] = np.nan
    arrays["controls"][list(missing)] = np.nan
    return Problem("kalman_update", arrays, {})


FUSED = (linear, unscented)
PREDICTS = (linear, unscented, unfused)
