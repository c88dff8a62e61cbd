"""Turns records into objects: makes the new ones, and changes in place those that are here already."""

import array
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from nbray.cells.variables import layout, reducers
from nbray.cells.variables.bodies import NAMESPACE, Reader
from nbray.cells.variables.definitions import is_dynamic, lookup
from nbray.cells.variables.heap import Entry, Heap, ancestors
from nbray.cells.variables.layout import CannotPatchError, has
from nbray.cells.variables.memory import Borrowing, MissingChunkError, as_received, completed
from nbray.cells.variables.messages import Interned, Link, Record, Uid, Value
from nbray.cells.variables.scan import Scan
from nbray.cells.variables.traits import Kind, traits_of


class Load:
    """Applies some records. With `lenient`, a container gets a stand-in for an item that cannot be made here."""

    def __init__(self, heap: Heap, records: Iterable[Record], *, lenient: bool = False) -> None:
        self.heap = heap
        self.records = {record.uid: record for record in records}
        self.failed: dict[Uid, BaseException] = {}
        self.objects: dict[Uid, Any] = {}  # Keeps them alive.
        self.replaced: list[tuple[Any, Any]] = []
        """Old objects that could not be changed in place, each with the new one that has its uid."""
        self._lenient = lenient
        self._entries: dict[Uid, int] = {}
        self._stood_in = set[Uid]()
        self._filling = set[Uid]()
        self._old = {uid: heap.entries[uid].value for uid in self.records if heap.has(uid)}
        # The proxies that are in use for these objects, which go on being needed if they cannot be made.
        self._proxies = {uid: entry for uid in self.records if (entry := heap.get(uid)) and entry.foreign}
        self.old_ids = {uid: id(value) for uid, value in self._old.items()}
        if self.records:
            self._borrowing = Borrowing(heap, self.records.values())
            with heap.busy():
                for uid in self.records:
                    self._walk(uid)
            self._settle()

    def object(self, uid: Uid, lenient: bool = False) -> Any:
        if uid == NAMESPACE:
            return self.heap.namespace
        if uid in self.failed:
            if not lenient:
                raise self.failed[uid]
            self._stood_in.add(uid)
            return self.stand_in(self.records[uid])
        if uid in self.objects:
            return self.objects[uid]
        if (entry := self.heap.get(uid)) is None:
            raise LookupError("it refers to an object that is no longer here")
        return entry.value

    def value(self, value: Value) -> Any:
        if type(value) is Link:
            return self.object(value.uid)
        if type(value) is Interned:
            return sys.intern(value.text)
        if type(value) is not Record:
            return value
        assert value.body is not None
        maker, args = Reader(value.body, self.object).load()
        return maker(*args)

    def stand_in(self, record: Record) -> Any:
        self._restore_proxy(record.uid)
        entry = self.heap.get(record.uid)
        if entry is not None and entry.foreign and entry.anchored:
            self.objects[record.uid] = entry.value
        else:
            proxy = self.objects[record.uid] = self.heap.stand_in(record)
            entry = self.heap.add(proxy, record.uid)
            entry.foreign = entry.anchored = True
        return entry.value

    def _restore_proxy(self, uid: Uid) -> None:
        if (old := self._proxies.pop(uid, None)) is not None and old.alive:
            entry = self.heap.add(old.value, uid)
            entry.foreign, entry.anchored = True, old.anchored

    def _walk(self, uid: Uid) -> None:
        """Depth first, as pickle would go, with a stack of our own."""
        stack = [self._visit(uid)]
        while stack:
            child = next(stack[-1], None)
            if child is None:
                stack.pop()
            elif child in self.records and child not in self._filling and child not in self.failed:
                stack.append(self._visit(child))

    def _visit(self, uid: Uid) -> Iterator[Uid]:
        if uid in self._filling or uid in self.failed:
            return
        record = self.records[uid]
        if record.body is None:
            self._filling.add(uid)
            proxy = self.stand_in(record)
            if uid in self._old:
                self.replaced.append((self._old[uid], proxy))
            return
        # A cycle can lead back here before the object exists. By then its arguments do, and it is made there.
        self._entries[uid] = self._entries.get(uid, 0) + 1
        if self._entries[uid] <= len(record.body.early) + 1:
            yield from record.body.early
        if uid in self._filling or uid in self.failed:
            return
        self._filling.add(uid)
        try:
            unpickler = Reader(record.body, self.object)
            maker, args = unpickler.load()
            if uid not in self._old:
                self._adopt(uid, maker(*args), maker)
            yield from record.children
            value = self._old[uid] if uid in self._old else self.objects[uid]
            unpickler.resolver.lenient = self._lenient and (
                type(value).__module__ in ("builtins", "collections") or is_dynamic(type(value))
            )
            state = unpickler.load()
            if uid in self._old:
                self._patch(record, value, maker, args, state)
            else:
                self._fill(record, value, state)
        except Exception as error:  # Raised by the object's own code, or by an import.
            self.failed[uid] = error

    def _adopt(self, uid: Uid, value: Any, maker: Any) -> None:
        self.objects[uid] = value
        large = type(value) in (str, bytes) and len(value) > 1024
        self.heap.add(value, uid, findable=large or maker is not reducers.same)

    def _fill(self, record: Record, value: Any, state: tuple[Any, ...]) -> None:
        layout.fill(value, *state)
        if record.memory is not None:
            with reducers.writable_memory(value) as target:
                self._borrowing.write(record.uid, record.memory, target)

    def _patch(self, record: Record, value: Any, maker: Any, args: tuple[Any, ...], state: tuple[Any, ...]) -> None:
        self.objects[record.uid] = value
        entry = self.heap.entries[record.uid]
        if traits_of(type(value)).kind in (Kind.LEAF, Kind.VALUE) or maker is lookup:
            return
        try:
            setter = state[-1]
            if setter is layout.set_plainly or not getattr(setter, "__module__", "").startswith(__package__):
                _reset(entry, record, maker, args, state)
            self._fill(record, value, state)
        except CannotPatchError:
            self._adopt(record.uid, fresh := maker(*args), maker)
            self._fill(record, fresh, state)
            self.replaced.append((value, fresh))

    def _settle(self) -> None:
        """Drop what failed, and note the state of the rest as this process sees it."""
        if self.failed:
            strict = [
                record._replace(children=tuple(set(record.children) - self._stood_in))
                for record in self.records.values()
            ]
            error = next(iter(self.failed.values()))
            self.failed = {uid: self.failed.get(uid, error) for uid in ancestors(self.failed, strict)}
            retry = any(isinstance(error, MissingChunkError) for error in self.failed.values())
            self.heap.drop(uid for uid in self.failed if uid not in self._stood_in and not (retry and uid in self._old))
        for uid in self.failed:
            self._restore_proxy(uid)
        for old, new in self.replaced:
            replace(old, new, spare=(self.objects, self._old))
        self._old.clear()
        hashes = {uid: as_received(record.memory) for uid, record in self.records.items() if record.memory}
        for uid in hashes.keys() & self.heap.entries.keys() if self.heap.in_kernel else ():
            hashes[uid] = completed(hashes[uid], self.heap.entries[uid].hashes)
        scan = Scan(self.heap, hashes)
        for uid, sent in self.records.items():
            if sent.body is not None and uid not in self.failed:
                entry = self.heap.entries[uid]
                if is_copy := sent.is_table and uid not in self.old_ids:
                    entry.note_table(sent)
                seen = sent if is_copy else scan.record(uid)
                entry.agree(seen)
                if set(seen.children) != set(sent.children):
                    # Its class has copied or shared a part while loading it. Until the other side has been told
                    # of that, a change to the part would go unnoticed.
                    entry.digest = None


def _reset(entry: Entry, record: Record, maker: Any, args: tuple[Any, ...], state: tuple[Any, ...]) -> None:
    """Make an object as it would be just after `maker(*args)`, ready for its class's own way of taking its state."""
    value = entry.value
    base = layout.base_of(type(value))
    if base is None and type(value) is not array.array:
        assert record.body is not None
        if record.body.maker_digest != entry.maker_digest and not (
            state[0] is not None and _same_arguments(value, args)
        ):
            raise CannotPatchError("its type offers no way to change it")
        if has(type(value), "__setstate__") or state[0] is not None:
            layout.set_attributes(value, None)
        return
    fresh = maker(*args)
    if fresh is value:
        return
    if type(value) is array.array:
        value[:] = fresh
    elif layout.base_of(type(fresh)) is not base:
        raise CannotPatchError("its class has changed")
    else:
        content = None if base in layout.IMMUTABLE_BASES else layout.get_content(fresh, base)
        layout.set_raw(value, (type(fresh), *layout.get_attributes(fresh), content))


def _same_arguments(value: Any, args: tuple[Any, ...]) -> bool:
    """Equal arguments can have different pickles."""
    own = layout.reduce_by_protocol(value)
    try:
        return not isinstance(own, str) and bool(own.args == args)
    except (TypeError, ValueError):  # Arrays do not compare so.
        return False


def replace(old: Any, new: Any, spare: tuple[Any, ...] = ()) -> None:
    """Point every list, dictionary, closure and instance at `new`. A last resort: it searches the whole process."""
    spared = set(map(id, spare))
    for holder in gc.get_referrers(old):  # No closure here: its cell for `old` would be among them.
        if id(holder) not in spared and not isinstance(holder, Entry):
            _repoint(holder, old, new)


def _repoint(holder: Any, old: Any, new: Any) -> None:
    if isinstance(holder, list):
        holder[:] = [new if item is old else item for item in holder]
    elif isinstance(holder, types.CellType):
        holder.cell_contents = new
    elif (members := holder if isinstance(holder, dict) else layout.dict_of(holder)) is not None:
        members.update({key: new for key, item in members.items() if item is old})


def still_held(replaced: list[tuple[Any, Any]]) -> list[Any]:
    """The new objects whose old ones something still refers to: a tuple, a generator, C code."""
    probe = [(object(), None)]
    free = sys.getrefcount(probe[0][0])
    return [pair[1] for pair in replaced if sys.getrefcount(pair[0]) > free]
