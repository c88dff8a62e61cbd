"""Threads that run beside the cells: what they use, and their changes to an object that is about to be overwritten."""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from IPython.core.async_helpers import get_asyncio_loop

from nbray.cells.names import NOTHING, of_code
from nbray.cells.variables.copies import load_copy
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.messages import Link, Record, Threads, Uid, Update, Value
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.reach import Reach, reach
from nbray.cells.variables.scan import Scan
from nbray.cells.variables.threads import others


def rescue(heap: Heap, uids: Iterable[Uid]) -> dict[Uid, Any]:
    """Copies of those of these objects that have changed here since the sides agreed on them."""
    scan = Scan(heap)
    records = [scan.record(uid) for uid in uids if heap.has(uid) and heap.entries[uid].digest is not None]
    return {
        record.uid: load_copy(heap, Link(record.uid), [record], heap.stand_in)
        for record in records
        if record.body is not None and not record.definition and record.digest != heap.entries[record.uid].digest
    }


class Lingering:
    """A shell's threads and asyncio tasks that outlive their cell. Their variables stay, whatever later cells read."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._known: dict[str, Any] = {}
        """Their variables, as the kernel knows them."""
        self.uids = set[Uid]()
        """The objects that they may have changed since the kernel last heard of those."""

    def kept(self, update: Update) -> dict[str, Any]:
        """Those of their variables for which the kernel has no news. A thread may have bound them anew."""
        if not self._known:
            return {}
        sent: dict[str, Any] = {name: value for names, value in update.bindings for name in names}
        sent |= dict.fromkeys(update.absent, MISSING)
        return {name: value for name, value in self._known.items() if name not in sent or self._is(sent[name], value)}

    def _is(self, sent: Value, value: Any) -> bool:
        if sent is MISSING or value is MISSING:
            return sent is value
        own = Scan(self._heap).value(value)
        if type(own) is Record and type(sent) is Record:
            return own.digest == sent.digest
        return type(own) is type(sent) and own == sent

    def look(self) -> Reach | None:
        """For `note`. It comes before the report, so that a thread which ends meanwhile is not missed."""
        if (first := self._in_use()) is None:
            return None
        second = self._in_use() or first  # A pool's call may have gone from its queue to a frame, and been in neither.
        return Reach([], first.names.union(second.names), [], first.ids | second.ids)

    def _in_use(self) -> Reach | None:
        threads, tasks = others(), asyncio.all_tasks(get_asyncio_loop())
        if not threads and not tasks:
            return None
        tops, namespace, names = sys._current_frames(), self._heap.namespace, NOTHING
        held: list[Any] = [*threads, *tasks]
        for frame in (frame for thread in threads for frame in _stack(tops.get(thread.ident or 0))):
            held += list(frame.f_locals.values())
            names = names.union(of_code(frame.f_code)) if frame.f_globals is namespace else names
        found = reach(self._heap, [*held, *map(namespace.get, names.reads)])
        return found._replace(names=names.union(found.names))

    def note(self, seen: Reach | None, known: dict[str, Any], reported: set[Uid]) -> Threads | None:
        """After a report, when the objects have their uids."""
        self._known, self.uids = {}, self.uids - reported
        if seen is None:
            return None
        self._known = {name: known.get(name, MISSING) for name in seen.names.reads | seen.names.writes}
        uids = frozenset(entry.uid for entry in map(self._heap.by_id.get, seen.ids) if entry is not None)
        self.uids |= uids
        return Threads(frozenset(self._known), seen.names.writes, uids) if self._known or uids else None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
