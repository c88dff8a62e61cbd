"""The kernel's knowledge of every object that has a uid: what it refers to, and who has its present state."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from nbray.cells.variables.heap import Heap, closure
from nbray.cells.variables.messages import ABSENT, Record, Report, Uid
from nbray.cells.variables.scan import Scan

KERNEL = ""
"""The kernel, among the names of shells."""


@dataclass(slots=True)
class Node:
    record: Record
    home: str
    """Where it last changed, which is where it is if it cannot travel."""
    holders: set[str] = field(default_factory=set)
    """The shells whose copy, or stand-in, is up to date. The kernel's copy always is, between cells."""
    copies: set[str] = field(default_factory=set)
    """The shells that have any copy."""
    changed: dict[str, int] = field(default_factory=dict)
    """When each side last changed it."""
    order: int = 0
    """Of the report that last changed it."""
    was_here: bool = False


class Directory:
    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.nodes: dict[Uid, Node] = {}
        self.clock = 0
        self.hashes: defaultdict[str, dict[Uid, list[bytes]]] = defaultdict(dict)
        """The chunks of each shell's copies."""
        self.released: defaultdict[str, list[Uid]] = defaultdict(list)
        """What each shell is yet to be told to drop."""
        self.mortal = set[Uid]()
        """The objects in shells that run the notebook's code when they are freed."""
        self._pins: dict[Uid, Any] = {}

    def children(self, uid: Uid) -> tuple[Uid, ...]:
        node = self.nodes.get(uid)
        return node.record.children if node else ()

    def parts(self, uid: Uid) -> tuple[Uid, ...]:
        """Its children, unless it cannot travel: those are only what it can touch."""
        node = self.nodes.get(uid)
        return node.record.children if node and node.record.outline is None else ()

    def size(self, uid: Uid) -> int:
        return sum(self.nodes[part].record.size for part in closure([uid], self.parts) if part in self.nodes)

    def sources(self, uid: Uid) -> set[str]:
        """The shells that have the object itself, as it is now."""
        node = self.nodes.get(uid)
        if node is None:
            return set()
        return node.holders & {node.home} if node.record.outline else node.holders

    def _change(self, record: Record, side: str) -> Node:
        node = self.nodes.get(record.uid)
        if node is None:
            node = self.nodes[record.uid] = Node(record, side)
        node.record, node.home, node.holders = record.summary(), side, set()
        node.changed[side] = self.clock
        if side != KERNEL and record.outline is not None and record.outline.finalized:
            self.mortal.add(record.uid)
        return node

    def commit(self, scan: Scan) -> None:
        """Note what the kernel has changed. In this order, an interrupt can only make an object travel twice."""
        self.clock += 1
        for uid, record in scan.records.items():
            entry = self.heap.entries[uid]
            if record.digest != entry.digest or uid not in self.nodes:
                self._change(record, KERNEL).was_here = True
                entry.agree(record)

    def take(self, shell: str, report: Report, withheld: Iterable[Uid] = ()) -> set[Uid]:
        """Note what a shell has changed, and return it, but for what is `withheld` or has been overtaken."""
        self.clock += 1
        changed, withheld = set(report.changed), set(withheld)
        for record in report.records:
            node = self.nodes.get(record.uid)
            if node is not None and node.home == shell and node.order > report.order:
                changed.discard(record.uid)
                continue
            if node is not None and record.uid in withheld:
                changed.discard(record.uid)
                node.holders.discard(shell)
                self.hashes[shell].pop(record.uid, None)
            elif node is None or record.uid in changed:
                self._change(record, shell).order = report.order
                self.give(shell, record)
        for uid in report.dropped:
            if uid in self.nodes:
                self.nodes[uid].holders.discard(shell)
                self.hashes[shell].pop(uid, None)
        return changed

    def give(self, shell: str, record: Record) -> None:
        """The shell has this state, or is about to."""
        node = self.nodes[record.uid]
        if record.memory is None or ABSENT not in record.memory.hashes:
            node.holders.add(shell)
        node.copies.add(shell)
        if record.memory is not None:
            self.hashes[shell][record.uid] = record.memory.hashes

    def doubt(self, shell: str, uids: Iterable[Uid]) -> None:
        """The shell may not have these as it should, so they are sent again from wherever else they are."""
        for uid in uids:
            node = self.nodes.get(uid)
            if node is not None and (self.heap.has(uid) or self.sources(uid) - {shell}):
                node.holders.discard(shell)
                self.hashes[shell].pop(uid, None)

    def pin(self, uids: Iterable[Uid]) -> None:
        """A value that is only remote can hold an object that the notebook then changes and drops. Keep that alive."""
        for uid in uids:
            if not self.heap.has(uid):
                self._pins.update(
                    {part: self.heap.entries[part].value for part in self.children(uid) if self.heap.has(part)}
                )
            elif uid in self.nodes:
                self.nodes[uid].was_here = True

    def collect(self, named: Iterable[Any], in_use: Iterable[Uid]) -> bool:
        """Forget what the notebook has dropped. Returns whether a shell holds some of it that was never here."""
        heap = self.heap
        proxies = [uid for uid, entry in heap.entries.items() if entry.foreign and entry.alive]
        remote = closure([*proxies, *in_use], lambda uid: () if heap.has(uid) else self.children(uid))
        self._pins = {uid: heap.entries[uid].value for uid in remote if heap.has(uid)}
        # A list cannot be held weakly. One that no name is known to lead to is let go, and is new if it turns up again.
        roots = [heap.by_id[key].uid for key in heap.by_id.keys() & map(id, named)]
        wanted = closure([*roots, *self._pins], self.children)
        heap.drop(
            [
                uid
                for uid, entry in heap.entries.items()
                if uid not in wanted and (entry.weak is None or heap.by_id.get(entry.key) is not entry)
            ]
        )
        heap.drop([uid for uid, entry in heap.entries.items() if not entry.alive])
        urgent = False
        for uid in self.nodes.keys() - heap.entries.keys() - remote:
            node = self.nodes.pop(uid)
            urgent |= not node.was_here or uid in self.mortal
            self.mortal.discard(uid)
            for shell in node.copies:
                self.released[shell].append(uid)
        return urgent

    def release(self, shell: str) -> list[Uid]:
        uids = self.released.pop(shell, [])
        for uid in uids:
            self.hashes[shell].pop(uid, None)
        return uids

    def only_in(self, shell: str | None) -> set[Uid]:
        """The objects that would be lost with this shell, or with all."""
        return {
            uid
            for uid in self.nodes
            if not self.heap.has(uid) and (sources := self.sources(uid)) and (shell is None or sources == {shell})
        }

    def lose(self, shell: str | None) -> None:
        for table in (self.hashes, self.released):
            table.clear() if shell is None else table.pop(shell, None)
        for node in self.nodes.values():
            node.order = 0 if shell in (None, node.home) else node.order
            for shells in (node.holders, node.copies):
                shells.clear() if shell is None else shells.discard(shell)
