"""Notices when one of the user's own modules is edited, so that no worker with the old code gets another task."""

import os
import sys
import time
from types import ModuleType

from msgspec.structs import replace

from nbray.client.client import Client
from nbray.client.own_code import is_own_path
from nbray.wire.records import Needs

_VARIABLE = "NBRAY_EDITS"
_LONGEST_TRUST = 0.005
"""Seconds. The files are looked at again after this long, or after any wait, unless that takes over 5% of the time."""


def own_file(module: object) -> str | None:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if isinstance(file, str) and is_own_path(file) else None


_known: set[str] = set()
_own: dict[str, ModuleType] = {}


def own_modules() -> dict[str, ModuleType]:
    """The loaded modules that are neither Python's, nor installed, nor the main one."""
    global _known, _own
    if len(_known) != len(sys.modules):
        modules = dict(sys.modules)
        names = [*_own, *(modules.keys() - _known - {"__main__", "__mp_main__"})]
        _own, _known = {name: modules[name] for name in names if own_file(modules.get(name))}, set(modules)
    return _own


class Edits:
    def __init__(self) -> None:
        self.due = 0.0
        self._count = 0
        self._modules: dict[str, ModuleType] = {}
        self._own: dict[str, tuple[ModuleType, object, int]] = {}
        """By file: the module, its spec (which a reload replaces), and the file's time."""
        self._stat_due = 0.0

    def look(self, client: Client, new_cell: bool) -> None:
        """Workers are kept apart by their environment, so an edit sets a variable there for every later task."""
        began = time.monotonic()
        self.due = began + _LONGEST_TRUST
        if (modules := own_modules()) is not self._modules:
            for module in modules.values():
                if (file := own_file(module)) and file not in self._own:
                    self._own[file] = module, module.__spec__, _modified(file)
            self._modules = modules
        own = self._own
        if not (new_cell or began >= self._stat_due or any(m.__spec__ is not spec for m, spec, _ in own.values())):
            return
        began = time.monotonic()
        self._own = {file: (module, module.__spec__, _modified(file)) for file, (module, _, _) in own.items()}
        self._stat_due = began + 20 * (time.monotonic() - began)
        if any(self._own[file][2] != modified for file, (_, _, modified) in own.items()):
            self._count += 1
            ambient = client.ambient or Needs()
            variables = dict(ambient.env_vars) | {_VARIABLE: str(self._count)}
            client.ambient = replace(ambient, env_vars=tuple(sorted(variables.items())))


def _modified(file: str) -> int:
    try:
        return os.stat(file).st_mtime_ns
    except OSError:
        return 0


def look_for_edits(client: Client, origin: int) -> None:
    """Called for every submit of the client's, and cheap for all but the first of a burst."""
    edits, moment = client.belongings.get(Edits) or (Edits(), None)
    if moment != (origin, client.waits) or time.monotonic() >= edits.due:
        edits.look(client, new_cell=moment is None or moment[0] != origin)
        client.belongings[Edits] = edits, (origin, client.waits)
