"""All that we know about skillmodels' internals. Nothing else imports skillmodels."""

from importlib import import_module

TESTED_VERSIONS = frozenset({"0.1.2"})
ADVICE = "Upgrade skillmodels-rs, or install skillmodels 0.1.2."


def version() -> str:
    """Of the code that is imported, which may be a checkout that shadows the installed one."""
    try:
        source = import_module("skillmodels._version")
    except ImportError:
        source = None
    return str(getattr(skillmodels, "__version__", getattr(source, "__version__", "(unknown)")))


# Last, since in a worker this import puts the mode in force, which needs the names above.
import skillmodels  # noqa: E402
