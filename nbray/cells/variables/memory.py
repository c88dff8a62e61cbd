"""Large arrays as chunks named by their hashes, so that only unknown content travels."""

import itertools
from collections.abc import Container, Iterable
from pickle import PickleBuffer

from xxhash import xxh3_128_digest

from nbray.cells.variables import reducers, threads
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.messages import ABSENT, Memory, Record, Spans, Uid
from nbray.wire.chunks import CHUNK_SIZE


class MissingChunkError(LookupError):
    """The receiver no longer has content that the sender left out."""


def _chunk(data: memoryview, index: int, count: int = 1) -> memoryview:
    return data[index * CHUNK_SIZE : (index + count) * CHUNK_SIZE]


def whole(data: memoryview, previous: list[bytes]) -> Memory:
    """All of it, but for the chunks that were absent before."""
    count = -(-len(data) // CHUNK_SIZE)
    absent = [old == ABSENT for old in previous] if len(previous) == count else [False] * count
    unsteady = bool(threads.others())
    hashes = [ABSENT if skip else xxh3_128_digest(_chunk(data, index)) for index, skip in enumerate(absent)]
    return Memory(hashes, {0: PickleBuffer(data)}, unsteady)


def within(record: Record, spans: Spans, previous: list[bytes]) -> Record:
    """For a receiver that needs only these spans. It keeps the other chunks only if its copy of them is up to date."""
    assert record.memory is not None
    hashes = record.memory.hashes
    kept = [new if new == old else ABSENT for new, old in zip(hashes, _aligned(previous, hashes), strict=True)]
    for start, stop in spans:
        shown = slice(start // CHUNK_SIZE, -(-stop // CHUNK_SIZE))
        kept[shown] = hashes[shown]
    return record._replace(memory=record.memory._replace(hashes=kept))


def completed(hashes: list[bytes], previous: list[bytes]) -> list[bytes]:
    """Of the kernel's array, once it has taken the changes to a copy that lacks some chunks."""
    return [new or old for new, old in zip(hashes, _aligned(previous, hashes), strict=True)]


def as_received(memory: Memory) -> list[bytes]:
    """The hashes of what has arrived, which would otherwise look like a change that the receiver has made."""
    hashes = list(memory.hashes)
    for first, run in memory.runs.items() if memory.unsteady else ():
        data = memoryview(run).cast("B")
        for index in range(-(-len(data) // CHUNK_SIZE)):
            hashes[first + index] = hashes[first + index] and xxh3_128_digest(_chunk(data, index))
    return hashes


def _aligned(previous: list[bytes], hashes: list[bytes]) -> list[bytes]:
    return previous if len(previous) == len(hashes) else [ABSENT] * len(hashes)


def without(record: Record, known: Container[bytes], previous: list[bytes]) -> Record:
    """Leave out the chunks that the receiver has anywhere (`known`), or in the same place in its copy (`previous`)."""
    if record.memory is None:
        return record
    hashes, data = record.memory.hashes, memoryview(record.memory.runs[0])
    runs, index = {}, 0
    for needed, group in itertools.groupby(
        new not in (old, ABSENT) and new not in known
        for new, old in zip(hashes, _aligned(previous, hashes), strict=True)
    ):
        count = len(list(group))
        if needed:
            runs[index] = PickleBuffer(_chunk(data, index, count))
        index += count
    return record._replace(memory=record.memory._replace(runs=runs))


class Borrowing:
    """Finds the chunks that some records leave out, before any of those records is applied."""

    def __init__(self, heap: Heap, records: Iterable[Record]) -> None:
        self._heap = heap
        self._found: dict[bytes, memoryview] = {}
        large = [(record.uid, record.memory) for record in records if record.memory]
        wanted = {memory.hashes[index] for uid, memory in large for index in self._gaps(uid, memory)}
        if wanted:
            self._find(wanted, overwritten={uid for uid, _ in large})

    def _gaps(self, uid: Uid, memory: Memory) -> list[int]:
        entry = self._heap.get(uid)
        covered = set[int]()
        if entry is not None and len(entry.hashes) == len(memory.hashes):
            covered.update(index for index, old in enumerate(entry.hashes) if old == memory.hashes[index])
        for first, run in memory.runs.items():
            covered.update(range(first, first - (-memoryview(run).nbytes // CHUNK_SIZE)))
        return [index for index, digest in enumerate(memory.hashes) if digest != ABSENT and index not in covered]

    def _find(self, wanted: set[bytes], overwritten: set[Uid]) -> None:
        for entry in self._heap.entries.values():
            if wanted.isdisjoint(entry.hashes) or (data := reducers.memory_of(entry.value)) is None:
                continue
            for index, digest in enumerate(entry.hashes):
                if digest in wanted and xxh3_128_digest(chunk := _chunk(data, index)) == digest:
                    self._found[digest] = memoryview(bytes(chunk)) if entry.uid in overwritten else chunk
                    wanted.remove(digest)

    def write(self, uid: Uid, memory: Memory, target: memoryview) -> None:
        gaps = self._gaps(uid, memory)
        if any(memory.hashes[index] not in self._found for index in gaps):
            raise MissingChunkError("part of it was left out as known, and has changed here since")
        for index in gaps:
            _chunk(target, index)[:] = self._found[memory.hashes[index]]
        for first, run in memory.runs.items():
            data = memoryview(run).cast("B")
            target[first * CHUNK_SIZE : first * CHUNK_SIZE + len(data)] = data
