"""Peak memory, which only a fresh process can measure."""

import ctypes
import gc
import multiprocessing
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from harness import Call, T, once

_PROC = Path("/proc/self")
MEGABYTE = 1e6


def in_fresh_process(
    function: Callable[..., T], *args: object, environ: Mapping[str, str] | None = None
) -> T:
    context = multiprocessing.get_context("spawn")
    with (
        mock.patch.dict(os.environ, environ or {}),
        ProcessPoolExecutor(1, context) as pool,
    ):
        return pool.submit(function, *args).result()


def status_megabytes(key: str) -> float:
    kibibytes = re.findall(rf"{key}:\s*(\d+)", (_PROC / "status").read_text())[0]
    return int(kibibytes) * 1024 / MEGABYTE


def added_megabytes(call: Call) -> float | None:
    """How far one call raises the resident memory at its peak. None outside Linux."""
    if not _PROC.exists():
        return None
    gc.collect()
    # Freed pages that the allocator keeps would hide the call's needs.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    # This resets the peak to the current size; see proc(5).
    (_PROC / "clear_refs").write_text("5")
    before = status_megabytes("VmRSS")
    once(call)
    return status_megabytes("VmHWM") - before
