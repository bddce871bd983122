"""All that we know about skillmodels' internals. Nothing else imports skillmodels."""

import os
import warnings
from importlib import import_module
from pathlib import Path

import skillmodels

from skillmodels_rs._warnings import SkillmodelsDiffersWarning

TESTED_VERSIONS = frozenset({"0.1.2"})
ADVICE = "Upgrade skillmodels-rs, or install skillmodels 0.1.2."


def version() -> str:
    """Of the code that is imported, which may be a checkout that shadows the installed one."""
    try:
        source = import_module("skillmodels._version")
    except ImportError:
        source = None
    return str(getattr(skillmodels, "__version__", getattr(source, "__version__", "(unknown)")))


def warn(message: str, category: type[Warning] = SkillmodelsDiffersWarning) -> None:
    """Warn at the user's own line."""
    packages = Path(__file__).parents[1], Path(skillmodels.__file__).parent
    skipped = (*(f"{package}{os.sep}" for package in packages), "<@beartype")
    warnings.warn(message, category, skip_file_prefixes=skipped)
