"""The server's record of one worker on Ray."""

import signal
from collections.abc import Callable
from functools import partial

from nbray.cluster import events
from nbray.cluster.relay import Relay
from nbray.engine import Peer, Turn
from nbray.wire import framing
from nbray.wire.framing import Deframer
from nbray.wire.messages import ToRaylet
from nbray.wire.records import SessionId


class Station:
    def __init__(self, relay: Relay, pid: int, session: SessionId, turn: Turn) -> None:
        self.relay, self.pid, self.session = relay, pid, session
        self.peer: Peer | None = None
        self.ticket = 0
        """The last that it is known to have begun."""
        self.dismissed = False
        self.reason = ""
        """Why the server has ended it, in words that follow "the worker"."""
        self.killed_for = 0
        """The ticket of the task whose cancel has killed it."""
        self.deframer = Deframer[ToRaylet](ToRaylet)
        self.send = _Outbox(turn, partial(self._write, "link")).send
        self.feed = _Outbox(turn, partial(self._write, "feed")).send
        self._turn = turn

    def _write(self, line: events.Line, frames: bytes) -> None:
        self.relay.send(events.Write(self.pid, line, frames))

    def signal(self, number: int) -> None:
        self.relay.send(events.Signal(self.pid, number))

    def kill(self, reason: str) -> None:
        self.reason = reason
        self.signal(signal.SIGKILL)

    def dismiss(self, grace: float, reason: str) -> None:
        self.dismissed, self.reason = True, self.reason or reason
        self._turn.defer(partial(self.relay.send, events.Dismiss(self.pid, grace)))  # behind what it has been fed


class _Outbox:
    def __init__(self, turn: Turn, write: Callable[[bytes], None]) -> None:
        self._turn, self._write = turn, write
        self._messages: list[object] = []

    def send(self, message: object) -> None:
        if not self._messages:
            self._turn.defer(self._flush)
        self._messages.append(message)

    def _flush(self) -> None:
        messages, self._messages = self._messages, []
        for data in framing.frames(messages):
            self._write(data)
