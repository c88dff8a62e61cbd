"""Independent copies of values: the results of `--each`, and a job's version of an object that is in conflict."""

from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MappingProxyType
from typing import Any

from nbray.cells.variables.heap import Heap, ancestors, closure
from nbray.cells.variables.load import Load
from nbray.cells.variables.messages import Link, Record, Uid, Value
from nbray.cells.variables.scan import Scan


def needed_for(values: Iterable[Value], records: Iterable[Record]) -> dict[Uid, Record]:
    """The records that these values are made of."""
    table = {record.uid: record for record in records}
    roots = [value.uid for value in values if type(value) is Link]
    parts = closure(roots, lambda uid: table[uid].children if uid in table and table[uid].outline is None else ())
    return {uid: record for uid, record in table.items() if uid in parts}


def globals_of(scan: Scan, bound: set[str]) -> dict[str, Value]:
    """Of what the scanned functions read: what a copy has bound or changed, and then the other functions as well."""
    namespace, read = scan.heap.namespace, dict[str, Value]()
    while names := (_reads(scan.records.values()) & namespace.keys()) - read.keys():
        read |= {name: scan.value(namespace[name]) for name in sorted(names)}
        scan.follow(value.uid for value in read.values() if type(value) is Link)
    records = scan.records.values()
    changed = ancestors(scan.changed(), records)
    unsendable = ancestors([record.uid for record in records if record.outline is not None], records)
    uids = {name: value.uid for name, value in read.items() if type(value) is Link}
    own = {name for name in read if (name in bound or uids.get(name) in changed) and uids.get(name) not in unsendable}
    functions = {name for name in read if type(namespace[name]) is FunctionType and uids.get(name) not in unsendable}
    return {name: read[name] for name in own | functions} if own else {}


def _reads(records: Iterable[Record]) -> set[str]:
    return {name for record in records for name in record.names.reads}


def load_copy(
    heap: Heap,
    value: Value,
    records: Iterable[Record],
    stand_in: Callable[[Record], Any],
    own: Mapping[str, Value] = MappingProxyType({}),
) -> Any:
    """It shares only classes and functions, and what those hold (an enum's members), with what `heap` has.

    With `own` variables, its functions are copies too, and keep those and their other globals as they are now.
    """
    needed = needed_for([value, *own.values()], records)
    definitions = [
        Link(uid)
        for uid, record in needed.items()
        if record.definition and (entry := heap.get(uid)) and not (own and type(entry.value) is FunctionType)
    ]
    names = _reads(needed.values()) | {"__name__", "__builtins__"}
    namespace = {name: heap.namespace[name] for name in names & heap.namespace.keys()} if own else heap.namespace
    scratch = Heap(namespace, stand_in, in_kernel=False)
    shared = needed_for(definitions, needed.values()).keys() | {
        part for record in needed.values() for part in record.children if part not in needed
    }
    for uid in shared:
        if entry := heap.get(uid):
            scratch.add(entry.value, uid)
    load = Load(scratch, [record for uid, record in needed.items() if not scratch.has(uid)])
    namespace.update({name: load.value(each) for name, each in own.items()})
    return load.value(value)
