"""The kernel's two moves: an update for a shell, and taking in its report. Cells and stand-ins are made of these."""

import contextlib
import itertools
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from nbray.cells.names import identifiers
from nbray.cells.own_modules import is_users
from nbray.cells.variables import attachments, figures, modules, namespace, threads, traces
from nbray.cells.variables.ambient import Ambient, is_named
from nbray.cells.variables.arrivals import Arrivals
from nbray.cells.variables.copies import load_copy
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.gather import Gathering
from nbray.cells.variables.heap import closure
from nbray.cells.variables.inheritance import Bequest
from nbray.cells.variables.interface import Transport, count, dotted
from nbray.cells.variables.lingering import rescue
from nbray.cells.variables.messages import (
    RESULT,
    Behind,
    Export,
    Link,
    Record,
    Report,
    Spans,
    Threads,
    Uid,
    Update,
    Value,
)
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.packing import pack
from nbray.cells.variables.proxies import Proxy
from nbray.cells.variables.tickets import Ticket


@dataclass
class Peer:
    """What one shell has been told and has told, besides objects."""

    ambient: Ambient
    modules: modules.Sender
    threads: Threads | None = None
    """What its lingering threads have used since the kernel was last in step with them."""
    shared: Threads | None = None
    """The part of that which the running cell uses too."""


class Exchange:
    def __init__(self, ipython: Any, directory: Directory, arrivals: Arrivals, transport: Transport) -> None:
        self._ipython, self._directory, self._arrivals, self._transport = ipython, directory, arrivals, transport
        self.tickets: list[Ticket] = []
        self.peers: defaultdict[str, Peer] = defaultdict(self.new_peer)
        self.imports = set[str]()
        """All that the notebook has imported."""
        self.attached = set[str]()
        """What the notebook has assigned to libraries' modules and classes."""
        self.small: dict[str, tuple[str, Any]] = {}
        """The values without a uid that have crossed, and the last shell that had each."""
        self.bequest = Bequest(directory)
        self._serials = itertools.count(time.time_ns())  # A shell may have served an earlier kernel.
        self._held_back = set[str]()

    def new_peer(self) -> Peer:
        private = self._transport.private
        return Peer(Ambient(private=private, in_kernel=True), modules.Sender(private=private))

    def jobs(self, shell: str | None = None) -> list[Ticket]:
        return [ticket for ticket in self.tickets if ticket.job and shell in (None, ticket.shell)]

    def ticket(self, shell: str, **fields: Any) -> Ticket:
        return Ticket(shell, next(self._serials), self._directory.clock + 1, **fields)

    def gathering(self, shell: str | None, source: str = "", env: Collection[str] = ()) -> Gathering:
        """`source` and `env` say which secrets may go."""
        private = self._transport.private
        return Gathering(self._ipython, self._directory, shell, lambda name: private or is_named(name, source, env))

    def update(
        self,
        ticket: Ticket,
        gathering: Gathering,
        values: Sequence[Value],
        env: Iterable[str] = (),
        peer: Peer | None = None,
        windows: Mapping[Uid, Spans] = MappingProxyType({}),
    ) -> Update:
        """With a `peer` of its own, the update is for a process that has nothing, and is not remembered.

        Of the arrays in `windows`, only those spans are needed.
        """
        directory, shell, heap = self._directory, ticket.shell, self._directory.heap
        ahead = [] if peer else [job for job in self.jobs(shell) if job is not ticket]
        in_flight: defaultdict[Uid, list[int]] = defaultdict(list)
        for job in ahead:
            for uid in job.delivered & gathering.owners.keys():
                if shell in directory.nodes[uid].holders:
                    in_flight[uid].append(job.serial)
        lacking = [
            uid for uid in gathering.owners if peer or uid in in_flight or shell not in directory.nodes[uid].holders
        ]
        records, parcels, delivered = pack(
            directory, self._transport, ticket, gathering, lacking, windows, deltas=not ahead and not peer
        )
        told = peer or self.peers[shell]
        if ahead:
            told.modules = self.new_peer().modules
        names = gathering.names
        update = Update(
            ticket.serial,
            gathering.bindings,
            values,
            records,
            parcels,
            list(gathering.owners),
            [uid for uid in gathering.owners if not heap.has(uid)],
            gathering.absent,
            self._doomed(ticket.source, gathering),
            gathering.optional,
            told.ambient.changes(ticket.source, env),
            told.modules.changes(self.imports, names.imports, reloading="reload" in ticket.source),
            list(names.assigns),
            list(names.imports),
            () if ahead or peer else directory.release(shell),
            traces.find(gathering.scan.objects, gathering.values, {}),
            behind=self._behind(ahead, in_flight, gathering) if ahead else None,
        )
        held_back = [*told.ambient.held_back, *sorted(map(dotted, gathering.held_back))]
        if secrets := [name for name in held_back if name not in self._held_back]:
            self._held_back.update(secrets)
            ticket.outcome.notes.append(
                f"Not sent, as they look like secrets: {', '.join(secrets)}. "
                f"`--env {secrets[0].rpartition('.')[2]}` sends one."
            )
        ticket.beside_threads = ticket.beside_threads or bool(gathering.owners and threads.others())
        ticket.checked |= gathering.checked
        ticket.owners |= gathering.owners
        ticket.objects |= gathering.scan.objects
        if peer is None:
            ticket.delivered.update(record.uid for record in delivered)
            for record in delivered:
                directory.give(shell, record)
            self._note_small(shell, gathering.bindings)
            if not self._transport.private:
                self.bequest.changed(self.attached)
                self.bequest.sent(shell, [name for group, _ in gathering.bindings for name in group])
        return update

    def _doomed(self, source: str, gathering: Gathering) -> list[str]:
        """The names that have to exist, though the code cannot look at their values."""
        names = gathering.names.deletes
        if gathering.names.everything and namespace.only_lists_names(source):
            names |= namespace.history(self._ipython)
        return [name for name in names - gathering.checked if namespace.value_of(self._ipython, name) is not MISSING]

    def _behind(self, ahead: list[Ticket], in_flight: dict[Uid, list[int]], gathering: Gathering) -> Behind:
        read = gathering.checked | gathering.names.deletes
        awaited = ((name, job.serial) for job in ahead for name in job.awaits(self._ipython.user_ns))
        inherited = [pair for pair in awaited if pair[0] in read or gathering.names.everything]
        return Behind([job.serial for job in ahead], dict(in_flight), inherited)

    def inherited_reads(self, shell: str, reads: frozenset[str]) -> set[str]:
        """What a job ahead binds may be a function, whose globals are among the words of that job's cell."""
        jobs = [job for job in self.jobs(shell) if job.awaits(self._ipython.user_ns) & reads]
        return set[str]().union(*(job.checked | identifiers(job.source) for job in jobs))

    def _note_small(self, shell: str, bindings: Iterable[tuple[list[str], Value]]) -> None:
        for names, value in bindings:
            for name in names:
                if type(value) is not Link:
                    self.small[name] = (shell, self._ipython.user_ns.get(name))

    @contextlib.contextmanager
    def undone_on_error(self, ticket: Ticket) -> Iterator[None]:
        if ticket not in self.tickets:
            self.tickets.append(ticket)
        try:
            yield
        except BaseException:
            self.abandon(ticket)
            raise

    def ask(
        self, ticket: Ticket, gathering: Gathering, values: Sequence[Value], question: Callable[[Update], Any]
    ) -> Any:
        """Send what was gathered to a shell that runs no cell for it, and wait for the report."""
        self._directory.commit(gathering.scan)
        with self.undone_on_error(ticket):
            ticket.request = self.update(ticket, gathering, values)
            return self._transport.ask(ticket.shell, question(ticket.request))

    def finish(self, ticket: Ticket, report: Report, *, all_values: bool) -> list[Any]:
        if not report.applied:
            self.abandon(ticket)
            return []
        with self.undone_on_error(ticket):
            for earlier in ticket.backlog:
                self.absorb(ticket, earlier, all_values=False)
            values = self.absorb(ticket, report, all_values=all_values)
        self._close(ticket)
        return values

    def _close(self, ticket: Ticket) -> None:
        with contextlib.suppress(ValueError):
            self.tickets.remove(ticket)
        ticket.request, ticket.objects, ticket.bound, ticket.backlog = None, {}, {}, []

    def lose(self, shell: str | None) -> None:
        for ticket in list(self.tickets):
            if shell in (None, ticket.shell):
                self._close(ticket)
        self.peers.clear() if shell is None else self.peers.pop(shell, None)
        self.small = {name: seen for name, seen in self.small.items() if shell not in (None, seen[0])}

    def abandon(self, ticket: Ticket) -> None:
        """The shell may not have been given the ticket's update, or its report has been lost."""
        if ticket not in self.tickets:
            return
        others = (job.delivered for job in self.jobs(ticket.shell) if job is not ticket)
        self._directory.doubt(ticket.shell, set(ticket.delivered if ticket.job else ticket.owners).difference(*others))
        if ticket.shell in self.peers:
            peer = self.peers[ticket.shell]
            peer.ambient.forget_all()
            peer.modules = self.new_peer().modules
            self._directory.released[ticket.shell] += getattr(ticket.request, "released", ())
        self._close(ticket)

    def absorb(self, ticket: Ticket, report: Report, *, all_values: bool) -> list[Any]:
        """Apply a report, and return its values. Without `all_values`, the first may be a placeholder."""
        directory, heap, outcome = self._directory, self._directory.heap, ticket.outcome
        user_ns, peer = self._ipython.user_ns, self.peers[ticket.shell]
        conflicts = ticket.conflicts(directory, report)
        versions = self._versions(ticket, report, conflicts) if conflicts else {}
        changed = directory.take(ticket.shell, report, set[Uid]().union(*conflicts.values()))
        self.bequest.changed(ticket.owners[uid] for uid in changed if uid in ticket.owners)
        self.share_clearing(ticket.source, peer)
        if report.reloaded:
            outcome.notes += peer.modules.reload(report.reloaded)
        if report.ambient and ticket.job is None:
            peer.ambient.apply(report.ambient)
        given = {record.uid: record for record in report.records}
        bindings = [(kept, value) for names, value in report.bindings if (kept := self._current(ticket, names))]
        bindings += [([self._threads_name(ticket, uid)], value) for uid, value in report.rescued]
        peer.threads = report.threads.union(peer.threads) if report.threads else peer.threads
        wanted = {}
        for names, value in bindings:
            if type(value) is Link and (_came(value, given) or not ticket.fetch.isdisjoint(names)):
                wanted[value.uid] = names[0]
        for index, value in enumerate(report.values):
            if type(value) is Link and (all_values or index or _came(value, given) or RESULT in ticket.fetch):
                wanted.setdefault(value.uid, RESULT)
        attachments.adopt(heap, bindings, given)
        stale = {uid for uid in changed if heap.has(uid)}
        wanted = {uid: ticket.owners.get(uid, "a value") for uid in report.changed if uid in stale} | wanted
        if ticket.beside_threads and ticket.job is None:
            for uid, copy in rescue(heap, stale).items():
                user_ns[self._threads_name(ticket, uid)] = copy
        load = self._arrivals.load(wanted, given, stale, outcome, ticket.shell)
        for name in self._current(ticket, report.deleted):
            self._bind(ticket, name, MISSING)
        for names, value in bindings:
            if type(value) is Link and value.uid in versions:
                arrived = versions[value.uid]
            else:
                arrived = self._arrivals.value(value, load, names[0], outcome)
            if type(value) is not Link:
                count(outcome.received, names[0], sys.getsizeof(arrived))
            for name in names if report.traces else ():
                arrived = traces.original(report.traces, name, arrived, heap)
            for name in names:
                self._bind(ticket, name, arrived)
        self._note_small(ticket.shell, bindings)
        if report.traces:
            traces.restore(report.traces, heap, user_ns)
        for name in conflicts:
            self._keep_both(ticket, name, versions[ticket.roots[name]], user_ns)
        values = [self._arrivals.value(value, load, RESULT, outcome) for value in report.values]
        outcome.left.pop(RESULT, None)
        if report.figures is not None and ticket.job is None:
            figures.set_open_figures(dict(zip(report.figures, values[1:], strict=True)))
        if report.ambient and "warnings" in report.ambient and load.records and ticket.job is None:
            peer.ambient.apply({"warnings": report.ambient["warnings"]})  # What loading imported has added its own.
        return values

    def share_clearing(self, source: str, ran_in: Peer | None = None) -> None:
        """The caches that a cell has cleared, in a shell or in the kernel, are cleared everywhere else."""
        if names := modules.cleared_by(source):
            modules.clear_caches(names if ran_in else [])
            for peer in self.peers.values():
                peer.modules.cleared += names if peer is not ran_in else []

    def _current(self, ticket: Ticket, names: Iterable[str]) -> list[str]:
        kept = []
        for name in names:
            if ticket.is_overtaken(name, self._ipython.user_ns):
                ticket.outcome.notes.append(
                    f"`{name}` keeps the newer value that another cell gave it while {ticket.job} ran."
                )
            else:
                kept.append(name)
        return kept

    def _bind(self, ticket: Ticket, name: str, value: Any) -> None:
        later = [
            job
            for job in self.tickets
            if job.job and job.serial >= ticket.serial and not job.is_overtaken(name, self._ipython.user_ns)
        ]
        if attachments.is_attachment(name):
            later = []
            if issubclass(type(value), Proxy) and name not in ticket.checked:
                return  # The module has an object of its own here.
            if not is_users(attachments.module_of(name)):
                self.attached.add(name)
        for place in (self._ipython.user_ns, *(job.bound for job in later)):
            attachments.bind(place, name, value)
        if not self._transport.private:
            self.bequest.bound(name, ticket.shell, value)

    def _versions(self, ticket: Ticket, report: Report, conflicts: dict[str, set[Uid]]) -> dict[Uid, Any]:
        directory, roots = self._directory, {ticket.roots[name] for name in conflicts}
        if report.parcel is not None:
            records = self._transport.get(report.parcel)
        else:  # It became a job only after it had left.
            sent = {record.uid: record.children for record in report.records}
            uids = closure(roots, lambda uid: sent.get(uid, directory.parts(uid)))
            records = self._transport.ask(ticket.shell, Export(list(uids))).records
        return {uid: load_copy(directory.heap, Link(uid), records, directory.heap.stand_in) for uid in roots}

    def _keep_both(self, ticket: Ticket, name: str, version: Any, user_ns: dict[str, Any]) -> None:
        other = _free_name(f"{name}_{ticket.job}", user_ns)
        user_ns[other] = version
        ticket.outcome.notes.append(
            f"Conflict: both {ticket.job} and another cell changed `{name}`. `{name}` is that cell's version, "
            f"and `{other}` is the job's."
        )

    def _threads_name(self, ticket: Ticket, uid: Uid) -> str:
        """Reserves a name for a thread's version of an object, and tells of it."""
        name, user_ns = ticket.owners.get(uid, "a value"), self._ipython.user_ns
        user_ns[other := _free_name(f"{name}_from_thread", user_ns)] = None
        part = "" if ticket.roots.get(name) == uid else " of that part"
        ticket.outcome.notes.append(
            f"Conflict: a cell and a thread on the other side both changed {part and 'a part of '}`{name}`. `{name}` "
            f"is the cell's version, and `{other}` is the thread's{part}. Make both changes on one side to keep both."
        )
        return other


def _free_name(text: str, user_ns: dict[str, Any]) -> str:
    name = re.sub(r"\W", "_", text)
    while name in user_ns:
        name += "_"
    return name


def _came(value: Link, given: dict[Uid, Record]) -> bool:
    return value.uid in given and given[value.uid].body is not None
