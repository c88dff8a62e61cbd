"""What the server's ledger knows of this session."""

from collections.abc import Callable
from typing import get_args

import msgspec

from nbray.api.connection import connected
from nbray.wire.errors import to_exception
from nbray.wire.messages import ListTasks, Reply, Unsubscribe
from nbray.wire.records import FunctionRow, TaskReport, TaskRow, TaskState

__all__ = ["FunctionRow", "TaskReport", "TaskRow", "follow_tasks", "functions", "report", "tasks"]


def tasks(*, name: str | None = None, state: TaskState | None = None, limit: int = 10_000) -> list[TaskRow]:
    """The session's tasks and actor calls, oldest first: `nbray.state.tasks(state="failed")[0].reason`.

    Of those that have ended, the ledger keeps the latest 10,000, and the latest 1,000 failures.
    """
    if state not in (None, *get_args(TaskState)):
        raise ValueError(f"state must be one of {', '.join(get_args(TaskState))}, not {state!r}.")
    report = connected().ask(ListTasks(max(0, int(limit)), name and str(name), state), TaskReport)
    return sorted(report.tasks, key=lambda row: row.submitted)


def functions() -> list[FunctionRow]:
    """Exact totals for each function and method."""
    return report(0).functions


def report(limit: int) -> TaskReport:
    """The totals, and up to `limit` tasks: running, failed, waiting, and then the rest."""
    return connected().ask(ListTasks(limit), TaskReport)


def follow_tasks(on_report: Callable[[TaskReport | BaseException], None], limit: int) -> Callable[[], None]:
    """Has the server push a report whenever it changes, at most five times a second. Returns the way to stop that.

    `on_report` runs on the link's thread, so it must not call nbray. It is given the error if the connection ends.
    """
    client, query = connected(), ListTasks(limit, follow=True)

    def on_reply(reply: Reply) -> None:
        on_report(
            to_exception(reply.failure) if reply.failure else msgspec.msgpack.decode(reply.value, type=TaskReport)
        )

    def stop() -> None:
        client.unfollow(query)
        client.send_quietly(Unsubscribe(query.request))

    client.follow(query, on_reply)
    return stop
