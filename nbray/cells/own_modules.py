"""Which modules are the user's own, and their source as this process last ran it.

This is watched from the moment the extension is loaded, since a file can be edited long before the first remote cell.
"""

import functools
import sys
import tokenize
import warnings
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType
from typing import NamedTuple

from nbray.client.own_code import is_own_path


class Source(NamedTuple):
    path: str
    is_package: bool
    text: str
    loads: int = 0
    """How many times the kernel has run it."""
    edited: str | None = None
    """What a reload would run, if that is something else."""


def is_users_spec(spec: ModuleSpec | None) -> bool:
    if spec is None or spec.name == "__main__":
        return False
    place = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    if place is None or (spec.has_location and not place.endswith(".py")) or not is_own_path(place):
        return False
    top = Path(place).parent if Path(place).name == "__init__.py" else Path(place)
    return top.name not in _installed_in(top.parent)


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The modules and packages that `pip install --target` has put there."""
    lines = (line for record in folder.glob("*.dist-info/RECORD") for line in (read_source(record) or "").splitlines())
    return frozenset(line.partition(",")[0].partition("/")[0] for line in lines)


_verdicts: dict[str, bool] = {}


def is_users(module: str) -> bool:
    """Whether this loaded module is the user's own, not an installed library's."""
    verdict = _verdicts.get(module)
    if verdict is None:
        package = sys.modules.get(module.partition(".")[0])
        if package is None:
            return False
        verdict = _verdicts[module] = is_users_spec(getattr(package, "__spec__", None))
    return verdict


def read_source(path: str | Path) -> str | None:
    try:
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeDecodeError):
        return None


def compiled(text: str) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(text, "<module>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None


class Loaded:
    """The source of the user's modules as it was when this process last ran them."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self._specs: dict[str, ModuleSpec] = {}
        self._times: dict[str, float] = {}
        self._count = 0

    def observe(self) -> None:
        """Call it after each cell, before the files can be edited."""
        names: Iterable[str] = list(self._specs)
        if len(sys.modules) != self._count:
            self._count, names = len(sys.modules), list(filter(is_users, list(sys.modules)))
        times, failed = _autoreload_times() if names else ({}, {})
        for name in names:
            spec = getattr(sys.modules.get(name), "__spec__", None)  # Each load has a spec of its own.
            # %autoreload can patch the functions of a module without running it.
            patched = name in times and self._times.setdefault(name, times[name]) != times[name]
            if spec is not None and spec.name == name and (patched or spec is not self._specs.get(name)):
                self._specs[name] = spec
                self._times.update({name: times[name]} if name in times else {})
                loads = self.sources[name].loads + 1 if name in self.sources else 1
                if spec.origin is None or (text := read_source(spec.origin)) is None:
                    continue
                # A reload that fails leaves the old code.
                if loads == 1 or (failed.get(spec.origin, -1) != times.get(name) and compiled(text)):
                    self.sources[name] = Source(spec.origin, spec.submodule_search_locations is not None, text, loads)


def _autoreload_times() -> tuple[dict[str, float], dict[str, float]]:
    """The time stamps with which `%autoreload` last tried each module, and with which each file failed."""
    ipython = sys.modules["IPython"].get_ipython()
    magics = ipython and ipython.magics_manager.registry.get("AutoreloadMagics")
    reloader = getattr(magics, "_reloader", None)
    return getattr(reloader, "modules_mtimes", {}), getattr(reloader, "failed", {})


loaded = Loaded()
