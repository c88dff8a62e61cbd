"""Batches the messages for one peer."""

from abc import ABC, abstractmethod

from nbray.engine.turn import Turn
from nbray.wire.framing import frames


class Outbox(ABC):
    """What is sent during a turn leaves together when the turn ends."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._outgoing: list[object] = []

    def send(self, message: object) -> None:
        if not self._outgoing:
            self._turn.defer(self._flush)
        self._outgoing.append(message)

    def _flush(self) -> None:
        messages, self._outgoing = self._outgoing, []
        for frame in frames(messages):
            self._deliver(frame)

    @abstractmethod
    def _deliver(self, frame: bytes) -> None: ...
