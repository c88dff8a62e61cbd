"""The widgets. They differ only in which sections they have."""

import threading
import time
from collections import deque
from functools import partial
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet

import anywidget
import msgspec
import traitlets
from IPython.core.getipython import get_ipython

from nbray.client import context
from nbray.widgets import actions, feed, kernel
from nbray.widgets.audience import Audience
from nbray.widgets.pump import pump
from nbray.widgets.snapshot import Snapshot, as_text

FRONT = Path(__file__).with_name("front")
VIEW = "application/vnd.jupyter.widget-view+json"

_SCRIPTS = ("dom", "tasks", "workers", "objects", "timeline", "datasets", "wire", "panel")
"""A widget's module cannot import another file, so these are joined into one."""

_NEEDS = {"objects": ("transfers",), "datasets": ("tasks",)}

_displayed: "WeakSet[Panel]" = WeakSet()


class Message(msgspec.Struct):
    """From a view: the sections that it has on screen, or else a click."""

    view: str
    number: int
    watch: list[str] | None = None
    action: str = ""
    id: str = ""
    session: str = ""


class Panel(anywidget.AnyWidget):
    _esm = "\n".join((FRONT / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    _css = (FRONT / "panel.css").read_text("utf-8")
    SECTIONS: ClassVar[tuple[str, ...]] = ()

    _setup = traitlets.Dict().tag(sync=True)
    _roll_call = traitlets.Int().tag(sync=True)
    _connection = traitlets.Unicode().tag(sync=True)
    _tasks = traitlets.Unicode().tag(sync=True)
    _workers = traitlets.Unicode().tag(sync=True)
    _objects = traitlets.Unicode().tag(sync=True)
    _transfers = traitlets.Unicode().tag(sync=True)
    _timeline = traitlets.Unicode().tag(sync=True)
    _datasets = traitlets.Unicode().tag(sync=True)

    def __init__(self, **options: Any) -> None:
        self._audience = Audience()
        self._seen: dict[str, int] = {}
        self._unsent: set[str] = set()
        self._answers: deque[dict[str, Any]] = deque()
        self._reports: dict[str, Any] = {}
        self._snapshots: deque[Snapshot] = deque(maxlen=4)
        self._session: str | None = None
        self._cells: set[str] = set()
        self._run = 0
        kernel.cells()
        super().__init__(**options)
        self.on_msg(lambda _, content, __: self.receive(content))

    # Being displayed, on the cell's thread.

    def open(self) -> None:
        if self.comm is None:
            self.__dict__.pop("_repr_mimebundle_", None)  # left by `close`
            self._model_id = None
            super().open()
            route = kernel.hear_early(self, self.receive)
            self._setup = {"model": self.model_id, "sections": self.SECTIONS, "route": route}

    def close(self) -> None:
        if self.comm is not None:
            super().close()
            _displayed.discard(self)

    def __repr__(self) -> str:
        return as_text(self.SECTIONS, feed.read_once(self.SECTIONS))

    def _ipython_display_(self) -> None:
        shell: Any = get_ipython()
        if kernel.current() is None or context.worker is not None:  # a shell is not heard between its cells
            print(repr(self))
            return
        self.open()
        self._replace_earlier(shell)
        self._reports = feed.read_once(self.SECTIONS)
        shell.display_pub.publish(self.bundle(), {})
        snapshot = Snapshot(shell.display_pub, self.model_id, as_text(self.SECTIONS, self._reports))
        pump.post(self, partial(self._snapshots.append, snapshot))
        self.expect_view()

    def bundle(self) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {"text/plain": f"<nbray widget: {', '.join(self.SECTIONS)}>", VIEW: view}

    def expect_view(self) -> None:
        pump.post(self, lambda: self._audience.expect(self._topics(self.SECTIONS), time.monotonic()))

    def _replace_earlier(self, shell: Any) -> None:
        """ipywidgets keeps a widget for good. Close those that running this cell again has left without a use."""
        cell = kernel.cell_id()
        self._run = shell.execution_count
        self._cells.add(cell)
        named = {id(value) for name, value in list(shell.user_ns.items()) if not name.startswith("_")}
        for other in list(_displayed):
            if cell and other._cells == {cell} and other._run != self._run and id(other) not in named:
                other.close()
        _displayed.add(self)

    # The views' messages, from any thread.

    def receive(self, content: Any) -> None:
        try:
            message = msgspec.convert(content, Message)
        except msgspec.ValidationError:
            return
        pump.post(self, partial(self._handle, message))

    # The rest runs on the pump's thread.

    def _handle(self, message: Message) -> None:
        if message.number <= self._seen.get(message.view, 0):
            return
        self._seen[message.view] = message.number
        if message.watch is None:
            threading.Thread(target=self._act, args=(message,), name="nbray-widgets-action", daemon=True).start()
        else:
            topics = self._topics(message.watch)
            self._audience.hear(message.view, topics, time.monotonic())
            self._unsent |= topics  # the page may have missed messages

    def _act(self, message: Message) -> None:
        answer = actions.perform(message.action, message.id, message.session)
        pump.post(self, partial(self._answers.append, {"view": message.view, "number": message.number, **answer}))

    def _topics(self, sections: Any) -> set[str]:
        known = {*self.SECTIONS, "connection"}.intersection(sections)
        return {"connection", *known, *(need for name in known for need in _NEEDS.get(name, ()))} if known else set()

    def wanted(self) -> frozenset[str]:
        if self.comm is None:
            self._audience = Audience()
        elif self._audience.review(time.monotonic(), deaf=self._setup["route"] != "comm" and kernel.cells().running):
            self._unsent.add("roll_call")
        return self._audience.topics

    def send_next(self, source: feed.Feed) -> bool:
        if self.comm is None:
            return False
        if self._answers:
            self.send(self._answers.popleft())
            return True
        now, watched = time.monotonic(), self._audience.topics
        for snapshot in self._snapshots:
            if snapshot.due(now if watched else float("inf")) and snapshot.rewrite(self._text()):
                return True
        current = {topic: source.texts[topic] for topic in watched if topic in source.texts}
        if "connection" in current and (session := source.reports["connection"].get("session")) != self._session:
            self._session, current = session, dict.fromkeys((*feed.ROWS, "datasets"), "") | current
        news: dict[str, Any] = {t: text for t, text in current.items() if text != getattr(self, f"_{t}")}
        if news:
            self._reports = self._reports | {topic: source.reports.get(topic) for topic in news}
            for snapshot in self._snapshots:
                snapshot.note_change(now)
        if "roll_call" in self._unsent:
            news["roll_call"] = self._roll_call + 1
        again = self._unsent & current.keys()
        self._unsent.clear()
        with self.hold_sync():
            self._states_to_send.update(f"_{topic}" for topic in again)
            for topic, value in news.items():
                setattr(self, f"_{topic}", value)
        return bool(news or again)

    def _text(self) -> str:
        return as_text(self.SECTIONS, self._reports)


class Tasks(Panel):
    """Progress by function, why each task waits or failed, and Cancel. It stays live while a cell runs.

    nbray.widgets.Tasks()
    """

    SECTIONS = ("tasks",)


class Workers(Panel):
    """Each worker's CPU, memory and task, with its log, its stack, why it died, and Restart.

    nbray.widgets.Workers()
    """

    SECTIONS = ("workers",)


class Objects(Panel):
    """Where the memory went: the largest objects by variable, what keeps each alive, transfers, and Free.

    nbray.widgets.Objects()
    """

    SECTIONS = ("objects",)


class Timeline(Panel):
    """The latest tasks and `profile` spans, in a lane for each worker.

    nbray.widgets.Timeline()
    """

    SECTIONS = ("timeline",)


class Dashboard(Panel):
    """All the other widgets and the dataset jobs, under the state of the connection. `%nbray panel` docks it.

    nbray.widgets.Dashboard()
    """

    SECTIONS = ("tasks", "datasets", "workers", "objects", "timeline")
