"""What is asked of the simulator; see `src/simulation/question.rs`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from skillmodels_rs._filter.sample import Vector

Place = tuple[int, int]
"""One of the filter's periods, and a position among the latent and the observed factors."""


class Control(NamedTuple):
    """A control function's residual is `investment` less a regression on the `predictors`."""

    investment: int
    predictors: list[int]
    key: str
    """Of that regression's coefficients."""


class Question(NamedTuple):
    quantity: Any
    factors: Sequence[Place]
    shifts: Sequence[tuple[Place, float]] = ()
    is_anchored: bool = False


class Draws(NamedTuple):
    normals: Vector
    observed_factors: Vector
    weights: Vector
