"""Lets state for a module wait until something imports that module."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

_Context = Callable[[], AbstractContextManager[None]]


class _Watcher:
    """A finder that finds nothing itself, and runs a module inside some contexts."""

    def __init__(self) -> None:
        self.contexts: dict[str, list[_Context]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        contexts = self.contexts.pop(name, None)
        if contexts is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.contexts[name] = contexts  # Looking for a module is not yet importing it.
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
        name = module.__spec__.name
        with ExitStack() as stack:
            for context in reversed(_finder.contexts.get(name, [])):
                stack.enter_context(context())
            self._loader.exec_module(module)
            _finder.contexts.pop(name, None)


_finder = _Watcher()


def add_finder(finder: Any) -> None:
    """Ahead of Python's own, and behind the one that has to see every import."""
    if finder not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(_finder) + 1 if _finder in sys.meta_path else 0, finder)


def around_import(name: str, context: _Context) -> None:
    """For each try at importing the module, until one succeeds."""
    _finder.contexts.setdefault(name, []).append(context)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Call back now if the module is loaded, or else as soon as it is."""

    @contextmanager
    def afterwards() -> Iterator[None]:
        yield
        callback()

    callback() if name in sys.modules else around_import(name, afterwards)
