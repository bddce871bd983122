"""Sends the mode of `accelerate` along with the work that goes to other processes.

A pool can be older than a `with` block and can outlive it, so each task brings the mode
that was in force when it was submitted. A new process also starts in its parent's mode,
for its target or its pool's initialiser, and keeps that until a task arrives.

Importing this module wraps the entry points, so only `accelerate` and its tasks import it. It
imports neither skillmodels nor JAX.
"""

import functools
import inspect
import operator
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any

from skillmodels_rs import _modes
from skillmodels_rs._imports import after_import
from skillmodels_rs._modes import OFF

Function = Callable[..., Any]

# `Pool.apply` calls `apply_async`.
_POOL_METHODS = (
    "apply_async",
    "imap",
    "imap_unordered",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
)


class _OnLoad:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function: Function, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


@dataclass(frozen=True)
class _Carried:
    """Only the unpickled form switches the mode, as threads already share ours."""

    mode: str
    function: Function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.mode != OFF:
            return functools.partial, (_run_task, self.mode, self.function)
        # A worker that has not imported this module has no mode to end, and must not pay
        # for the import. It runs `getattr(sys.modules.get(name), "_plain", partial)(function)`.
        modules = _OnLoad(pkgutil.resolve_name, "sys:modules")
        module = _OnLoad(operator.methodcaller("get", __name__), modules)
        return operator.call, (_OnLoad(getattr, module, "_plain", functools.partial), self.function)


def _plain(function: Function) -> Function:
    """A worker's own call of `accelerate` stands."""
    _modes.drop_inherited()
    return function


def _run_task(mode: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    _modes.drop_inherited()
    with _modes.Token(mode):
        return function(*args, **kwargs)


def _inherit(mode: str) -> None:
    _modes.Token(mode, inherited=True)


@dataclass(frozen=True)
class _Jobs:
    """joblib's jobs as tasks. They stay lazy, and keep the length that it reports."""

    mode: str
    jobs: Any

    def __iter__(self) -> Iterator[Any]:
        return (
            (_Carried(self.mode, function), args, kwargs) for function, args, kwargs in self.jobs
        )

    def __len__(self) -> int:
        return len(self.jobs)


def _as_jobs(iterable: Iterable[Any]) -> Any:
    jobs = _Jobs(_modes.current(), iterable)
    return jobs if isinstance(iterable, Sized) else iter(jobs)


def _as_task(function: Function) -> Function:
    return _Carried(_modes.current(), function)


def _wrap(owner: type, name: str, change: Function) -> None:
    """The method's first argument passes through `change`."""
    method = getattr(owner, name)
    signature = inspect.signature(method)
    first = list(signature.parameters)[1]

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.arguments[first] = change(bound.arguments[first])
        return method(*bound.args, **bound.kwargs)

    setattr(owner, name, wrapped)


def _wrap_start() -> None:
    start = BaseProcess.start

    @functools.wraps(start)
    def wrapped(self: Any) -> Any:
        """A process that is not forked gets a pickle of this object."""
        if (mode := _modes.current()) == OFF:
            return start(self)
        self._skillmodels_rs_mode = _OnLoad(_inherit, mode)
        try:
            return start(self)
        finally:
            del self._skillmodels_rs_mode

    BaseProcess.start = wrapped  # type: ignore[method-assign]


def _wrap_joblib() -> None:
    import joblib
    from joblib.externals import loky

    _wrap(joblib.Parallel, "__call__", _as_jobs)
    _wrap(loky.ProcessPoolExecutor, "submit", _as_task)


_wrap_start()
_wrap(ProcessPoolExecutor, "submit", _as_task)
for _name in _POOL_METHODS:
    _wrap(Pool, _name, _as_task)
after_import("joblib", _wrap_joblib)
