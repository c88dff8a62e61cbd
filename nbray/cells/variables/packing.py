"""Gets the records that a shell lacks, from the kernel's scan or from other shells, less the chunks that it has."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbray.cells.variables import memory
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.gather import Gathering
from nbray.cells.variables.heap import closure
from nbray.cells.variables.interface import Transport, count
from nbray.cells.variables.messages import Export, Record, Report, Spans, Uid
from nbray.cells.variables.tickets import Ticket


class Packed(NamedTuple):
    records: list[Record]
    parcels: list[Any]
    """Refs to records that other shells have put."""
    delivered: list[Record]
    """The records, and summaries of those in the parcels."""


def pack(
    directory: Directory,
    transport: Transport,
    ticket: Ticket,
    gathering: Gathering,
    lacking: list[Uid],
    windows: Mapping[Uid, Spans],
    *,
    deltas: bool,
) -> Packed:
    sent = ticket.outcome.sent
    hashes = directory.hashes[ticket.shell] if deltas else {}
    records, parcels, known = list[Record](), [], None
    elsewhere: defaultdict[str, list[Uid]] = defaultdict(list)
    for uid in lacking:
        record = gathering.scan.records.get(uid) or directory.nodes[uid].record
        if record.body is None and record.outline is None:
            if ticket.shell not in (sources := directory.sources(uid)) or len(sources) > 1:
                elsewhere[min(sources - {ticket.shell})].append(uid)
            continue
        if record.outline is not None:
            if directory.nodes[uid].home == ticket.shell:
                continue
            # The shell may have an object that this one reaches only through others, which it has not.
            record = record._replace(children=tuple(closure(record.children, directory.parts)))
        if uid in windows:
            record = memory.within(record, windows[uid], hashes.get(uid, []))
        if record.memory is not None:
            known = set().union(*hashes.values()) if known is None else known
            record = memory.without(record, known, hashes.get(uid, []))
        records.append(record)
        count(sent, gathering.owners[uid], record.weight())
    delivered = list(records)
    for source, uids in elsewhere.items():
        previous = {uid: hashes[uid] for uid in uids if uid in hashes}
        report: Report = transport.ask(source, Export(uids, by_ref=True, previous=previous))
        directory.take(source, report)
        parcels.append(report.parcel)
        delivered += report.records
        for record in report.records:
            owner = gathering.owners.setdefault(record.uid, gathering.owners[uids[0]])
            count(sent, owner, record.size)
    return Packed(records, parcels, delivered)
