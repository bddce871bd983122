"""Settings that must be in place before JAX starts its back end."""

import jax
import pytest

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 3)

pytest.register_assert_rewrite("checks", "child_process")
