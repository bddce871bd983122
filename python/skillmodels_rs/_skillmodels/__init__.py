"""All that we know about skillmodels' internals. Nothing else imports skillmodels."""

import warnings
from pathlib import Path

import skillmodels

TESTED_VERSIONS = frozenset({"0.1.2"})


class SkillmodelsDiffersWarning(UserWarning):
    """skillmodels gives another result for this input, and its result is wrong."""


def warn(message: str) -> None:
    """Warn at the user's own line."""
    packages = Path(__file__).parents[1], Path(skillmodels.__file__).parent
    skipped = (*(f"{package}/" for package in packages), "<@beartype")
    warnings.warn(message, SkillmodelsDiffersWarning, skip_file_prefixes=skipped)
