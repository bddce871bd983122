"""Whether JAX's back end came from the parent process, whose threads a fork leaves behind."""

import contextlib
import functools
import os
from pathlib import Path

_IMPORTING_PROCESS = os.getpid()
_LINUX_PROCESS = Path("/proc/self")
_FORKED_WITHOUT_EXEC = 0x40


def jax_is_inherited() -> bool:
    return _is_inherited_in(os.getpid())


@functools.cache
def _is_inherited_in(process: int) -> bool:
    forked_since_import = process != _IMPORTING_PROCESS
    if not (_LINUX_PROCESS / "stat").exists():
        return forked_since_import
    # The fork may be older than our import. The flags are the seventh field after the name.
    flags = int((_LINUX_PROCESS / "stat").read_bytes().rpartition(b")")[2].split()[6])
    if not (forked_since_import or flags & _FORKED_WITHOUT_EXEC):
        return False
    import jax

    # A back end of this process's own has threads, or starts them now.
    before = _threads()
    jax.local_devices()
    has_started = bool(_threads().keys() - before.keys())
    return not (has_started or any(name.startswith(b"tf_") for name in before.values()))


def _threads() -> dict[str, bytes]:
    """The names, by id. Those of XLA's threads start with "tf_"."""
    names = {}
    for thread in (_LINUX_PROCESS / "task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            names[thread.name] = (thread / "comm").read_bytes()
    return names
