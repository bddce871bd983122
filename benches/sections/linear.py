"""Linear models without scattered gaps, whose cost need not grow with the sample."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from contenders import gradient_call
from harness import OURS, Options, largest_error, measure, number, print_table, verdict
from models import Design
from skillmodels_rs._skillmodels.likelihood import Likelihood
from workloads import linear4


def _on_cross_products(likelihood: Likelihood):
    """The joint normal density of a complete panel, from the products of its columns.

    Each period's factors are a linear map of the regressors and of independent standard shocks.
    """
    model, (measurements, _, observed) = likelihood.model, likelihood.rows
    (n_obs, n_updates), n = measurements.shape, model.states.shape[1]
    regressors = np.column_stack([np.ones(n_obs), observed.reshape(n_obs, -1)])
    columns, width = np.column_stack([measurements, regressors]), regressors.shape[1]
    products, basis = columns.T @ columns, np.eye(width + n * model.n_periods)

    def loglike(params):
        values = jnp.append(params, np.array([1.0, 0.0]))
        factors = jnp.outer(values[model.states[0]], basis[0])
        factors += values[model.upper_chols[0]].T @ basis[width : width + n]
        blocks = []
        for t in range(model.n_periods):
            if t:
                given = basis[1 + (t - 1) * model.n_observed :][: model.n_observed]
                inputs = jnp.vstack([factors, given, basis[:1]])
                tables = [model.coefficients[name][t - 1] for name in model.dynamics.latent_factors]
                rows = [values[x] @ inputs if len(x) else factors[j] for j, x in enumerate(tables)]
                shocks = values[model.shock_sds[t - 1], None] * basis[width + t * n :][:n]
                factors = jnp.stack(rows) + shocks
            blocks.append(values[model.loadings[model.periods == t]] @ factors)
        whole = jnp.vstack(blocks) + jnp.outer(values[model.controls[:, 0]], basis[0])
        noise = whole[:, width:]
        root = jnp.linalg.cholesky(noise @ noise.T + jnp.diag(values[model.meas_sds] ** 2))
        residuals = jnp.hstack([jnp.eye(n_updates), -whole[:, :width]])
        white = jax.scipy.linalg.solve_triangular(root, residuals, lower=True)
        constant = jnp.log(root.diagonal()).sum() + n_updates * np.log(2 * np.pi) / 2
        return -jnp.sum(white @ products * white) / 2 - n_obs * constant

    return jax.jit(jax.value_and_grad(loglike))


def run(options: Options) -> None:
    spec, data, params = workload = linear4(missing=0)
    likelihood = Likelihood(spec, data, None)
    ours = measure(gradient_call(OURS, workload), options.budget)
    theirs = measure(
        partial(_on_cross_products(likelihood), likelihood.vector(params)), options.budget
    )
    options.check("linear: cross-products", largest_error(ours.result, theirs.result), 1e-9)
    small, large = (
        measure(
            gradient_call(OURS, Design(n, ("linear",) * 4, 6, attrition=0.1)()), options.budget
        ).seconds
        for n in (5000, 10_000 if options.quick else 200_000)
    )
    lead, growth = theirs.seconds / ours.seconds, large / small
    rows = [
        [
            "complete linear4: JAX on cross-products, then ours",
            theirs.seconds,
            ours.seconds,
            lead,
            verdict(lead >= 2, "2×"),
        ],
        [
            "attrition: 200,000 individuals, then 5,000",
            large,
            small,
            growth,
            verdict(growth <= 1.5, "1.5×"),
        ],
    ]
    print_table(
        "Linear models, gradient (ms)",
        ["case", "first", "second", "ratio", "target"],
        [
            [name, number(1e3 * a), number(1e3 * b), number(r, "×"), goal]
            for name, a, b, r, goal in rows
        ],
    )
