"""What happened in a session: exact totals by name, and a row for each of the latest tasks, failures and spans."""

import time
from collections import deque
from collections.abc import Iterable
from heapq import merge

from msgspec import Struct

from nbray.wire.messages import Done, Submit
from nbray.wire.records import Failure, ObjectId, TaskId
from nbray.wire.rows import FunctionRow, SpanRow, TaskRow, TaskState, hex_id, worker_id

MOST_ROWS = 10_000
MOST_FAILURES = 1_000
MOST_NAMES = 1_000
MOST_IDS = 100
OTHER_NAMES = "(other functions)"

_NEVER_RAN = Done(0, 0, 0)


class Entry(Struct, gc=False):
    """A task, without the payloads that its spec and its Done hold."""

    id: TaskId
    name: str
    origin: int
    parent: TaskId
    arguments: tuple[ObjectId, ...]
    more_ids: tuple[ObjectId, ...]
    tries: int
    submitted: float
    worker: int
    started: float
    loaded: float
    returned: float
    ended: float
    state: TaskState = "finished"
    kind: str = ""
    reason: str = ""

    def row(self, brief: bool = False) -> TaskRow:
        return TaskRow(
            id=hex_id(self.id),
            name=self.name,
            state=self.state,
            reason="" if brief else self.reason,
            cell=self.origin,
            worker=worker_id(self.worker) if self.worker else None,
            parent=hex_id(self.parent) if self.parent else None,
            arguments=() if brief else tuple(map(hex_id, self.arguments)),
            results=() if brief else tuple(map(hex_id, (self.id, *self.more_ids))),
            tries=self.tries + 1,
            submitted=self.submitted,
            started=self.started or None,
            loaded=self.loaded or None,
            returned=self.returned or None,
            ended=self.ended or None,
        )


def entry_of(spec: Submit, tries: int, submitted: float, done: Done | None = None) -> Entry:
    done = done or _NEVER_RAN
    arguments = spec.deps
    if spec.args.refs:  # a blob's id is the last
        arguments += spec.args.refs[: -1 if spec.args.blob else None]
    return Entry(
        spec.id,
        spec.name,
        spec.origin,
        spec.parent,
        arguments[:MOST_IDS],
        spec.more_ids[:MOST_IDS],
        tries,
        submitted,
        done.worker,
        done.started,
        done.loaded,
        done.returned,
        done.ended,
    )


class Ledger:
    def __init__(self) -> None:
        self.totals: dict[str, FunctionRow] = {}
        """Until a report tells them apart, `waiting` counts the running tasks too."""
        self.failures: deque[Entry] = deque(maxlen=MOST_FAILURES)
        """Kept apart, so that a flood of successes does not push them out."""
        self.others: deque[Entry] = deque(maxlen=MOST_ROWS)
        self.spans: deque[SpanRow] = deque(maxlen=MOST_ROWS)
        self.span_count = 0

    def open(self, name: str) -> FunctionRow:
        """Counts a new task, and returns the totals that it belongs to."""
        totals = self.totals.get(name)
        if totals is None:
            name = name if len(self.totals) < MOST_NAMES else OTHER_NAMES
            totals = self.totals.setdefault(name, FunctionRow(name))
        totals.waiting += 1
        return totals

    def close(self, totals: FunctionRow, entry: Entry, failure: Failure | None) -> None:
        totals.waiting -= 1
        totals.seconds += entry.ended - entry.started
        if failure is None:
            totals.finished += 1
            self.others.append(entry)
            return
        entry.ended = entry.ended or time.time()
        entry.kind, entry.reason = failure.kind, failure.message
        if failure.kind == "TaskCancelledError":
            entry.state = "cancelled"
            totals.cancelled += 1
            self.others.append(entry)
        else:
            entry.state = "failed"
            totals.failed += 1
            self.failures.append(entry)

    def add_span(self, span: SpanRow) -> None:
        self.spans.append(span)
        self.span_count += 1

    def ended(self) -> Iterable[Entry]:
        """Oldest first."""
        return merge(self.others, self.failures, key=lambda entry: entry.ended)

    def count(self, *states: str) -> int:
        return sum(getattr(row, state) for row in self.totals.values() for state in states)
