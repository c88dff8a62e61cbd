"""Finds the files that a cell wrote, since on a separate server the user cannot see them appear."""

import contextlib
import os
import time
from collections import deque

_CLOCK_SLACK = 0.02  # file times come from a clock that lags by up to a timer tick
_LEAST_BUDGET = 0.02
_SHARE_OF_THE_CELL = 0.05
_SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages"})


class FileWatch:
    """Looks under the working directory, nearest first, for a small share of the cell's own time."""

    def __init__(self) -> None:
        self._reported: dict[str, int] = {}
        self._counters: int | None = None
        with contextlib.suppress(OSError):
            self._counters = os.open("/proc/self/io", os.O_RDONLY)

    def start(self) -> None:
        self._started = time.time()
        self._before = self._activity()

    def written(self) -> list[str]:
        if self._before is not None and self._before == self._activity():
            return []
        now = time.time()
        deadline = now + max(_LEAST_BUDGET, (now - self._started) * _SHARE_OF_THE_CELL)
        found = {}
        folders = deque(["."])
        while folders and time.time() < deadline:
            with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
                for entry in entries:
                    if time.time() > deadline:
                        break
                    if entry.name.startswith(".") or entry.name in _SKIPPED:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif (
                        changed := entry.stat(follow_symlinks=False).st_ctime_ns
                    ) / 1e9 >= self._started - _CLOCK_SLACK:
                        found[entry.path.removeprefix("./")] = changed
        new = sorted(path for path, changed in found.items() if self._reported.get(path) != changed)
        self._reported = found
        return new

    def _activity(self) -> tuple[bytes, int] | None:
        """Changes when this process or a finished child writes, so that most cells need no search. Linux only."""
        if self._counters is None:
            return None
        try:
            return os.pread(self._counters, 128, 0).split(b"\n")[1], os.stat(".").st_mtime_ns
        except (OSError, IndexError):
            return None
