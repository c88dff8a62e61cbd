"""`nbray.Executor`."""

import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import TracebackType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from nbray import api
from nbray.api import streams
from nbray.api.connection import connected
from nbray.api.functions import RemoteFunction
from nbray.api.inbox import Inbox
from nbray.api.options import whole
from nbray.client import context
from nbray.client.client import Client
from nbray.util import calls

P = ParamSpec("P")
R = TypeVar("R")


class _Future(concurrent.futures.Future[R]):
    """In a task, waiting for it gives back the CPU."""

    def wait(self, timeout: float | None) -> float | None:
        """Returns what is left of the timeout."""
        if self.done() or context.worker is None:
            return timeout
        inbox = Inbox(connected())
        self.add_done_callback(inbox.put)
        with suppress(IndexError):
            inbox.get(None if timeout is None else max(0, timeout))
        return 0

    def result(self, timeout: float | None = None) -> R:
        return super().result(self.wait(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self.wait(timeout))


class _Call(NamedTuple):
    future: _Future[Any]
    client: Client
    task: RemoteFunction[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _call(function: Callable[..., R], seed: streams.Seed | None, /, *args: Any, **kwargs: Any) -> R:
    if seed is not None:
        streams.reseed(streams.captured(function, imported=seed.imported), seed.number)
    return function(*args, **kwargs)


def _call_each(function: Callable[..., R], chunk: list[tuple[Any, ...]]) -> list[R]:
    return [function(*args) for args in chunk]


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls are tasks. The options are a task's.

        with nbray.Executor() as executor:
            future = executor.submit(pow, 2, 10)

    At most `max_workers` calls run at once; by default, as many as the server has room for. As with a process pool,
    a call can be cancelled until it is sent. An interrupt in the `with` block also stops those that are running.
    """

    def __init__(self, max_workers: int | None = None, **options: Any) -> None:
        calls.check("an Executor", options)
        self._options = options
        limit = whole({"max_workers": max_workers}, "max_workers", 0, least=1)
        self._max_workers = limit or calls.capacity(options)  # Dask reads this name
        self._most_sent = limit or 4 * self._max_workers
        self._task: RemoteFunction[..., Any] = api.remote(_call)
        self._queue: deque[_Call] = deque()
        self._sent: dict[_Future[Any], api.ObjectRef[Any] | None] = {}
        self._changed = threading.Condition()
        self._closed = self._aborted = False

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[R]:
        future, client = _Future[R](), connected()
        try:
            function, given = calls.plain("Executor.submit", fn, self._options)
        except TypeError as error:  # as in other executors
            future.set_exception(error)
            return future
        task, seed = self._task.options(**given)._within(), self._seed_for(function)
        with self._changed:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._queue.append(_Call(future, client, task, (function, seed, *args), kwargs))
        self._advance()
        return future

    def _seed_for(self, function: object) -> streams.Seed | None:
        return streams.take_seed(function)

    def map(
        self,
        fn: Callable[..., R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **later_options: Any,
    ) -> Iterator[R]:
        if whole({"chunksize": chunksize}, "chunksize", 1, least=1) == 1:
            return super().map(fn, *iterables, timeout=timeout, **later_options)
        items = zip(*iterables, strict=False)
        chunks = iter(lambda: list(islice(items, chunksize)), [])
        function, _ = calls.plain("Executor.map", fn, {})
        return chain.from_iterable(super().map(partial(_call_each, function), chunks, timeout=timeout, **later_options))

    def _next(self) -> _Call | None:
        with self._changed:
            while self._queue and len(self._sent) < self._most_sent:
                if (call := self._queue.popleft()).future.set_running_or_notify_cancel():
                    self._sent[call.future] = None
                    return call
            self._changed.notify_all()
            return None

    def _advance(self) -> None:
        while call := self._next():
            try:
                if call.client.lost is not None:  # it would go to whatever server is next
                    raise ConnectionError(call.client.lost)
                ref = call.task.remote(*call.args, **call.kwargs)
            except BaseException as error:  # pickling runs the user's code
                call.future.set_exception(error)
                self._forget(call.future)
                if not isinstance(error, Exception):
                    raise
            else:
                self._sent[call.future] = ref
                ref.future().add_done_callback(partial(self._finish, call.future))
                if self._aborted:
                    _cancel(ref)

    def _forget(self, future: _Future[Any]) -> None:
        with self._changed:
            del self._sent[future]

    def _finish(self, future: _Future[R], outcome: concurrent.futures.Future[R]) -> None:
        try:
            if (error := outcome.exception()) is not None:
                future.set_exception(error)
            else:
                future.set_result(outcome.result())
        finally:
            self._forget(future)
            self._advance()

    def _cancel_queued(self) -> None:
        with self._changed:
            self._closed = True
            queued, self._queue = self._queue, deque()
        for call in queued:
            call.future.cancel()
            call.future.set_running_or_notify_cancel()

    def abort(self) -> None:
        """Shuts down at once: it cancels the calls that wait, and interrupts those that run."""
        self._aborted = True
        self._cancel_queued()
        for ref in list(self._sent.values()):
            if ref is not None:
                _cancel(ref)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
        if cancel_futures:
            self._cancel_queued()
        if wait:
            try:
                with self._changed:
                    futures = [*self._sent, *[call.future for call in self._queue]]
                for future in futures:
                    future.wait(None)
                with self._changed:
                    self._changed.wait_for(lambda: not self._sent and not self._queue)
            except KeyboardInterrupt:
                self.abort()
                raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.abort()
        else:
            self.shutdown()


def _cancel(ref: api.ObjectRef[Any]) -> None:
    if ref.client.lost is None:
        with suppress(ConnectionError):
            api.cancel(ref)
