"""The latest on each topic, from whichever server the kernel is connected to now. It never connects."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import msgspec

from nbray.client import context, progress
from nbray.client.client import Client
from nbray.exceptions import RayError
from nbray.state import live
from nbray.widgets import kernel
from nbray.widgets.datasets import DatasetJobs, without_polls
from nbray.wire.messages import Topic

ROWS: dict[Topic, int] = {"tasks": 45, "workers": 200, "objects": 50, "timeline": 400}

_DUTY = 0.005
"""Reading a report takes the GIL from the running cell, so one that is slow to read is read less often."""

_SLOWEST = 3.0


def connection_of(client: Client | None) -> dict[str, Any]:
    if client is None:
        return {"state": "none"}
    info, notices = client.info, getattr(client.link, "notices", None)
    described = {
        "state": "connected",
        "server": f"private server on {info.host}" if info.private else info.address.partition("?")[0],
        "session": info.session,
        "name": info.session_name,
        "engine": info.engine,
        "resources": info.resources,
    }
    if client.lost is not None:
        return described | {"state": "lost", "cause": client.lost}
    if notices is not None and (since := notices.down_since) is not None:
        return described | {"state": "down", "cause": notices.cause, "seconds": int(time.monotonic() - since)}
    return described


def read_once(topics: Collection[str]) -> dict[str, Any]:
    client = context.client
    reports = {"connection": connection_of(client)}
    if client is not None and reports["connection"]["state"] == "connected":
        with suppress(ConnectionError):
            reports |= {t: without_polls(live.report(client, t, rows)) for t, rows in ROWS.items() if t in topics}
    return reports


class _Stream:
    def __init__(self, client: Client, topic: Topic, wake: Callable[[], None]) -> None:
        self.unread = False
        self.not_before = 0.0
        self._wake = wake
        self.subscription = live.Subscription(client, topic, ROWS[topic], self._arrived)

    def _arrived(self) -> None:
        self.unread = True
        self._wake()


class Feed:
    """Used by one thread. `wake` is called by others, when `refresh` has something to do."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.reports: dict[str, Any] = {}
        self.texts: dict[str, str] = {}
        """As JSON, which ipywidgets passes on without walking through it."""
        self._wake = wake
        self._client: Client | None = None
        self._streams: dict[Topic, _Stream] = {}
        self._datasets = DatasetJobs(wake)
        self._cells_ended = 0

    def refresh(self, topics: Collection[str]) -> None:
        client = context.client
        if client is not self._client:
            self.close()
            self._client = client
        self._follow([topic for topic in ROWS if topic in topics] if client and client.lost is None else [])
        if self._cells_ended != (ended := kernel.cells().ended):
            self._cells_ended = ended
            if "objects" in self._streams:  # the server does not know when a variable is bound or deleted
                self._streams["objects"].unread = True
        for topic, stream in self._streams.items():
            self._read(topic, stream)
        self._set("connection", connection_of(client))
        if client is None or client.lost is not None:
            for topic in ROWS:
                self._set(topic, None)
        moving = list(progress.under_way)
        self._set("transfers", [{"name": each.description, "moved": each.moved, "size": each.total} for each in moving])
        if "datasets" in topics:
            self._set("datasets", self._datasets.latest(self.reports.get("tasks")))

    def close(self) -> None:
        self._follow([])
        self._client, self._datasets = None, DatasetJobs(self._wake)
        self.reports.clear()
        self.texts.clear()

    def _follow(self, topics: Collection[Topic]) -> None:
        for topic in self._streams.keys() - topics:
            self._streams.pop(topic).subscription.close()
            self.reports.pop(topic, None)
            self.texts.pop(topic, None)
        for topic in topics - self._streams.keys():
            assert self._client is not None
            with suppress(ConnectionError):
                self._streams[topic] = _Stream(self._client, topic, self._wake)

    def _read(self, topic: Topic, stream: _Stream) -> None:
        if stream.unread and time.monotonic() >= stream.not_before:
            stream.unread, began = False, time.thread_time()
            with suppress(ConnectionError, RayError):
                if (report := stream.subscription.latest()) is not None:
                    self._set(topic, without_polls(report))
            stream.not_before = time.monotonic() + min((time.thread_time() - began) / _DUTY, _SLOWEST)

    def _set(self, topic: str, report: Any) -> None:
        self.reports[topic] = report
        self.texts[topic] = msgspec.json.encode(report).decode()
