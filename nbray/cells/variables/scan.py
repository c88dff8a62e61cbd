"""Turns objects into records.

An object gets a uid, and a record of its own, when it is a variable's value or when more than one reference to it
exists. All others are private parts of exactly one record: nothing can tell if they are replaced by equal copies. So
aliases and in-place changes are kept for every type, and a million small objects cost one pickle, not a million.
"""

import contextlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import chain
from typing import Any

from xxhash import xxh3_128, xxh3_128_digest

from nbray.cells.names import NOTHING, Names, of_code
from nbray.cells.own_modules import is_users
from nbray.cells.variables import caches, layout, memory, proxies, reducers
from nbray.cells.variables.definitions import is_importable, lookup
from nbray.cells.variables.heap import Entry, Heap, closure
from nbray.cells.variables.layout import ATOMS, CannotTravelError, Reduction, is_constant
from nbray.cells.variables.messages import Bindings, Body, Link, Record, Uid, Value
from nbray.cells.variables.origins import origin
from nbray.cells.variables.reach import reach
from nbray.cells.variables.reducers import Kind, Traits

NAMESPACE: Uid = -1
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_SMALL = 1 << 12
_OUT_OF_BAND = 1 << 16
_LONG = 10_000
_NAN = pickle.dumps(float("nan"), 2)[2:-1]
_CROWD = 1_000
_DEEP = 48  # Pickle recurses, so a longer chain is cut into records.


def _counts(objects: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


_ALONE = _counts([object()])[0] + 1
"""What `_counts` gives for an object that has one owner besides the list."""


def _items(containers: list[Any]) -> list[Any]:
    values = (container.values() for container in containers if type(container) is dict)
    return [item for item in chain.from_iterable(chain(containers, values)) if type(item) not in ATOMS]


def _is_small(atom: Any) -> bool:
    return sys.getsizeof(atom) < _SMALL


class Scan:
    """One look at the heap. It changes no entry's agreed state."""

    def __init__(self, heap: Heap, hashes: Mapping[Uid, list[bytes]] | None = None) -> None:
        self.heap = heap
        self.records: dict[Uid, Record] = {}
        self.objects: dict[Uid, Any] = {}  # Keeps them alive.
        self._hashes = hashes or {}
        self.known: dict[type, Traits] = {}

    def traits(self, cls: type) -> Traits:
        traits = self.known.get(cls)
        if traits is None:
            traits = self.known[cls] = reducers.traits_of(cls)
        return traits

    def link(self, value: Any, entry: Entry | None = None) -> Uid:
        uid = (entry or self.heap.add(value)).uid
        self.objects[uid] = value
        return uid

    def value(self, value: Any, *, linked: bool = False) -> Value:
        """A variable's value. With `linked`, it gets a uid whatever it is, so that it can be left behind."""
        cls = type(value)
        is_atom = cls in ATOMS and _is_small(value)
        if is_atom and not linked and value == value:  # A NaN is known by its identity.
            return value  # type: ignore[no-any-return]
        if not is_atom and (entry := self.heap.find(value)) is not None:
            return Link(self.link(value, entry))
        kind = self.traits(cls).kind
        if kind is Kind.PROXY:
            return Link(value._nbray_uid)
        record = None
        if is_atom or self._is_copied(value, kind):
            with contextlib.suppress(Exception):  # With a uid it can have a stand-in.
                record = self._pack(0, value, Reduction(reducers.same, (value,)))
        if record is None or record.children or record.size > 2 * _SMALL:
            return Link(self.link(value))
        return Link(self.link(value, self.heap.add(value, findable=False))) if linked else record

    def bindings(self, values: Mapping[str, Any], linked: Iterable[str] = ()) -> Bindings:
        groups: dict[int, list[str]] = {}
        for name, value in values.items():
            groups.setdefault(id(value), []).append(name)
        linked = set(linked)
        return [(names, self.value(values[names[0]], linked=not linked.isdisjoint(names))) for names in groups.values()]

    def _is_imported(self, value: Any, kind: Kind) -> bool:
        if value is self.heap.namespace or (kind is Kind.DEFINITION and _is_global(value)):
            return True
        return origin(value) is not None

    def _is_copied(self, value: Any, kind: Kind) -> bool:
        if type(value) in (tuple, frozenset):
            return len(value) < _SMALL and is_constant(value)
        return kind in (Kind.LEAF, Kind.VALUE, Kind.PASSENGER) or self._is_imported(value, kind)

    def record(self, uid: Uid) -> Record:
        """The present state of an object that is in this process."""
        record = self.records.get(uid)
        if record is None:
            entry = self.heap.entries[uid]
            value = self.objects[uid] = entry.value
            if not entry.anchored:
                try:
                    with self.heap.busy():
                        record = self._pack(uid, value, first=entry.digest is None)
                except MemoryError:
                    raise
                except Exception:  # Raised by the object's own code, or by pickle.
                    entry.anchored = True
            if record is None:
                record = Record(uid, proxies.label(type(value)), 0, b"", outline=proxies.outline(value))
            self.records[uid] = record
        return record

    def follow(self, uids: Iterable[Uid]) -> None:
        """Scan these objects, and all that they refer to in this process."""
        todo = list(uids)
        while todo:
            uid = todo.pop()
            if uid not in self.records and self.heap.has(uid):
                todo += self.record(uid).children

    def finish(self) -> None:
        """Note what each object that cannot travel can touch. That has to wait until the others have their uids."""
        anchored = [record for record in self.records.values() if record.outline is not None]
        travelling = self.records.keys() - {record.uid for record in anchored} if anchored else ()
        for record in anchored:
            uids, names, _ = reach(self.heap, [self.objects[record.uid]], travelling)
            children = tuple(sorted(set(uids) - {record.uid}))
            for uid in closure(filter(travelling.__contains__, children), self._parts):
                names = names.union(self.records[uid].names)
            digest = xxh3_128_digest(repr((children, sorted(names.reads), record.outline.spent)).encode())  # type: ignore[union-attr]
            self.records[record.uid] = record._replace(children=children, names=names, digest=digest)

    def _parts(self, uid: Uid) -> list[Uid]:
        return [part for part in self.records[uid].children if part in self.records and self.records[part].body]

    def changed(self) -> list[Uid]:
        return [uid for uid, record in self.records.items() if record.digest != self.heap.entries[uid].digest]

    def _pack(self, uid: Uid, value: Any, whole: Reduction | None = None, *, first: bool = False) -> Record:
        survey, data = _Survey(self), None
        if whole is not None:
            reduction = survey.of_parts(whole)
        elif type(value) in ATOMS or self.heap.find(value) is None:
            maker, wrap = (bytes, pickle.PickleBuffer) if type(value) is bytes else (reducers.same, reducers.same)
            reduction = survey.of_parts(Reduction(maker, (wrap(value),)))
        else:
            reduction = survey.of_object(value, first=first)
            data = reducers.memory_of(value)
        body, children = survey.dump(reduction)
        if _NAN in body.data:  # `x is np.nan`, and `nan in values`, hold only for that very object.
            survey.links |= {
                id(sys.modules[name].nan): f"{name} nan" for name in ("math", "numpy") if name in sys.modules
            }
            body, children = survey.dump(reduction)
        digest, size = xxh3_128(body.data), len(body.data)
        for buffer in body.buffers:
            digest.update(raw := buffer.raw())
            size += len(raw)
        for passenger in body.passengers:
            digest.update(repr(passenger).encode())
        chunks = None
        if data is not None:
            chunks = memory.whole(data, self._hashes.get(uid))
            digest.update(b"".join(chunks.hashes))
            size += len(data)
        definition = (
            issubclass(type(value), type | types.FunctionType) or reduction.maker is caches.make_cached_function
        )
        return Record(
            uid,
            proxies.label(type(value)),
            size,
            digest.digest(),
            children,
            survey.names,
            body,
            chunks,
            None,
            definition,
        )


def _is_global(value: Any) -> bool:
    """Whether pickle's own way with functions and classes is right for it."""
    if isinstance(value, type):
        return is_importable(value)
    return (
        type(value) is types.FunctionType and value.__globals__.get("__name__") != "__main__" and is_importable(value)
    )


class _Survey:
    """Finds where one record ends, level by level. The lists of a level are the only references that it adds."""

    def __init__(self, scan: Scan) -> None:
        self.scan = scan
        self.names = NOTHING
        self.links: dict[int, Any] = {}
        self.reductions: dict[int, Reduction] = {}
        self.passengers: list[Any] = []
        self.private = set[int]()
        self.is_notebook_function = False
        # Containers whose items come next: the program's own, and those that a reduction has just made.
        self.owned: list[Any] = []
        self.made: list[Any] = []

    def of_object(self, value: Any, *, first: bool) -> Reduction:
        cls = type(value)
        if cls in (list, dict, set):
            self.owned.append(value)
            self.run()
            return layout.reduce_raw(value, cls)
        traits = self.scan.traits(cls)
        if traits.kind is Kind.LEAF or traits.kind is Kind.PASSENGER:
            return self.of_parts(Reduction(reducers.same, (value,)), skip=value)
        if first and traits.guarded and reducers.is_resource(value):
            raise CannotTravelError("it holds something that belongs to its process")
        # A private part is replaced when it changes, so what an object cannot exchange in place is never private:
        # the items of a tuple, the parts that C code holds, and the arguments that it was made from.
        if not (traits.opaque or traits.kind is Kind.VALUE or issubclass(cls, layout.IMMUTABLE_BASES)):
            self.note_private(value)
        if traits.kind is Kind.DEFINITION:
            reduction = reducers.reduce_definition(value, self.scan.heap.namespace)
        else:
            reduction = reducers.reduce(value, traits, linked=True)
        if cls is types.FunctionType and value.__globals__ is self.scan.heap.namespace:
            self.names, self.is_notebook_function = of_code(value.__code__), True
        if reduction.setter is not None:
            self.private.difference_update(map(id, reduction.args))
        return self.of_parts(reduction)

    def of_parts(self, reduction: Reduction, skip: Any = None) -> Reduction:
        if skip is None:
            self.made.append(reduction)
            self.run()
        elif self.scan.traits(type(skip)).kind is Kind.PASSENGER:
            self.carry(skip)
        return reduction

    def run(self) -> None:
        depth = 0
        while self.owned or self.made:
            owned, made, self.owned, self.made = self.owned, self.made, [], []
            depth += 1
            if owned:
                self.sort(_items(owned), self.owned, depth)
            if made:
                self.sort(_items(made), self.made, depth)

    def sort(self, level: list[Any], following: list[Any], depth: int) -> None:
        heap, private, links, known = self.scan.heap, self.private, self.links, self.scan.known
        by_id, limit, crowd = heap.by_id, _ALONE if depth < _DEEP else 0, len(level) > _CROWD
        for value, count in zip(level, _counts(level), strict=True):
            key, cls = id(value), type(value)
            if key in by_id and (entry := heap.find(value)) is not None:
                links[key] = self.scan.link(value, entry)
                continue
            is_private = key in private and limit > 0
            alone = is_private or count <= limit
            place = self.owned if is_private else following
            if cls in _CONTAINERS:
                if alone and (len(value) < _LONG or place is self.made):
                    place.append(value)
                elif alone or not is_constant(value):
                    self.share(value)
                continue
            traits = known.get(cls) or self.scan.traits(cls)
            if traits.kind is Kind.LEAF or key in self.reductions:
                continue
            if traits.kind is not Kind.VALUE and weakref.getweakrefcount(value):
                alone = False
            if not (crowd and alone and self.take_quickly(value, traits, place)):
                self.other(
                    value, traits, alone and not (place is self.owned and traits.is_bulky and traits.is_bulky(value))
                )

    def take_quickly(self, value: Any, traits: Traits, place: list[Any]) -> bool:
        """Leave one of many objects to pickle's own code, if that would do the same."""
        if traits.kind is not Kind.SIMPLE:
            return type(value) is datetime and value.tzinfo is None
        if not isinstance(value, tuple):
            if sys.getrefcount(value.__dict__) > 2:  # Its owner, and the argument.
                return False
            place.append(value.__dict__)
        else:
            place.append(value)
        if id(type(value)) not in self.links:
            self.definition(type(value))
        return True

    def other(self, value: Any, traits: Traits, alone: bool) -> None:
        if traits.kind is Kind.DEFINITION:
            self.definition(value)
        elif traits.kind is Kind.PROXY:
            self.links[id(value)] = value._nbray_uid
        elif traits.kind is Kind.PASSENGER:
            self.carry(value)
        elif traits.kind is not Kind.VALUE and (not alone or (traits.guarded and reducers.is_resource(value))):
            self.share(value)
        else:
            if alone:
                self.note_private(value)
            try:
                self.inline(value, reducers.reduce(value, traits, linked=False))
            except MemoryError:
                raise
            except Exception:  # With a uid it can have a stand-in.
                self.share(value)

    def definition(self, value: Any) -> None:
        if _is_global(value):
            self.needs(value.__module__)
        elif (entry := self.scan.heap.find(value)) is not None:
            self.links[id(value)] = self.scan.link(value, entry)
        else:
            self.share(value)

    def share(self, value: Any) -> None:
        if value is self.scan.heap.namespace:
            self.links[id(value)] = NAMESPACE
            if not self.is_notebook_function:
                self.names = self.names.union(Names(everything=True))
        elif (found := origin(value)) is None:
            self.links[id(value)] = self.scan.link(value)
        elif type(value) in _CONTAINERS:  # Pickle asks for no reduction of these.
            self.links[id(value)] = " ".join(found.args)
        else:
            self.inline(value, found)

    def inline(self, value: Any, reduction: Reduction) -> None:
        self.reductions[id(value)] = reduction
        if reduction.maker is lookup:
            self.needs(reduction.args[0])
        else:
            self.made.append(reduction)

    def carry(self, passenger: Any) -> None:
        if id(passenger) not in self.links:
            self.links[id(passenger)] = (len(self.passengers),)
            self.passengers.append(passenger)

    def needs(self, module: str) -> None:
        if is_users(module) and module not in self.names.imports:
            self.names = self.names.union(Names(imports=frozenset({module})))

    def note_private(self, value: Any) -> None:
        """Count the references to its parts before a reduction adds some."""
        if self.scan.traits(type(value)).lends:
            return
        parts = list({id(part): part for part in reducers.held(value) if type(part) not in ATOMS}.values())
        self.private.update(id(part) for part, count in zip(parts, _counts(parts), strict=True) if count <= _ALONE)
        if parts and parts[0] is layout.dict_of(value) and id(parts[0]) in self.private:
            parts = _items(parts[:1])
            self.private.update(id(part) for part, count in zip(parts, _counts(parts), strict=True) if count <= _ALONE)

    def dump(self, reduction: Reduction) -> tuple[Body, tuple[Uid, ...]]:
        file, buffers = io.BytesIO(), []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            return memoryview(buffer).nbytes < _OUT_OF_BAND or buffers.append(buffer) is not None  # type: ignore[func-returns-value]

        pickler = (_LinkingPickler if self.links else _Pickler)(file, 5, buffer_callback=in_band)
        pickler.reductions, pickler.links, pickler.seen = self.reductions, self.links, {}
        pickler.dump(reduction[:2])
        early, maker_digest = pickler.uids(), xxh3_128_digest(file.getvalue())
        pickler.dump(reduction[2:])
        return Body(file.getvalue(), buffers, self.passengers, early, maker_digest), pickler.uids()


class _Pickler(pickle.Pickler):
    reductions: dict[int, Reduction]
    links: dict[int, Any]
    seen: dict[Any, None]

    def reducer_override(self, value: Any) -> Any:
        reduction = self.reductions.get(id(value))
        if reduction is None:
            return NotImplemented
        maker, args, state, items, pairs, setter = reduction
        return maker, args, state, items and iter(items), pairs and iter(pairs), setter

    def uids(self) -> tuple[Uid, ...]:
        return tuple(link for link in self.seen if type(link) is int and link != NAMESPACE)


class _LinkingPickler(_Pickler):
    def persistent_id(self, value: Any) -> Any:
        link = self.links.get(id(value))
        if link is not None:
            self.seen[link] = None
        return link
