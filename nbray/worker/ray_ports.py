"""A client's ports inside a Ray worker: large values and waiting both go through Ray."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain, count
from pickle import PickleBuffer
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectStoreFullError, OutOfDiskError, RayError
from xxhash import xxh3_64

from nbray import exceptions
from nbray.client import context
from nbray.client.buffers import empty_buffer
from nbray.client.client import Client
from nbray.wire import chunks
from nbray.wire.records import Blob, ObjectId

_GRACE = 0.005
"""A shorter wait keeps its CPU. Ray answers a free CPU by starting a worker, which costs far more."""


def _shielded() -> AbstractContextManager[None]:
    call = context.current_call()
    return call.shielded() if call else nullcontext()


class Agent:
    """This node's `nbray.cluster.agent.Agent`."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._pid = handle, os.getpid()

    def start(self, method: str, *arguments: Any) -> Any:
        return getattr(self._handle, method).remote(self._pid, *arguments)

    def ask(self, topic: str, *arguments: Any) -> Any:
        """Unlike `ray.get`, a future keeps the task's CPU, and a cancel interrupts it at once."""
        return self.start("ask", topic, *arguments).future().result()


class RayBlobs:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.at_hand: dict[ObjectId, list[Any]] = {}
        """The parts of each blob that Ray has brought with the task."""

    def write(self, client: Client, blob: Blob, pieces: list[chunks.Piece]) -> None:
        checksum = xxh3_64()
        for _, data in pieces:
            checksum.update(data)
        buffers = [(offset, PickleBuffer(data)) for offset, data in pieces]
        with _shielded():  # or the server could hear of the blob after its release
            try:
                self._agent.start("offer", blob.id, checksum.intdigest(), buffers).future().result()
            except (ObjectStoreFullError, OutOfDiskError) as error:
                raise exceptions.ObjectStoreFullError(str(error)) from None

    def read(self, client: Client, blob: Blob) -> list[memoryview]:
        """A copy, since Ray's own pages are read-only."""
        copy = empty_buffer(chunks.extent(blob.sizes))
        for offset, data in chain.from_iterable(self.at_hand.get(blob.id) or self._fetch(blob.id)):
            view = memoryview(data)
            copy[offset : offset + len(view)] = view.cast("B")
        return chunks.split(copy, blob.sizes)

    def _fetch(self, blob: ObjectId) -> list[Any]:
        try:
            if fetching := [ref.future() for ref in self._agent.ask("locate", blob)]:
                return [part.result() for part in fetching]
        except RayError as error:
            if type(error) in (ObjectStoreFullError, OutOfDiskError):  # the object is well where it is
                raise exceptions.ObjectStoreFullError(str(error)) from None
            self._agent.ask("lost", blob, type(error).__name__)
        raise exceptions.ObjectLostError("The object has been freed, or lost with its node.")


class Waits:
    """Ray gives a task's CPU to others only while the main thread is inside Ray's own `get` or `wait`."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._keys = count(1)
        self._parked: list[int] = []
        self._main = threading.get_ident()
        self.in_task = False
        self.blocked = False

    @contextmanager
    def blocking(self) -> Iterator[None]:
        if threading.get_ident() != self._main:
            yield
            return
        try:
            self.blocked = self.in_task
            yield
        finally:
            self.blocked = False

    def new_queue(self) -> SimpleQueue[Any]:
        return _Bell(self) if threading.get_ident() == self._main else SimpleQueue()

    def sleep(self, bell: SimpleQueue[Any], timeout: float | None) -> None:
        """Until `wake`. A cancel is raised here, not inside Ray."""
        key = next(self._keys)
        with _shielded():
            self._parked.append(key)
            try:
                call: Any = context.current_call()
                parked = self._agent.start("park", key)
                if bell.empty() and not call.pending:
                    ray.wait([parked], timeout=timeout)
            finally:
                self.wake()

    def wake(self) -> None:
        with suppress(IndexError):
            self._agent.start("unpark", self._parked.pop())


class _Bell(SimpleQueue[Any]):
    def __init__(self, waits: Waits) -> None:
        self._waits = waits

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item)
        self._waits.wake()

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if not self._waits.blocked or (timeout is not None and timeout <= _GRACE):
            return super().get(block, timeout)
        deadline = None if timeout is None else monotonic() + timeout
        with suppress(Empty):
            return super().get(timeout=_GRACE)
        while self.empty() and (deadline is None or monotonic() < deadline):
            self._waits.sleep(self, None if deadline is None else max(0, deadline - monotonic()))
        return self.get_nowait()
