"""The predict that is bound to one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from skillmodels_rs import _arguments, _tracing
from skillmodels_rs._linear import linear_predict
from skillmodels_rs._unscented import unscented_predict


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Takes the arguments of `unscented_predict` that follow `transition_func`."""

    latent_factors: tuple[str, ...]
    n_all_factors: int
    lengths: Mapping[str, int]
    """The length of each entry of `trans_coeffs`."""
    transition: _tracing.Frozen | None
    """None for the linear predict, in which a factor without coefficients is constant."""

    def __call__(
        self,
        states: ArrayLike,
        upper_chols: ArrayLike,
        sigma_scaling_factor: ArrayLike,
        sigma_weights: ArrayLike,
        trans_coeffs: Mapping[str, ArrayLike],
        shock_sds: ArrayLike,
        anchoring_scaling_factors: ArrayLike,
        anchoring_constants: ArrayLike,
        observed_factors: ArrayLike,
        observed_factor_vars: ArrayLike | None = None,
        *,
        missing_observed_indices: Sequence[int] = (),
    ) -> tuple[Any, Any]:
        n = len(self.latent_factors)
        means = _arguments.with_axes("states", states, "n_obs", "n_mixtures", "n_latent")
        _arguments.shaped("states", means, (*means.shape[:2], n))
        observed = _arguments.shaped(
            "observed_factors", observed_factors, (len(means), self.n_all_factors - n)
        )
        coeffs = {
            key: _arguments.coefficients(trans_coeffs, key, length) if length else np.zeros(0)
            for key, length in self.lengths.items()
        }
        arguments = (
            means,
            upper_chols,
            sigma_scaling_factor,
            sigma_weights,
            coeffs,
            shock_sds,
            anchoring_scaling_factors,
            anchoring_constants,
            observed,
            observed_factor_vars,
        )
        if self.transition is not None:
            return unscented_predict(
                self.transition, *arguments, missing_observed_indices=missing_observed_indices
            )
        return linear_predict(
            None,
            *arguments,
            latent_factors=self.latent_factors,
            constant_factor_indices=[k for k, constant in enumerate(self.is_constant) if constant],
            n_all_factors=self.n_all_factors,
            missing_observed_indices=missing_observed_indices,
        )

    @property
    def is_constant(self) -> list[bool]:
        return [not self.lengths[factor] for factor in self.latent_factors]
