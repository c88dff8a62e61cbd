"""Independent copies of values: the results of `--each`, and a job's version of an object that is in conflict."""

from collections.abc import Callable, Iterable
from typing import Any

from nbray.cells.variables.heap import Heap, closure
from nbray.cells.variables.load import Load
from nbray.cells.variables.messages import Link, Record, Uid, Value


def needed_for(values: Iterable[Value], records: Iterable[Record]) -> dict[Uid, Record]:
    """The records that these values are made of."""
    table = {record.uid: record for record in records}
    roots = [value.uid for value in values if type(value) is Link]
    parts = closure(roots, lambda uid: table[uid].children if uid in table and table[uid].outline is None else ())
    return {uid: record for uid, record in table.items() if uid in parts}


def load_copy(heap: Heap, value: Value, records: Iterable[Record], stand_in: Callable[[Record], Any]) -> Any:
    """It shares only classes and functions, and what those hold (an enum's members), with what `heap` has."""
    needed = needed_for([value], records)
    definitions = [Link(uid) for uid, record in needed.items() if record.definition and heap.has(uid)]
    scratch = Heap(heap.namespace, stand_in, in_kernel=False)
    shared = needed_for(definitions, needed.values()).keys() | {
        part for record in needed.values() for part in record.children if part not in needed
    }
    for uid in shared:
        if entry := heap.get(uid):
            scratch.add(entry.value, uid)
    return Load(scratch, [record for uid, record in needed.items() if not scratch.has(uid)]).value(value)
