"""The methods with which a thread waits on a stand-in for a lock, a queue or an event.

Uses of stand-ins are served one at a time, so one that blocked would hold up the thread that it waits for. These poll.
"""

import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_LONGEST_PAUSE = 0.02

_twins = defaultdict[object, Any](threading.RLock)
"""To the real RLock, all of this side's threads are one. By uid, what keeps them apart."""


def _tries(block: bool, timeout: float | None) -> Iterator[None]:
    deadline = time.monotonic() + (0 if not block else float("inf") if timeout is None or timeout < 0 else timeout)
    pause = _LONGEST_PAUSE / 64
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        yield


def _call(proxy: Any, method: str, *args: Any) -> Any:
    return proxy._nbray_forward(proxy, method, args, {})


def _acquire(self: Any, blocking: bool = True, timeout: float | None = None) -> bool:
    return any(_call(self, "acquire", False) for _ in _tries(blocking, timeout))


def _acquire_reentrant(self: Any, blocking: bool = True, timeout: float = -1) -> bool:
    twin, acquired = _twins[self._nbray_uid], False
    if twin.acquire(blocking, timeout):
        try:
            acquired = _acquire(self, blocking, timeout)
        finally:
            if not acquired:
                twin.release()
    return acquired


def _release_reentrant(self: Any) -> None:
    _call(self, "release")
    with suppress(RuntimeError):  # It was acquired on the other side.
        _twins[self._nbray_uid].release()


def _get(self: Any, block: bool = True, timeout: float | None = None) -> Any:
    for _ in _tries(block, timeout):
        with suppress(queue.Empty):
            return _call(self, "get", False)
    raise queue.Empty


def _put(self: Any, item: Any, block: bool = True, timeout: float | None = None) -> None:
    for _ in _tries(block, timeout):
        with suppress(queue.Full):
            _call(self, "put", item, False)
            return
    raise queue.Full


def _join(self: Any) -> None:
    any(not self.unfinished_tasks for _ in _tries(True, None))


def _wait(self: Any, timeout: float | None = None) -> bool:
    return any(self.is_set() for _ in _tries(True, timeout))


_LOCK: dict[str, Callable[..., Any]] = {"acquire": _acquire, "__enter__": _acquire}
_QUEUE: dict[str, Callable[..., Any]] = {"get": _get, "put": _put, "join": _join}

METHODS: dict[tuple[str, str], dict[str, Callable[..., Any]]] = {
    ("_thread", "lock"): _LOCK,
    ("_thread", "RLock"): {
        "acquire": _acquire_reentrant,
        "__enter__": _acquire_reentrant,
        "release": _release_reentrant,
        "__exit__": lambda self, *_: _release_reentrant(self),
    },
    ("threading", "Semaphore"): _LOCK,
    ("threading", "BoundedSemaphore"): _LOCK,
    ("threading", "Event"): {"wait": _wait},
    ("queue", "Queue"): _QUEUE,
    ("queue", "LifoQueue"): _QUEUE,
    ("queue", "PriorityQueue"): _QUEUE,
    ("_queue", "SimpleQueue"): {"get": _get},
}
"""By the real type's module and name."""
