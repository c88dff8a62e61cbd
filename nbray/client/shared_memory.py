"""Large values on the server's own machine: written into its arena, and read through copy-on-write mappings.

A page of such a mapping that the reader has not written follows the arena. So the blob stays pinned until the mapping
is gone, here and in every child that was forked with it.
"""

import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from nbray.client.buffers import empty_buffer
from nbray.client.client import Client
from nbray.exceptions import ObjectLostError, ObjectStoreFullError
from nbray.wire import chunks
from nbray.wire.messages import Allocate, Pin, Seal, Unpin
from nbray.wire.records import Blob, Place

MAP_FROM = 1 << 20
"""A smaller blob is copied."""

MOST_MAPPINGS = 128
"""Each mapping keeps a descriptor open."""

_mappings: set[weakref.ref[mmap.mmap]] = set()
"""Not a WeakSet, whose callback is Python code, in which an interrupt would be swallowed."""


class SharedMemory:
    def __init__(self, arena: int) -> None:
        self._arena = arena
        os.set_inheritable(arena, False)

    def close(self) -> None:
        if self._arena >= 0:
            arena, self._arena = self._arena, -1
            os.close(arena)

    def open(self, place: Place) -> tuple[int, int]:
        """A descriptor for the caller to close, and the offset at which the blob starts."""
        return (os.dup(self._arena), place) if isinstance(place, int) else (os.open(place, os.O_RDWR), 0)

    @contextmanager
    def _opened(self, place: Place, kind: type[Exception]) -> Iterator[tuple[int, int]]:
        try:
            fd, start = self.open(place)
            try:
                yield fd, start
            finally:
                os.close(fd)
        except OSError as error:
            raise kind(f"{place if isinstance(place, str) else 'The object store'} failed: {error.strerror}.") from None

    def write(self, client: Client, blob: Blob, pieces: list[chunks.Piece]) -> None:
        with self._opened(client.ask(Allocate(blob), Place), ObjectStoreFullError) as (fd, start):
            for offset, piece in pieces:
                while piece:
                    written = os.pwrite(fd, piece, start + offset)
                    offset, piece = offset + written, piece[written:]
        client.send(Seal(blob.id))

    def read(self, client: Client, blob: Blob) -> list[memoryview]:
        size = chunks.extent(blob.sizes)
        pin = Pin(blob.id)
        mapped = False
        try:
            reply: tuple[Place, bool] = client.ask(pin, tuple[Place, bool])
            place, may_map = reply
            with self._opened(place, ObjectLostError) as (fd, start):
                if may_map and size >= MAP_FROM and len(_mappings) < MOST_MAPPINGS:
                    mapping = mmap.mmap(fd, size, access=mmap.ACCESS_COPY, offset=start)
                    _mappings.add(weakref.ref(mapping, _mappings.discard))
                    client.holds.after(mapping, partial(client.send_quietly, Unpin(pin.request)))
                    mapped = True
                    return chunks.split(memoryview(mapping), blob.sizes)
                copy, filled = empty_buffer(size), 0
                while filled < size:
                    if not (count := os.preadv(fd, [copy[filled:]], start + filled)):
                        raise ObjectLostError(f"The spill file {place} was cut short while it was being read.")
                    filled += count
                return chunks.split(copy, blob.sizes)
        finally:
            if not mapped:
                try:
                    client.send_quietly(Unpin(pin.request))
                except KeyboardInterrupt:  # a second Unpin does no harm
                    client.send_quietly(Unpin(pin.request))
                    raise


class _Fork(threading.local):
    """Keeps the parent's mappings until a forked child, which has one end of a pipe, has exited or called exec."""

    pipe: tuple[int, int] | None = None

    def before(self) -> None:
        self.kept = [mapping for known in list(_mappings) if (mapping := known()) is not None]
        self.pipe = os.pipe() if self.kept else None

    def in_parent(self) -> None:
        kept, self.kept = self.kept, []
        if self.pipe is not None:
            os.close(self.pipe[1])
            threading.Thread(target=_keep_until_closed, args=(self.pipe[0], kept), daemon=True).start()


def _keep_until_closed(pipe: int, kept: list[mmap.mmap]) -> None:
    os.read(pipe, 1)
    os.close(pipe)
    kept.clear()


_fork = _Fork()
os.register_at_fork(before=_fork.before, after_in_parent=_fork.in_parent)
