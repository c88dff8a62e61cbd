"""The server's record of one worker on Ray."""

import signal
from functools import partial

from nbray.cluster import events
from nbray.cluster.relay import Relay
from nbray.engine import Outbox, Peer, Turn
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
        self.send = _Line(turn, relay, pid, "link").send
        self.feed = _Line(turn, relay, pid, "feed").send
        self._turn = turn

    def signal(self, number: int) -> None:
        self.relay.send(events.Signal(self.pid, number))

    def kill(self, reason: str) -> None:
        self.reason = reason
        self.signal(signal.SIGKILL)

    def dismiss(self, grace: float, reason: str) -> None:
        self.dismissed, self.reason = True, self.reason or reason
        self._turn.defer(partial(self.relay.send, events.Dismiss(self.pid, grace)))  # behind what it has been fed


class _Line(Outbox):
    def __init__(self, turn: Turn, relay: Relay, pid: int, line: events.Line) -> None:
        super().__init__(turn)
        self._relay, self._pid, self._line = relay, pid, line

    def _deliver(self, frame: bytes) -> None:
        self._relay.send(events.Write(self._pid, self._line, frame))
