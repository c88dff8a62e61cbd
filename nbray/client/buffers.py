"""Memory for values that arrive."""

import mmap
import sys
from contextlib import suppress

_LARGE = 2 << 20


def empty_buffer(size: int) -> memoryview:
    """A large one is not cleared first, and takes huge pages, which fault in several times faster."""
    if size < _LARGE:
        return memoryview(bytearray(size))
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):  # the kernel was built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)
