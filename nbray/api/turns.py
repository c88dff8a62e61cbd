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

_MOST_COUNTED = 1 << 15
"""More than one search finds. A generator that has been forgotten is moved again, which repeats no numbers."""

_Key = tuple[int, int]
"""A generator's id, and the state in which it was left."""

_calls = OrderedDict[_Key, int]()
_lock = threading.RLock()


class Drawing(NamedTuple):
    """Sent in place of a function or a class that can reach generators."""

    function: Any
    as_they_are: list[Any]
    imported: list[str]

    def to_seed(self) -> list[Any]:
        kept = set(map(id, self.as_they_are))
        return [found for found in streams.captured(self.function, imported=self.imported) if id(found) not in kept]


class Generators(NamedTuple):
    reached: list[Any]
    carried: set[int]
    """The ids of those in the function's pickle. A worker has the others from its own import, in some other state."""

    def next_seed(self) -> int | None:
        """None if one has been seeded or drawn from, so that the next call must carry it."""
        with _lock:
            keys = list(map(_key, self.reached))
            return None if self._new(keys) else self._take(keys)

    def carry(self, function: object, imported: list[str]) -> "Turn":
        with _lock:
            new = self._new(keys := list(map(_key, self.reached)))
            return Turn(serialize(Drawing(function, new, imported)), self, self._take(keys), bool(new))

    def _new(self, keys: list[_Key]) -> list[Any]:
        return [
            one for one, key in zip(self.reached, keys, strict=True) if id(one) in self.carried and key not in _calls
        ]

    def _take(self, keys: list[_Key]) -> int:
        return streams.seed_from(list(map(_count, self.reached, keys))) >> 65


class Turn(NamedTuple):
    serialized: Serialized
    generators: Generators | None = None
    seed: int = 0
    is_first: bool = False
    """Then no later call may use this pickle."""


def serialize_for_call(function: object) -> Turn:
    search = streams.Search([function])
    if not search.generators:
        return Turn(serialize(function))
    carried = set(map(id, streams.Search([function], only_pickled=True).generators))
    return Generators(search.generators, carried).carry(function, search.imported)


def _key(generator: Any) -> _Key:
    return id(generator), streams.seed_from(streams.state_of(generator))


def _count(generator: Any, key: _Key) -> tuple[int, int]:
    if (calls := _calls.pop(key, 0)) == 0:
        streams.branch(generator, ())
        _calls.pop(key := _key(generator), None)
    _calls[key] = calls + 1
    if len(_calls) > _MOST_COUNTED:
        _calls.popitem(last=False)
    return key[1], calls
