"""A place inside a module, and the small plain values that can be carried from there to another process."""

import enum
import operator
import pickle
import sys
from collections import UserDict, deque
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from nbray.api.exports import SmallFile
from nbray.api.snapshots import ndarray

MISSING = object()

WITHHELD: object = NotImplemented
"""In a dictionary, it stands for a secret, of which the worker keeps its own. It is plain, and keeps its identity."""

Step = str | tuple[object] | None
"""An attribute's name, an item's key in a tuple, or None for all that is in the container."""

DEEPEST = 10
"""How far containers are looked into for secrets."""

_PLAIN = {"builtins", "collections", "datetime", "decimal", "fractions", "numpy", "pathlib"}


def _plain_kind(owner: object) -> type | None:
    """The built-in container that can hold the contents of this one, if they can be replaced in place."""
    cls = type(owner)
    if issubclass(cls, dict | UserDict):
        return dict
    if issubclass(cls, list | deque):
        return list
    return set if issubclass(cls, set) else None


def has_items(owner: object) -> bool:
    return _plain_kind(owner) in (dict, list)


def is_container(owner: object) -> bool:
    return _plain_kind(owner) is not None or type(owner) is ndarray()


def step_into(owner: Any, step: Step) -> object:
    try:
        if step is None:
            return kind(owner) if (kind := _plain_kind(owner)) else owner.copy() if is_container(owner) else MISSING
        if isinstance(step, str):  # An object may keep it in a slot, behind a property, or as an item.
            return vars(owner)[step] if issubclass(type(owner), ModuleType | type) else getattr(owner, step)
        kind = _plain_kind(owner)
        return owner[step[0]] if kind is list or (kind is dict and step[0] in owner) else MISSING
    except Exception:  # the object's own code
        return MISSING


class Place(NamedTuple):
    module: str
    steps: tuple[Step, ...]

    def _owner(self) -> Any:
        owner: object = sys.modules.get(self.module)
        for step in self.steps[:-1]:
            owner = step_into(owner, step)
        return owner

    def read(self) -> object:
        return step_into(self._owner(), self.steps[-1])

    def write(self, value: Any) -> None:
        """A container is changed in place, since functions and other modules may hold it."""
        owner, step = self._owner(), self.steps[-1]
        if value is MISSING:
            if step is not None and self.read() is not MISSING:
                delattr(owner, step) if isinstance(step, str) else operator.delitem(owner, step[0])
        elif step is None and type(owner) is ndarray():
            owner[...] = value
        elif step is None:
            owner.clear()
            owner.extend(value) if _plain_kind(owner) is list else owner.update(value)
        elif isinstance(step, str):
            setattr(owner, step, value)
        else:
            owner[step[0]] = value

    def wholes(self) -> Iterator["Place"]:
        """The places of which this one is a part."""
        for length in range(1, len(self.steps)):
            yield Place(self.module, self.steps[:length])
            if self.steps[length] is not None:
                yield Place(self.module, (*self.steps[:length], None))

    def __str__(self) -> str:
        steps = (f".{step}" if isinstance(step, str) else f"[{step[0]!r}]" for step in self.steps if step is not None)
        return self.module + "".join(steps)


def completed(value: Any, own: object, depth: int = DEEPEST) -> object:
    """Puts this process's own items, in place, where the caller has withheld its."""
    for key, item in list(value.items()) if depth and isinstance(value, dict) else ():
        if item is not WITHHELD:
            completed(item, step_into(own, (key,)), depth - 1)
        elif (kept := step_into(own, (key,))) is MISSING:
            del value[key]
        else:
            value[key] = kept
    return value


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        named: Any = value if isinstance(value, type | FunctionType | BuiltinFunctionType) else type(value)
        module = str(named.__module__)
        is_enum = isinstance(named, enum.EnumType) and module != "__main__"
        if type(value) is object or not (is_enum or module.partition(".")[0] in _PLAIN):
            raise TypeError
        return NotImplemented


def pickled(value: object) -> bytes | None:
    """None unless it is small and plain: its copy is as good as itself, and any worker can load it."""
    file = SmallFile()
    try:
        _PlainPickler(file, 5).dump(value)
    except (TypeError, OverflowError, RecursionError, pickle.PicklingError):
        return None
    return bytes(file[0])
