"""A queue that tasks, actors and the notebook can share."""

import asyncio
import queue
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from nbray.api import ObjectRef, cancel, get, kill, remote, wait

T = TypeVar("T")


class Empty(queue.Empty):
    pass


class Full(queue.Full):
    pass


class _Line(asyncio.Queue[Any]):
    _queue: deque[Any]

    async def put_first(self, item: Any) -> None:
        await self.put(item)
        self._queue.rotate()


class _Items:
    """Each item is in a list of its own, so that a ref stays a ref."""

    def __init__(self, maxsize: int) -> None:
        self._queue = _Line(maxsize)

    def size(self) -> int:
        return self._queue.qsize()

    async def put(self, boxed: list[Any], timeout: float | None) -> None:
        await _within(timeout, self._queue.put(boxed[0]), Full)

    async def get(self, timeout: float | None) -> list[Any]:
        return [await _within(timeout, self._queue.get(), Empty)]

    async def give_back(self, boxed: list[Any]) -> None:
        await self._queue.put_first(boxed[0])

    def put_now(self, items: list[Any]) -> None:
        if 0 < self._queue.maxsize < self.size() + len(items):
            raise Full(
                f"The queue holds {self.size()} of {self._queue.maxsize} items, so {len(items)} more do not fit."
            )
        for item in items:
            self._queue.put_nowait(item)

    def get_now(self, count: int) -> list[Any]:
        if count > self.size():
            raise Empty(f"The queue holds {self.size()} items, not {count}.")
        return [self._queue.get_nowait() for _ in range(count)]


async def _within(timeout: float | None, work: Awaitable[T], error: type[Exception]) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await work
    except TimeoutError:
        raise error from None


class Queue:
    """First in, first out, like `queue.Queue`. It is an actor, so it can be passed to tasks."""

    def __init__(self, maxsize: int = 0, actor_options: dict[str, Any] | None = None) -> None:
        self.maxsize = maxsize
        # Calls that wait must never fill the actor, or the call that would end their wait could not run.
        self.actor = remote(_Items).options(**{"max_concurrency": 1 << 30, **(actor_options or {})}).remote(maxsize)

    def size(self) -> int:
        size: int = get(self.actor.size.remote())
        return size

    qsize = __len__ = size

    def empty(self) -> bool:
        return not self.size()

    def full(self) -> bool:
        return 0 < self.maxsize <= self.size()

    @contextmanager
    def _putting(self, item: Any, block: bool, timeout: float | None) -> Iterator[ObjectRef[None]]:
        ref = self.actor.put.remote([item], _checked(timeout)) if block else self.actor.put_now.remote([item])
        try:
            yield ref
        except (KeyboardInterrupt, asyncio.CancelledError):
            cancel(ref)
            raise

    @contextmanager
    def _taking(self, block: bool, timeout: float | None) -> Iterator[ObjectRef[list[Any]]]:
        """A call that is abandoned must take no item. If the cancel comes too late for that, the item goes back."""
        ref = self.actor.get.remote(_checked(timeout)) if block else self.actor.get_now.remote(1)
        try:
            yield ref
        except (KeyboardInterrupt, asyncio.CancelledError):
            cancel(ref)
            self.actor.give_back.remote(
                ref
            ).future()  # it fails with a call that has taken nothing, and goes unreported
            raise

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        with self._putting(item, block, timeout) as ref:
            get(ref)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        with self._taking(block, timeout) as ref:
            return get(ref)[0]

    async def put_async(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        with self._putting(item, block, timeout) as ref:
            await ref

    async def get_async(self, block: bool = True, timeout: float | None = None) -> Any:
        with self._taking(block, timeout) as ref:
            return (await ref)[0]

    def put_nowait(self, item: Any) -> None:
        self.put(item, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def put_nowait_batch(self, items: Iterable[Any]) -> None:
        """Adds all the items, or raises Full and adds none."""
        get(self.actor.put_now.remote(list(items)))

    def get_nowait_batch(self, num_items: int) -> list[Any]:
        if not isinstance(num_items, int):
            raise TypeError(f"num_items must be a whole number, not {num_items!r}.")
        if num_items < 0:
            raise ValueError(f"num_items cannot be negative, and is {num_items}.")
        items: list[Any] = get(self.actor.get_now.remote(num_items))
        return items

    def shutdown(self, force: bool = False, grace_period_s: float = 5) -> None:
        """Ends the queue's actor."""
        if not force:
            wait([self.actor.__ray_terminate__.remote()], timeout=grace_period_s)
        kill(self.actor)


def _checked(timeout: float | None) -> float | None:
    if timeout is not None and timeout < 0:
        raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout!r}.")
    return timeout
