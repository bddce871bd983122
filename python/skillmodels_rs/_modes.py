"""Which mode of `accelerate` is in force in this process.

Each call of `accelerate` adds a token to one list, and the last token counts. Blocks can
therefore end in any order, as they do in threads. A worker's mode waits until its own code
imports skillmodels.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

from skillmodels_rs._imports import after_import

OFF = "off"

_switch: Callable[[str], None] = lambda _: None  # noqa: E731
_lock = threading.RLock()
_tokens: list["Token"] = []

if hasattr(os, "register_at_fork"):
    # A child must not start with half a switch, or with the lock in a lost thread's hands.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Token(AbstractContextManager[None]):
    """Puts a mode in force at once. In a `with` statement, it ends with the block."""

    def __init__(self, mode: str, *, inherited: bool = False) -> None:
        self.mode = mode
        self.process = None if inherited else os.getpid()
        self.thread = threading.current_thread()
        self.is_entered = False
        with _lock:
            _switch(mode)
            _tokens.append(self)

    def __enter__(self) -> None:
        self.is_entered = True

    def __exit__(self, *_: object) -> None:
        with _lock:
            later = _tokens[_tokens.index(self) :] if self in _tokens else []
            # A bare call inside the block ends with it.
            bare = [t for t in later if t.thread is self.thread and not t.is_entered]
            _remove(lambda token: token is self or token in bare)


def current() -> str:
    with _lock:
        return _tokens[-1].mode if _tokens else OFF


def drop_inherited() -> None:
    """End the modes that came from the parent process, by a fork or at the start."""
    _remove(lambda token: token.process != os.getpid())


def _remove(has_ended: Callable[[Token], bool]) -> None:
    with _lock:
        _tokens[:] = [token for token in _tokens if not has_ended(token)]
        _switch(current())


def _connect() -> None:
    global _switch
    from skillmodels_rs._skillmodels import swaps

    with _lock:
        _switch = swaps.switch
        _switch(current())


after_import("skillmodels", _connect)
