"""What a measurement reports of its response; see `src/filter/family.rs`."""

import math
from typing import Any, NamedTuple


class Family(NamedTuple):
    """At `lower` and `upper`, a measurement only reports on which side its response lies."""

    lower: float = -math.inf
    upper: float = math.inf
    is_probit: bool = False
    """Then there is nothing between them, and the threshold is zero."""

    @property
    def description(self) -> Any:
        if self.is_probit or self == GAUSSIAN:
            return "probit" if self.is_probit else "gaussian"
        bounds = {"lower": self.lower, "upper": self.upper}
        return {"tobit": {side: x if math.isfinite(x) else None for side, x in bounds.items()}}


GAUSSIAN, PROBIT = Family(), Family(0.0, 1.0, is_probit=True)
