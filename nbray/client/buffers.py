"""Memory for values that arrive."""

import mmap
import sys
import time
from collections import deque
from contextlib import suppress

from nbray.client.holds import Holds

_LARGE = 2 << 20
_MOST_KEPT = 512 << 20
_KEPT_FOR = 1.0


def empty_buffer(size: int) -> memoryview:
    """A large one is not cleared first, and takes huge pages, which fault in several times faster."""
    if size < _LARGE:
        return memoryview(bytearray(size))
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):  # the kernel was built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


class Recycler:
    """Clearing new pages is a quarter of a download's work, so a loop's next value gets the memory of its last."""

    def __init__(self) -> None:
        self._spare = deque[tuple[memoryview, float]](maxlen=1)

    def lend(self, holds: Holds, size: int) -> memoryview:
        import ctypes

        if not _LARGE <= size <= _MOST_KEPT:
            return empty_buffer(size)
        memory = self._take()
        if not size <= len(memory) <= size + size // 8:
            memory = empty_buffer(size)
        owner = (ctypes.c_char * size).from_buffer(memory)  # what every array in the buffer keeps alive
        holds.after(owner, lambda: self._spare.append((memory, time.monotonic() + _KEPT_FOR)))
        return memoryview(owner).cast("B")

    def _take(self) -> memoryview:
        try:
            return self._spare.pop()[0]
        except IndexError:
            return memoryview(b"")

    def expire(self) -> None:
        with suppress(IndexError):
            if time.monotonic() > self._spare[0][1]:
                self.clear()

    def clear(self) -> None:
        self._spare.clear()
