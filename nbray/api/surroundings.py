"""What a task takes over from the process that submits it, apart from its function's own globals."""

import os
import sys
import threading
from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any

from nbray.api import assignments, takeover
from nbray.api.edits import own_modules
from nbray.api.importers import Importers, importers_of
from nbray.api.places import DEEPEST, MISSING, WITHHELD, Place, pickled
from nbray.api.takeover import Taken, Values
from nbray.client import context
from nbray.client.client import Client
from nbray.client.process import MACHINE, is_library_path, is_secret, working_directory
from nbray.wire.records import Needs
from nbray.wire.serialization import ATOMS

_THREAD_COUNTS = ("_NUM_THREADS", "_MAXIMUM_THREADS")
"""A task's CPUs set these."""

_environ: Any = os.environ
"""Its `_data` is a plain dictionary, which compares a hundred times faster."""


class Surroundings:
    """Asked at every submit, and so quick while nothing changes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._private = client.info.private
        self._guarded = not self._private and context.worker is None
        self._moment: object = None
        self._environ: object = None
        self._bare = self._whole = self._last = takeover.NOTHING
        self._assignments = assignments.Assignments()
        self._targets: list[assignments.Target] = []
        self._modules: list[str] = []
        self._importers = Importers({}, {})
        self._places: set[Place] | None = None
        """Those for which the importers were found."""
        self._too_much: dict[Place, int] = {}
        """With the id of each value, which is not looked at again until the next cell."""
        self._atoms: dict[Place, tuple[object, bytes]] = {}
        """The last number or string that was sent from each place, with its pickle."""
        self._lock = threading.RLock()
        self._secrets: list[str] = []
        self._told: set[str] = set()

    def files(self, origin: int) -> Taken:
        """A private server's workers find the modules and files that we do, and any worker's tasks its files."""
        directory = working_directory() if self._private or context.worker else None
        moment = origin, directory, len(sys.path), len(sys.modules)
        if moment != self._moment:
            path = [os.path.abspath(entry) for entry in sys.path if self._private and (entry or directory)]
            with self._lock:
                self._bare, self._environ, self._moment = Taken(path, directory, {}, {}, [], {}), None, moment
        return self._bare

    def everything(self, origin: int, needs: Needs) -> Taken:
        self.files(origin)
        if _environ._data != self._environ:
            self._look_again()
        if self._secrets:
            self._mention_secrets(needs)
        given = takeover.current  # which a task passes on to its own tasks
        if not (self._targets or given.assigned):
            return self._whole
        assigned = self._assigned(assignments.places(self._targets))
        seen = self._follow_imports(assigned)
        taken = self._whole._replace(
            assigned=given.assigned | assigned, modules=given.modules + self._modules, seen=seen | given.seen
        )
        if taken != (last := self._last):  # Calls that wait in a queue share one.
            last = self._last = taken
        return last

    def _look_again(self) -> None:
        with self._lock:
            environ = dict(_environ._data)
            self._targets, self._too_much = self._assignments.find(), {}
            self._places = None
            self._modules = sorted(own_modules()) if self._targets else []
            self._whole, self._environ = self._bare._replace(variables=self._variables()), environ

    def _variables(self) -> dict[str, str | None]:
        """Those that differ from what the server's workers are taken to have."""
        start, now = self._client.environ, dict(os.environ)
        changed = [name for name in sorted(start | now) if start.get(name) != now.get(name)]
        changed = [name for name in changed if not MACHINE.fullmatch(name) and not name.endswith(_THREAD_COUNTS)]
        changed = [name for name in changed if self._private or not is_library_path(now.get(name, ""))]
        secrets = [name for name in changed if self._guarded and name in now and is_secret(name, now[name])]
        self._secrets = [name for name in secrets if name not in self._told]
        return {name: now.get(name) for name in changed if name not in secrets}

    def _mention_secrets(self, needs: Needs) -> None:
        secrets, self._secrets = self._secrets, []
        for name in sorted(set(secrets) - dict(needs.env_vars).keys()):
            self._withhold(name, "it looks like a secret. To send it, put it in the env_vars of a runtime_env.")

    def _withhold(self, name: str, reason: str) -> None:
        if name not in self._told:
            self._told.add(name)
            self._client.console.notice(f"{name} is not sent with tasks: {reason}")

    def _follow_imports(self, assigned: Values) -> dict[str, Values]:
        """Adds the copies that other modules have made of these settings. Returns what those saw on import."""
        if assigned.keys() != self._places:
            self._importers, self._places = importers_of(assigned), set(assigned)
            self._mention_readers()
        copies, readers = self._importers
        seen: dict[str, Values] = {module: {} for module in readers}
        for variable, data in self._assigned(copies).items() if copies else ():
            assigned[variable] = data
            if variable.module in seen:
                seen[variable.module][copies[variable]] = data
        return seen

    def _mention_readers(self) -> None:
        for module, settings in self._importers.readers.items():
            for place in sorted(settings, key=str):
                if (topic := f"{place} {module}") not in self._told and self._assignments.came_before(place, module):
                    self._told.add(topic)
                    self._client.console.notice(
                        f"The module {module} reads {place} as it is imported, and in tasks that sees the value in "
                        f"{place.module}'s file, not the one assigned here. Read it inside a function."
                    )

    def _assigned(self, places: Iterable[Place]) -> Values:
        assigned: Values = {}
        for place in places:
            if place in self._too_much and (place.steps[-1] is None or self._too_much[place] == id(place.read())):
                continue
            if (value := place.read()) is MISSING:
                assigned[place] = None
            elif (atom := self._atoms.get(place)) is not None and atom[0] is value:
                assigned[place] = atom[1]
            elif (data := pickled(value)) is None:
                self._too_much[place] = id(value)
                self._withhold(str(place), "only small plain values follow from a module. Pass it as an argument.")
            elif (
                not self._guarded or (public := self._without_secrets(self._importers.original(place), value)) is value
            ):
                assigned[place] = data
                if type(value) in ATOMS:
                    self._atoms[place] = value, data
            elif public is not WITHHELD:
                assigned[place] = pickled(public)
        return {place: data for place, data in assigned.items() if assigned.keys().isdisjoint(place.wholes())}

    def _without_secrets(self, place: Place, value: Any) -> object:
        """A dictionary loses only those items, so that the settings beside them follow."""
        if not _holds_secret(str(place).removeprefix(place.module), value):
            return value
        if isinstance(value, dict) and len(place.steps) < DEEPEST:
            public = copy(value)
            for key, item in value.items():
                public[key] = self._without_secrets(Place(place.module, (*place.steps, (key,))), item)
            return public
        self._withhold(str(place), "it looks like a secret. Pass it as an argument.")
        return WITHHELD


def _holds_secret(name: str, value: object, depth: int = DEEPEST) -> bool:
    if isinstance(value, dict):
        return depth > 0 and any(_holds_secret(f"{name} {key}", item, depth - 1) for key, item in value.items())
    if isinstance(value, list | tuple | set | frozenset | deque):
        return depth > 0 and any(_holds_secret(name, item, depth - 1) for item in value)
    return isinstance(value, str | bytes) and is_secret(name, value)


def surroundings_of(client: Client) -> Surroundings:
    found: Surroundings | None = client.belongings.get(Surroundings)
    if found is None:
        found = client.belongings[Surroundings] = Surroundings(client)
    return found
