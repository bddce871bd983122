"""Our warnings: their categories, and the line at which they point."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class SkillmodelsDiffersWarning(UserWarning):
    """skillmodels gives another result for this input, and its result is wrong."""


class FitWarning(UserWarning):
    """A fit has not converged, or some of its parameters have no standard error."""


def warn(message: str, category: type[Warning] = SkillmodelsDiffersWarning) -> None:
    """Warn at the user's own line."""
    files = __file__, getattr(sys.modules.get("skillmodels"), "__file__", __file__)
    skipped = (*(f"{Path(file).parent}{os.sep}" for file in files), "<@beartype")
    warnings.warn(message, category, skip_file_prefixes=skipped)


def listed(items: Sequence[Any], most: int = 12) -> str:
    """The first few, for a message."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
