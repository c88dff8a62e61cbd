"""Large values on the server's own machine: written straight into its store, and read from there."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from nbray.client.buffers import empty_buffer
from nbray.client.client import Client
from nbray.client.mappings import Mappings
from nbray.exceptions import ObjectLostError, ObjectStoreFullError
from nbray.wire import chunks
from nbray.wire.messages import Allocate, Pin, Seal, Unpin
from nbray.wire.records import Blob, Place

MAP_FROM = 1 << 20
"""A smaller blob is copied."""

_STEP = 64 << 20
"""A copy holds the GIL, so a long one is made in steps."""


class SharedMemory:
    def __init__(self, arena: int) -> None:
        self._arena = arena
        os.set_inheritable(arena, False)
        self._mappings = Mappings(arena)
        self._whole = memoryview(b"")

    def close(self) -> None:
        if self._arena >= 0:
            arena, self._arena, self._whole = self._arena, -1, memoryview(b"")
            self._mappings.close()
            os.close(arena)

    def open(self, place: Place) -> tuple[int, int]:
        """A descriptor for the caller to close, and the offset at which the blob starts."""
        return (os.dup(self._arena), place) if isinstance(place, int) else (os.open(place, os.O_RDWR), 0)

    def _window(self, start: int, size: int) -> memoryview:
        """Through one lasting mapping, which is twice as fast as pwrite once its pages have been touched."""
        if start + size > len(self._whole):
            self._whole = memoryview(mmap.mmap(self._arena, 0))
        return self._whole[start : start + size]

    def write(self, client: Client, blob: Blob, pieces: list[chunks.Piece]) -> None:
        place: Place = client.ask(Allocate(blob), Place)
        if isinstance(place, int):
            window = self._window(place, chunks.extent(blob.sizes))
            for offset, piece in pieces:
                _copy(piece, window[offset : offset + len(piece)])
        else:
            with _spill_file(place, "r+b", ObjectStoreFullError) as file:
                for offset, piece in pieces:
                    file.seek(offset)
                    file.write(piece)
        client.send(Seal(blob.id))

    def read(self, client: Client, blob: Blob) -> list[memoryview]:
        size, pin = chunks.extent(blob.sizes), Pin(blob.id)
        mapped = False
        try:
            reply: tuple[Place, bool] = client.ask(pin, tuple[Place, bool])
            place, may_map = reply
            if isinstance(place, str):
                with _spill_file(place, "rb", ObjectLostError) as file:
                    if file.readinto(data := empty_buffer(size)) != size:  # type: ignore[attr-defined]
                        raise ObjectLostError(f"The spill file {place} was cut short while it was being read.")
            elif may_map and size >= MAP_FROM and self._mappings.has_room:
                data = self._mappings.open(client.holds, place, size, partial(client.send_quietly, Unpin(pin.request)))
                mapped = True
            else:
                _copy(self._window(place, size), data := empty_buffer(size))
            return chunks.split(data, blob.sizes)
        finally:
            if not mapped:
                client.send_quietly(Unpin(pin.request))


def _copy(source: memoryview, target: memoryview) -> None:
    for at in range(0, len(source), _STEP):
        target[at : at + _STEP] = source[at : at + _STEP]


@contextmanager
def _spill_file(path: str, mode: str, failure: type[Exception]) -> Iterator[BinaryIO]:
    try:
        with open(path, mode) as file:
            yield file  # type: ignore[misc]
    except OSError as error:
        raise failure(f"The spill file {path} cannot be used: {error.strerror}.") from None
