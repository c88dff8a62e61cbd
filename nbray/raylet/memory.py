"""Stops a worker before the system runs out of memory and stops something of its own choosing."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from nbray.raylet import machine
from nbray.raylet.process import families
from nbray.wire.units import format_size

if TYPE_CHECKING:
    from nbray.raylet.station import Station

THRESHOLD = 0.95
FASTEST_GROWTH = 8e9
"""Bytes a second. The next look comes before the room that is left could be filled at this rate."""

_INTERVALS = (0.02, 1.0)
_HISTORY = 10.0
_TRIVIAL = 64e6


class Cost(IntEnum):
    """Of losing a worker."""

    IDLE = 0
    RETRIED_TASK = 1
    TASK = 2
    RESTARTED_ACTOR = 3
    ACTOR = 4


class Usage(NamedTuple):
    size: int
    growth: int
    """Over the last ten seconds."""
    cost: Cost
    since: float


def culprits(usages: list[Usage], excess: float) -> list[int]:
    """The positions of the workers that caused the pressure, the one whose loss costs least first.

    Those are the ones that are growing or, if none is, the largest. An idle one that holds enough also counts.
    """
    most_growth, largest = max(usage.growth for usage in usages), max(usage.size for usage in usages)

    def is_culprit(usage: Usage) -> bool:
        if usage.cost is Cost.IDLE and usage.size >= max(excess, _TRIVIAL, largest / 4):
            return True
        return usage.growth >= most_growth / 4 if most_growth >= _TRIVIAL else usage.size >= largest / 4

    found = [position for position, usage in enumerate(usages) if is_culprit(usage)]
    return sorted(found, key=lambda position: (usages[position].cost, -usages[position].since))


class Gauge:
    """The memory of one worker and its children that no other process shares."""

    def __init__(self) -> None:
        import psutil

        self._gone = psutil.Error
        self.processes: list[psutil.Process] = []
        self._history: deque[tuple[float, int]] = deque([(time.monotonic(), 0)])

    def follow(self, pids: list[int]) -> None:
        import psutil

        if pids != [process.pid for process in self.processes]:
            self.processes = []
            for pid in pids:
                with suppress(self._gone):
                    self.processes.append(psutil.Process(pid))

    def read(self, now: float) -> tuple[int, int]:
        """The size, and the growth."""
        size = 0
        for process in self.processes:
            with suppress(self._gone):
                info = process.memory_info()
                size += info.rss - getattr(info, "shared", 0)
        history = self._history
        while history and history[-1][1] >= size:
            history.pop()
        history.append((now, size))
        while history[0][0] < now - _HISTORY:
            history.popleft()
        return size, size - history[0][1]

    def exact(self) -> int:
        """Slow, but it counts only once the pages that forked children share with their parent."""
        if len(self.processes) <= 1:
            return self._history[-1][1]
        size = 0
        for process in self.processes:
            with suppress(self._gone):
                info = process.memory_full_info()
                size += min(getattr(info, "pss", info.uss), info.rss - getattr(info, "shared", 0))
        return size


class Monitor:
    def __init__(
        self,
        limit: int | None,
        stations: Collection["Station"],
        evict: Callable[["Station", str, list["Station"]], None],
        relieve: Callable[[], None],
    ) -> None:
        """`evict` is given the victim, the figures, and the other culprits. `relieve` frees what costs nothing."""
        self._limit, self._stations, self._evict, self._relieve = limit, stations, evict, relieve
        self._children_found = 0.0

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_INTERVALS[0] * 5, self._look)

    def stop(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        interval = _INTERVALS[1]
        try:
            interval = min(max(self._check() / FASTEST_GROWTH, _INTERVALS[0]), interval)
        finally:
            self._timer = asyncio.get_running_loop().call_later(interval, self._look)

    def _check(self) -> float:
        """Returns the room that is left."""
        now = time.monotonic()
        stations = [station for station in self._stations if station.link.peer is not None and not station.dismissed]
        if not stations:
            return self._limit or machine.memory_state()[0]
        if now - self._children_found >= _INTERVALS[1] or not all(station.gauge.processes for station in stations):
            self._children_found = now
            found = families()
            for station in stations:
                station.gauge.follow(found.get(station.process.pid, []))
        readings = [station.gauge.read(now) for station in stations]
        total = sum(size for size, _ in readings)
        available, capacity = machine.memory_state()
        room = available - capacity * (1 - THRESHOLD)
        if self._limit is not None and total > self._limit:
            total = sum(station.gauge.exact() for station in stations)
        if self._limit is not None and self._limit - total < room:
            room = self._limit - total
            figures = f"the workers were at {format_size(total)}, over the memory_limit of {format_size(self._limit)}"
        else:
            figures = f"the machine was at {1 - available / capacity:.0%} of {format_size(capacity)}"
            if room < 0:
                self._relieve()
            if total < capacity * (1 - THRESHOLD):  # others have filled it, and stopping a worker would not help
                return max(room, capacity * (1 - THRESHOLD) - total)
        if room < 0 and not any(station.rivals is not None for station in stations):
            usages = [Usage(*reading, s.cost(), s.since) for s, reading in zip(stations, readings, strict=True)]
            first, *others = culprits(usages, -room)
            figures = f"it used {format_size(stations[first].gauge.exact())}, and {figures}"
            self._evict(stations[first], figures, [stations[position] for position in others])
        return room
