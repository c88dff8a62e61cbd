"""Turns objects into records.

An object gets a uid, and a record of its own, when it is a variable's value or when more than one reference to it
exists. All others are private parts of exactly one record: nothing can tell if they are replaced by equal copies. So
aliases and in-place changes are kept for every type, and a million small objects cost one pickle, not a million.
"""

import contextlib
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from xxhash import xxh3_128, xxh3_128_digest

from nbray.cells.variables import bodies, caches, memory, proxies, reducers
from nbray.cells.variables.definitions import is_global
from nbray.cells.variables.heap import Entry, Heap, closure
from nbray.cells.variables.layout import ATOMS, Reduction, is_constant
from nbray.cells.variables.messages import Bindings, Interned, Link, Memory, Record, Uid, Value
from nbray.cells.variables.origins import origin
from nbray.cells.variables.reach import reach
from nbray.cells.variables.survey import Survey
from nbray.cells.variables.traits import Kind, TraitsTable

_SMALL = 1 << 12
_LONG_TURN = 5.0


def _is_small(atom: Any) -> bool:
    return sys.getsizeof(atom) < _SMALL


def _is_interned(text: str) -> bool:
    """Whether it is the one that every literal of a word gives. Asking with a copy leaves that as it was."""
    return text.isascii() and text.replace("_", "a").isalnum() and sys.intern((text + " ")[:-1]) is text


def _undisturbed(pack: Callable[[], Record]) -> Record:
    """If a thread changes a container under it, it starts again, and keeps the GIL."""
    interval = sys.getswitchinterval()
    try:
        for _ in range(2):  # A thread that is already waiting still gets its turn.
            try:
                return pack()
            except RuntimeError as error:
                if "during iteration" not in str(error):
                    raise
                sys.setswitchinterval(_LONG_TURN)
        return pack()
    finally:
        if sys.getswitchinterval() != interval:
            sys.setswitchinterval(interval)


class Scan:
    """One look at the heap. It changes no entry's agreed state."""

    def __init__(self, heap: Heap, hashes: Mapping[Uid, list[bytes]] | None = None) -> None:
        self.heap = heap
        self.records: dict[Uid, Record] = {}
        self.objects: dict[Uid, Any] = {}  # Keeps them alive.
        self._hashes = hashes or {}
        self._traits = TraitsTable()

    def link(self, value: Any, entry: Entry | None = None) -> Uid:
        uid = (entry or self.heap.add(value)).uid
        self.objects[uid] = value
        return uid

    def value(self, value: Any, *, linked: bool = False) -> Value:
        """A variable's value. With `linked`, it gets a uid whatever it is, so that it can be left behind."""
        cls = type(value)
        is_atom = cls in ATOMS and _is_small(value)
        if is_atom and not linked and value == value:  # A NaN is known by its identity.
            return Interned(value) if cls is str and _is_interned(value) else value
        if not is_atom and (entry := self.heap.find(value)) is not None:
            return Link(self.link(value, entry))
        kind = self._traits[cls].kind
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
        if value is self.heap.namespace or (kind is Kind.DEFINITION and is_global(value)):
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
            record = entry.table_record()
            if record is None and not entry.anchored:
                try:
                    with self.heap.busy():
                        record = _undisturbed(partial(self._pack, uid, value, first=entry.digest is None))
                    entry.note_table(record)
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
            uids, names, *_ = reach(self.heap, [self.objects[record.uid]], travelling)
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
        survey, data = Survey(self.heap, self._traits, self.link), None
        if whole is not None:
            reduction = survey.of_parts(whole)
        elif type(value) in ATOMS or self.heap.find(value) is None:
            maker, wrap = (bytes, pickle.PickleBuffer) if type(value) is bytes else (reducers.same, reducers.same)
            reduction = survey.of_parts(Reduction(maker, (wrap(value),)))
        else:
            reduction = survey.of_object(value, first=first)
            data = reducers.memory_of(value)
        body, children = bodies.dump(reduction, survey.boundary)
        digest, size = xxh3_128(body.data), len(body.data)
        for buffer in body.buffers:
            digest.update(raw := buffer.raw())
            size += len(raw)
        for passenger in body.passengers:
            digest.update(repr(passenger).encode())
        chunks = None
        if data is not None:
            if uid in self._hashes:
                chunks = Memory(self._hashes[uid], {0: pickle.PickleBuffer(data)})
            else:
                chunks = memory.whole(data, self.heap.entries[uid].hashes)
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
            survey.windows(),
            survey.is_table,
        )
