"""Blobs as files, with a checksum. The methods that move data block, and are called off the event loop."""

import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import count, repeat, takewhile
from pathlib import Path
from typing import NamedTuple

import xxhash

from nbray.exceptions import ObjectLostError
from nbray.wire.chunks import CHUNK_SIZE
from nbray.wire.records import ObjectId
from nbray.wire.units import format_size

RESERVE = 0.02
MOST_RESERVE = 1 << 30
"""This share of the disk, but no more than this, is left for others."""


_serials = count()
"""A file is deleted in the background, so the blob's next one must have another name."""


class Stamp(NamedTuple):
    size: int
    modified: int


def pieces(memory: memoryview) -> Iterator[memoryview]:
    """Each is small enough to stay in the processor's cache between its copy and its checksum."""
    return (memory[at : at + CHUNK_SIZE] for at in range(0, len(memory), CHUNK_SIZE))


def checksum(pieces: Iterable[memoryview]) -> int:
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return digest.intdigest()


class SpillFile:
    def __init__(self, folder: Path, blob: ObjectId, size: int) -> None:
        """Raises OSError if the disk has no room for it."""
        folder.mkdir(mode=0o700, exist_ok=True)
        disk = shutil.disk_usage(folder)
        if disk.free - size < min(disk.total * RESERVE, MOST_RESERVE):
            raise OSError(f"it has {format_size(disk.free)} free of {format_size(disk.total)}")
        self.path, self.size = folder / f"{blob:016x}-{next(_serials)}", size
        self.checksum: int | None = None
        self._stamp: Stamp | None = None
        self.path.touch(0o600)
        os.truncate(self.path, size)

    def _read_stamp(self) -> Stamp | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return Stamp(status.st_size, status.st_mtime_ns)

    @property
    def untouched(self) -> bool:
        """Whether it looks as it did when its checksum last held."""
        return self._stamp is not None and self._stamp == self._read_stamp()

    def _scan(self, into: memoryview | None) -> int:
        """The checksum of the file as it is now."""
        with open(self.path, "rb") as file:
            places = pieces(into) if into else repeat(memoryview(bytearray(CHUNK_SIZE)))
            return checksum(takewhile(len, (place[: file.readinto(place)] for place in places)))

    def fill_from(self, memory: memoryview) -> None:
        with open(self.path, "r+b") as file:
            self.checksum = checksum(piece[: file.write(piece)] for piece in pieces(memory))
        self._stamp = self._read_stamp()

    def seal(self) -> None:
        """For a file that its writer has filled."""
        self.checksum = self._scan(None)
        self._stamp = self._read_stamp()

    def verify(self, into: memoryview | None = None) -> None:
        stamp = self._read_stamp()
        try:
            found = self._scan(into)
        except FileNotFoundError:
            raise ObjectLostError(f"its spill file {self.path} has been deleted") from None
        except OSError as error:
            raise ObjectLostError(f"its spill file {self.path} cannot be read ({error.strerror})") from None
        if found != self.checksum:
            raise ObjectLostError(f"its spill file {self.path} is corrupt (the checksum differs)")
        self._stamp = stamp

    def write(self, offset: int, chunk: bytes | memoryview) -> None:
        with open(self.path, "r+b") as file:
            file.seek(offset)
            file.write(chunk)

    def read(self, offset: int, size: int) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
