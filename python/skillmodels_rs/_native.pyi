from collections.abc import Callable, Sequence
from enum import Enum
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
    ) -> None: ...
    def loglikes(self, params: _Array) -> _Array: ...
    def loglike_and_gradient(
        self, params: _Array, weights: _Array | None
    ) -> tuple[float, _Array]: ...
    def scores(self, params: _Array) -> _Array: ...

class Outcome(Enum):
    Converged = 0
    NoStepImproves = 1
    AtEdge = 2
    OutOfPasses = 3
    Stalled = 4
    Saddle = 5
    Collapsed = 6
    BadStart = 7

class Status(Enum):
    Estimated = 0
    Fixed = 1
    Unused = 2
    AtBound = 3
    Unidentified = 4
    Diverges = 5

class Gap(Enum):
    FewIndividuals = 0
    NotConcave = 1
    OneUnit = 2

class Method(Enum):
    Jacobian = 0
    Hessian = 1
    Robust = 2

class Contradiction(ValueError): ...

class Region:
    ties: list[int]
    bounds: list[list[float]]
    def __init__(self, restrictions: object) -> None: ...

class End:
    params: list[float]
    loglike: float
    n_starts: int
    is_maximum: bool
    is_collapsed: bool

class Estimator:
    def __init__(self, sample: object, region: Region, weights: _Array | None) -> None: ...
    def maximize(
        self, starts: object, progress: _Progress
    ) -> tuple[Estimate, list[End], int] | None: ...
    def best_start(self, starts: object, progress: _Progress) -> list[float]: ...
    def climb(self, start: _Array, progress: _Progress) -> Estimate: ...
    def at(self, params: _Array) -> Estimate: ...

class Delta:
    covariance: _Array
    loose: _Array
    slopes: _Array
    is_lost: list[bool]
    gaps: list[Gap | None]
    n_clusters: list[float] | None

class Covariance:
    gaps: list[Gap | None]
    def matrix(self) -> _Array: ...
    def n_clusters(self) -> list[float] | None: ...
    def delta(self, gradients: _Array) -> Delta: ...

class Simulation:
    def values(self, n_rows: int, inputs: Sequence[_Array]) -> _Array: ...
    def gradients(self, n_rows: int, inputs: Sequence[_Array], progress: _Progress) -> _Array: ...

class Simulator:
    def __init__(self, model: str) -> None: ...
    def ask(self, question: str) -> Simulation: ...

class Draws:
    estimates: _Array
    is_maximum: list[bool]
    has_further_bound: list[bool]

class Trace:
    params: _Array
    loglikes: list[float]
    seconds: list[float]

class Estimate:
    params: _Array
    loglike: float
    outcome: Outcome
    is_maximum: bool
    statuses: list[Status]
    groups: list[int | None]
    collapsed_sd: int | None
    small_component: int | None
    n_free: int
    n_identified: int
    trace: Trace
    units: list[float]
    def covariance(self, method: Method, design: object, progress: _Progress) -> Covariance: ...
    def moves(self, positions: list[int]) -> _Array: ...
    def rests_on_one(self, design: object) -> list[bool]: ...
    def redo(self, counts: _Array, progress: _Progress) -> Draws: ...

def hessian(sample: object, params: _Array, weights: _Array | None) -> _Array: ...
def device() -> str: ...
def instruction_set() -> str: ...
def n_threads() -> int: ...
