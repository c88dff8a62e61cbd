"""The blobs in the arena, and the pins that keep their pages from being reused while someone has them mapped."""

import asyncio
import os
from collections.abc import Callable

from nbray.exceptions import ObjectLostError
from nbray.raylet.arena import Arena
from nbray.wire import chunks
from nbray.wire.records import Blob, Failure, ObjectId
from nbray.wire.units import format_size

ROOM_WAIT = 2.0
"""How long an allocation waits for releases that may be on their way."""

TRIM_DELAY = 10.0


class Extent:
    def __init__(self, offset: int, size: int) -> None:
        self.offset, self.size = offset, size
        self.pins = 0
        self.dropped = False


class Store:
    def __init__(self, capacity: int) -> None:
        self.arena = Arena()
        self.capacity = capacity
        self.used = 0
        self._pinned = 0
        self._extents: dict[ObjectId, Extent] = {}
        self._waiting: dict[ObjectId, tuple[int, Callable[[int | Failure], None], asyncio.TimerHandle]] = {}
        self._trimming: asyncio.TimerHandle | None = None

    def allocate(self, blob: Blob, done: Callable[[int | Failure], None]) -> None:
        size = chunks.extent(blob.sizes)
        if self.used + size <= self.capacity:
            done(self._place(blob.id, size))
        else:
            patience = ROOM_WAIT if size <= self.capacity else 0
            self._waiting[blob.id] = size, done, asyncio.get_running_loop().call_later(patience, self._refuse, blob.id)

    def _place(self, id: ObjectId, size: int) -> int:
        before = self.arena.size
        extent = self._extents[id] = Extent(self.arena.allocate(size), size)
        self.used += size
        if self.arena.size > max(before, self.capacity):  # holes that are too small to use still take memory
            self.arena.trim()
        return extent.offset

    def _refuse(self, id: ObjectId) -> None:
        size, done, _ = self._waiting.pop(id)
        message = (
            f"The object store has no room for {format_size(size)}: it holds {format_size(self.used)} of "
            f"{format_size(self.capacity)}. Drop refs that you no longer need, or raise object_store_memory."
        )
        done(Failure("ObjectStoreFullError", message))

    def drop(self, id: ObjectId) -> None:
        if waiting := self._waiting.pop(id, None):
            waiting[2].cancel()
        if extent := self._extents.pop(id, None):
            extent.dropped = True
            if not extent.pins:
                self._free(extent)

    def _free(self, extent: Extent) -> None:
        self.arena.free(extent.offset, extent.size)
        self.used -= extent.size
        for id, (size, done, timer) in list(self._waiting.items()):
            if self.used + size <= self.capacity:
                del self._waiting[id]
                timer.cancel()
                done(self._place(id, size))
        if self._trimming is not None:
            self._trimming.cancel()
        self._trimming = asyncio.get_running_loop().call_later(TRIM_DELAY, self.arena.trim)

    def _find(self, id: ObjectId) -> Extent:
        if extent := self._extents.get(id):
            return extent
        raise ObjectLostError("The object was released while it was being read or written.")

    def pin(self, id: ObjectId) -> tuple[Extent, bool]:
        """Also says whether the reader may keep a mapping. It may not once half of the store is pinned."""
        extent = self._find(id)
        shared = extent.pins > 0
        extent.pins += 1
        self._pinned += 0 if shared else extent.size
        return extent, shared or self._pinned <= self.capacity // 2

    def unpin(self, extent: Extent) -> None:
        extent.pins -= 1
        if not extent.pins:
            self._pinned -= extent.size
            if extent.dropped:
                self._free(extent)

    def write(self, id: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        extent = self._find(id)
        if offset + len(chunk) > extent.size:
            raise ObjectLostError("The upload is longer than the room that was made for it.")
        if os.pwrite(self.arena.fd, chunk, extent.offset + offset) != len(chunk):
            raise ObjectLostError("The server ran out of memory during the upload.")

    def read(self, id: ObjectId, offset: int, size: int) -> bytes:
        extent = self._find(id)
        return os.pread(self.arena.fd, max(0, min(size, extent.size - offset)), extent.offset + offset)
