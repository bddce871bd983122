"""What a measurement reports of its response; see `src/filter/family.rs`."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from skillmodels_rs._arguments import require_count


@dataclass(frozen=True)
class OrderedProbitMeasurement:
    """A rating scale, whose value counts the cutpoints that lie below a normal response.

    Args:
        n_categories: The values are 0 to `n_categories` − 1, or an ordered categorical.
    """

    n_categories: int

    def __post_init__(self) -> None:
        require_count("n_categories", self.n_categories, 2)


class Family(NamedTuple):
    """At `lower` and `upper`, a measurement only reports on which side its response lies."""

    lower: float = -math.inf
    upper: float = math.inf
    is_discrete: bool = False
    """Then it reports the whole numbers from one to the other."""
    first_cutpoint: int | None = None
    """Its position among the parameters. A probit has none, as its threshold is zero."""

    @property
    def cutpoints(self) -> range:
        first = self.first_cutpoint
        return range(0) if first is None else range(first, first + int(self.upper))

    @property
    def description(self) -> Any:
        if self.cutpoints:
            own = {"first_cutpoint": self.first_cutpoint, "n_categories": int(self.upper) + 1}
            return {"ordered": own}
        if self.is_discrete or self == GAUSSIAN:
            return "probit" if self.is_discrete else "gaussian"
        bounds = {"lower": self.lower, "upper": self.upper}
        return {"tobit": {side: x if math.isfinite(x) else None for side, x in bounds.items()}}


GAUSSIAN, PROBIT = Family(), Family(0.0, 1.0, is_discrete=True)
