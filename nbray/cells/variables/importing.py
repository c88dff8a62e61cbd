"""Imports that the user did not write: they must not be seen, and some state must wait for the ones they do write."""

import contextlib
import functools
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PLUG_INTO = {"mpl_toolkits": "matplotlib", "seaborn": "matplotlib"}


class _Muted:
    """A module may keep the `sys.stdout` that it saw when it was imported, so this one works again afterwards."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.muted = stream, True

    def write(self, text: str) -> Any:
        return len(text) if self.muted else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The other side has already shown what the import prints. Filters that it adds are kept."""
    stdout, show = _Muted(sys.stdout), warnings.showwarning
    warnings.showwarning = lambda *args, **kwargs: None
    try:
        with contextlib.redirect_stdout(stdout):
            yield
    finally:
        stdout.muted, warnings.showwarning = False, show


def import_quietly(name: str) -> ModuleType:
    if (module := sys.modules.get(name)) is not None:
        return module
    with quiet():
        return importlib.import_module(name)


def catch_up(imports: list[str]) -> None:
    """Repeat, and remove, those of the other side's imports whose package is in use here.

    `import scipy.stats` binds only `scipy`, and some imports are made only for what they switch on.
    """
    for name in list(imports):
        package = name.partition(".")[0]
        if package in _PLUG_INTO or package in sys.modules:
            imports.remove(name)
            when_imported(_PLUG_INTO.get(package, package), functools.partial(_try_import, name))


def _try_import(name: str) -> None:
    with contextlib.suppress(Exception):  # It may not be a module, or be for the other machine only.
        import_quietly(name)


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


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Call back now if the module is loaded, or else as soon as it is."""
    if name in sys.modules:
        return callback()
    _finder.callbacks.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    return None
