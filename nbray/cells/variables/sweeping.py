"""Finds what the notebook has dropped, and has the shells drop it too."""

import itertools
import time
from typing import Any

from nbray.cells.variables import figures, namespace
from nbray.cells.variables.arrivals import Arrivals
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.exchange import Exchange
from nbray.cells.variables.interface import Transport
from nbray.cells.variables.messages import Release, Uid

_REST = 100
"""After looking for garbage, wait this many times as long as that took."""


class Sweeper:
    def __init__(
        self, ipython: Any, directory: Directory, exchange: Exchange, arrivals: Arrivals, transport: Transport
    ) -> None:
        self._ipython, self._directory, self._heap = ipython, directory, directory.heap
        self._exchange, self._arrivals, self._transport = exchange, arrivals, transport
        self._collect_at = 0.0
        self._placeholders = 0

    def after_cell(self, *, deleting: bool) -> None:
        # Other copies stay until the next update: the cell may have made the same content again.
        mortal = set(self._directory.mortal)
        if self.collect(now=deleting or bool(mortal)) or deleting:
            for shell in list(self._directory.released):
                if not self._exchange.jobs(shell):
                    self._release(shell, mortal)

    def _release(self, shell: str, mortal: set[Uid]) -> None:
        release = Release(self._directory.release(shell))
        if mortal.isdisjoint(release.uids):
            self._transport.tell(shell, release)
        else:  # What a `__del__` prints belongs under this cell.
            self._transport.ask(shell, release)

    def collect(self, *, now: bool = False) -> bool:
        """Returns whether a shell holds something that is worth freeing at once."""
        started, placeholders = time.perf_counter(), len(self._arrivals.placeholders)
        fewer, self._placeholders = placeholders < self._placeholders, placeholders
        if (not self._heap.entries and not self._directory.nodes) or not (now or fewer or started > self._collect_at):
            return False
        named = itertools.chain.from_iterable(map(dict.values, namespace.places(self._ipython)))
        in_use = [uid for ticket in self._exchange.tickets for uid in (*ticket.owners, *ticket.objects)]
        urgent = self._directory.collect([*named, *figures.open_figures().values()], in_use)
        self._collect_at = time.perf_counter() + _REST * (time.perf_counter() - started)
        return urgent
