"""Work that waits until something else needs a module."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class Deferred:
    """Stands for a module, and imports it when one of its names is read."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module(self._module), name)


class _Watcher:
    """A finder that lets the others find its module, and acts once that has run."""

    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self._module, self._action, self._is_asking = module, action, False

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        # The import system calls finders under its lock.
        if name != self._module or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None:
            self._loader, spec.loader = spec.loader, self
        return spec  # type: ignore[no-any-return]

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        sys.meta_path.remove(self)
        self._action()


def after_import(module: str, action: Callable[[], None]) -> None:
    """Calls `action` as soon as the module is imported, which may be now."""
    if module in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(module, action))
