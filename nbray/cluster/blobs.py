"""Blobs as Ray objects that the server owns. Each is a list of pieces: an offset, and the bytes there."""

import asyncio
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, Literal

import ray
from ray.exceptions import RayError
from ray.experimental import get_local_object_locations

from nbray.engine import Loss
from nbray.exceptions import ObjectLostError
from nbray.wire import chunks
from nbray.wire.records import Blob, Failure, ObjectId, Place
from nbray.wire.units import format_size

_KEEP_OPEN = 1.0
"""Seconds for which a blob stays mapped here, so that a download does not fetch it for each chunk."""


@dataclass
class _Entry:
    draft: mmap.mmap | None = None
    """An upload, until it is sealed."""
    ref: "ray.ObjectRef[Any] | None" = None
    checksum: int | None = None
    was_read: bool = False
    lost: str | None = None
    opened: tuple[chunks.Cutter, int] | None = None


class Blobs:
    def __init__(self) -> None:
        self._entries: dict[ObjectId, _Entry] = {}

    def _entry(self, blob: ObjectId) -> _Entry:
        entry = self._entries.get(blob)
        if entry is None or entry.lost is not None:
            raise ObjectLostError(f"The object is lost: {entry.lost}." if entry else "The object has been freed.")
        return entry

    def allocate(self, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        size = chunks.extent(blob.sizes)
        try:
            self._entries[blob.id] = _Entry(draft=mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
        except (OSError, OverflowError):
            done(Failure("ObjectStoreFullError", f"An upload of {format_size(size)} exceeds the server's memory."))
        else:
            done(0)

    def write(self, blob: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        if (draft := self._entry(blob).draft) is not None:
            draft[offset : offset + len(chunk)] = chunk

    async def seal(self, blob: ObjectId) -> None:
        entry = self._entry(blob)
        if entry.draft is not None:
            try:
                entry.ref = await asyncio.to_thread(ray.put, [(0, PickleBuffer(entry.draft))])
            except RayError as error:
                entry.lost = f"Ray could not store it ({error})"
            entry.draft = None
            self._entry(blob)

    def adopt(self, blob: ObjectId, ref: "ray.ObjectRef[Any]", checksum: int) -> None:
        self._entries[blob] = _Entry(ref=ref, checksum=checksum)

    def lend(self, blob: ObjectId) -> "ray.ObjectRef[Any] | None":
        """For a worker, which fetches it through Ray. None if it is known to be gone."""
        if entry := self._entries.get(blob):
            entry.was_read = True
        return entry.ref if entry else None

    def lose(self, blob: ObjectId, error: str) -> None:
        if entry := self._entries.get(blob):
            entry.ref, entry.lost = None, f"Ray has no copy left, most likely because its node has died ({error})"

    async def read(self, blob: ObjectId, offset: int, size: int) -> bytes:
        entry = self._entry(blob)
        if entry.opened is None:
            if entry.ref is None:
                raise ObjectLostError("The object's upload never finished.")
            try:
                pieces = [(start, memoryview(data)) for start, data in await entry.ref]
            except RayError as error:
                self.lose(blob, type(error).__name__)
                raise ObjectLostError(f"The object is lost: {entry.lost}.") from None
            entry.was_read = True
            entry.opened = chunks.Cutter(pieces), max(start + len(data) for start, data in pieces)
            asyncio.get_running_loop().call_later(_KEEP_OPEN, setattr, entry, "opened", None)
        cutter, extent = entry.opened
        return b"".join(cutter.parts(chunks.Span(offset, max(0, min(size, extent - offset)))))

    def drop(self, blob: ObjectId) -> None:
        if entry := self._entries.pop(blob, None):
            entry.ref = entry.opened = None

    def locate(self, blob: ObjectId) -> tuple[Literal["memory", "disk"], str | None]:
        entry = self._entries.get(blob)
        if entry is None or entry.ref is None:
            return "memory", None
        place = get_local_object_locations([entry.ref]).get(entry.ref, {})
        nodes = place.get("node_ids")
        return "disk" if place.get("did_spill") else "memory", nodes[0] if nodes and len(nodes) == 1 else None

    def spilled(self) -> int:
        refs: list[Any] = [entry.ref for entry in self._entries.values() if entry.ref is not None]
        return sum(
            place["object_size"] or 0 for place in get_local_object_locations(refs).values() if place["did_spill"]
        )

    def loss_of(self, blob: ObjectId) -> Loss | None:
        entry = self._entries.get(blob)
        return Loss(entry.lost, entry.checksum, entry.was_read) if entry and entry.lost is not None else None

    def checksum(self, blob: ObjectId) -> int | None:
        return entry.checksum if (entry := self._entries.get(blob)) else None
