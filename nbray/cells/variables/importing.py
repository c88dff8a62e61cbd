"""Imports that the user did not write: they must not be seen, and some must wait for the ones they do write."""

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from nbray.client.imports import when_imported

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
