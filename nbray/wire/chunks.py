"""How a large value's frames lie in a blob, and how a blob is cut into chunks."""

from collections.abc import Iterable, Iterator, Sequence

CHUNK_SIZE = 1 << 20
"""gRPC streams of raw bytes are fastest with messages of about this size."""

ALIGNMENT = 64
"""Every frame starts on a cache line, which is enough for any array's type."""

Piece = tuple[int, memoryview]
"""Some bytes, and their offset in the blob."""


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


def cut(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """The blob's bytes in chunks of CHUNK_SIZE (the last may be shorter), each copied only when it is asked for."""
    parts: list[bytes | memoryview] = []
    position = 0
    for offset, piece in pieces:
        for data in (memoryview(bytes(offset - position)), piece):
            while data:
                room = CHUNK_SIZE - position % CHUNK_SIZE
                part, data = data[:room], data[room:]
                parts.append(part)
                position += len(part)
                if len(part) == room:
                    yield b"".join(parts)
                    parts = []
    if parts:
        yield b"".join(parts)
