"""The timeline, in Chrome's trace format, and `profile`."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from nbray.api.connection import connected
from nbray.client import context
from nbray.state import queries
from nbray.wire.errors import printable
from nbray.wire.messages import Span
from nbray.wire.rows import TaskRow

Event = dict[str, Any]

_CLIENT, _QUEUE, _WORKERS = 1, 2, 3
"""The trace's processes."""

_LONGEST_NAME = 200
_ALL = 100_000


@contextmanager
def profile(name: str) -> Iterator[None]:
    """Adds a span to the timeline, in a task or in the client.

    with nbray.profile("decode"):
        images = decode(batch)
    """
    client, call, began = connected(), context.current_call(), time.perf_counter()
    try:
        yield
    finally:
        task = call.run.spec.id if call else 0
        client.send_quietly(Span(printable(str(name))[:_LONGEST_NAME], task, time.perf_counter() - began, time.time()))


class _Lanes:
    """A thread of the trace for each worker, and more for one whose calls overlap, since slices must nest."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._lanes: dict[str | None, list[list[float]]] = {}
        self._count = 0

    def take(self, worker: str | None, start: float, end: float) -> Event:
        """Slices must be taken in the order of their starts."""
        lanes, pid = self._lanes.setdefault(worker, []), _CLIENT if worker is None else _WORKERS
        lane = next((lane for lane in lanes if lane[1] <= start), None)
        if lane is None:
            self._count += 1
            lane = [self._count, 0.0]
            lanes.append(lane)
            name = ("client" if worker is None else f"worker {worker}") + (f" ({len(lanes)})" if lanes[1:] else "")
            self._events.append(
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": self._count, "args": {"name": name}}
            )
        lane[1] = max(lane[1], end)
        return {"pid": pid, "tid": lane[0]}


def _slice(name: str, category: str, lane: Event, start: float, end: float, **args: object) -> Event:
    first, last = round(start * 1e6), round(end * 1e6)
    return {"ph": "X", "name": name, "cat": category, **lane, "ts": first, "dur": max(0, last - first), "args": args}


def _task_events(task: TaskRow, lane: Event | None, source: Event, now: float) -> Iterator[Event]:
    identity = {"name": task.name, "id": f"0x{task.id}"}
    submitted, started, ended = task.submitted, task.started, task.ended or now
    for phase, moment in (("b", submitted), ("e", max(submitted, started or ended))):
        yield {"ph": phase, "cat": "queued", **identity, "pid": _QUEUE, "tid": 0, "ts": round(moment * 1e6)}
    if lane is None or started is None:
        return
    yield _slice(
        task.name, "task", lane, started, ended, id=task.id, state=task.state, cell=task.cell, tries=task.tries
    )
    loaded, returned = task.loaded or started, task.returned or ended
    for name, start, end in [
        ("fetch arguments", started, loaded),
        ("run", loaded, returned),
        ("store results", returned, ended),
    ]:
        if end > start:
            yield _slice(name, "phase", lane, start, end)
    # DevTools ties an arrow only to slices of its own category.
    yield _slice(f"submit {task.name}", "phase", source, submitted, submitted)
    yield {"ph": "s", "cat": "phase", **identity, **source, "ts": round(submitted * 1e6)}
    yield {"ph": "f", "bp": "e", "cat": "phase", **identity, **lane, "ts": round(started * 1e6)}


def timeline(
    filename: str | os.PathLike[str] | None = None,
    *,
    since: float | datetime | None = None,
    until: float | datetime | None = None,
) -> list[Event] | None:
    """The session's recent tasks as a Chrome trace, for chrome://tracing or Perfetto: written to the file, or returned.

    `since` and `until` are datetimes, or seconds since the epoch.
    """
    window = {"since": since, "until": until, "limit": _ALL}
    tasks, spans = queries.tasks(**window), queries.spans(**window)
    now = max([time.time(), *(task.started or 0 for task in tasks)])
    events: list[Event] = [
        {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
        for pid, name in [(_CLIENT, "client"), (_QUEUE, "queued"), (_WORKERS, "workers")]
    ]
    lanes = _Lanes(events)
    client = lanes.take(None, 0, 0)
    ran = sorted((task for task in tasks if task.started and task.worker), key=lambda task: task.started or 0)
    places = {task.id: lanes.take(task.worker, task.started or 0, task.ended or now) for task in ran}
    for task in tasks:
        events += _task_events(task, places.get(task.id), places.get(task.parent or "", client), now)
    for span in sorted(spans, key=lambda span: span.started):
        lane = places.get(span.task or "") or (
            lanes.take(span.worker, span.started, span.ended) if span.worker else client
        )
        events.append(_slice(span.name, "profile", lane, span.started, span.ended))
    events.sort(key=lambda event: event.get("ts", 0))  # DevTools draws an arrow in the order of the file
    if filename is None:
        return events
    with open(filename, "w", encoding="utf-8") as file:
        file.write(json.dumps(events))
    return None
