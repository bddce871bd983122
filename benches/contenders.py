"""Each contender's predict and likelihood, and seeded inputs for the predicts."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import skillmodels
import skillmodels_rs
import tuned_jax
import tuned_likelihood
from harness import OURS, SKILLMODELS, TUNED, Call
from models import Design, factor_names
from skillmodels.chs import kalman_filters
from skillmodels.common.process_model import process_model
from workloads import NO_SEEDING, Workload

KINDS = "linear", "translog"
MODES = {False: "values", True: "values with gradient"}

Arguments = dict[str, Any]


def maximization_inputs(contender: str, workload: Workload) -> dict[str, Any]:
    module = {SKILLMODELS: skillmodels, TUNED: tuned_likelihood, OURS: skillmodels_rs}
    return module[contender].get_maximization_inputs(*workload[:2], chs_options=NO_SEEDING)


def gradient_call(contender: str, workload: Workload) -> Call:
    inputs = maximization_inputs(contender, workload)
    return partial(inputs["loglike_and_gradient"], workload[2])


def random_moments(rng: np.random.Generator, n: int, rows: int) -> Arguments:
    """States and well-conditioned triangular roots, with one mixture component."""
    roots = np.triu(rng.uniform(-0.2, 0.2, (rows, 1, n, n))) + 0.8 * np.eye(n)
    return {"states": rng.normal(size=(rows, 1, n)), "upper_chols": roots}


def with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the gradient of half the outputs' sum of squares.

    That sum ignores the signs of a root's rows, and its cotangents are the outputs
    themselves, so nothing but the function and its adjoint is timed.
    """

    def both(varied: Arguments, fixed: Arguments) -> Any:
        outputs, pull_back = jax.vjp(lambda v: function(v, fixed), varied)
        return outputs, pull_back(outputs)[0]

    return both


def jitted(function: Callable[..., Any], *, gradient: bool) -> Callable[..., Any]:
    """Maps (varied, fixed) keyword arguments to (outputs, gradient or None)."""

    def call(varied: Arguments, fixed: Arguments) -> Any:
        return function(**varied, **fixed)

    return jax.jit(with_gradient(call) if gradient else lambda *a: (call(*a), None))


def with_covariances(result: Any) -> Any:
    """Replace the roots, whose row signs are arbitrary, in a `jitted` result."""
    (states, roots, *rest), gradient = jax.device_get(result)
    return states, roots.swapaxes(-1, -2) @ roots, rest, gradient


@cache
def _bound_predict(contender: str, kind: str, n: int) -> Callable[..., Any]:
    spec = Design(1, (kind,) * n, n_periods=2).spec()
    if contender == OURS:
        return skillmodels_rs.make_predict(spec)
    linear, unscented = {
        SKILLMODELS: (
            kalman_filters.linear_kalman_predict,
            kalman_filters.kalman_predict,
        ),
        TUNED: (tuned_jax.linear_predict, tuned_jax.unscented_predict),
    }[contender]
    if kind != "linear":
        return partial(unscented, process_model(spec).transition_info.func)
    return partial(
        linear,
        None,
        latent_factors=factor_names(n),
        constant_factor_indices=frozenset(),
        n_all_factors=n,
    )


class PredictCase(NamedTuple):
    """A predict of `n` factors that all have the transition `kind`."""

    kind: str
    n: int
    rows: int

    def __str__(self) -> str:
        return f"{self.kind}, n={self.n}, rows={self.rows}"

    def predict(self, contender: str) -> Callable[..., Any]:
        return _bound_predict(contender, self.kind, self.n)

    def arguments(self) -> tuple[Arguments, Arguments]:
        """NumPy arguments: those that a likelihood differentiates, and the others."""
        n, rng = self.n, np.random.default_rng(self.n)
        n_terms = n + 1 if self.kind == "linear" else (n + 1) * (n + 2) // 2
        coeffs = rng.uniform(-0.05, 0.05, (n, n_terms)) + 0.6 * np.eye(n, n_terms)
        scale, weights = kalman_filters.calculate_sigma_scaling_factor_and_weights(n)
        varied = random_moments(rng, n, self.rows) | {
            "trans_coeffs": dict(zip(factor_names(n), coeffs, strict=True)),
            "shock_sds": rng.uniform(0.3, 0.5, n),
            "anchoring_scaling_factors": rng.uniform(0.8, 1.3, (2, n)),
            "anchoring_constants": rng.uniform(-0.2, 0.2, (2, n)),
        }
        fixed = {
            "sigma_scaling_factor": np.asarray(scale),
            "sigma_weights": np.asarray(weights),
            "observed_factors": np.zeros((self.rows, 0)),
        }
        return varied, fixed

    def call(self, contender: str, *, gradient: bool, device: Any = None) -> Call:
        """The jitted call, with its arguments already on the device."""
        function = jitted(self.predict(contender), gradient=gradient)
        return partial(function, *jax.device_put(self.arguments(), device))
