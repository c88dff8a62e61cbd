"""What a task takes over from the process that submits it, apart from its function's own globals."""

import os
import sys
from typing import Any, NamedTuple

from nbray.api import takeover
from nbray.api.assignments import MISSING, Assignments, Place, each
from nbray.api.edits import own_modules
from nbray.api.exports import Export
from nbray.client import context
from nbray.client.client import Client
from nbray.client.process import MACHINE, SECRET, working_directory
from nbray.client.refs import ObjectRef
from nbray.wire.records import Needs
from nbray.wire.serialization import Binding

_THREAD_COUNTS = ("_NUM_THREADS", "_MAXIMUM_THREADS")
"""A task's CPUs set these."""

_environ: Any = os.environ
"""Its `_data` is a plain dictionary, which compares a hundred times faster."""


class _Pickled(NamedTuple):
    """Goes ahead of a function, so that it takes effect before the function's imports do."""

    path: list[str]
    directory: str | None
    variables: dict[str, str | None]
    assigned: dict[Place, ObjectRef[Any] | None]
    modules: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return takeover.arrive, tuple(self)


class _Assigned(Export):
    """An object of its own, which a worker fetches only if it imports the module."""

    def __init__(self, place: Place) -> None:
        super().__init__(place, str(place))

    def _contents(self) -> tuple[object, list[Binding]]:
        place: Any = self._value
        value = place.read()
        return (place, value), [(place.read, value)]  # with its place, or equal values would arrive as one


class Surroundings:
    """Asked at every submit, and so quick while nothing changes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._private = client.info.private
        self._guarded = not self._private and context.worker is None
        self._moment: object = None
        self._environ: object = None
        self._bare = self._whole = _Pickled([], None, {}, {}, [])
        self._assignments = Assignments()
        self._places: list[Place] = []
        self._modules: list[str] = []
        self._exports: dict[Place, Export] = {}
        self._unsendable: dict[Place, int] = {}
        self._secrets: list[str] = []
        self._told: set[str] = set()

    def files(self, origin: int) -> _Pickled:
        """A private server's workers find the modules and files that we do."""
        directory = working_directory() if self._private else None
        moment = origin, directory, len(sys.path), len(sys.modules)
        if moment != self._moment:
            path = [os.path.abspath(entry) for entry in sys.path if self._private and (entry or directory)]
            self._bare, self._environ, self._moment = _Pickled(path, directory, {}, {}, []), None, moment
        return self._bare

    def everything(self, origin: int, needs: Needs) -> _Pickled:
        self.files(origin)
        if _environ._data != self._environ:
            environ = dict(_environ._data)
            self._places = self._assignments.find()
            self._modules = sorted(own_modules()) if self._places else []
            self._whole, self._environ = self._bare._replace(variables=self._variables()), environ
        if self._secrets:
            self._mention_secrets(needs)
        given = takeover.current  # which a task passes on to its own tasks
        if not (self._places or given.assigned):
            return self._whole
        assigned = given.assigned | self._assigned(origin)
        return self._whole._replace(assigned=assigned, modules=given.modules + self._modules)

    def _variables(self) -> dict[str, str | None]:
        """Those that differ from what the server's workers are taken to have."""
        start, now = self._client.environ, dict(os.environ)
        changed = [name for name in sorted(start | now) if start.get(name) != now.get(name)]
        changed = [name for name in changed if not MACHINE.fullmatch(name) and not name.endswith(_THREAD_COUNTS)]
        secrets = [name for name in changed if self._guarded and name in now and SECRET.search(name)]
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

    def _assigned(self, origin: int) -> dict[Place, ObjectRef[Any] | None]:
        assigned: dict[Place, ObjectRef[Any] | None] = {}
        sent: dict[int, ObjectRef[Any] | None] = {id(MISSING): None}
        for place, value in each(self._places):
            if self._guarded and isinstance(value, str | bytes) and SECRET.search(place.name):
                self._withhold(str(place), "it looks like a secret. Pass it as an argument.")
                continue
            if id(value) not in sent:
                if self._unsendable.get(place) == id(value):
                    continue
                export = self._exports.get(place) or self._exports.setdefault(place, _Assigned(place))
                try:
                    sent[id(value)] = export.ref(self._client, origin, None)
                except TypeError:
                    self._unsendable[place] = id(value)
                    self._withhold(str(place), "it cannot be pickled. Make it inside the task.")
                    continue
            assigned[place] = sent[id(value)]
        return assigned


def surroundings_of(client: Client) -> Surroundings:
    found: Surroundings | None = client.belongings.get(Surroundings)
    if found is None:
        found = client.belongings[Surroundings] = Surroundings(client)
    return found
