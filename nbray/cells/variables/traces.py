"""What shows of a value besides its content. It travels beside the records, so that it never counts as a change.

Numbers, strings and tuples of them travel as copies, and `is` would tell a variable from the one that it was bound
from, or from the item of a list. A pandas index counts its hash table in `df.info()`, once a look-up has built it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nbray.cells.variables.heap import Heap
from nbray.cells.variables.layout import dict_of, is_constant
from nbray.cells.variables.libraries import frames
from nbray.cells.variables.messages import Uid
from nbray.cells.variables.namespace import MISSING

_SEARCHED = 1_000
"""Longer lists and dictionaries are not searched for the variables' values."""


class Traces(NamedTuple):
    aliases: dict[str, str]
    """A name that has been bound to a constant, and an older name of that very object."""
    items: dict[str, list[tuple[Uid, Any]]]
    """A name of a constant, with the containers that hold that very object, and its key in each."""
    hashed: list[Uid]


def _is_copied(value: Any) -> bool:
    if type(value) is int:
        return not -5 <= value <= 256
    return value is not None and type(value) is not bool and is_constant(value)


def _members(value: Any) -> Any:
    if type(value) in (list, dict):
        return value
    return dict_of(value) if type(value).__module__ == "__main__" else None


def find(objects: Mapping[Uid, Any], values: Mapping[str, Any], older: Mapping[str, Any]) -> Traces | None:
    """For a message about these objects, which binds `values`. The receiver has the `older` bindings already."""
    if not objects and not (values and older):
        return None
    names = {id(value): name for name, value in older.items() if _is_copied(value)}
    aliases = {name: names[id(value)] for name, value in values.items() if id(value) in names}
    names |= {id(value): name for name, value in values.items() if _is_copied(value)}
    items, hashed = dict[str, list[tuple[Uid, Any]]](), []
    for uid, value in objects.items():
        if frames.has_hash_table(value):
            hashed.append(uid)
        elif names and (members := _members(value)) and len(members) <= _SEARCHED:
            for key, item in enumerate(members) if type(members) is list else list(members.items()):
                if id(item) in names and type(key) in (int, str):
                    items.setdefault(names[id(item)], []).append((uid, key))
    return Traces(aliases, items, hashed) if aliases or items or hashed else None


def _are_alike(one: Any, other: Any) -> bool:
    comparable = type(one) is type(other) and is_constant(one) and is_constant(other)
    return comparable and (one == other or (one != one and other != other))


def _holder(heap: Heap, uid: Uid, key: Any, value: Any) -> Any:
    """The list or dictionary, if it has a copy of the value under that key."""
    members = _members(heap.entries[uid].value) if heap.has(uid) else None
    exists = members is not None and key in (range(len(members)) if type(members) is list else members)
    return members if exists and _are_alike(members[key], value) else None  # type: ignore[index]


def original(traces: Traces, name: str, value: Any, heap: Heap) -> Any:
    """What to bind to a name for which `value` has arrived: the object that it is a copy of, if that is here."""
    if name in traces.aliases and _are_alike(older := heap.namespace.get(traces.aliases[name], MISSING), value):
        return older
    for uid, key in traces.items.get(name, ()):
        if (members := _holder(heap, uid, key, value)) is not None:
            return members[key]
    return value


def restore(traces: Traces, heap: Heap, namespace: Mapping[str, Any]) -> None:
    """Once the records have been loaded and the names bound."""
    for name in traces.items.keys() & namespace.keys():
        for uid, key in traces.items[name]:
            if (members := _holder(heap, uid, key, namespace[name])) is not None:
                members[key] = namespace[name]
    for uid in filter(heap.has, traces.hashed):
        frames.build_hash_table(heap.entries[uid].value)
