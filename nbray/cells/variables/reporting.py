"""A shell's account of what some code has done."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from nbray.cells.names import Names
from nbray.cells.variables import ambient, attachments, memory, namespace, traces
from nbray.cells.variables.copies import needed_for
from nbray.cells.variables.heap import Heap, closure
from nbray.cells.variables.inheritance import Estate
from nbray.cells.variables.interface import Ask
from nbray.cells.variables.layout import ATOMS
from nbray.cells.variables.messages import (
    RESULT,
    Bindings,
    Export,
    Link,
    Report,
    Uid,
    Update,
    Value,
)
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.scan import Scan
from nbray.cells.variables.shipments import Shipment

_RESULT_OBJECTS = 200
"""A result made of more objects, such as a plot's, is seldom looked at again, and stays remote until it is."""


@dataclass
class Run:
    """A cell, or a call from the kernel outside one."""

    update: Update
    ask: Ask | None
    applied: bool = False
    known: dict[str, Any] = field(default_factory=dict)
    """The bindings as the kernel knows them."""
    working: set[Uid] = field(default_factory=set)
    shared: set[Uid] = field(default_factory=set)
    """Those of the working objects that the kernel has too."""
    absent: set[str] = field(default_factory=set)
    unloadable: dict[str, BaseException] = field(default_factory=dict)
    dropped: list[Uid] = field(default_factory=list)
    rescued: dict[Uid, Any] = field(default_factory=dict)
    lent: deque[Uid] = field(default_factory=lambda: deque(maxlen=256))
    """What stand-ins have lately returned. A loop over a generator must not hold all of its items."""


class Reporter:
    def __init__(self, ipython: Any, heap: Heap, settings: ambient.Ambient, put: Callable[[Any], Any]) -> None:
        self._heap, self._ambient, self._put = heap, settings, put
        self._namespace: dict[str, Any] = ipython.user_ns
        self._hidden: dict[str, Any] = ipython.user_ns_hidden
        self.own = {name: value for name, value in self._namespace.items() if name not in ("_", "__", "___")}
        """The names that are this shell's, not the notebook's."""
        self.jobs: dict[int, dict[str, Any]] = {}
        """What each job that the kernel has not yet received has bound."""
        self.estate = Estate()
        self._orders = itertools.count(1)

    def refusal(self) -> Report:
        """For an update that was not taken in."""
        return Report(next(self._orders), applied=False)

    def _changes(self, run: Run, names: Iterable[str] | None) -> dict[str, Any]:
        now = self._namespace
        self.own |= {name: self._hidden[name] for name in namespace.OF_IPYTHON & self._hidden.keys()}  # After %reset.
        if names is None:
            attached = attachments.assigned(run.update.assigns, now) | attachments.of_modules(run.update.imports)
            names = [*now, *run.known.keys() - now.keys(), *attached]
        changes = {
            name: value
            for name in names
            if type(name) is str
            and (value := attachments.value_in(now, name)) is not run.known.get(name, MISSING)
            and name not in namespace.OF_THE_MODULE
            and not namespace.is_history(name)
            and not (name in self.own and value is self.own[name])
        }
        run.known |= changes
        return changes

    def report(
        self, run: Run, uids: Iterable[Uid], names: Names | None, values: list[Any], *, has_result: bool = False
    ) -> Report:
        """The changes to these objects and names (or to all names), and to what they and the values lead to."""
        scan, update = Scan(self._heap), run.update
        packed = [scan.value(value, linked=_may_not_load(value)) for value in values]
        rescued, run.rescued = {uid: scan.value(copy) for uid, copy in run.rescued.items()}, {}
        scan.follow([*uids, *(value.uid for value in (*packed, *rescued.values()) if type(value) is Link)])
        changes, bindings = self._bindings(run, scan, names)
        shipment = _ship(run, scan, bindings, [*packed, *rescued.values()], has_result=has_result)
        parcel = self._versions(run, scan, shipment.changed) if update.job else None
        if update.job:
            self.jobs.setdefault(update.serial, {}).update(changes)
        self.estate.note(self._heap, update.serial, changes)
        run.working.update(scan.records)
        dropped, run.dropped = run.dropped, []
        deleted = [name for name, value in changes.items() if value is MISSING]
        settings = None if update.job else self._ambient.changes()
        return Report(
            next(self._orders),
            shipment.changed,
            shipment.close(),
            bindings,
            deleted,
            packed,
            dropped,
            ambient=settings,
            traces=self._traces(run, scan, changes),
            parcel=parcel,
            rescued=list(rescued.items()),
        )

    def _bindings(self, run: Run, scan: Scan, names: Names | None) -> tuple[dict[str, Any], Bindings]:
        """The names that have changed, among all or among these and those that the scanned code uses."""
        changes: dict[str, Any] = {}
        bindings: Bindings = []
        checked = set[str]()
        while True:
            for record in scan.records.values() if names is not None else ():
                names = names.union(record.names)  # type: ignore[union-attr]
            wanted = None if names is None or names.everything else (names.reads | names.writes) - checked
            more = self._changes(run, wanted)
            bound = {name: value for name, value in more.items() if value is not MISSING}
            bindings += scan.bindings(
                bound, [*run.update.keep, *(name for name, value in bound.items() if _may_not_load(value))]
            )
            changes |= more
            entries = (self._heap.find(self._namespace.get(name)) for name in wanted or ())
            scan.follow(
                [
                    *(value.uid for _, value in bindings if type(value) is Link),
                    *(entry.uid for entry in entries if entry),
                ]
            )
            if not wanted:
                break
            checked |= wanted
        if names is not None and names.everything:
            scan.follow(run.working)
        scan.finish()
        return changes, bindings

    def _traces(self, run: Run, scan: Scan, changes: dict[str, Any]) -> traces.Traces | None:
        older = {name: run.known.get(name) for names, _ in run.update.bindings for name in names if name not in changes}
        return traces.find(scan.objects, changes, older)

    def _versions(self, run: Run, scan: Scan, changed: list[Uid]) -> Any:
        touched = run.working.intersection(run.update.working, changed)
        if not touched:
            return None
        roots = [value for _, value in run.update.bindings if type(value) is Link]
        parts = (needed_for([root], scan.records.values()) for root in roots)
        return self._put(
            list(
                {
                    uid: record for records in parts if touched & records.keys() for uid, record in records.items()
                }.values()
            )
        )

    def export(self, request: Export) -> Report:
        scan, entries = Scan(self._heap), self._heap.entries
        closure(
            filter(self._heap.has, request.uids),
            lambda uid: [
                part for part in scan.record(uid).children if self._heap.has(part) and entries[part].digest is None
            ],
        )
        scan.finish()
        changed = scan.changed()
        for uid in changed:
            entries[uid].agree(scan.records[uid])
        records = [memory.without(record, (), request.previous.get(uid, [])) for uid, record in scan.records.items()]
        if request.by_ref:
            return Report(
                next(self._orders), changed, [record.summary() for record in records], parcel=self._put(records)
            )
        return Report(next(self._orders), changed, records)


def _ship(run: Run, scan: Scan, bindings: Bindings, packed: list[Value], *, has_result: bool) -> Shipment:
    update = run.update
    shipment = Shipment(scan, run.shared, borrowing=not update.job)
    for group, value in bindings:
        if not set(group).isdisjoint(update.fetch) or any(map(attachments.is_attachment, group)):
            shipment.offer(value, math.inf)
        elif set(group).isdisjoint(update.keep):
            shipment.offer(value)
    for index, value in enumerate(packed):
        if has_result and not index and RESULT not in update.fetch:
            shipment.offer(value, objects=_RESULT_OBJECTS)
        else:
            shipment.offer(value, math.inf)
    return shipment


def _may_not_load(value: Any) -> bool:
    """With a uid, a module or a value of a library that the kernel lacks can have a stand-in there."""
    return type(value) not in ATOMS
