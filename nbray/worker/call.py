"""One run of a task or a method: its line to the caller, and the means to interrupt it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nbray.client.client import Client
from nbray.client.context import OutputSink
from nbray.client.refs import Stream
from nbray.exceptions import GetTimeoutError
from nbray.wire.messages import Bar, Listen, Output, Run, Yield
from nbray.wire.records import BarState
from nbray.worker.capture import Capture, Name

_sending = threading.RLock()


class Call:
    """Implements `nbray.client.context.Call`. The defaults are on the class, since most calls change none of them."""

    cancelled = False
    pending = False
    """Whether a cancel has yet to be raised."""
    exposed = False
    """Whether a cancel may be raised now."""
    stop: Callable[[], None] | None = None
    """How to interrupt it from another thread, while it runs."""
    loaded = returned = 0.0
    _sent = 0
    _output: OutputSink | None = None
    _bars: Callable[[BarState], None] | None = None

    def __init__(self, run: Run, client: Client, capture: Capture) -> None:
        self.run = run
        self._client, self._capture = client, capture

    def raise_if_due(self) -> None:
        if self.pending and self.exposed:
            self.pending = False
            raise KeyboardInterrupt

    def send(self, value: object) -> None:
        client = self._client
        payload, _kept = client.pack(value)
        with _sending:
            index, self._sent = self._sent, self._sent + 1
            client.send(Yield(self.run.spec.id, index, client.holds.mint(), payload))

    def receive(self, timeout: float | None = None) -> Any:
        client, task = self._client, self.run.spec.id
        inbox = client.inboxes.setdefault(task, Stream())
        client.send(Listen(task))
        while not inbox.items:
            client.wait([inbox], 0, timeout)
            if timeout is not None and not inbox.items:
                raise GetTimeoutError(f"The caller sent nothing for {timeout} s.")
        return client.value_of(inbox.items.popleft())

    def show(self, name: Name, text: str) -> None:
        if self._output is not None:
            self._output(name, text)
        else:
            self._client.send_quietly(Output(self.run.spec.id, self.run.spec.origin, name, text))

    def show_bar(self, state: BarState) -> None:
        self._capture.flush()
        if self._bars is not None:
            self._bars(state)
        else:
            self._client.send_quietly(Bar(self.run.spec.id, self.run.spec.origin, state))

    def flush_output(self) -> None:
        self._capture.flush()

    @contextmanager
    def redirect_output(self, sink: OutputSink) -> Iterator[None]:
        self._capture.flush()
        outer, self._output = self._output, sink
        try:
            yield
        finally:
            try:
                self._capture.flush()
            finally:
                self._output = outer

    @contextmanager
    def redirect_bars(self, sink: Callable[[BarState], None]) -> Iterator[None]:
        outer, self._bars = self._bars, sink
        try:
            yield
        finally:
            self._bars = outer

    def shielded(self) -> AbstractContextManager[None]:
        return _Exposure(self, False)

    def interruptible(self) -> AbstractContextManager[None]:
        return _Exposure(self, True)


class _Exposure:
    """Has no effect off the main thread, where no signal lands."""

    def __init__(self, call: Call, exposed: bool) -> None:
        self._call, self._exposed, self._outer = call, exposed, call.exposed
        self._on_main = threading.current_thread() is threading.main_thread()

    def __enter__(self) -> None:
        if self._on_main:
            try:
                self._call.exposed = self._exposed
                self._call.raise_if_due()
            except KeyboardInterrupt:
                self._call.exposed = self._outer
                raise

    def __exit__(self, *_: object) -> None:
        if self._on_main:
            self._call.exposed = self._outer
            self._call.raise_if_due()
