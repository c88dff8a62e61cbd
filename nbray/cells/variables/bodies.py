"""A record's body: one object's pickle, with references in place of what lies beyond its boundary."""

import io
import pickle
import sys
from collections.abc import Callable, Sequence
from itertools import compress, count
from typing import Any

from xxhash import xxh3_128_digest

from nbray.cells.variables import sets
from nbray.cells.variables.definitions import lookup
from nbray.cells.variables.importing import import_quietly
from nbray.cells.variables.layout import ATOMS, Reduction, member
from nbray.cells.variables.messages import Body, Uid

NAMESPACE: Uid = -1
_OUT_OF_BAND = 1 << 16
_BUILT_IN = ATOMS | {list, tuple, dict, set, frozenset, bytearray}
"""Pickle asks for no reduction of these."""
_NAN = pickle.dumps(float("nan"), 2)[2:-1]
_MARKERS = {_NAN: [("math", "nan"), ("numpy", "nan")], b"==SUPPRESS==": [("argparse", "SUPPRESS")]}
"""Atoms that are compared with `is`, as in `nan in values`: what their pickles contain, and where they are found."""

Reference = Uid | str | tuple[int] | tuple[bool, list[Any], sets.Plan | None]
"""An object with a uid, a module's attribute as "module name", a passenger's index, or all that a set is made from."""


class Boundary:
    """What a survey has found out about one record's parts, by their ids."""

    def __init__(self) -> None:
        self.reductions: dict[int, Reduction] = {}
        self.references: dict[int, Reference] = {}
        self.passengers: list[Any] = []
        self.built_ins = 0
        """How many of the references are to objects that only a watchful pickler can catch."""
        self.only_numbers = False
        """Then pickle need not remember what it has seen."""
        self.uses: dict[int, int] = {}

    def link(self, value: Any, reference: Reference) -> None:
        self.references[id(value)] = reference
        self.uses[id(value)] = self.uses.get(id(value), 0) + 1
        self.built_ins += type(value) in _BUILT_IN

    def mask(self, items: list[Any]) -> None:
        """Put other objects in the places of the built-in ones among these, such as a loop's last row."""
        places = compress(count(), map(self.references.__contains__, map(id, items))) if self.built_ins else ()
        for place in list(places):
            if type(items[place]) in _BUILT_IN:
                reference, items[place] = self.references[id(items[place])], object()
                self.references[id(items[place])] = reference
                self.built_ins -= 1

    def carry(self, passenger: Any) -> None:
        if id(passenger) not in self.references:
            self.link(passenger, (len(self.passengers),))
            self.passengers.append(passenger)

    def keep_order(self, value: set[Any] | frozenset[Any]) -> None:
        """Unless its items are hashed by their addresses."""
        if len(value) > 1 and member(type(next(iter(value))), "__hash__") is not object.__hash__:
            self.link(value, (type(value) is frozenset, list(value), sets.plan_of(value)))


def dump(reduction: Reduction, boundary: Boundary) -> tuple[Body, tuple[Uid, ...]]:
    """The body, and the uids in it."""
    body, uids = _dump(reduction, boundary)
    homes = (home for trace in _MARKERS if trace in body.data for home in _MARKERS[trace])
    markers = [(module, name) for module, name in homes if module in sys.modules]
    for module, name in markers:
        boundary.link(lookup(module, name), f"{module} {name}")
    return _dump(reduction, boundary) if markers else (body, uids)


def _dump(reduction: Reduction, boundary: Boundary) -> tuple[Body, tuple[Uid, ...]]:
    file, buffers = io.BytesIO(), []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        return memoryview(buffer).nbytes < _OUT_OF_BAND or buffers.append(buffer) is not None  # type: ignore[func-returns-value]

    pickler = (_WatchfulPickler if boundary.built_ins else _Pickler)(file, 5, buffer_callback=in_band)
    pickler.reductions, pickler.references, pickler.uids = boundary.reductions, boundary.references, {}
    pickler.fast = boundary.only_numbers
    pickler.dump(reduction[:2])
    early, maker_digest = tuple(pickler.uids), xxh3_128_digest(file.getvalue())
    pickler.dump(reduction[2:])
    return Body(file.getvalue(), buffers, boundary.passengers, early, maker_digest), tuple(pickler.uids)


def resolve(reference: Reference) -> Any:
    """Stands in a pickle for `Resolver.resolve`."""
    raise pickle.UnpicklingError("only a record's reader can follow its references")


class _Pickler(pickle.Pickler):
    reductions: dict[int, Reduction]
    references: dict[int, Reference]
    uids: dict[Uid, None]

    def reducer_override(self, value: Any) -> Any:
        key = id(value)
        if key in self.references:
            return resolve, (self.note(self.references[key]),)
        if key not in self.reductions:
            return NotImplemented
        maker, args, state, items, pairs, setter = self.reductions[key]
        return maker, args, state, items and iter(items), pairs and iter(pairs), setter

    def note(self, reference: Reference) -> Reference:
        if type(reference) is int and reference != NAMESPACE:
            self.uids[reference] = None
        return reference


class _WatchfulPickler(_Pickler):
    """Several times slower, as it is asked about every atom."""

    def persistent_id(self, value: Any) -> Reference | None:
        return self.note(self.references[id(value)]) if id(value) in self.references else None


class Resolver:
    """Apart from the reader, whose memo holds it: a cycle would keep all that was read alive."""

    def __init__(self, find: Callable[[Uid, bool], Any], passengers: Sequence[Any]) -> None:
        self.lenient = False
        self._find, self._passengers = find, passengers
        self._sets: dict[int, tuple[Any, Any]] = {}

    def resolve(self, reference: Any) -> Any:
        if type(reference) is int:
            return self._find(reference, self.lenient)
        if type(reference) is str:
            return lookup(*reference.split(" "))
        if len(reference) == 1:
            return self._passengers[reference[0]]
        if id(reference) not in self._sets:
            self._sets[id(reference)] = reference, sets.make(*reference)
        return self._sets[id(reference)][1]


class Reader(pickle.Unpickler):
    """Load twice: the maker with its arguments, and then the state. `find` gives the object that has a uid."""

    def __init__(self, body: Body, find: Callable[[Uid, bool], Any]) -> None:
        # Copies, since the buffers may be pages of the object store.
        super().__init__(io.BytesIO(body.data), buffers=[bytearray(buffer) for buffer in body.buffers])
        self.resolver = Resolver(find, body.passengers)

    def persistent_load(self, reference: Any) -> Any:
        return self.resolver.resolve(reference)

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, resolve.__name__):
            return self.resolver.resolve
        import_quietly(module)
        return super().find_class(module, name)
