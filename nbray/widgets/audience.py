"""Which topics of one panel are on someone's screen. It does no I/O, and is told the time."""

from collections.abc import Iterable
from dataclasses import dataclass

ROLL_CALL = 30.0
"""A page that crashes says no goodbye, so a view that has been silent for this long is asked whether it is there."""

PATIENCE = 5.0

_EXPECTED = ""


@dataclass
class _View:
    topics: frozenset[str]
    heard: float
    asked: float | None = None


class Audience:
    def __init__(self) -> None:
        self._views: dict[str, _View] = {}

    @property
    def topics(self) -> frozenset[str]:
        return frozenset().union(*(view.topics for view in self._views.values()))

    def expect(self, topics: Iterable[str], now: float) -> None:
        """The panel has been displayed. Its view may not be heard until the cell ends, or there may never be one."""
        self._views[_EXPECTED] = _View(frozenset(topics), now, asked=now)

    def hear(self, view: str, topics: Iterable[str], now: float) -> None:
        self._views.pop(_EXPECTED, None)
        self._views[view] = _View(frozenset(topics), now)
        if not self._views[view].topics:
            del self._views[view]

    def review(self, now: float, deaf: bool) -> bool:
        """Drops the views that have not answered, unless their answers are held up. True if it is time to ask."""
        due = False
        for name, view in list(self._views.items()):
            if view.asked is None:
                if now - view.heard > ROLL_CALL:
                    view.asked, due = now, True
            elif deaf:
                view.asked = now
            elif now - view.asked > PATIENCE:
                del self._views[name]
                due = due or name != _EXPECTED  # one that was only slow then speaks up again
        return due
