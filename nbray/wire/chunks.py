"""How a large value's frames lie in a blob, and how a blob is cut into chunks."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

CHUNK_SIZE = 1 << 20
"""gRPC streams of raw bytes are fastest with messages of about this size."""

ALIGNMENT = 64
"""Every frame starts on a cache line, which is enough for any array's type."""

DIGEST_SIZE = 16

_LARGE_FRAME = CHUNK_SIZE // 4

Piece = tuple[int, memoryview]
"""Some bytes, and their offset in the blob."""


class Span(NamedTuple):
    offset: int
    size: int


def offsets(sizes: Sequence[int]) -> list[int]:
    """Where each frame starts."""
    starts = []
    position = 0
    for size in sizes:
        starts.append(position)
        position += size + -size % ALIGNMENT
    return starts


def extent(sizes: Sequence[int]) -> int:
    """The length of the blob that holds frames of these sizes."""
    return offsets(sizes)[-1] + sizes[-1]


def split(blob: memoryview, sizes: Sequence[int]) -> list[memoryview]:
    """The frames of a blob, as views of it."""
    return [blob[start : start + size] for start, size in zip(offsets(sizes), sizes, strict=True)]


def spans(sizes: Sequence[int]) -> list[Span]:
    """A blob's chunks. A large frame has its own, so an array keeps its chunks whatever is pickled around it."""
    runs: list[list[int]] = []
    joinable = False
    for start, size in zip(offsets(sizes), sizes, strict=True):
        small = size < _LARGE_FRAME
        if small and joinable:
            runs[-1][1] = start + size
        else:
            runs.append([start, start + size])
        joinable = small
    return [Span(at, min(CHUNK_SIZE, end - at)) for start, end in runs for at in range(start, end, CHUNK_SIZE)]


def digest(*parts: bytes | memoryview) -> bytes:
    """The name of the chunk that has these parts."""
    from xxhash import xxh3_128

    hashed = xxh3_128()
    for part in parts:
        hashed.update(part)
    return hashed.digest()


class Cutter:
    """Finds any span in a blob's pieces, without copying."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = [piece for piece in pieces if piece[1]]
        self._ends = [offset + len(data) for offset, data in self._pieces]

    def parts(self, span: Span) -> list[bytes | memoryview]:
        position, end = span.offset, span.offset + span.size
        parts: list[bytes | memoryview] = []
        for index in range(bisect_right(self._ends, position), len(self._pieces)):
            offset, data = self._pieces[index]
            if offset >= end:
                break
            if offset > position:
                parts.append(bytes(offset - position))
            parts.append(data[max(0, position - offset) : end - offset])
            position = min(end, self._ends[index])
        return [*parts, bytes(end - position)] if position < end else parts
