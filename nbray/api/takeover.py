"""In a worker: takes over a caller's `surroundings`.

Tasks that were submitted before and after a change can reach one worker in any order, so each change can be undone.
"""

import os
import sys
import threading
from functools import partial
from typing import Any, NamedTuple

from nbray.api.assignments import MISSING, Place
from nbray.api.objects import get
from nbray.client import context
from nbray.client.imports import when_imported
from nbray.client.refs import ObjectRef

LEADING_PATHS: list[str] = []
"""The folders of the worker's runtime_env, which stay first on `sys.path`."""


class Taken(NamedTuple):
    directory: str | None
    variables: dict[str, str | None]
    """None for one that is unset."""
    assigned: dict[Place, ObjectRef[Any] | None]
    """None for one that is deleted."""
    modules: list[str]
    """All the user's own, if anything is assigned."""


current = Taken(None, {}, {}, [])

_own_variables: dict[str, str | None] = {}
_own_values: dict[Place, object] = {}
_written: dict[Place, ObjectRef[Any] | None] = {}
_awaited: set[str] = set()
_assigning = threading.local()


def arrive(path: list[str], *rest: Any) -> Taken:
    sys.path[:] = dict.fromkeys([*LEADING_PATHS, *path, *sys.path])
    enter(taken := Taken(*rest))
    return taken


def enter(taken: Taken) -> None:
    """Before each task."""
    global current
    if taken is not current:
        before, current = current, taken
        _set_variables(before.variables, taken.variables)
        for module in set(taken.modules) - _awaited - sys.modules.keys():
            _awaited.add(module)
            when_imported(module, partial(_imported, module))
    if taken.assigned or _written:
        _assign()


def _set_variables(before: dict[str, str | None], wanted: dict[str, str | None]) -> None:
    ambient = context.client and context.client.ambient
    for name in (before | wanted).keys() - dict(ambient.env_vars if ambient else ()).keys():
        value = wanted.get(name, _own_variables.setdefault(name, os.environ.get(name)))
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _imported(module: str) -> None:
    """Waits for the outermost import, since a value may need a class that that module has yet to define."""
    _awaited.discard(module)
    specs = [getattr(sys.modules.get(name), "__spec__", None) for name in current.modules if name != module]
    if not any(getattr(spec, "_initializing", False) for spec in specs) and not getattr(_assigning, "now", False):
        _assign()


def _assign() -> None:
    """A value is written only when the caller's has changed, so a task can still keep a cache in its place."""
    wanted = current.assigned
    for place in _written.keys() - wanted.keys():
        del _written[place]
        place.write(_own_values.pop(place))
    _assigning.now = True
    try:  # loading one value can import another's module
        while due := [p for p, ref in wanted.items() if _written.get(p, MISSING) != ref and p.module in sys.modules]:
            for place in due:
                value = _value(wanted[place])
                _own_values.setdefault(place, place.read())
                place.write(value)
                _written[place] = wanted[place]
    finally:
        _assigning.now = False


def _value(ref: ObjectRef[Any] | None) -> object:
    """Places that share an object in the caller share one here."""
    if ref is None:
        return MISSING
    for place, written in _written.items():
        if written is ref:
            return place.read()
    _, (_, value) = get(ref)
    return value
