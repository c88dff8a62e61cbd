"""In a worker: takes over a caller's `surroundings`.

Tasks that were submitted before and after a change can reach one worker in any order, so each change can be undone.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import NamedTuple

from nbray.api.places import MISSING, Place, completed, is_container, pickled
from nbray.client import context
from nbray.client.imports import around_import

LEADING_PATHS: list[str] = []
"""The folders of the worker's runtime_env, which stay first on `sys.path`."""


class Taken(NamedTuple):
    """Entered before a function is loaded, and so before its imports."""

    path: list[str]
    directory: str | None
    variables: dict[str, str | None]
    """None for one that is unset."""
    assigned: dict[Place, bytes | None]
    """None for one that is deleted."""
    modules: list[str]
    """All the user's own, if anything is assigned."""


class _Role(Enum):
    CACHE = auto()
    """The caller has None or an empty container there, which is how a worker's own cache begins."""
    FLAG = auto()
    """False, zero or an empty string."""
    SETTING = auto()


def _role(value: object) -> _Role:
    if hasattr(value, "shape") or (value is not MISSING and value):
        return _Role.SETTING
    return _Role.CACHE if value is None or value is MISSING or is_container(value) else _Role.FLAG


class _Written(NamedTuple):
    data: bytes | None
    replaced: object
    role: _Role = _Role.CACHE
    state: bytes | None = None
    """The place, pickled, once it was written."""


current = NOTHING = Taken([], None, {}, {}, [])

_own_variables: dict[str, str | None] = {}
_written: dict[Place, _Written] = {}
_awaited: set[str] = set()
_busy: list[None] = []
"""An item for each import or assignment that is under way. The last to end brings the modules up to date."""


def extend_path(taken: Taken) -> None:
    sys.path[:] = dict.fromkeys([*LEADING_PATHS, *taken.path, *sys.path])


def enter(taken: Taken) -> None:
    """Before each task."""
    global current
    if _written:
        _undo_what_tasks_changed()
    if taken is not current:
        before, current = current, taken
        _set_variables(before.variables, taken.variables)
        for module in set(taken.modules) - _awaited - sys.modules.keys():
            _awaited.add(module)
            around_import(module, _as_the_files_have_it)
    if taken.assigned or _written:
        _assign()


def _undo_what_tasks_changed() -> None:
    """Except in a cache. That goes only with a flag or a count of its module, which may say that it is filled."""
    changed = [
        (place, written)
        for place, written in list(_written.items())
        if written.role is not _Role.CACHE and pickled(place.read()) != written.state
    ]
    flagged = {place.module for place, written in changed if written.role is _Role.FLAG}
    for place in reversed(list(_written)) if changed else ():
        if place.module in flagged or place in dict(changed):
            _undo(place)


def _set_variables(before: dict[str, str | None], wanted: dict[str, str | None]) -> None:
    ambient = context.client and context.client.ambient
    for name in (before | wanted).keys() - dict(ambient.env_vars if ambient else ()).keys():
        value = wanted.get(name, _own_variables.setdefault(name, os.environ.get(name)))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def _as_the_files_have_it() -> Iterator[None]:
    """Or what a module computes on import would depend on what this worker has run before."""
    if not _busy:
        for place, written in reversed(list(_written.items())):
            if pickled(place.read()) == written.state:  # and not a cache that a task has filled
                _undo(place)
    _busy.append(None)
    try:
        yield
    finally:
        _busy.pop()
        if not _busy:
            _assign()


def _undo(place: Place) -> None:
    with suppress(Exception):  # a task has replaced what held it
        place.write(_written.pop(place).replaced)


def _assign() -> None:
    wanted = current.assigned
    for place, written in reversed(list(_written.items())):
        if wanted.get(place, MISSING) != written.data:
            _undo(place)
    _busy.append(None)
    try:  # loading an enum's member can import another place's module
        while due := [place for place in wanted if place not in _written and place.module in sys.modules]:
            for place in due:
                _write(place, wanted[place])
    finally:
        _busy.pop()


def _write(place: Place, data: bytes | None) -> None:
    _written[place] = written = _Written(data, place.read())
    try:
        place.write(value := MISSING if data is None else completed(pickle.loads(data), written.replaced))
        _written[place] = written._replace(role=_role(value), state=pickled(place.read()))
    except Exception as error:  # this machine has another version of the module, or lacks numpy
        print(f"nbray: the caller's {place} could not be set in this worker: {error!r}", file=sys.stderr)
