"""Both predicts in plain JAX, as fast as we can make them: the stronger baseline.

`linear_predict` and `unscented_predict` are drop-ins for skillmodels' functions.
Inside, individuals are on the last axis so that XLA vectorises across them, and
unrolled Gram-Schmidt with a closed-form adjoint replaces the calls to LAPACK.

With n latent factors and B rows (mixture components × individuals), `means` is
(n, B) and `roots` is (n, n, B), with covariance RᵀR. Every predicted covariance must
have full rank: there are no guards.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Transition = Callable[[Mapping[str, Array], Array], Array]
Moments = tuple[Array, Array]
_Factors = tuple[list[Array], Array]


class Period(NamedTuple):
    """What a predict needs besides the moments; `observed` is (n_observed, B)."""

    coeffs: Mapping[str, Array]
    shock_sds: Array
    scales: Array
    constants: Array
    observed: Array


def dot(left: Iterable[Array], right: Iterable[Array]) -> Array:
    """A sum of products, written out so that XLA fuses it with its neighbours."""
    first, *rest = (a * b for a, b in zip(left, right, strict=True))
    return sum(rest, first)


def _gram_schmidt(columns: Array, shock_sds: Array) -> _Factors:
    """Q's columns and R for the stack of `columns`, (n, m, B), on diag(shock_sds)."""
    n, _, n_rows = columns.shape
    shocks = jnp.broadcast_to(jnp.diag(shock_sds)[:, :, None], (n, n, n_rows))
    work = [jnp.concatenate(pair) for pair in zip(columns, shocks, strict=True)]
    rows = []
    for j in range(n):
        norm = jnp.sqrt((work[j] ** 2).sum(axis=0))
        work[j] = work[j] * (1 / norm)
        row = [jnp.zeros(n_rows)] * j + [norm]
        for k in range(j + 1, n):
            row.append((work[j] * work[k]).sum(axis=0))
            work[k] = work[k] - row[k] * work[j]
        rows.append(jnp.stack(row))
    return work, jnp.stack(rows)


@jax.custom_vjp
def _triangularize(columns: Array, shock_sds: Array) -> Array:
    return _gram_schmidt(columns, shock_sds)[1]


def _triangularize_forward(columns: Array, shock_sds: Array) -> tuple[Array, _Factors]:
    factors = _gram_schmidt(columns, shock_sds)
    return factors[1], factors


def _triangularize_backward(factors: _Factors, r_bar: Array) -> tuple[Array, Array]:
    """Āᵀ = R⁻¹ S Qᵀ, where S mirrors the upper triangle of R̄ Rᵀ."""
    q, r = factors
    n = len(r)
    product = dot(r_bar.swapaxes(0, 1)[:, :, None], r.swapaxes(0, 1))
    symmetric = jnp.where(jnp.tri(n, dtype=bool)[:, :, None], product.swapaxes(0, 1), product)
    solved: dict[int, Array] = {}
    for i in reversed(range(n)):
        known = sum(r[i, k] * row for k, row in solved.items())
        solved[i] = (symmetric[i] - known) * (1 / r[i, i])
    weights = jnp.stack([solved[i] for i in range(n)], axis=1)
    columns_bar = dot(weights[:, :, None], (column[:-n] for column in q))
    shocks_bar = dot(weights, (column[-n:] for column in q))
    return columns_bar, shocks_bar.sum(axis=1)


_triangularize.defvjp(_triangularize_forward, _triangularize_backward)


def linear_step(
    means: Array,
    roots: Array,
    period: Period,
    *,
    latent_factors: Sequence[str],
    constant_factor_indices: frozenset[int],
    n_all_factors: int,
) -> Moments:
    """The linear predict, with individuals on the last axis."""
    n = len(latent_factors)
    unit = jnp.eye(n, n_all_factors + 1)
    matrix = jnp.stack(
        [
            unit[i] if i in constant_factor_indices else period.coeffs[name]
            for i, name in enumerate(latent_factors)
        ]
    )
    (s_in, s_out), (c_in, c_out) = period.scales[:, :n], period.constants[:, :n]
    slopes = matrix[:, :n] * s_in / s_out[:, None]
    shift = (matrix[:, :n] @ c_in + matrix[:, -1] - c_out) / s_out
    new_means = slopes @ means + shift[:, None]
    if n_all_factors > n:
        new_means += (matrix[:, n:-1] / s_out[:, None]) @ period.observed
    columns = jnp.tensordot(slopes, roots, axes=(1, 1))
    return new_means, _triangularize(columns, period.shock_sds / s_out)


def unscented_step(
    means: Array,
    roots: Array,
    period: Period,
    *,
    transition_func: Transition,
    sigma_scaling_factor: Array | float,
    sigma_weights: Array,
) -> Moments:
    """The unscented predict, with individuals on the last axis."""
    n, n_rows = means.shape
    centre, spread = means[:, None], sigma_scaling_factor * roots.swapaxes(0, 1)
    latent = jnp.concatenate([centre, centre + spread, centre - spread], axis=1)
    observed = jnp.broadcast_to(period.observed[:, None], (len(period.observed), 2 * n + 1, n_rows))
    scales, constants = period.scales[..., None], period.constants[..., None]
    points = jnp.concatenate([latent, observed]).reshape(-1, (2 * n + 1) * n_rows)
    anchored = points * scales[0] + constants[0]

    # Mapping one row over axis 1 spares the transposes around the transition.
    moved = jax.vmap(lambda point: transition_func(period.coeffs, point[None])[0], 1, 1)(anchored)
    moved = ((moved - constants[1, :n]) * (1 / scales[1, :n])).reshape(n, -1, n_rows)

    weights = sigma_weights[:, None]
    new_means = (weights * moved).sum(axis=1)
    columns = jnp.sqrt(weights) * (moved - new_means[:, None])
    return new_means, _triangularize(columns, period.shock_sds)


def _in_skillmodels_layout(
    step: Callable[..., Moments],
    states: Array,
    upper_chols: Array,
    period: Period,
    **options: object,
) -> Moments:
    _, n_mixtures, n = states.shape
    observed = jnp.repeat(period.observed, n_mixtures, axis=0).T
    means, roots = step(
        states.reshape(-1, n).T,
        upper_chols.reshape(-1, n, n).transpose(1, 2, 0),
        period._replace(observed=observed),
        **options,
    )
    return (
        means.T.reshape(states.shape),
        roots.transpose(2, 0, 1).reshape(upper_chols.shape),
    )


def linear_predict(
    transition_func: Transition | None,
    states: Array,
    upper_chols: Array,
    sigma_scaling_factor: Array | float,
    sigma_weights: Array,
    trans_coeffs: Mapping[str, Array],
    shock_sds: Array,
    anchoring_scaling_factors: Array,
    anchoring_constants: Array,
    observed_factors: Array,
    *,
    latent_factors: Sequence[str],
    constant_factor_indices: frozenset[int],
    n_all_factors: int,
) -> Moments:
    """A drop-in for skillmodels' `linear_kalman_predict`."""
    anchoring = anchoring_scaling_factors, anchoring_constants
    return _in_skillmodels_layout(
        linear_step,
        states,
        upper_chols,
        Period(trans_coeffs, shock_sds, *anchoring, observed_factors),
        latent_factors=latent_factors,
        constant_factor_indices=constant_factor_indices,
        n_all_factors=n_all_factors,
    )


def unscented_predict(
    transition_func: Transition,
    states: Array,
    upper_chols: Array,
    sigma_scaling_factor: Array | float,
    sigma_weights: Array,
    trans_coeffs: Mapping[str, Array],
    shock_sds: Array,
    anchoring_scaling_factors: Array,
    anchoring_constants: Array,
    observed_factors: Array,
) -> Moments:
    """A drop-in for skillmodels' `kalman_predict`."""
    anchoring = anchoring_scaling_factors, anchoring_constants
    return _in_skillmodels_layout(
        unscented_step,
        states,
        upper_chols,
        Period(trans_coeffs, shock_sds, *anchoring, observed_factors),
        transition_func=transition_func,
        sigma_scaling_factor=sigma_scaling_factor,
        sigma_weights=sigma_weights,
    )
