"""Views of the ledger and of the live tasks: answered once, or pushed at a bounded rate while someone follows."""

import asyncio
import time
from collections.abc import Iterator
from copy import copy
from itertools import chain, islice

from nbray.engine import Engine
from nbray.server.actors import Actor, Actors
from nbray.server.ledger import hex_id
from nbray.server.sessions import Peer, Session
from nbray.server.tasks import LiveTask, Tasks
from nbray.wire.messages import ListTasks, Unsubscribe
from nbray.wire.records import TaskId, TaskReport, TaskRow

PUSH_INTERVAL = 0.2


class Reports:
    def __init__(self, tasks: Tasks, actors: Actors, engine: Engine) -> None:
        self._tasks, self._actors, self._engine = tasks, actors, engine
        self._followers: dict[tuple[Peer, int], asyncio.TimerHandle] = {}

    def list_tasks(self, peer: Peer, query: ListTasks, last: TaskReport | None = None) -> None:
        report = self._report(peer.session, query)
        ticking = any(row.running for row in report.functions)
        if last is None or ticking or (report.functions, report.tasks) != (last.functions, last.tasks):
            peer.reply(query, report)
        if query.follow:
            later = asyncio.get_running_loop().call_later(PUSH_INTERVAL, self.list_tasks, peer, query, report)
            self._followers[peer, query.request] = later

    def unsubscribe(self, peer: Peer, message: Unsubscribe) -> None:
        if timer := self._followers.pop((peer, message.subscription), None):
            timer.cancel()

    def detach(self, peer: Peer) -> None:
        for key in [key for key in self._followers if key[0] is peer]:
            self._followers.pop(key).cancel()

    def _running(self, session: Session) -> dict[TaskId, float]:
        starts = self._engine.running()
        for actor in self._actors.table.values():
            for task in islice(actor.sent.values(), actor.options.max_concurrency):
                starts[task.spec.id] = max(
                    task.submitted, actor.last_ended if actor.options.max_concurrency == 1 else 0
                )
        live = self._tasks.live
        return {id: start for id, start in starts.items() if id in live and live[id].submitter.session is session}

    def _report(self, session: Session, query: ListTasks) -> TaskReport:
        live, ledger = self._tasks.live, session.ledger
        running = self._running(session)
        totals = {name: copy(row) for name, row in ledger.totals.items()}
        for id in running:
            totals[live[id].totals.name].waiting -= 1
            totals[live[id].totals.name].running += 1

        def waiting() -> Iterator[TaskRow]:
            for id, task in live.items():
                if task.submitter.session is session and id not in running:
                    yield TaskRow(hex_id(id), task.spec.name, "waiting", self._why(task), task.submitted, None, None)

        sources = [
            (("running",), (_running_row(live[id], start) for id, start in running.items())),
            (("failed",), ledger.rows(failed=True)),
            (("waiting",), waiting()),
            (("finished", "cancelled"), ledger.rows(failed=False)),
        ]
        rows = chain.from_iterable(rows for states, rows in sources if query.state in (None, *states))
        matching = (row for row in rows if query.state in (None, row.state) and query.name in (None, row.name))
        listed = list(islice(matching, query.limit))
        functions = [row for row in totals.values() if query.name in (None, row.name)]
        states = [query.state] if query.state else [state for states, _ in sources for state in states]
        count = sum(getattr(row, state) for row in functions for state in states)
        return TaskReport(functions, listed, max(0, count - len(listed)), time.time())

    def _why(self, task: LiveTask) -> str:
        if task.missing:
            makers = (self._tasks.live.get(id) for id in task.spec.deps)
            maker = next((maker.spec.name for maker in makers if maker), None)
            others = f" and {task.missing - 1:,} more" if task.missing > 1 else ""
            return f"waiting for the result of {maker}(){others}" if maker else "waiting for its arguments"
        if task.spec.method and isinstance(task.route, Actor):
            return task.route.why_waiting()
        return self._engine.why_waiting(task)


def _running_row(task: LiveTask, start: float) -> TaskRow:
    reason = "asked to stop" if task.cancelled else ""
    return TaskRow(hex_id(task.spec.id), task.spec.name, "running", reason, task.submitted, start, None)
