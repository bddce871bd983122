"""A small model for whole fits, and references that share no code with our search."""

import functools
import warnings

import numpy as np
import optimagic as om
import skillmodels
import skillmodels_rs
from models import Design
from optimagic.parameters.conversion import get_converter
from optimagic.typing import AggregationLevel
from threadpoolctl import threadpool_limits
from workloads import NO_SEEDING

DESIGN = Design(400, ("linear", "linear"), n_periods=2)
SLOPE, CROSS = ("transition", 0, "f0", "f0"), ("transition", 0, "f0", "f1")
SDS = [("meas_sds", 0, f"f0_m{j}", "-") for j in range(3)]

# A fit within 0.01 standard errors is 0.00005 below its maximum.
SAME = 0.002


@functools.cache
def model(design=DESIGN):
    return design.spec(), design.simulate()


def estimate(spec, data, start_params=None, fixed_params=None, constraints=None, **options):
    options = skillmodels.CHSEstimationOptions(**options)
    with skillmodels_rs.accelerate():
        return skillmodels.estimate_chs(
            spec, data, options, start_params, fixed_params, constraints
        )


def quietly(*args, **kwargs):
    with warnings.catch_warnings(action="ignore", category=skillmodels_rs.FitWarning):
        return estimate(*args, **kwargs)


@functools.cache
def default_fit():
    return estimate(*model())


def errors(result, method="jacobian"):
    return result.likelihood_result.se(method=method)["value"]


def inputs_of(spec, data, fixed_params=None):
    return skillmodels_rs.get_maximization_inputs(
        spec, data, chs_options=NO_SEEDING, fixed_params=fixed_params
    )


def tight_restart(inputs, params, constraints=()):
    """optimagic's result. It refuses a start that breaks a constraint."""
    with threadpool_limits(1, user_api="blas"):
        return om.maximize(
            inputs["loglike"],
            inputs["params_template"].assign(value=params["value"]),
            "scipy_lbfgsb",
            fun_and_jac=inputs["loglike_and_gradient"],
            constraints=[*inputs["constraints"], *constraints],
            algo_options={
                "convergence_ftol_rel": 1e-14,
                "convergence_gtol_abs": 1e-7,
                "stopping_maxiter": 150,
            },
        )


def optimagics_jacobian(inputs, params, constraints=()):
    """Of the parameters in optimagic's own free coordinates."""
    as_dicts = om.deprecations.pre_process_constraints([*inputs["constraints"], *constraints])
    converter, free = get_converter(
        params=params[["value"]],
        constraints=as_dicts,
        bounds=None,
        func_eval=0.0,
        solver_type=AggregationLevel.SCALAR,
    )
    steps = 1e-6 * np.eye(len(free.values))
    up, down = (
        np.array([converter.params_from_internal(x, "flat") for x in free.values + sign * steps])
        for sign in (1, -1)
    )
    return (up - down).T / 2e-6
