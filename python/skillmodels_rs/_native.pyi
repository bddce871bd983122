from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]
_Progress = Callable[[int], object] | None

CPU_HANDLER: object
CUDA_HANDLER: object
MAX_LATENT_FACTORS: int
MAX_TAPE_LENGTH: int
VERSION: str
XLA_ASSUMPTIONS: list[tuple[str, int]]

class Runner:
    def __init__(self, spec: str) -> None: ...
    def signature(self) -> list[list[tuple[str, list[int], bool]]]: ...
    def run(self, n_rows: int, inputs: Sequence[Any], outputs: Sequence[NDArray[Any]]) -> None: ...
    def ptx(self) -> str | None: ...
    def scratch_length(self, n_rows: int) -> int: ...

class Sample:
    def __init__(
        self,
        model: str,
        families: str,
        measurements: _Array,
        controls: _Array,
        observed_factors: _Array,
        gpu: int | None,
    ) -> None: ...
    def device(self) -> str: ...
    def loglikes(self, params: _Array) -> _Array: ...
    def loglike_and_gradient(
        self, params: _Array, weights: _Array | None
    ) -> tuple[float, _Array]: ...
    def scores(self, params: _Array) -> _Array: ...
    def hessian(self, params: _Array, weights: _Array | None, progress: _Progress) -> _Array: ...

class Problem:
    def __init__(
        self,
        sample: object,
        equal: Sequence[Sequence[int]],
        linear: Sequence[tuple[Any, ...]],
        general_ces: Sequence[Sequence[int]],
        weights: _Array | None,
    ) -> None: ...
    def search(
        self,
        starts: _Array,
        progress: _Progress,
        *,
        max_passes: int | None = None,
        rough: float | None = None,
    ) -> list[Fit]: ...

class Fit:
    params: _Array
    loglike: float
    outcome: str
    is_maximum: bool
    n_passes: int
    n_free: int
    def n_identified(self) -> int: ...
    def standings(self) -> list[int]: ...
    def covariance(
        self, method: str, design: tuple[Any, ...] | None, progress: _Progress
    ) -> _Array: ...
    def refit(
        self, counts: _Array, n_draws: int, progress: _Progress
    ) -> tuple[_Array, list[bool]]: ...

def device() -> str: ...
def instruction_set() -> str: ...
def n_threads() -> int: ...
