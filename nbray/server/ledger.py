"""What happened to a session's tasks: exact totals by name, and a row for each of the latest."""

from collections import deque
from collections.abc import Iterator
from typing import Literal

from nbray.wire.records import Failure, FunctionRow, TaskId, TaskRow

MOST_ROWS = 10_000
MOST_NAMES = 1_000
OTHER_NAMES = "(other functions)"
_LONGEST_REASON = 2_000

Ending = Literal["finished", "failed", "cancelled"]
_Entry = tuple[TaskId, str, Ending, str, float, float | None, float]


def hex_id(id: TaskId) -> str:
    return f"{id:016x}"


class Ledger:
    def __init__(self) -> None:
        self.totals: dict[str, FunctionRow] = {}
        """Until a report tells them apart, `waiting` counts the running tasks too."""
        self._failures: deque[_Entry] = deque(maxlen=MOST_ROWS // 10)
        self._others: deque[_Entry] = deque(maxlen=MOST_ROWS)

    def open(self, name: str) -> FunctionRow:
        """Counts a new task, and returns the totals that it belongs to."""
        totals = self.totals.get(name)
        if totals is None:
            name = name if len(self.totals) < MOST_NAMES else OTHER_NAMES
            totals = self.totals.setdefault(name, FunctionRow(name))
        totals.waiting += 1
        return totals

    def close(
        self,
        totals: FunctionRow,
        id: TaskId,
        name: str,
        failure: Failure | None,
        submitted: float,
        started: float | None,
        ended: float,
    ) -> None:
        totals.waiting -= 1
        if started is not None:
            totals.seconds += ended - started
        if failure is None:
            totals.finished += 1
            self._others.append((id, name, "finished", "", submitted, started, ended))
        elif failure.kind == "TaskCancelledError":
            totals.cancelled += 1
            self._others.append((id, name, "cancelled", failure.message, submitted, started, ended))
        else:
            totals.failed += 1
            self._failures.append((id, name, "failed", failure.message[-_LONGEST_REASON:], submitted, started, ended))

    def rows(self, *, failed: bool) -> Iterator[TaskRow]:
        """Newest first. Failures are kept apart, so that a flood of successes does not push them out."""
        for id, *rest in reversed(self._failures if failed else self._others):
            yield TaskRow(hex_id(id), *rest)  # type: ignore[arg-type]
