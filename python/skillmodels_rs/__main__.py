"""Checks the install on a problem with a known answer: `python -m skillmodels_rs`."""

from typing import Any

import jax
import numpy as np

import skillmodels_rs
from skillmodels_rs import _info

_ROWS = 100
_SLOPE, _SD, _SHOCK = 0.5, 6.0, 4.0


def _predicted_sds(slope: Any) -> Any:
    """Both predicts of x → slope · x."""
    arguments: dict[str, Any] = {
        "states": np.ones((_ROWS, 1, 1)),
        "upper_chols": np.full((_ROWS, 1, 1, 1), _SD),
        "sigma_scaling_factor": np.sqrt(3),
        "sigma_weights": np.array([4, 1, 1]) / 6,
        "trans_coeffs": {"x": slope * np.array([1.0, 0.0])},
        "shock_sds": np.array([_SHOCK]),
        "anchoring_scaling_factors": np.ones((2, 1)),
        "anchoring_constants": np.zeros((2, 1)),
        "observed_factors": np.zeros((_ROWS, 0)),
    }
    _, linear = skillmodels_rs.linear_predict(
        None, **arguments, latent_factors=["x"], constant_factor_indices=(), n_all_factors=1
    )
    _, unscented = skillmodels_rs.unscented_predict(lambda c, x: c["x"][0] * x, **arguments)
    return (linear.mean() + unscented.mean()) / 2


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(f"skillmodels-rs {skillmodels_rs.__version__}, jax {jax.__version__}")
    for name, value in skillmodels_rs.info().items():
        print(f"{name}: {value}")
    sd = np.hypot(_SLOPE * _SD, _SHOCK)
    checks: dict[str, tuple[Any, Any]] = {
        f"NumPy values, on {_info.host_device()}": (_predicted_sds(_SLOPE), sd),
        f"JAX values and gradients, on {_info.jax_device(jax.devices()[0])}": (
            jax.jit(jax.value_and_grad(_predicted_sds))(_SLOPE),
            (sd, _SLOPE * _SD**2 / sd),
        ),
    }
    for name, (actual, expected) in checks.items():
        if not np.allclose(actual, expected, rtol=1e-12, atol=0):
            raise SystemExit(f"{name}: WRONG, {actual} in place of {expected}")
        print(f"{name}: ok")


if __name__ == "__main__":
    main()
