"""State that lives in modules, not in variables, and that a cell expects to find as the last cell left it."""

import os
import pickle
import re
import sys
from collections.abc import Iterable
from typing import Any

from nbray.api import streams
from nbray.cells.variables import states
from nbray.cells.variables.importing import import_quietly
from nbray.cells.variables.settings import SETTINGS
from nbray.client.process import MACHINE, inherited_environment, is_library_path, is_secret

Changes = dict[str, states.Items]
"""For each setting, its changed items."""


def is_named(name: str, source: str, env: Iterable[str]) -> bool:
    """Only then does a secret go to a separate server."""
    return name in env or re.search(rf"\b{re.escape(name)}\b", source) is not None


class Ambient:
    """The settings as one other process knows them."""

    def __init__(self, *, private: bool, in_kernel: bool) -> None:
        self._settings = {name: setting for name, setting in SETTINGS.items() if private or name != "path"}
        self._guarded = in_kernel and not private
        self._states: dict[str, Any] = {}
        self._items: Changes = {}
        self._secrets: states.Items = {}
        self._told = set[str]()
        inherited = inherited_environment() if in_kernel else os.environ
        self._items["environ"] = states.pickled(
            {key: value for key, value in inherited.items() if not MACHINE.fullmatch(key)}
        )
        self.held_back: list[str] = []
        """Secrets that the last `changes` withheld for the first time."""

    def changes(self, source: str = "", env: Iterable[str] = (), only: Iterable[str] | None = None) -> Changes:
        """What the other process has not been told. `source` and `env` say which secrets may go."""
        changes: Changes = {}
        for name in self._settings if only is None else only:
            setting = SETTINGS[name]
            if (module := sys.modules.get(setting.module)) is not None:
                try:
                    state = setting.read(module)
                    if name in self._states and setting.same(state, self._states[name]):
                        continue
                    items = states.pickled(setting.items(module, state))
                    self._states[name] = setting.keep(state)
                except states.UNREADABLE:
                    continue
            elif (items := states.waiting.get(name, {})) == self._items.get(name, {}):
                continue
            known, self._items[name] = self._items.get(name, {}), dict(items)
            if delta := {key: items.get(key) for key in items | known if items.get(key) != known.get(key)}:
                changes[name] = delta
        if only is None and (self._guarded or env):
            self._guard(changes, source, env)
        self._told.update(changes.get("environ", ()))
        return changes

    def _guard(self, changes: Changes, source: str, env: Iterable[str]) -> None:
        variables = changes.pop("environ", {})
        variables = self._portable(variables)
        guarded = {key: os.environ.get(key, "") for key in variables if self._guarded}
        secrets = {key: variables.pop(key) for key in guarded if key in self._secrets or is_secret(key, guarded[key])}
        first, self._secrets = secrets.keys() - self._secrets.keys(), self._secrets | secrets
        for key, value in list(self._secrets.items()):
            if value is None or is_named(key, source, env) or not is_secret(key, os.environ.get(key, "")):
                variables[key] = self._secrets.pop(key)
        variables |= states.pickled({key: os.environ[key] for key in env if key in os.environ})
        self.held_back = sorted(first & self._secrets.keys())
        if variables:
            changes["environ"] = variables

    def _portable(self, variables: states.Items) -> states.Items:
        """Without the paths that libraries have set for one of two machines."""
        return {
            key: data
            for key, data in variables.items()
            if not (self._guarded and data and is_library_path(pickle.loads(data)))
        }

    def apply(self, changes: Changes) -> None:
        """Take the other process's changes, and know that it has them."""
        for name, items in changes.items():
            items = self._portable(items) if name == "environ" else items
            states.write(name, items)
            if SETTINGS[name].module not in sys.modules:
                self._items[name] = dict(states.waiting[name])
            elif name == "environ":  # Others may have changed here meanwhile, and are still to be sent.
                self._items[name] = {
                    key: value for key, value in (self._items[name] | items).items() if value is not None
                }
            else:
                self.changes(only=[name])

    def forget_all(self) -> None:
        """The other process may have changed any setting, or not have been given the last changes."""
        self._states.clear()
        told = dict.fromkeys(self._told, b"")
        self._items = {"environ": self._items["environ"] | told}


def leave_streams() -> bool:
    """Move the global generators to new streams, as a job has taken theirs. False if one is not here to be moved."""
    names = [
        name for name in states.GLOBAL_GENERATORS if name in states.waiting or SETTINGS[name].module in sys.modules
    ]
    if any(SETTINGS[name].module.partition(".")[0] not in sys.modules for name in names):
        return False
    for name in names:
        import_quietly(SETTINGS[name].module)
        streams.branch(states.generator(name), ())
    return True
