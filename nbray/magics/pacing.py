"""Keeps output under the limits above which a Jupyter server drops it: 1,000 messages and 1 MB of text a second,
each averaged over 3 seconds."""

import time
from collections import deque

from nbray.cells.protocol import Clear, Display, Text
from nbray.wire.records import BarState

_WINDOW = 3.2
_MESSAGES = 2400
_BYTES = 2_400_000


class Allowance:
    """What may still be sent, given what was sent in the last window."""

    def __init__(self) -> None:
        self._sent: deque[tuple[float, int]] = deque()
        self._bytes = 0

    @property
    def ample(self) -> bool:
        """Whether there is room for messages that only make things prompter."""
        self._expire()
        return len(self._sent) < _MESSAGES // 4

    def spend(self, size: int = 0) -> float:
        """Count one message with this much text and return 0, or return how long to wait before trying again."""
        now = self._expire()
        if self._sent and (len(self._sent) >= _MESSAGES or self._bytes + size > _BYTES):
            return self._sent[0][0] + _WINDOW - now
        self._sent.append((now, size))
        self._bytes += size
        return 0

    def _expire(self) -> float:
        now = time.monotonic()
        while self._sent and self._sent[0][0] + _WINDOW <= now:
            self._bytes -= self._sent.popleft()[1]
        return now


def coalesce(events: list[object]) -> list[object]:
    """Fewer events that leave the same page: without what a later one of them clears or updates."""
    kept: list[object] = []
    superseded: set[object] = set()
    cleared = followed = False
    for event in reversed(events):
        if isinstance(event, BarState) or (isinstance(event, Display) and event.update):
            if event.id in superseded:
                continue
            superseded.add(event.id)
        elif isinstance(event, Clear):
            if cleared:
                continue
            cleared = followed or not event.wait
        elif isinstance(event, Text) or (isinstance(event, Display) and event.id is None):
            if cleared:
                continue
            followed = True
        else:  # such as a widget's message, which may change where output goes
            cleared = followed = False
        kept.append(event)
    kept.reverse()
    return kept
