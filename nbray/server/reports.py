"""Answers about a session: a page of a table, or a report that is pushed at a bounded rate while someone follows it."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from heapq import nlargest
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from nbray.engine import Engine
from nbray.server.roster import Roster
from nbray.server.sessions import Peer, Session
from nbray.server.tables import Tables
from nbray.wire import rows
from nbray.wire.messages import Follow, Inspect, Query, Request, Span, Unsubscribe
from nbray.wire.records import Failure
from nbray.wire.rows import Page, TaskRow, hex_id, worker_id

MOST_ROWS = 100_000

_INTERVALS = {"tasks": 0.2, "workers": 0.5, "objects": 0.3, "timeline": 0.5}
_FLOOD_INTERVALS = {"tasks": 0.4, "workers": 3.0, "objects": 3.0, "timeline": 3.0}
_FLOOD = 1000
"""Tasks a second. No one can follow rows at this pace, and drawing them takes cores that the tasks could use."""

_DUTY = 0.005
"""A report that is slow to make is made less often, so that it takes at most this share of the server's time."""

_SLOWEST = 5.0


class Reports:
    def __init__(self, tables: Tables, roster: Roster, engine: Engine) -> None:
        self._tables, self._roster, self._engine = tables, roster, engine
        self._working: dict[tuple[Peer, int], asyncio.Task[None]] = {}

    def _start(self, peer: Peer, request: Request, work: Coroutine[Any, Any, None]) -> None:
        key = peer, request.request

        def ended(task: asyncio.Task[None]) -> None:
            self._working.pop(key, None)
            if not task.cancelled() and (error := task.exception()):
                peer.reply(request, Failure("RayError", f"The server could not answer: {error!r}"))

        self._working[key] = asyncio.create_task(work)
        self._working[key].add_done_callback(ended)

    def unsubscribe(self, peer: Peer, message: Unsubscribe) -> None:
        if task := self._working.get((peer, message.subscription)):
            task.cancel()

    def detach(self, peer: Peer) -> None:
        for (asker, _), task in self._working.items():
            if asker is peer:
                task.cancel()

    def record_span(self, peer: Peer, span: Span) -> None:
        """A client's clock may differ from ours, so its span ends now."""
        in_worker = peer is not peer.session.client
        ended = span.ended if in_worker else time.time()
        task, worker = hex_id(span.task) if span.task else None, worker_id(peer.id) if in_worker else None
        row = rows.SpanRow(name=span.name, task=task, worker=worker, started=ended - span.seconds, ended=ended)
        peer.session.ledger.add_span(row)

    def inspect(self, peer: Peer, request: Inspect) -> None:
        async def answer() -> None:
            peer.reply(request, await self._roster.inspect(peer, request))

        self._start(peer, request, answer())

    # Pages.

    def query(self, peer: Peer, query: Query) -> None:
        async def answer() -> None:
            if query.table == "workers" or (query.table == "tasks" and query.where.get("state") in (None, "running")):
                await self._roster.measure(peer.session)
            peer.reply(query, self._page(peer.session, query))

        self._start(peer, query, answer())

    def _page(self, session: Session, query: Query) -> Page[Any]:
        tables, ledger = self._tables, session.ledger
        dropped = 0
        source: Iterable[Any]
        match query.table:
            case "tasks":
                source = self._tasks(session, query)
                dropped = ledger.count("finished", "failed", "cancelled") - len(ledger.others) - len(ledger.failures)
            case "errors":
                source, dropped = tables.errors(session), ledger.count("failed") - len(ledger.failures)
            case "spans":
                source = (span for span in ledger.spans if span.ended >= query.since and span.started <= query.until)
                dropped = ledger.span_count - len(ledger.spans)
            case "objects":
                source = tables.objects(session, [id for _, id in tables.values(session)])
            case name:
                source = getattr(tables, name)(session)
        wanted = query.where.items()
        matching = (row for row in source if all(getattr(row, field, None) == value for field, value in wanted))
        limit = min(query.limit, MOST_ROWS)
        page = list(islice(matching, query.offset, query.offset + limit + 1))
        return Page(page[:limit], len(page) > limit, dropped)

    def _tasks(self, session: Session, query: Query) -> Iterator[TaskRow]:
        state, name, tables = query.where.get("state"), query.where.get("name"), self._tables
        sources = [
            session.ledger.ended() if state not in ("running", "waiting") else (),
            tables.running_tasks(session) if state in (None, "running") else (),
            tables.waiting_tasks(session, name if isinstance(name, str) else None)
            if state in (None, "waiting")
            else (),
        ]
        for entry in chain(*sources):
            if entry.submitted <= query.until and (entry.ended or query.since) >= query.since:
                yield entry.row()

    # Reports.

    def follow(self, peer: Peer, request: Follow) -> None:
        self._start(peer, request, self._push(peer, request))

    async def _push(self, peer: Peer, request: Follow) -> None:
        make: Callable[[Session, Follow], Any] = getattr(self, f"_{request.topic}_report")
        last = None
        while True:
            if request.topic in ("workers", "timeline"):
                await self._roster.measure(peer.session)
            began = time.thread_time()
            report = make(peer.session, request)
            timeless = replace(report, now=0)
            running = request.topic != "objects" and bool(self._tables.running(peer.session))
            if timeless != last or running:
                peer.reply(request, report)
            if request.once:
                return
            last = timeless
            pause = min(max(_INTERVALS[request.topic], (time.thread_time() - began) / _DUTY), _SLOWEST)
            await self._rest(peer.session, pause, _FLOOD_INTERVALS[request.topic])

    async def _rest(self, session: Session, pause: float, longest: float) -> None:
        """Pauses once, and again for as long as a flood lasts, up to about `longest`."""
        for _ in range(max(1, int(longest / pause))):
            before = self._activity(session)
            await asyncio.sleep(pause)
            if self._activity(session) - before < _FLOOD * pause:
                return

    def _activity(self, session: Session) -> int:
        """It grows by one when a task is submitted, and again when it ends."""
        return session.ledger.count("waiting") + 2 * session.ledger.count("finished", "failed", "cancelled")

    def _tasks_report(self, session: Session, request: Follow) -> rows.TaskReport:
        tables, ledger, share = self._tables, session.ledger, max(1, request.limit // 3)
        entries = chain(
            tables.running_tasks(session),
            islice(reversed(ledger.failures), share),
            islice(tables.waiting_sample(session), share),
            reversed(ledger.others),
        )
        listed = [entry.row() for entry in islice(entries, request.limit)]
        count = ledger.count("waiting", "finished", "failed", "cancelled")
        return rows.TaskReport(tables.functions(session), listed, count - len(listed), time.time())

    def _workers_report(self, session: Session, request: Follow) -> rows.WorkerReport:
        workers = list(islice(self._tables.workers(session), request.limit))
        return rows.WorkerReport(workers, self._tables.nodes(session), time.time())

    def _objects_report(self, session: Session, request: Follow) -> rows.ObjectReport:
        values = self._tables.values(session)
        listed = list(self._tables.objects(session, [id for _, id in nlargest(request.limit, values)]))
        size = sum([size for size, _ in values])
        return rows.ObjectReport(listed, len(values), size, self._engine.store_usage(), time.time())

    def _timeline_report(self, session: Session, request: Follow) -> rows.TimelineReport:
        ledger, limit = session.ledger, request.limit
        ended = chain(islice(reversed(ledger.others), limit), islice(reversed(ledger.failures), limit))
        latest = nlargest(limit, (entry for entry in ended if entry.started), key=lambda entry: entry.ended)
        tasks = [entry.row(brief=True) for entry in (*self._tables.running_tasks(session), *latest)]
        omitted = ledger.count("finished", "failed", "cancelled") - len(latest)
        return rows.TimelineReport(tasks, list(islice(reversed(ledger.spans), limit)), omitted, time.time())
