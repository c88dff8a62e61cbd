"""What the widgets stand on: reports that the server pushes, and the actions of their buttons, all by hex id."""

from collections.abc import Callable
from typing import Any

import msgspec

from nbray.api.connection import connected
from nbray.state.naming import add_names
from nbray.state.queries import inspect
from nbray.wire import rows
from nbray.wire.errors import to_exception
from nbray.wire.messages import Cancel, Follow, Free, Reply, Topic, Unsubscribe

REPORTS: dict[Topic, Any] = {
    "tasks": rows.TaskReport,
    "workers": rows.WorkerReport,
    "objects": rows.ObjectReport,
    "timeline": rows.TimelineReport,
}


def report(topic: Topic, limit: int) -> Any:
    """One report, with at most `limit` rows."""
    client = connected()
    made: Any = client.ask(Follow(topic, limit, once=True), REPORTS[topic])
    add_names(client, getattr(made, "tasks", None) or getattr(made, "objects", ()))
    return made


class Subscription:
    """Has the server push a report whenever it changes, at most five times a second, until `close`.

    `on_change` runs on the link's thread, so it must only wake another, which then reads `latest()`.
    """

    def __init__(self, topic: Topic, limit: int, on_change: Callable[[], None]) -> None:
        self._client, self._request, self._on_change = connected(), Follow(topic, limit), on_change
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


def cancel_task(id: str) -> None:
    connected().send(Cancel(int(id, 16), force=False, recursive=True))


def free_object(id: str) -> None:
    connected().ask(Free([int(id, 16)]), None)


def restart_worker(id: str) -> None:
    """Kills it. Its task is retried, or its actor restarted, as far as their options allow."""
    inspect(id, "restart")
