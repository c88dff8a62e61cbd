"""Futures of refs. They are settled on threads of their own, since loading a value may wait for the link's thread."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from nbray.exceptions import RayTaskError
from nbray.wire.errors import to_exception
from nbray.wire.records import Failure

T = TypeVar("T")

THREADS = 4


class Promise(Future[T]):
    def __init__(self, make: Callable[[], T]) -> None:
        super().__init__()
        self._make = [make]

    def fall_due(self, _: object) -> None:
        """May be called more than once."""
        _due(os.getpid()).put(self)

    def result(self, timeout: float | None = None) -> T:
        thread = threading.current_thread()
        if isinstance(thread, _Settler) and not self.done():  # a callback of another future is waiting for this one
            thread.hand_over()
        return super().result(timeout)

    def settle(self) -> None:
        try:
            make = self._make.pop()
        except IndexError:
            return
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(make())
            except BaseException as error:  # the task's own error, or one from unpickling its result
                self.set_exception(_raisable(error))


def _raisable(error: BaseException) -> BaseException:
    """An `await` would take a StopIteration for a return."""
    if not isinstance(error, StopIteration):
        return error
    plain = to_exception(Failure(RayTaskError.__name__, getattr(error, "traceback_str", repr(error))))
    plain.__cause__ = error
    return plain


class _Settler(threading.Thread):
    def __init__(self, due: "SimpleQueue[Promise[Any]]") -> None:
        super().__init__(name="nbray-futures", daemon=True)
        self._due, self._replaced = due, False

    def run(self) -> None:
        while not self._replaced:
            self._due.get().settle()

    def hand_over(self) -> None:
        if not self._replaced:
            self._replaced = True
            _Settler(self._due).start()


@cache
def _due(pid: int) -> "SimpleQueue[Promise[Any]]":
    """Not a ThreadPoolExecutor, which refuses work once the main thread has ended. A forked child gets its own."""
    due = SimpleQueue[Promise[Any]]()
    for _ in range(THREADS):
        _Settler(due).start()
    return due
