"""Imports that the user did not write: they must not be seen, and some must wait for the ones they do write."""

import contextlib
import functools
import importlib
import sys
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from nbray.cells.own_modules import is_users, is_users_spec
from nbray.cells.variables import rewrites, states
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
def quiet(*, is_own: bool) -> Iterator[None]:
    """The other side has already shown what the import prints. Filters that a library adds are kept.

    A module of the user's often begins with a seed, some options or a new log, which must not undo what came after.
    """
    stdout, show = _Muted(sys.stdout), warnings.showwarning
    warnings.showwarning = lambda *args, **kwargs: None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(stdout))
            if is_own:
                stack.enter_context(states.restored())
                stack.enter_context(rewrites.skipped())
            yield
    finally:
        stdout.muted, warnings.showwarning = False, show


def import_quietly(name: str) -> ModuleType:
    if (module := sys.modules.get(name)) is not None:
        return module
    package = name.partition(".")[0]
    with quiet(is_own=is_users(package) if package in sys.modules else is_users_spec(find_spec(package))):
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
