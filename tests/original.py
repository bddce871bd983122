"""skillmodels' steps under our names, with the arbitrary row signs made positive."""

import jax.numpy as jnp
from skillmodels.chs import kalman_filters


def positive_diagonal(upper_chols):
    diagonal = jnp.diagonal(upper_chols, axis1=-2, axis2=-1)
    return jnp.where(diagonal[..., None] < 0, -upper_chols, upper_chols)


def linear_predict(**arguments):
    states, upper_chols = kalman_filters.linear_kalman_predict(**arguments)
    return states, positive_diagonal(upper_chols)


def unscented_predict(**arguments):
    states, upper_chols = kalman_filters.kalman_predict(**arguments)
    return states, positive_diagonal(upper_chols)


def kalman_update(**arguments):
    states, upper_chols, *rest = kalman_filters.kalman_update(**arguments)
    measured = jnp.isfinite(arguments["measurements"])[:, None, None, None]
    upper_chols = jnp.where(measured, positive_diagonal(upper_chols), upper_chols)
    return states, upper_chols, *rest
