"""Finds the files that were written, which on a separate server the other side cannot see."""

import contextlib
import os
import time
from collections import deque

from msgspec import Struct

from nbray.cells.folders import place_of

LEAST_BUDGET = 0.02

_MOST_WAITING = 0.5
_CLOCK_SLACK = 0.02  # file times come from a clock that lags by up to a timer tick
_SHARE_OF_THE_CELL = 0.05
_SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages"})


class Written(Struct, frozen=True):
    path: str
    """Absolute, on the side that wrote it."""
    size: int
    modified: int
    changed: int


def search(root: str, since: float, budget: float) -> list[Written]:
    """Looks under the working directory, and under `root` if that holds it, nearest first, for `budget` seconds.

    Time that this thread has not spent running counts only past `_MOST_WAITING`, or a busy machine would find nothing.
    """
    found = list[Written]()
    spent, deadline = time.thread_time() + budget, time.monotonic() + budget + _MOST_WAITING

    def is_late() -> bool:
        return time.thread_time() > spent or time.monotonic() > deadline

    try:
        here = os.getcwd()
    except OSError:  # it has been deleted
        return found
    folders = deque([here] if here == root or os.path.isabs(place_of(here, root)) else [here, root])
    while folders and not is_late():
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if is_late():
                    break
                if entry.name.startswith(".") or entry.name in _SKIPPED or entry.path == here:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif (status := entry.stat(follow_symlinks=False)).st_ctime >= since - _CLOCK_SLACK:
                    found.append(Written(entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return found


def by_name(files: list[Written]) -> dict[str, Written]:
    """By the names under which a cell opens them, which are the same on both sides."""
    try:
        return {os.path.relpath(file.path).replace(os.sep, "/"): file for file in files}
    except (OSError, ValueError):  # no working directory, or one on another drive
        return {}


class FileWatch:
    """What a shell's cell writes. The search takes a small share of the cell's own time."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._reported: set[Written] = set()
        self._counters: int | None = None
        with contextlib.suppress(OSError):
            self._counters = os.open("/proc/self/io", os.O_RDONLY)

    def start(self) -> None:
        self._started = time.time()
        self._before = self._activity()

    def written(self) -> dict[str, Written]:
        if self._before is not None and self._before == self._activity():
            return {}
        budget = max(LEAST_BUDGET, (time.time() - self._started) * _SHARE_OF_THE_CELL)
        found = search(self._root, self._started, budget)
        new, self._reported = [file for file in found if file not in self._reported], set(found)
        return dict(sorted(by_name(new).items()))

    def _activity(self) -> tuple[bytes, int] | None:
        """Changes when this process or a finished child writes, so that most cells need no search. Linux only."""
        if self._counters is None:
            return None
        try:
            return os.pread(self._counters, 128, 0).split(b"\n")[1], os.stat(".").st_mtime_ns
        except (OSError, IndexError):
            return None
