"""In a worker: takes over a caller's `surroundings`.

Tasks that were submitted before and after a change can reach one worker in any order, so each change can be undone.
"""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from importlib import import_module
from typing import NamedTuple

from nbray.api.places import MISSING, Place, completed, is_container, pickled
from nbray.client import context
from nbray.client.imports import around_import

LEADING_PATHS: list[str] = []
"""The folders of the worker's runtime_env, which stay first on `sys.path`."""


Values = dict[Place, bytes | None]
"""Pickled, or None for one that is deleted."""


class Taken(NamedTuple):
    """Entered before a function is loaded, and so before its imports."""

    path: list[str]
    directory: str | None
    variables: dict[str, str | None]
    """None for one that is unset."""
    assigned: Values
    modules: list[str]
    """All the user's own, if anything is assigned."""
    seen: dict[str, Values]
    """The modules that compute from settings on import, with what the caller's are known to have seen of them."""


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


current = NOTHING = Taken([], None, {}, {}, [], {})

_own_variables: dict[str, str | None] = {}
_written: dict[Place, _Written] = {}
_awaited: set[str] = set()
_loading: dict[str, Values | None] = {}
"""The imports that are under way, with the settings that each must see, or None if it leaves them as they are."""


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
            around_import(module, partial(_importing, module))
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


def import_readers() -> None:
    """Before an actor's calls overlap: these imports change the settings for a while, which its threads share."""
    for module in current.seen:
        with suppress(Exception):  # the module's own code; whatever needs it will meet the error again
            import_module(module)


@contextmanager
def _importing(module: str) -> Iterator[None]:
    """It sees the files' settings, or those that it saw in the caller, and so never what this worker has run before.

    Beside other threads, that is only for a module that is known to depend on it.
    """
    for place in [place for place in list(_written) if place.module == module]:  # by a try that failed
        _written.pop(place, None)
    is_alone = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    _loading[module] = current.seen.get(module, {} if is_alone else None)
    try:
        _assign()
        yield
    finally:
        _loading.pop(module, None)
        _assign()


def _undo(place: Place) -> None:
    with suppress(Exception):  # a task has replaced what held it
        place.write(_written.pop(place).replaced)


def _assign() -> None:
    for_imports = [values for values in list(_loading.values()) if values is not None]
    wanted = for_imports[-1] if for_imports else current.assigned
    for place, written in reversed(list(_written.items())):
        if wanted.get(place, MISSING) != written.data and not (for_imports and _is_filled(place, written)):
            _undo(place)
    for place, data in wanted.items():
        if place not in _written and place.module in sys.modules and place.module not in _loading:
            _write(place, data)


def _is_filled(place: Place, written: _Written) -> bool:
    """Whether a task has put something of its own there, which an import must not take away."""
    return pickled(place.read()) != written.state


def _write(place: Place, data: bytes | None) -> None:
    try:
        value = MISSING if data is None else pickle.loads(data)
        written = _Written(data, place.read())
        if _written.setdefault(place, written) is written:  # Loading an enum's member can import, and so assign.
            place.write(completed(value, written.replaced))
            _written[place] = written._replace(role=_role(value), state=pickled(place.read()))
    except Exception as error:  # this machine has another version of the module, or lacks numpy
        _written.setdefault(place, _Written(data, place.read()))
        print(f"nbray: the caller's {place} could not be set in this worker: {error!r}", file=sys.stderr)
