"""Tasks for worker processes. Importing them imports neither skillmodels nor our package."""

import os
import sys

_remembered = []


def has_imported_us():
    return "skillmodels_rs" in sys.modules


def heavy_modules():
    return {"jax", "skillmodels", "numpy"} & set(sys.modules)


def mode(_=None):
    modes = sys.modules.get("skillmodels_rs._modes")
    return modes.current() if modes else "off"


def ask_for_devices(count):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={count}"


def n_devices():
    import jax

    return len(jax.devices("cpu"))


def remember_mode():
    _remembered.append(mode())


def remembered():
    return _remembered[0]


def built_by(spec, data, options):
    """The package whose likelihood skillmodels' own function returns."""
    import skillmodels

    inputs = skillmodels.get_maximization_inputs(spec, data, chs_options=options)
    return inputs["loglike"].__module__.partition(".")[0]
