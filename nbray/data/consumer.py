"""Reads a job: one thread fetches ahead of the loop, and another sends heartbeats."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import length_hint
from queue import SimpleQueue
from time import monotonic
from typing import Any, Generic, NamedTuple, Self, TypeVar

from nbray import api
from nbray.api.inbox import Inbox
from nbray.data import service
from nbray.data.messages import HEARTBEAT, End, Reply, Request
from nbray.data.worker import produce
from nbray.exceptions import ActorDiedError, RayActorError, RayError, TaskCancelledError

T = TypeVar("T")

_SHARE_SECONDS = 0.1
"""A consumer that shares a job takes about this much ahead, so that it starves no other."""

_LEAVE_WAIT = 2.0


class Subscription(NamedTuple):
    request: Request
    pipeline: api.ObjectRef[Any]
    consumer_index: int
    left: list[int]
    """Holds the time of the last epoch that was left, so that the next iteration gets a later one."""
    imported: list[str]
    """The modules in which the pipeline may find a random generator, and that it imports only as it runs."""


class _Feed:
    """All that the threads share. It does not refer to the iterator, so that dropping the iterator is noticed."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._id = os.urandom(8).hex()
        self._owner = os.getpid(), threading.get_ident()
        self._dispatcher = service.dispatcher()
        self._epoch = self.job = 0
        self._progress: tuple[int, Iterator[Any]] = 0, iter(())
        """How many elements the loop has been given, and those among them that it has yet to read."""
        self._share = 1
        self._given_last = 0, 0.0
        """How many, and when."""
        self._waiting: tuple[float, float | None] = 0.0, None
        """Seconds for which the loop has waited, and since when it is waiting now."""
        self._wanted = SimpleQueue[int]()
        self._fetched = Inbox(subscription.pipeline.client)
        self._closed = threading.Event()
        self._produce = api.remote(produce).options(
            name=f"dataset {subscription.request.name or subscription.request.dataset}",
            max_retries=0,
        )
        self._produce = self._produce._within()  # a worker that joins later makes the same elements

    @property
    def _lost(self) -> str | None:
        return self._subscription.pipeline.client.lost

    @property
    def _read(self) -> int:
        given, unread = self._progress
        return given - length_hint(unread)

    @property
    def _waited(self) -> float:
        before, since = self._waiting
        return before if since is None else before + monotonic() - since

    def open(self) -> None:
        request, _, index, left, _ = self._subscription
        try:
            joined = api.get(self._dispatcher.join.remote(self._id, request, index, left[0]))
        except RayActorError:  # it was idle, and exited just now
            self._dispatcher = service.dispatcher()
            joined = api.get(self._dispatcher.join.remote(self._id, request, index, left[0]))
        if isinstance(joined, ValueError):
            raise joined
        self.job, self._epoch, vacancies = joined
        self._start_workers(vacancies)
        self._want()
        for loop in (self._fetch, self._beat):
            threading.Thread(target=self._guard, args=(loop,), name="nbray-data", daemon=True).start()

    def close(self) -> None:
        """May run in the garbage collector, on any thread."""
        if self._owner[0] != os.getpid():
            return
        self._closed.set()
        self._wanted.put(0)
        self._fetched.put(End())
        self._subscription.left[0] = max(self._epoch, self._subscription.left[0])
        if not self._lost:
            with suppress(RayError, ConnectionError, RuntimeError):  # the last on a thread of the link's
                leaving = self._dispatcher.leave.remote(self._id, self._read)
                # In a task that is being cancelled, a call that is not awaited is cancelled with it.
                api.get(leaving, timeout=_LEAVE_WAIT if self._owner[1] == threading.get_ident() else 0)

    def _start_workers(self, ids: list[int]) -> None:
        if ids:
            request, pipeline, _, _, imported = self._subscription
            arguments = pipeline, request.num_consumers, request.prefetch // (4 * request.num_workers), imported
            tasks = {id: self._produce.remote(self._dispatcher, id, *arguments) for id in ids}
            self._dispatcher.started.remote(self._id, tasks).future()

    # The threads.

    def _guard(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except RayActorError as error:
            self._fetched.put(End(ActorDiedError(f"The dataset's epoch cannot go on. {error} Iterate again.")))
        except Exception as error:  # also from unpickling the user's classes; the loop raises it
            self._fetched.put(End(error))

    def _take(self, most: int) -> Reply:
        if self._lost:  # a call would start another server
            raise ConnectionError(self._lost)
        try:
            reply: Reply = api.get(self._dispatcher.take.remote(self._id, self._read, self._waited, most))
        except TaskCancelledError:  # along with the actor's call that happened to be running
            return Reply([], [])
        self._start_workers(reply.vacancies)
        return reply

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT):
            self._take(0)

    def _fetch(self) -> None:
        lists: dict[api.ObjectRef[list[Any]], list[Any]] = {}
        while most := self._wanted.get():
            while not ((reply := self._take(most)).parcels or reply.end):
                pass
            if self._closed.is_set():
                return
            refs = [parcel.ref for parcel in reply.parcels]
            missing = [ref for ref in refs if ref not in lists]
            lists.update(zip(missing, api.get(missing), strict=True))
            items: list[Any] = []
            for ref, start, stop, _ in reply.parcels:
                items += lists[ref][start:stop]
            lists = {ref: lists[ref] for ref, _, stop, _ in reply.parcels[-1:] if stop < len(lists[ref])}
            self._fetched.put(reply.end or items)
            del items, reply, refs, missing

    # The loop's side.

    def _want(self) -> None:
        self._wanted.put(self._share if self._subscription.request.name else sys.maxsize)

    def more(self) -> Iterator[Any] | End:
        """The next elements, once those before have been read."""
        now, (count, given_at) = monotonic(), self._given_last
        self._share = max(1, min(int(count * _SHARE_SECONDS / max(now - given_at, 1e-6)), 8 * count))
        self._waiting = self._waited, now
        items: list[Any] | End = self._fetched.get()
        if items == End() and self._subscription.request.name and not self._closed.is_set():
            self._want()  # that answer is old, and another consumer may have given elements back since
            items = self._fetched.get()
        if isinstance(items, End):
            return items
        self._waiting = self._waited, None
        unread = iter(items)
        self._progress = self._progress[0] + len(items), unread
        self._want()
        self._given_last = len(items), monotonic()
        return unread


class Epoch(Generic[T]):
    """An iterator over one epoch of a distributed dataset. Closing it, or dropping it, frees the workers."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._elements: Iterator[T] = iter(())
        self._join()

    def _join(self) -> None:
        self._feed = _Feed(self._subscription)
        self._leave = weakref.finalize(self, self._feed.close)
        try:
            self._feed.open()
        except BaseException:
            self.close()
            raise

    @property
    def job_id(self) -> int:
        """As in `data.jobs()`."""
        return self._feed.job

    def close(self) -> None:
        self._elements = iter(())
        self._leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        __tracebackhide__ = True
        try:
            while True:
                for element in self._elements:
                    return element
                self._advance()
        except BaseException:
            self.close()
            raise

    def _advance(self) -> None:
        __tracebackhide__ = True
        more = self._feed.more() if self._leave.alive else End()
        if not isinstance(more, End):
            self._elements = more
        elif more.missed:
            self.close()
            self._join()
        elif more.failed_task is not None:
            api.get(more.failed_task)
        else:
            raise more.error or StopIteration
