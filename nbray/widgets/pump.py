"""The one thread that sends to all the panels, so that their messages have one limit."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from typing import Protocol

from nbray.widgets.feed import Feed

SPACING = 1 / 7
"""Between messages. It leaves room, below ten a second, for the kernel's own "busy" and "idle" after a click."""

_TICK = 0.25
"""How often it looks at what gives no notice: the connection, transfers, and the clock."""


class Outlet(Protocol):
    def wanted(self) -> frozenset[str]:
        """The topics that are on screen."""

    def send_next(self, feed: Feed) -> bool:
        """Sends at most one message. False if there was nothing to send."""


class Pump:
    """An outlet's state belongs to the pump's thread. Other threads reach it through `post`."""

    def __init__(self) -> None:
        self._bell = threading.Event()
        self._lock = threading.Lock()
        self._posted: deque[tuple[Outlet, Callable[[], object]]] = deque()
        self._outlets: deque[Outlet] = deque()
        self._running = False
        self._sent = 0.0

    def post(self, outlet: Outlet, work: Callable[[], object]) -> None:
        """Runs `work` on the pump's thread, which then serves the outlet for as long as it wants something."""
        with self._lock:
            self._posted.append((outlet, work))
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="nbray-widgets", daemon=True).start()
        self._bell.set()

    def _run(self) -> None:
        feed = Feed(self._bell.set)
        try:
            while self._needed():
                self._bell.wait(_TICK)
                time.sleep(max(0.0, self._sent + SPACING - time.monotonic()))
                self._bell.clear()
                try:
                    self._step(feed)
                except Exception:  # a widget's observers are the user's code, and the other panels must go on
                    traceback.print_exc()
                    time.sleep(1)
        finally:
            feed.close()

    def _needed(self) -> bool:
        with self._lock:
            self._running = bool(self._outlets or self._posted)
            return self._running

    def _step(self, feed: Feed) -> None:
        while self._posted:
            outlet, work = self._posted.popleft()
            if outlet not in self._outlets:
                self._outlets.appendleft(outlet)
            work()
        wants = {outlet: outlet.wanted() for outlet in self._outlets}
        feed.refresh(frozenset().union(*wants.values()))
        for outlet, topics in wants.items():
            self._outlets.remove(outlet)
            if outlet.send_next(feed):
                self._outlets.append(outlet)
                self._sent = time.monotonic()
                self._bell.set()
                return
            if topics:
                self._outlets.append(outlet)


pump = Pump()
