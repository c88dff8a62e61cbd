"""Keeps tasks and actors that can reach one random generator from drawing the same numbers.

The first call takes the generator as it is, and the caller's moves to another stream. Later calls are counted, and each
is seeded from that stream and its count. Moving for every call would send the function anew each time. Never moving
would hide that the user has set the same seed again.
"""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from nbray.api import streams
from nbray.wire.serialization import Serialized, serialize

_MOST_COUNTED = 1024
"""A generator that has been forgotten is moved again, which repeats no numbers."""

_calls = OrderedDict[tuple[int, int], int]()
"""By a generator's id and the state in which it was left."""
_lock = threading.RLock()


class Drawing(NamedTuple):
    """Sent in place of a function or a class that can reach generators."""

    function: Any
    as_they_are: list[Any]
    """A module's generator is never one of these in the worker, which has its own in some other state."""
    imported: list[str]

    def to_seed(self) -> list[Any]:
        found = streams.captured(self.function, imported=self.imported)
        return [generator for generator in found if not any(generator is kept for kept in self.as_they_are)]


class Turn(NamedTuple):
    serialized: Serialized
    generators: list[Any]
    seed: int = 0
    is_first: bool = False
    """Then no other call may use this pickle, or what a worker has loaded from it."""


def serialize_for_call(function: object) -> Turn:
    search = streams.Search([function])
    if not search.generators:
        return Turn(serialize(function), [])
    with _lock:
        new = [generator for generator in search.generators if _key(generator) not in _calls]
        serialized = serialize(Drawing(function, new, search.imported))
        return Turn(serialized, search.generators, next_seed(search.generators), bool(new))


def next_seed(generators: list[Any]) -> int:
    """Never zero."""
    with _lock:
        return streams.seed_from(list(map(_count, generators))) >> 65 | 1


def _key(generator: Any) -> tuple[int, int]:
    return id(generator), streams.seed_from(streams.state_of(generator))


def _count(generator: Any) -> tuple[int, int]:
    if (calls := _calls.pop(key := _key(generator), 0)) == 0:
        streams.branch(generator, ())
        _calls.pop(key := _key(generator), None)
    _calls[key] = calls + 1
    if len(_calls) > _MOST_COUNTED:
        _calls.popitem(last=False)
    return key[1], calls
