"""The methods with which a thread waits on a stand-in for a lock, a queue, an event or a future.

Uses of stand-ins are served one at a time, so one that blocked would hold up the thread that it waits for. These poll.
"""

import queue
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_LONGEST_PAUSE = 0.02
_ENDED = ("FINISHED", "CANCELLED_AND_NOTIFIED")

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


def _state_of(future: Any) -> Any:
    return _call(future, "__getattr__", "_state")


class _Signup:
    """A future's lock, state and waiters, as `concurrent.futures.wait` and `as_completed` use them.

    They count on the state not to change while they hold the lock, and on a call once it has.
    """

    def __init__(self, future: Any) -> None:
        self._future = weakref.ref(future)
        self._lock = threading.RLock()
        self.state: str | None = None

    def acquire(self) -> None:
        state = _state_of(self._future())
        if state in _ENDED:
            _call(self._future(), "done")  # Unlike an attribute, a call brings what the future's work has changed.
        self._lock.acquire()
        self.state = state

    def release(self) -> None:
        self.state = None
        self._lock.release()

    def __enter__(self) -> None:
        """Only `remove` is called inside."""

    def __exit__(self, *_: object) -> None:
        pass

    def append(self, waiter: Any) -> None:
        if not isinstance(waiter.event, _Poller):
            waiter.event = _Poller(waiter)
        if self.state not in _ENDED:
            waiter.event.pending.append(self._future())

    def remove(self, waiter: Any) -> None:
        """The poller goes with the waiter."""


_signups = weakref.WeakKeyDictionary[Any, _Signup]()


def _signup(future: Any) -> _Signup:
    return _signups.setdefault(future, _Signup(future))


class _Poller(threading.Event):
    def __init__(self, waiter: Any) -> None:
        super().__init__()
        self._waiter = waiter
        self.pending: list[Any] = []

    def wait(self, timeout: float | None = None) -> bool:
        for _ in _tries(True, timeout if timeout is None else max(timeout, 0)):
            self.pending = [future for future in self.pending if not self._tell_of(future)]
            if self.is_set():
                return True
        return False

    def _tell_of(self, future: Any) -> bool:
        if _state_of(future) not in _ENDED:
            return False
        if future.cancelled():
            self._waiter.add_cancelled(future)
        elif future.exception() is None:
            self._waiter.add_result(future)
        else:
            self._waiter.add_exception(future)
        return True


_LOCK: dict[str, Callable[..., Any]] = {"acquire": _acquire, "__enter__": _acquire}
_QUEUE: dict[str, Callable[..., Any]] = {"get": _get, "put": _put, "join": _join}
_FUTURE = {
    "_condition": property(_signup),
    "_waiters": property(_signup),
    "_state": property(lambda future: _signup(future).state or _state_of(future)),
}

METHODS: dict[tuple[str, str], dict[str, Any]] = {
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
    ("concurrent.futures._base", "Future"): _FUTURE,
    ("nbray.client.futures", "Promise"): _FUTURE,
    ("nbray.util.executor", "_Future"): _FUTURE,
}
"""By the real type's module and name."""
