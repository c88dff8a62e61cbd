"""The dataset service's jobs. Its dispatcher is an actor, which must be asked: nothing is pushed."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nbray.exceptions import RayError
from nbray.wire.rows import TaskReport, TimelineReport

_INTERVAL = 1.0
_POLL = "Dispatcher.jobs"


def without_polls(report: Any) -> Any:
    """Leaves out the calls by which a panel asks."""
    if isinstance(report, TaskReport | TimelineReport) and "nbray.data" in sys.modules:
        report.tasks = [task for task in report.tasks if task.name != _POLL]
        if isinstance(report, TaskReport):
            report.functions = [row for row in report.functions if row.name != _POLL]
    return report


class DatasetJobs:
    """Asks only while the session has jobs, or has been calling the dispatcher."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._jobs: list[dict[str, Any]] = []
        self._calls: list[tuple[int, int]] = []
        self._asked = 0.0
        self._asking = False

    def latest(self, tasks: TaskReport | None) -> list[dict[str, Any]]:
        if tasks is None or "nbray.data" not in sys.modules:
            return []
        calls = [(row.running, row.finished) for row in tasks.functions if row.name.startswith("Dispatcher")]
        if (self._jobs or calls != self._calls) and not self._asking and time.monotonic() - self._asked > _INTERVAL:
            self._calls, self._asked, self._asking = calls, time.monotonic(), True
            threading.Thread(target=self._ask, name="nbray-widgets-datasets", daemon=True).start()
        return self._jobs

    def _ask(self) -> None:
        from nbray.data import jobs

        try:
            with suppress(ConnectionError, RayError):
                self._jobs = [job._asdict() for job in jobs()]
        finally:
            self._asking = False
            self._wake()
