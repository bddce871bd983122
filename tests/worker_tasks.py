"""Tasks for worker processes. Importing them imports neither skillmodels nor our package."""

import sys

_remembered = []


def has_imported_us():
    return "skillmodels_rs" in sys.modules


def mode(_=None):
    swaps = sys.modules.get("skillmodels_rs._skillmodels.swaps")
    return swaps._mode if swaps else "off"


def remember_mode():
    _remembered.append(mode())


def remembered():
    return _remembered[0]


def built_by(spec, data, options):
    """The package whose likelihood skillmodels' own function returns."""
    import skillmodels

    inputs = skillmodels.get_maximization_inputs(spec, data, chs_options=options)
    return inputs["loglike"].__module__.partition(".")[0]
