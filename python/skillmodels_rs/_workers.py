"""Sends the mode of `accelerate` along with the work that goes to other processes.

A pool can be older than a `with` block and can outlive it, so each task brings the mode
that was in force when it was submitted. A new process also starts in its parent's mode,
for its target or its pool's initialiser, and keeps that until a task arrives.

Importing this module wraps the entry points, so only `accelerate` and its tasks import it.
"""

import functools
import operator
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any

import joblib
from joblib.externals import loky

from skillmodels_rs import _modes
from skillmodels_rs._skillmodels.swaps import OFF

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
class _Task:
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


def _run_process(mode: str, run: Function) -> Any:
    _modes.Token(mode, inherited=True)
    return run()


@dataclass(frozen=True)
class _Jobs:
    """joblib's jobs as tasks. They stay lazy, and keep the length that it reports."""

    mode: str
    jobs: Any

    def __iter__(self) -> Iterator[Any]:
        return ((_Task(self.mode, function), args, kwargs) for function, args, kwargs in self.jobs)

    def __len__(self) -> int:
        return len(self.jobs)


def _call_parallel(call: Function, parallel: Any, iterable: Iterable[Any]) -> Any:
    jobs = _Jobs(_modes.current(), iterable)
    return call(parallel, jobs if isinstance(iterable, Sized) else iter(jobs))


def _submit(submit: Function, executor: Any, function: Function, /, *args: Any, **kw: Any) -> Any:
    return submit(executor, _Task(_modes.current(), function), *args, **kw)


def _call_pool(method: Function, pool: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
    return method(pool, _Task(_modes.current(), func), *args, **kwargs)


def _start(start: Function, process: Any) -> Any:
    if (mode := _modes.current()) == OFF:
        return start(process)
    process.run = functools.partial(_run_process, mode, process.run)
    try:
        return start(process)
    finally:
        del process.run


def _wrap(owner: type, name: str, around: Function) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(method, *args, **kwargs)

    setattr(owner, name, wrapped)


_wrap(joblib.Parallel, "__call__", _call_parallel)
_wrap(BaseProcess, "start", _start)
_wrap(ProcessPoolExecutor, "submit", _submit)
_wrap(loky.ProcessPoolExecutor, "submit", _submit)
for _name in _POOL_METHODS:
    _wrap(Pool, _name, _call_pool)
