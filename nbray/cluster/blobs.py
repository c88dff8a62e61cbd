"""Blobs as Ray objects that the server owns.

A blob has one part or, if it was uploaded, several. A part is a Ray object: a list of offsets, each with its bytes.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import itemgetter
from pickle import PickleBuffer
from typing import Any, Literal, TypeAlias

import ray
from ray import exceptions as ray_errors
from ray.experimental import get_local_object_locations

from nbray.engine import Loss
from nbray.exceptions import ObjectLostError, ObjectStoreFullError
from nbray.wire import chunks
from nbray.wire.records import Blob, Failure, ObjectId, Place

Part: TypeAlias = "ray.ObjectRef[Any]"

_PART_SIZE = 8 << 20
"""An upload enters Ray's store as it arrives, in parts of this size, so it is never whole in the server's memory."""

_KEEP_OPEN = 1.0
"""Seconds for which a blob stays mapped here, so that a download does not fetch it for each chunk."""


@dataclass
class _Draft:
    pieces: list[tuple[int, PickleBuffer]] = field(default_factory=list)
    size: int = 0
    """Of the pieces, which are in no part yet."""
    parts: list[Future[Part]] = field(default_factory=list)


@dataclass
class _Entry:
    draft: _Draft | None = None
    """An upload, until it is sealed."""
    parts: list[Part] = field(default_factory=list)
    checksum: int | None = None
    was_read: bool = False
    lost: str | None = None
    opened: tuple[chunks.Cutter, int] | None = None


class Blobs:
    def __init__(self) -> None:
        self._entries: dict[ObjectId, _Entry] = {}
        self._storing = ThreadPoolExecutor(1, "nbray-put")

    def _entry(self, blob: ObjectId) -> _Entry:
        entry = self._entries.get(blob)
        if entry is None or entry.lost is not None:
            raise ObjectLostError(f"The object is lost: {entry.lost}." if entry else "The object has been freed.")
        return entry

    def allocate(self, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        self._entries[blob.id] = _Entry(_Draft())
        done(0)

    def write(self, blob: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        if (draft := self._entry(blob).draft) is not None:
            draft.pieces.append((offset, PickleBuffer(chunk)))
            draft.size += len(chunk)
            if draft.size >= _PART_SIZE:
                self._store(draft)

    def _store(self, draft: _Draft) -> None:
        draft.parts.append(self._storing.submit(ray.put, draft.pieces))
        draft.pieces, draft.size = [], 0

    async def seal(self, blob: ObjectId) -> None:
        entry = self._entry(blob)
        if (draft := entry.draft) is not None:
            if draft.pieces:
                self._store(draft)
            try:
                entry.parts = [await asyncio.wrap_future(part) for part in draft.parts]
            except ray_errors.RayError as error:
                raise ObjectStoreFullError(f"Ray could not store an upload on the server's node: {error}") from None
            finally:
                entry.draft = None
            self._entry(blob)

    def adopt(self, blob: ObjectId, part: Part, checksum: int) -> None:
        self._entries[blob] = _Entry(parts=[part], checksum=checksum)

    def lend(self, blob: ObjectId) -> list[Part]:
        """For a worker, which fetches them through Ray. There are none if it is known to be gone."""
        if entry := self._entries.get(blob):
            entry.was_read = True
        return entry.parts if entry else []

    def lose(self, blob: ObjectId, error: str) -> None:
        if entry := self._entries.get(blob):
            entry.parts, entry.lost = [], f"Ray has no copy left, most likely because its node has died ({error})"

    async def read(self, blob: ObjectId, offset: int, size: int) -> bytes:
        entry = self._entry(blob)
        if entry.opened is None:
            if not entry.parts:
                raise ObjectLostError("The object's upload never finished.")
            try:
                pieces = [(start, memoryview(data)) for part in entry.parts for start, data in await part]
            except ray_errors.RayError as error:
                if type(error) in (ray_errors.ObjectStoreFullError, ray_errors.OutOfDiskError):  # so it is not lost
                    raise ObjectStoreFullError(f"The server's node has no room for the object: {error}") from None
                self.lose(blob, type(error).__name__)
                raise ObjectLostError(f"The object is lost: {entry.lost}.") from None
            pieces.sort(key=itemgetter(0))
            entry.was_read = True
            entry.opened = chunks.Cutter(pieces), max(start + len(data) for start, data in pieces)
            asyncio.get_running_loop().call_later(_KEEP_OPEN, setattr, entry, "opened", None)
        cutter, extent = entry.opened
        return b"".join(cutter.parts(chunks.Span(offset, max(0, min(size, extent - offset)))))

    def drop(self, blob: ObjectId) -> None:
        if entry := self._entries.pop(blob, None):
            entry.parts, entry.opened = [], None

    def locate(self, blob: ObjectId) -> tuple[Literal["memory", "disk"], str | None]:
        entry = self._entries.get(blob)
        if entry is None or not entry.parts:
            return "memory", None
        place = get_local_object_locations(entry.parts[:1]).get(entry.parts[0], {})
        nodes = place.get("node_ids")
        return "disk" if place.get("did_spill") else "memory", nodes[0] if nodes and len(nodes) == 1 else None

    def spilled(self) -> int:
        refs = [part for entry in self._entries.values() for part in entry.parts]
        return sum(
            place["object_size"] or 0 for place in get_local_object_locations(refs).values() if place["did_spill"]
        )

    def loss_of(self, blob: ObjectId) -> Loss | None:
        entry = self._entries.get(blob)
        return Loss(entry.lost, entry.checksum, entry.was_read) if entry and entry.lost is not None else None

    def checksum(self, blob: ObjectId) -> int | None:
        return entry.checksum if (entry := self._entries.get(blob)) else None
