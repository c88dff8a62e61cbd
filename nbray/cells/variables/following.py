"""Brings the kernel into step with a shell's lingering threads, around each cell elsewhere that shares their data."""

from collections.abc import Callable, Iterable
from typing import Any

from nbray.cells.names import Names, of_cell
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.exchange import Exchange
from nbray.cells.variables.gather import local_reach
from nbray.cells.variables.heap import closure
from nbray.cells.variables.interface import Outcome
from nbray.cells.variables.messages import Threads


class Following:
    def __init__(
        self, ipython: Any, directory: Directory, exchange: Exchange, sync: Callable[[str, Threads], Outcome]
    ) -> None:
        self._ipython, self._directory, self._exchange, self._sync = ipython, directory, exchange, sync
        self._owed = set[str]()
        """The shells whose threads have yet to see what a cell has done."""

    def before(self, source: str, also: Iterable[str] = (), shell: str | None = None) -> list[str]:
        """For a cell that runs in this shell, or in the kernel. Returns notes."""
        busy = {name: peer.threads for name, peer in self._exchange.peers.items() if peer.threads and name != shell}
        if not busy:
            return []
        names = of_cell(source).union(Names(reads=frozenset(also)))
        found, notes = local_reach(self._ipython, self._directory.heap, names), list[str]()
        uids = closure(found.uids, self._directory.parts)
        for name, threads in busy.items():
            shared = (threads.writes & found.names.reads) | (threads.names & found.names.writes)
            if shared or threads.uids & uids:
                self._owed.add(name)
                self._exchange.peers[name].shared = Threads(shared, shared, threads.uids & uids)
                if self._is_free(name):
                    notes += self._step(name)
                else:
                    notes.append(
                        f"This cell shares variables with a thread in the shell {name}. Neither sees the other's "
                        "latest changes until that shell's jobs have ended: `%nbray wait`."
                    )
        return notes

    def after(self) -> list[str]:
        for peer in self._exchange.peers.values() if self._owed else ():
            peer.shared = None
        free = list(filter(self._is_free, self._owed))
        self._owed.difference_update(free)
        return [note for shell in free for note in self._step(shell)]

    def _is_free(self, shell: str) -> bool:
        return all(ticket.shell != shell for ticket in self._exchange.tickets)

    def _step(self, shell: str) -> list[str]:
        peer = self._exchange.peers.get(shell)
        if peer is None or (threads := peer.threads) is None:
            return []
        peer.threads = None  # The report tells of those that still run.
        try:
            return self._sync(shell, threads).notes
        except Exception as error:  # The values' own code has run. This must not keep a cell from mending the cause.
            return [f"A thread in the shell {shell} shares variables with this cell, and is out of step. {error}"]
        except KeyboardInterrupt:
            peer.threads = threads
            raise
