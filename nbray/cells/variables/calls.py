"""The kernel's end of the calls on stand-ins, whichever way they go."""

import sys
import threading
from functools import partial
from typing import Any

from nbray.cells.names import NOTHING, Names
from nbray.cells.variables import proxies
from nbray.cells.variables.arrivals import Arrivals
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.exchange import Exchange
from nbray.cells.variables.heap import closure
from nbray.cells.variables.interface import VariableError
from nbray.cells.variables.messages import Call
from nbray.cells.variables.proxies import Proxy
from nbray.cells.variables.reach import reach
from nbray.cells.variables.sweeping import Sweeper


class Calls:
    def __init__(self, directory: Directory, exchange: Exchange, arrivals: Arrivals, sweeper: Sweeper) -> None:
        self._directory, self._heap = directory, directory.heap
        self._exchange, self._arrivals, self._sweeper = exchange, arrivals, sweeper
        self._calling = threading.RLock()

    def forward(self, proxy: Proxy, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A stand-in was used in the kernel."""
        uid = proxy._nbray_uid
        if self._heap.has(uid):
            return proxies.perform(self._heap.entries[uid].value, method, args, kwargs)
        self._heap.refuse_if_busy()
        name = proxy._nbray_type.partition(":")[2]
        if not (sources := self._directory.sources(uid)):
            if method in ("__repr__", "__str__"):
                return f"<{name} that was lost with its shell>"
            raise VariableError(f"This {name} was in a shell that has ended. Make it again.")
        with self._calling:
            self._sweeper.collect()
            ticket = self._exchange.ticket(min(sources))
            gathering = self._exchange.gathering(ticket.shell)
            values = [gathering.value(value, name) for value in (proxy, *args, *kwargs.values())]
            gathering.read(NOTHING)
            shared = self._exchange.peers[ticket.shell].shared
            if shared and method not in ("__getattr__", "__next__"):  # The call may wait for a thread's work.
                gathering.read_shared(shared)
                ticket.roots = gathering.roots()
            report = self._exchange.ask(ticket, gathering, values, partial(Call, method, tuple(kwargs)))
            returned, value = self._exchange.finish(ticket, report, all_values=True)
        for note in ticket.outcome.notes:
            print(note, file=sys.stderr)
        if returned:
            return value
        raise value

    def serve(self, shell: str, question: Any) -> Any:
        """A stand-in was used in a shell."""
        method, keywords, report = question
        tickets = [ticket for ticket in self._exchange.tickets if ticket.shell == shell]
        ticket = tickets[0] if tickets[0].job else tickets[-1]
        if ticket.job is not None:
            ticket.backlog.append(report)
            return None
        values = self._exchange.absorb(ticket, report, all_values=True)
        ticket.checked.update(name for names, _ in report.bindings for name in names)
        for uid in report.dropped:
            ticket.owners.pop(uid, None)
            ticket.objects.pop(uid, None)
            ticket.delivered.discard(uid)
        if self._arrivals.placeholders:
            self._arrivals.fetch_all(reach(self._heap, values).proxies, ticket.outcome)
        target = self._directory.nodes[report.values[0].uid].record
        answer = proxies.attempt(method, keywords, values)
        gathering = self._exchange.gathering(shell)
        owner = ticket.owners.get(target.uid, "a value")
        packed = [gathering.value(value, owner) for value in (*answer, *values)]
        gathering.walk(ticket.owners.keys() & closure(target.children, self._directory.parts), owner)
        only = ticket.checked | gathering.names.reads
        touched = frozenset(only) if target.names.everything else target.names.reads | target.names.writes
        gathering.read(Names(reads=touched), only)
        self._directory.commit(gathering.scan)
        return self._exchange.update(ticket, gathering, packed[:2])
