from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

CPU_HANDLER: object
MAX_LATENT_FACTORS: int
MAX_TAPE_LENGTH: int
VERSION: str

class Runner:
    def __init__(self, spec: str) -> None: ...
    def run(self, n_rows: int, inputs: Sequence[Any], outputs: Sequence[NDArray[Any]]) -> None: ...

def instruction_set() -> str: ...
def n_threads() -> int: ...
