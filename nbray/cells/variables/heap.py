"""One process's table of the objects that have a uid."""

import contextlib
import gc
import itertools
import operator
import secrets
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nbray.cells.variables.interface import VariableError
from nbray.cells.variables.messages import Record, Uid


class Entry:
    """An object, and its state when the sides last agreed on it."""

    __slots__ = ("anchored", "digest", "foreign", "hashes", "held", "key", "maker_digest", "table", "uid", "weak")

    def __init__(self, uid: Uid, key: int) -> None:
        self.uid = uid
        self.key = key
        self.held: Any = None
        self.weak: weakref.ref[Any] | None = None
        self.digest: bytes | None = None  # None counts as changed.
        self.maker_digest = b""
        self.hashes: list[bytes] = []
        self.table: tuple[list[Any], Record] | None = None  # A long list's constant rows, and the record they made.
        self.anchored = False  # It cannot leave this process.
        self.foreign = False  # It is a proxy for an object in another process.

    @property
    def value(self) -> Any:
        return self.held if self.weak is None else self.weak()

    @property
    def alive(self) -> bool:
        return self.weak is None or self.weak() is not None

    def table_record(self) -> Record | None:
        """If it is a table that has the very rows which it had."""
        if self.table is not None:
            rows, record = self.table
            if len(rows) == len(self.value) and all(map(operator.is_, rows, self.value)):
                return record
        self.table = None
        return None

    def note_table(self, record: Record) -> None:
        self.table = (self.value.copy(), record) if record.is_table else None

    def agree(self, record: Record) -> None:
        self.digest = record.digest
        self.maker_digest = record.body.maker_digest if record.body else b""
        self.hashes = record.memory.hashes if record.memory else []


class Heap:
    """The kernel's heap is weak where Python allows, so that `del` frees memory. A shell's holds until it is told."""

    def __init__(self, namespace: dict[str, Any], stand_in: Callable[[Record], Any], *, in_kernel: bool) -> None:
        self.namespace = namespace
        self.stand_in = stand_in
        self.entries: dict[Uid, Entry] = {}
        self.by_id: dict[int, Entry] = {}
        self._busy = threading.local()
        self.in_kernel = in_kernel
        self._uids = itertools.count(secrets.randbits(62))

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """While objects are taken apart or put together, when their own code must not start another exchange."""
        before, self._busy.now = self.is_busy, True
        collecting = gc.isenabled()
        try:
            gc.disable()  # Making a million objects would start it again and again.
            yield
        finally:
            self._busy.now = before
            if collecting:
                gc.enable()

    @property
    def is_busy(self) -> bool:
        return getattr(self._busy, "now", False)

    def refuse_if_busy(self) -> None:
        if self.is_busy:
            raise VariableError("its class uses an object that is in another process while it is being copied")

    def find(self, value: Any) -> Entry | None:
        entry = self.by_id.get(id(value))
        return entry if entry is not None and entry.value is value else None

    def get(self, uid: Uid) -> Entry | None:
        entry = self.entries.get(uid)
        return entry if entry is not None and entry.alive else None

    def has(self, uid: Uid) -> bool:
        """Whether the object itself is here."""
        entry = self.get(uid)
        return entry is not None and not entry.foreign

    def add(self, value: Any, uid: Uid | None = None, *, findable: bool = True) -> Entry:
        entry = Entry(next(self._uids) if uid is None else uid, id(value))
        if self.in_kernel and type(value).__weakrefoffset__:
            entry.weak = weakref.ref(value)
        else:
            entry.held = value
        self.drop([entry.uid])
        self.entries[entry.uid] = entry
        if findable and self.find(value) is None:  # A library's cache can give one object for two uids.
            self.by_id[entry.key] = entry
        return entry

    def drop(self, uids: Iterable[Uid]) -> None:
        for uid in uids:
            entry = self.entries.pop(uid, None)
            if entry is not None and self.by_id.get(entry.key) is entry:
                del self.by_id[entry.key]


def closure(roots: Iterable[Uid], children: Callable[[Uid], Iterable[Uid]]) -> set[Uid]:
    """`roots` and all that can be reached from them."""
    seen = set(roots)
    todo = list(seen)
    while todo:
        for child in children(todo.pop()):
            if child not in seen:
                seen.add(child)
                todo.append(child)
    return seen


def ancestors(roots: Iterable[Uid], records: Iterable[Record]) -> set[Uid]:
    """`roots` and those of `records` from which one can be reached."""
    parents: dict[Uid, list[Uid]] = {}
    for record in records:
        if record.outline is None:
            for child in record.children:
                parents.setdefault(child, []).append(record.uid)
    return closure(roots, lambda uid: parents.get(uid, ()))
