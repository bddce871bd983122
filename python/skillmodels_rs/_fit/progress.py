"""A progress bar for work that lasts."""

import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from skillmodels_rs._filter.sample import Progress

DELAY = 2.0


class _Bar(tqdm):  # type: ignore[misc]
    # tqdm's own lock would settle the start method of `multiprocessing`.
    _lock = threading.RLock()
    monitor_interval = 0


def _is_watched() -> bool:
    is_worker = multiprocessing.parent_process() is not None
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return not is_worker and (is_notebook or (sys.stderr is not None and sys.stderr.isatty()))


@contextmanager
def bar(
    is_shown: bool | None, task: str, unit: str, total: int | None = None
) -> Iterator[Progress]:
    """Yields what native calls report to. Each of them counts up from zero, and ends with a zero.

    By default, the bar appears after a delay, in a terminal or a notebook.
    """
    if not (_is_watched() if is_shown is None else is_shown):
        yield None
        return
    delay = 0 if is_shown else DELAY
    with _Bar(desc=task, unit=f" {unit}", total=total, delay=delay, miniters=0) as shown:
        last = 0

        def report(done: int) -> None:
            nonlocal last
            shown.update(max(done - last, 0))
            last = done

        yield report
