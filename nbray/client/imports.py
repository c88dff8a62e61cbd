"""Lets state for a module wait until something imports that module."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


class _AfterImport:
    """A finder that finds nothing itself, and calls back once a module has run."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        callbacks = self.callbacks.pop(name, None)
        if callbacks is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.callbacks[name] = callbacks  # Looking for a module is not yet importing it.
        if spec is not None and spec.loader is not None:
            spec.loader = _CallingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _CallingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in _finder.callbacks.pop(module.__spec__.name, ()):
            callback()


_finder = _AfterImport()


def add_finder(finder: Any) -> None:
    """Ahead of Python's own, and behind the one that has to see every import."""
    if finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(_finder) + 1 if _finder in sys.meta_path else 0, finder)


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Call back now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        return callback()
    _finder.callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return None
