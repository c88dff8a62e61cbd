"""The queues that have tasks. There can be thousands, as when each task asks for its own amount of memory."""

from collections import OrderedDict
from itertools import islice

from nbray.raylet.leases import Queue
from nbray.wire.records import SessionId

WINDOW = 8


class Waiting:
    def __init__(self) -> None:
        self.size = 0
        self._lines: dict[SessionId | None, OrderedDict[Queue, None]] = {}
        """By session; under None, those that can start when the machine has no CPU free."""

    def add(self, queue: Queue) -> None:
        line = self._lines.get(key := _line_of(queue))
        if line is None:
            line = self._lines[key] = OrderedDict()
        self.size += queue not in line
        line[queue] = None

    def discard(self, queue: Queue) -> None:
        if self.size and (line := self._lines.get(key := _line_of(queue))) and queue in line:
            del line[queue]
            self.size -= 1
            if not line:
                del self._lines[key]

    def all(self) -> list[Queue]:
        return [queue for line in self._lines.values() for queue in line]

    def foremost(self) -> list[Queue]:
        """Each session's oldest and newest. If these use up the CPUs, no other queue could have started."""
        found: list[Queue] = []
        for key, line in self._lines.items():
            whole = key is None or len(line) <= 2 * WINDOW
            found += line if whole else [*islice(line, WINDOW), *islice(reversed(line), WINDOW)]
        return found


def _line_of(queue: Queue) -> SessionId | None:
    return queue.session if queue.needs_cpu else None
