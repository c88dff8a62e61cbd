"""What the widgets stand on: reports that the server pushes, and the actions of their buttons, all by hex id.

Each takes its client, since a widget only looks on: it must never be what makes a connection.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from nbray.client.client import Client
from nbray.state.naming import add_names
from nbray.wire import rows
from nbray.wire.errors import to_exception
from nbray.wire.messages import Cancel, Follow, Free, Inspect, Question, Reply, Topic, Unsubscribe

REPORTS: dict[Topic, Any] = {
    "tasks": rows.TaskReport,
    "workers": rows.WorkerReport,
    "objects": rows.ObjectReport,
    "timeline": rows.TimelineReport,
}


def report(client: Client, topic: Topic, limit: int) -> Any:
    """One report, with at most `limit` rows."""
    made: Any = client.ask(Follow(topic, limit, once=True), REPORTS[topic])
    add_names(client, getattr(made, "tasks", None) or getattr(made, "objects", ()))
    return made


class Subscription:
    """Has the server push a report whenever it changes, at most five times a second, until `close`.

    `on_change` runs on the link's thread, so it must only wake another, which then reads `latest()`.
    """

    def __init__(self, client: Client, topic: Topic, limit: int, on_change: Callable[[], None]) -> None:
        self._client, self._request, self._on_change = client, Follow(topic, limit), on_change
        self._reply: Reply | None = None
        self._client.follow(self._request, self._receive)

    def _receive(self, reply: Reply) -> None:
        self._reply = reply
        self._on_change()

    def latest(self) -> Any:
        """None before the first has come. Raises ConnectionError once the connection has ended."""
        if (reply := self._reply) is None:
            return None
        if reply.failure is not None:
            raise to_exception(reply.failure)
        made = msgspec.msgpack.decode(reply.value, type=REPORTS[self._request.topic])
        add_names(self._client, getattr(made, "tasks", None) or getattr(made, "objects", ()))
        return made

    def close(self) -> None:
        self._client.unfollow(self._request)
        self._client.send_quietly(Unsubscribe(self._request.request))


def cancel_task(client: Client, id: str) -> None:
    client.send(Cancel(int(id, 16), force=False, recursive=True))


def free_object(client: Client, id: str) -> None:
    client.ask(Free([int(id, 16)]), None)


def ask_worker(client: Client, id: str, question: Question) -> str:
    """A restart kills it. Its task is retried, or its actor restarted, as far as their options allow."""
    return client.ask(Inspect(id, question), str)
