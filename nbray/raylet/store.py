"""Where each blob is: in the arena, in a spill file, or both.

When the arena is full, the blobs that were used longest ago, and that no one has pinned, go to disk. A blob for which
no room can be made (it is larger than the store, or the rest is pinned) is written and read as a file.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from nbray.engine import Loss
from nbray.exceptions import ObjectLostError, ObjectStoreFullError
from nbray.raylet import spill
from nbray.raylet.arena import Arena
from nbray.raylet.spill import SpillFile
from nbray.wire import chunks
from nbray.wire.records import Blob, Failure, ObjectId, Place
from nbray.wire.units import format_size

COLLECT_INTERVAL = 10.0
COLLECT_WAIT = 0.1
"""Before it spills, the store asks everyone to collect garbage, and waits this long for the releases."""

TRIM_DELAY = 5.0


class Entry:
    def __init__(self, id: ObjectId, size: int) -> None:
        self.id, self.size = id, size
        self.offset: int | None = None
        self.file: SpillFile | None = None
        self.pins = 0
        """Readers, and the store's own work on it. While it has any, it stays where it is."""
        self.sealed = False
        self.dropped = False
        self.was_read = False
        self.loss: Loss | None = None
        self.busy: asyncio.Task[None] | None = None
        """Its sealing or its restoring, for which readers wait."""

    @property
    def place(self) -> Place:
        return self.offset if self.offset is not None or self.file is None else str(self.file.path)  # type: ignore[return-value]


class Store:
    def __init__(self, capacity: int, folder: Path, collect_garbage: Callable[[], None]) -> None:
        self.arena = Arena(capacity)
        self.capacity = capacity
        self.used = 0
        self.spilled = 0
        self.entries: dict[ObjectId, Entry] = {}
        self._folder = folder
        self._collect_garbage = collect_garbage
        self._collected_at = -COLLECT_INTERVAL
        self._evictable: OrderedDict[Entry, None] = OrderedDict()
        self._evictable_size = 0
        self._making_room = asyncio.Lock()
        self._background: set[asyncio.Task[None]] = set()
        self._trimming: asyncio.TimerHandle | None = None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def find(self, id: ObjectId) -> Entry:
        if entry := self.entries.get(id):
            return entry
        raise ObjectLostError("The object was freed while it was being read or written.")

    def _memory(self, entry: Entry) -> memoryview:
        assert entry.offset is not None
        return self.arena.memory[entry.offset : entry.offset + entry.size]

    # Writing.

    def allocate(self, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        entry = self.entries[blob.id] = Entry(blob.id, chunks.extent(blob.sizes))
        if self.used + entry.size <= self.capacity:
            self._place(entry)
            done(entry.place)
        else:
            self.pin(entry)
            self.spawn(self._allocate_slowly(entry, done))

    async def _allocate_slowly(self, entry: Entry, done: Callable[[Place | Failure], None]) -> None:
        try:
            if not await self._make_room(entry):
                self._create_file(entry)
            done(entry.place)
        except OSError as error:
            done(Failure(ObjectStoreFullError.__name__, self._full(entry, error)))
        finally:
            self.unpin(entry)

    def _full(self, entry: Entry, error: OSError) -> str:
        return (
            f"There is no room for {format_size(entry.size)}. The object store holds {format_size(self.used)} of "
            f"{format_size(self.capacity)} and has spilled {format_size(self.spilled)}, and the disk of "
            f"{self._folder.parent} can take no more: {error.strerror or error}. Drop refs that you no longer need, "
            "raise object_store_memory, or choose another spill_dir."
        )

    def write(self, id: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        entry = self.find(id)
        if entry.sealed or entry.place is None or offset + len(chunk) > entry.size:
            raise ObjectLostError("The upload does not fit the room that was made for it.")
        try:
            if entry.offset is None and entry.file is not None:
                entry.file.write(offset, chunk)
            else:
                self._memory(entry)[offset : offset + len(chunk)] = chunk
        except OSError as error:
            raise ObjectLostError(f"The server could not store the upload: {error.strerror or error}.") from None

    def seal(self, id: ObjectId) -> None:
        """The blob has been written, and may be spilled from now on."""
        if (entry := self.entries.get(id)) and not entry.sealed:
            self.pin(entry)
            entry.sealed = True
            if entry.file is None:
                self.unpin(entry)
            else:
                entry.busy = self.spawn(self._work_on(entry, asyncio.to_thread(entry.file.seal)))

    # Reading.

    def pin(self, entry: Entry) -> None:
        entry.pins += 1
        self._keep(entry)

    def unpin(self, entry: Entry) -> None:
        entry.pins -= 1
        if entry.pins:
            return
        if entry.dropped or entry.loss:
            self._free_memory(entry)
            self._free_file(entry)
        elif entry.sealed and entry.offset is not None:
            self._evictable[entry] = None
            self._evictable_size += entry.size

    def is_at_hand(self, entry: Entry) -> bool:
        return entry.offset is not None and entry.busy is None and entry.loss is None

    @property
    def is_crowded(self) -> bool:
        """Whether over half of the store is pinned, so that readers should copy rather than keep more of it."""
        return self.used - self._evictable_size > self.capacity // 2

    async def fetch(self, entry: Entry, trusting: bool = False) -> None:
        """Makes a pinned entry readable at its place. `trusting` skips the checksum of a file that looks untouched."""
        file = entry.file if entry.offset is None and entry.busy is None and entry.loss is None else None
        if file is not None and not (trusting and file.untouched and entry.was_read and not self._could_fit(entry)):
            self.pin(entry)
            entry.busy = self.spawn(self._work_on(entry, self._restore(entry, file)))
        if entry.busy is not None:
            await asyncio.shield(entry.busy)
        if entry.loss is not None:
            raise ObjectLostError(f"The object is lost: {entry.loss.cause}.")
        if entry.place is None:
            raise ObjectLostError("The object was never written.")

    async def _work_on(self, entry: Entry, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except (ObjectLostError, OSError) as error:
            entry.loss = Loss(str(error), entry.file.checksum if entry.file else None, entry.was_read)
        finally:
            entry.busy = None
            self.unpin(entry)

    async def _restore(self, entry: Entry, file: SpillFile) -> None:
        """The file stays, so that the next eviction costs nothing."""
        try:
            has_room = await self._make_room(entry)
        except OSError:  # nothing more can be spilled, but this one can still be read where it is
            has_room = False
        await asyncio.to_thread(file.verify, self._memory(entry) if has_room else None)

    async def read(self, id: ObjectId, offset: int, size: int) -> bytes:
        entry = self.find(id)
        size = max(0, min(size, entry.size - offset))
        self.pin(entry)
        try:
            if size and not self.is_at_hand(entry):
                await self.fetch(entry, trusting=offset > 0)
            entry.was_read = True
            if size and entry.offset is None and entry.file is not None:
                return await asyncio.to_thread(entry.file.read, offset, size)
            return bytes(self._memory(entry)[offset : offset + size]) if size else b""
        except OSError as error:
            raise ObjectLostError(f"The object's spill file cannot be read: {error.strerror}.") from None
        finally:
            self.unpin(entry)

    async def checksum(self, id: ObjectId) -> int | None:
        entry = self.find(id)
        self.pin(entry)
        try:
            if entry.busy is not None:
                await asyncio.shield(entry.busy)
            if entry.offset is None:
                return entry.file.checksum if entry.file else None
            return await asyncio.to_thread(spill.checksum, spill.pieces(self._memory(entry)))
        finally:
            self.unpin(entry)

    # Room.

    def _could_fit(self, entry: Entry) -> bool:
        return self.used - self._evictable_size + entry.size <= self.capacity

    async def _make_room(self, entry: Entry) -> bool:
        """Places the entry in the arena if that can be done. Raises OSError if the disk is full."""
        async with self._making_room:
            now = asyncio.get_running_loop().time()
            must_spill = self.used + entry.size > self.capacity >= entry.size
            if must_spill and entry.file is None and now - self._collected_at >= COLLECT_INTERVAL:
                self._collected_at = now
                self._collect_garbage()
                await asyncio.sleep(COLLECT_WAIT)
            while self._could_fit(entry) and not entry.dropped:
                if self.used + entry.size <= self.capacity:
                    self._place(entry)
                    return True
                await self._evict(next(iter(self._evictable)))
            return False

    async def _evict(self, entry: Entry) -> None:
        self.pin(entry)
        try:
            if entry.file is None or not entry.file.untouched:
                self._free_file(entry)
                await asyncio.to_thread(self._create_file(entry).fill_from, self._memory(entry))
            if entry.pins == 1:  # no reader has come meanwhile
                self._free_memory(entry)
        except OSError:
            self._free_file(entry)
            raise
        finally:
            self.unpin(entry)

    def _place(self, entry: Entry) -> None:
        before = self.arena.size
        entry.offset = self.arena.allocate(entry.size)
        self.used += entry.size
        if self.arena.size > max(before, self.capacity):  # holes that are too small to use still take memory
            self.arena.trim()

    def _create_file(self, entry: Entry) -> SpillFile:
        entry.file = SpillFile(self._folder, entry.id, entry.size)
        self.spilled += entry.size
        return entry.file

    def _keep(self, entry: Entry) -> None:
        if entry in self._evictable:
            del self._evictable[entry]
            self._evictable_size -= entry.size

    def drop(self, id: ObjectId) -> None:
        if entry := self.entries.pop(id, None):
            self.pin(entry)
            entry.dropped = True
            self.unpin(entry)

    def _free_memory(self, entry: Entry) -> None:
        if entry.offset is not None:
            self.arena.free(entry.offset, entry.size)
            self.used -= entry.size
            entry.offset = None
            if self._trimming is not None:
                self._trimming.cancel()
            self._trimming = asyncio.get_running_loop().call_later(TRIM_DELAY, self.arena.trim)

    def _free_file(self, entry: Entry) -> None:
        if entry.file is not None:
            asyncio.get_running_loop().run_in_executor(None, entry.file.delete)
            self.spilled -= entry.size
            entry.file = None
