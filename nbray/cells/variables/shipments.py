"""A shell's choice of what to send with a report."""

from collections.abc import Container, Iterable

from nbray.cells.variables import memory
from nbray.cells.variables.heap import closure
from nbray.cells.variables.messages import Link, Record, Uid, Value
from nbray.cells.variables.scan import Scan

AT_ONCE = 8_000_000
"""A new value goes to the kernel with the report if the kernel lacks fewer of its bytes than this."""


class Shipment:
    """The records for one report. `shared` are the objects of which the kernel has a copy."""

    def __init__(self, scan: Scan, shared: Container[Uid], *, borrowing: bool) -> None:
        self._scan, self._shared = scan, shared
        self.changed = scan.changed()
        entries = scan.heap.entries
        # While a job runs, the kernel's other arrays may change.
        self._known = {digest for uid in scan.records if borrowing and uid in shared for digest in entries[uid].hashes}
        self.whole: dict[Uid, Record] = {}
        for uid in self.changed:
            if uid in shared:
                self.whole[uid] = memory.without(scan.records[uid], self._known, entries[uid].hashes)
        self.whole |= self._lacking(
            [child for record in self.whole.values() if record.body for child in record.children]
        )

    def _lacking(self, roots: Iterable[Uid]) -> dict[Uid, Record]:
        records = self._scan.records

        def lacks(uid: Uid) -> bool:
            return uid in records and uid not in self._shared and uid not in self.whole

        uids = closure(
            filter(lacks, roots), lambda uid: filter(lacks, records[uid].children) if records[uid].body else ()
        )
        return {uid: memory.without(records[uid], self._known, []) for uid in sorted(uids)}

    def offer(self, value: Value, limit: float = AT_ONCE, objects: float = float("inf")) -> None:
        """Send it too, if the kernel lacks less of it than so many bytes and objects."""
        if type(value) is Link:
            lacking = self._lacking([value.uid])
            if len(lacking) < objects and sum(record.weight() for record in lacking.values()) < limit:
                self.whole |= lacking

    def close(self) -> list[Record]:
        """From now on, this is the state that the kernel knows."""
        records = self._scan.records
        for uid in self.changed:
            self._scan.heap.entries[uid].agree(records[uid])
        return [*self.whole.values(), *(records[uid].summary() for uid in self.changed if uid not in self.whole)]
